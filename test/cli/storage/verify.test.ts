import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, cpSync, mkdirSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { segmentPath } from '../../../broker/log/directory/layout.ts';
import { MirroredFile } from '../../../broker/log/state/mirrored-file.ts';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { Field, stampBaseOffset } from '../../../protocol/records/batch.ts';
import { CLI, logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';
import { SETTINGS, append, batchAt, compact, contentsOf, flipBit, withLog } from './stored-logs.ts';

const SIZE = batchAt(0).length;
const segment = (log: string, baseOffset: number) => segmentPath(log, baseOffset, 'log');

/** Offsets 0 to 21, in segments that start at 0, 8 and 16. */
const storedLog = (data = tempDir()) => withLog(data, (log) => append(log, 11));

function stamped(batch: Uint8Array, offset: number) {
  stampBaseOffset(batch, 0, offset);
  return batch;
}

async function findings(directory: string) {
  const { code, stdout } = await logtopic(['verify', directory, '--json']);
  const { logs } = JSON.parse(stdout);
  const damage = logs.flatMap((log) => log.damage.map(({ from, to }) => [from, to]));
  return {
    code,
    logs,
    damage,
    notes: logs.flatMap((log) => log.notes.map(({ path, note }) => `${path}: ${note}`)).join('\n'),
  };
}

test('a sound data directory passes, whatever else lies in it', async () => {
  const data = tempDir();
  const log = await storedLog(data);
  mkdirSync(join(data, 'lost+found'));
  writeFileSync(join(data, 'notes-1'), 'a stray');
  const { code, stdout, stderr } = await logtopic(['verify', data]);
  expect({ code, stdout }).toEqual({ code: 0, stdout: `${log}: ok, 22 records in 3 segments, 1.1 KiB\n` });
  expect(stderr).toMatch(/no damage in 1 log/);
});

test('damage is named by file and offsets, the rest is still checked, and nothing is changed', async () => {
  const log = await storedLog();
  flipBit(segment(log, 0), SIZE + 70);
  flipBit(segment(log, 8), 3 * SIZE + 70);
  const before = contentsOf(log);
  const { code, stdout } = await logtopic(['verify', log]);
  expect(code).toBe(1);
  expect(stdout).toMatch(/DAMAGED, 18 records/);
  expect(stdout).toMatch(/0{20}\.log: offsets 2 to 3 .*CRC/);
  expect(stdout).toMatch(/0{19}8\.log: offsets 14 to 15 /);
  expect(contentsOf(log)).toEqual(before);
});

test.each<[string, (log: string) => void, number[]]>([
  ['a changed offset, which no CRC covers', (log) => flipBit(segment(log, 8), SIZE + 7), [10, 12]],
  ['a changed epoch, which no CRC covers', (log) => flipBit(segment(log, 8), Field.leaderEpoch + 2), [8, 10]],
  ['a flipped bit in the very last batch', (log) => flipBit(segment(log, 16), 3 * SIZE - 2), [20, 22]],
  ['a last segment that has lost synced batches', (log) => truncateSync(segment(log, 16), SIZE), [18, 22]],
  ['a missing first segment', (log) => rmSync(segment(log, 0)), [0, 8]],
  ['a missing last segment', (log) => rmSync(segment(log, 16)), [16, 22]],
  [
    'a missing segment where the checkpoint is lost too',
    (log) => [segment(log, 8), `${log}/checkpoint.0`, `${log}/checkpoint.1`].forEach((path) => rmSync(path)),
    [8, 16],
  ],
  [
    'bad bytes past the checkpoint, before a sound batch',
    (log) => appendFileSync(segment(log, 16), Buffer.concat([Buffer.alloc(SIZE), stamped(batchAt(24), 24)])),
    [22, 24],
  ],
])('%s is damage', async (_name, spoil, range) => {
  const log = await storedLog();
  spoil(log);
  expect(await findings(log)).toMatchObject({ code: 1, damage: [range] });
});

test('a torn last write and a wrong index are noted, and are no damage', async () => {
  const log = await storedLog();
  appendFileSync(segment(log, 16), stamped(batchAt(22), 22).subarray(0, 80));
  writeFileSync(segmentPath(log, 8, 'index'), 'garbage');
  const { code, damage, notes } = await findings(log);
  expect({ code, damage }).toEqual({ code: 0, damage: [] });
  expect(notes).toMatch(/8\.log: its indexes are missing or wrong.*\n.*last 80 bytes, from offset 22, are a torn/);
});

test('a crash at any step of compaction, truncation or retention is no damage', async () => {
  const [data, copies] = [tempDir(), tempDir()];
  let count = 0;
  let copying = false;
  const afterCopy =
    (call) =>
    (...args) => {
      if (copying) cpSync(join(data, 'orders-0'), join(copies, `broker-${count++}`, 'orders-0'), { recursive: true });
      return call(...args);
    };
  const { rename, remove, syncDirectory } = nodeDisk as Record<'rename' | 'remove' | 'syncDirectory', unknown>;
  const disk = {
    ...nodeDisk,
    rename: afterCopy(rename),
    remove: afterCopy(remove),
    syncDirectory: afterCopy(syncDirectory),
  };
  await withLog(
    data,
    async (log) => {
      await append(log, 14);
      copying = true;
      await compact(log);
      log.configure(SETTINGS);
      await append(log, 6);
      await log.truncate(30);
      log.configure({ ...SETTINGS, retentionBytes: 1 });
      await expect.poll(() => log.startOffset).toBeGreaterThan(0);
    },
    disk,
  );
  const { code, logs, damage } = await findings(copies);
  expect({ code, damage, logs: logs.length }).toEqual({ code: 0, damage: [], logs: count });
  const checkpoints = await Promise.all(logs.map(({ path }) => MirroredFile.read(nodeDisk, path, 'checkpoint')));
  expect(new Set(checkpoints.map((text) => JSON.parse(text).pending?.kind))).toEqual(
    new Set([undefined, 'swap', 'cut']),
  );
});

test('a wrong path, or a newer format, is an error and never a pass', async () => {
  const empty = tempDir();
  const log = await storedLog();
  writeFileSync(join(log, 'partition.json'), '{"format":99}');
  const runs = await Promise.all([empty, join(empty, 'nope'), log].map((path) => logtopic(['verify', path])));
  expect(runs).toMatchObject(
    [/holds no log/, /no such file/, /storage format 99/].map((why) => ({
      code: 1,
      stderr: expect.stringMatching(why),
    })),
  );
});

test('damage still fails when nobody reads the output', async () => {
  const set = tempDir();
  const log = await storedLog();
  for (const broker of [0, 1]) cpSync(log, join(set, `broker-${broker}`, 'orders-0'), { recursive: true });
  flipBit(segment(join(set, 'broker-1', 'orders-0'), 0), 70);
  const child = spawn(process.execPath, [CLI, 'verify', set], { stdio: ['ignore', 'pipe', 'ignore'] });
  child.stdout.destroy();
  expect(await once(child, 'exit')).toEqual([1, null]);
});
