import { expect, test } from 'vitest';
import type { Disk, File } from '../../../broker/system/disk.ts';
import { runModel } from './model.ts';
import { range } from './support.ts';

/** `LOG_SEEDS=5000` runs more; `LOG_FIRST_SEED` replays one that failed. */
const first = Number(process.env.LOG_FIRST_SEED ?? 0);
const seeds = range(first, first + Number(process.env.LOG_SEEDS ?? 120));

test(
  'holds what a list of batches would, through any mix of work, failures and power cuts',
  { timeout: 0 },
  async () => {
    const seen = { compactions: 0, expired: 0, tornTails: 0, checkedRecords: 0 };
    for (const seed of seeds) {
      const { rig, seen: run } = await runModel(seed);
      seen.compactions += rig.compactions.length;
      seen.expired += rig.counted.expired;
      seen.tornTails += run.tornTails;
      seen.checkedRecords += run.checkedRecords;
    }
    if (seeds.length >= 100) expect(Math.min(...Object.values(seen))).toBeGreaterThan(50);
  },
);

const skip = () => Promise.resolve();

function without(call: 'sync' | 'dropCache', files: RegExp) {
  return (disk: Disk): Disk => ({
    ...disk,
    async open(path, mode): Promise<File> {
      const file = await disk.open(path, mode);
      return files.test(path) ? { ...file, [call]: skip } : file;
    },
  });
}

test.each([
  { name: 'syncing segments', wrap: without('sync', /\.log$/) },
  { name: 'syncing checkpoints', wrap: without('sync', /checkpoint/) },
  { name: 'syncing the replica state', wrap: without('sync', /replica/) },
  { name: 'syncing what compaction wrote', wrap: without('sync', /compaction/) },
  { name: 'dropping cached pages after a failed sync', wrap: without('dropCache', /./) },
  { name: 'syncing directories', wrap: (disk: Disk) => ({ ...disk, syncDirectory: skip }) },
])('the model fails without $name', async ({ wrap }) => {
  const runAll = async () => {
    for (const seed of range(0, 300)) await runModel(seed, wrap);
  };
  await expect(runAll()).rejects.toMatchObject({
    cause: { code: expect.stringMatching(/^(ERR_ASSERTION|DATA_DAMAGED|CORRUPT_BATCH)$/) },
  });
});
