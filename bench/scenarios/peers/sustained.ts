import { freemem } from 'node:os';
import { GiB } from '../../../crds/units.ts';
import { noteMethod, report, roundTrip, startAll, workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Server } from '../../server.ts';
import type { Work } from '../../systems/system.ts';
import { untilCompiled } from '../../warm-up.ts';

const RECORD_BYTES = 1024;
const CACHE_GIB = 3;

/** Takes memory until only so much is available. If the machine runs out all the same, this is what it kills. */
const BALLAST = `
  require('node:fs').writeFileSync('/proc/self/oom_score_adj', '1000');
  const held = [];
  while (require('node:os').freemem() > Number(process.argv[1])) held.push(Buffer.alloc(2 ** 27, 1));
  console.log('held');
  process.stdin.on('end', () => held.splice(0)).resume();`;

async function shrinkPageCache(bench: Bench): Promise<void> {
  await new Server(bench, process.execPath, ['-e', BALLAST, `${CACHE_GIB * GiB}`]).printed(/held/);
}

export const scenario: Scenario = {
  title: 'A minute of writing, beyond the page cache',
  async run(bench) {
    const clusters = await startAll(bench, 1);
    const sidesFor = (work: Work): Record<string, () => Promise<Record<'produce' | 'consume', number>>> =>
      Object.fromEntries(Object.entries(clusters).map(([name, cluster]) => [name, () => roundTrip(cluster, work)]));
    const short = sidesFor(workOf(bench, RECORD_BYTES));
    if (clusters.Kafka) await untilCompiled(bench, clusters.Kafka, short.Kafka!);
    await bench.warmUp(short, 2);
    const work = workOf(bench, RECORD_BYTES, { seconds: bench.size({ full: 60, quick: 2, smoke: 0.05 }) });
    if (bench.mode === 'full') await shrinkPageCache(bench);
    const cacheBytes = freemem();
    const standings = await bench.compare(sidesFor(work), 1);

    const [unit, goals] = ['records/s', { Kafka: { atLeast: 1 }, NATS: { atLeast: 1 } }];
    report(bench, standings, 'produce', { label: 'Produce for a minute, 1 KiB', unit, goals });
    report(bench, standings, 'consume', { label: 'Consume that from the disk', unit, goals });
    for (const [system, { produce }] of Object.entries(standings)) {
      const bytes = produce[0]! * work.seconds * RECORD_BYTES;
      bench.figure(`Written: ${system}`, 'GiB', [bytes / GiB]);
      if (bench.mode === 'full' && bytes < cacheBytes) bench.note(`What ${system} wrote FITS in the page cache.`);
    }
    noteMethod(bench, work);
    bench.note(
      `One replica, and one turn for each system. ${(cacheBytes / GiB).toFixed(1)} GiB of memory were left for the ` +
        'page cache: in a full run, another process holds the rest. No system waits for a sync.',
    );
  },
};
