import { closeSync, fdatasyncSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '../../../crds/units.ts';
import { workOf } from '../../contest.ts';
import { median } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { startLogtopic } from '../../systems/logtopic.ts';
import { PARTITIONS, rateOf } from '../../systems/system.ts';

const RECORD_BYTES = 1024;
/** What a producer may leave unacknowledged. */
const WINDOW_MIB = 32;

async function writeDisk(bench: Bench, block: Buffer, blocks: number, syncEvery: number): Promise<{ rate: number }> {
  const file = openSync(join(await bench.directory(), 'plain'), 'w');
  bench.defer(() => closeSync(file));
  const start = performance.now();
  let bytes = 0;
  for (let written = 1; written <= blocks; written++) {
    bytes += writeSync(file, block);
    if (written % syncEvery === 0 || written === blocks) fdatasyncSync(file);
  }
  return { rate: bytes / 1000 / (performance.now() - start) };
}

export const scenario: Scenario = {
  title: 'Large batches with fsync, beside the disk',
  async run(bench) {
    const work = workOf(bench, RECORD_BYTES, { tuning: { batchBytes: 1000 * 1024, lingerMs: 5 } });
    const block = Buffer.concat(Array.from({ length: MiB / RECORD_BYTES }, (_, index) => work.values.at(index)));
    const blocks = bench.size({ full: 768, quick: 384, smoke: 4 });
    const cluster = await startLogtopic(bench, 1);
    const sides = {
      async logtopic() {
        const topic = await cluster.topic('fsync');
        const rate = (rateOf(await topic.produce(work)) * RECORD_BYTES) / 1e6;
        await topic.consume({ ...work, seconds: 0.001 });
        return { rate };
      },
      once: () => writeDisk(bench, block, blocks, blocks),
      often: () => writeDisk(bench, block, blocks, WINDOW_MIB),
    };
    await bench.warmUp(sides);
    const { logtopic, once, often } = await bench.compare(sides);
    bench.figure('Produce with fsync', 'MB/s', logtopic.rate);
    bench.figure('The disk, with one sync at the end', 'MB/s', once.rate);
    bench.figure(`The disk, with a sync every ${WINDOW_MIB} MiB`, 'MB/s', often.rate);
    const disk = median(once.rate) > median(often.rate) ? once : often;
    bench.target('Produce with fsync, large batches / the disk', logtopic.rate, disk.rate, { atLeast: 0.85 });
    bench.note(
      `One producer writes 1 KiB records in batches of 1000 KiB to ${PARTITIONS} partitions of one broker for ` +
        `${work.seconds} s. Only the values' bytes count, and all are read back. The disk gets ${blocks} writes of ` +
        '1 MiB to a new file, and the target is held against the faster of its two figures.',
    );
  },
};
