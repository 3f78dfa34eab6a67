import { DEFAULT_TUNABLES } from '#built/broker/log/tunables.js';
import { startBroker } from '../../broker.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { KEYED, checkCompacted, keyedSpec, untilCompacted, writeKeys } from '../../keyed.ts';

async function compact(bench: Bench, keys: number): Promise<Record<'seconds' | 'cpu' | 'peak', number>> {
  const writer = await startBroker(bench, { topics: { [KEYED]: keyedSpec('delete') } });
  await writeKeys(writer, keys);
  await writer.stop();
  // A new process, so that its peak memory is the compaction's.
  const broker = await startBroker(bench, { topics: { [KEYED]: keyedSpec('compact') }, directory: writer.directory });
  const cpuBefore = broker.server.cpuSeconds();
  const seconds = await untilCompacted(broker, 250);
  const measured = { seconds, cpu: broker.server.cpuSeconds() - cpuBefore, peak: broker.server.memoryMiB().peak };
  await checkCompacted(broker, keys);
  return measured;
}

export const scenario: Scenario = {
  title: 'Compacting ten times the keys',
  async run(bench) {
    const keys = bench.size({ full: 200_000, quick: 50_000, smoke: 1000 });
    const { few, many } = await bench.compare(
      { few: () => compact(bench, keys), many: () => compact(bench, 10 * keys) },
      bench.size({ full: 3, quick: 1, smoke: 1 }),
    );
    for (const [count, side] of [[keys, few] as const, [10 * keys, many] as const]) {
      bench.figure(`Time, ${count} keys`, 's', side.seconds);
      bench.figure(`Broker CPU, ${count} keys`, 's', side.cpu);
      bench.figure(`Peak broker memory, ${count} keys`, 'MiB', side.peak);
    }
    bench.target('Compaction time, 10 × the keys', many.seconds, few.seconds, { atMost: 12 });
    bench.target('Peak broker memory in compaction, 10 × the keys', many.peak, few.peak, { atMost: 1.3 });
    const [memory, rate] = [DEFAULT_TUNABLES.compactionMemoryBytes, DEFAULT_TUNABLES.compactionBytesPerSecond];
    bench.note(
      `Each key is written twice, in records of about 40 bytes. The cleaner has its defaults: ${memory / 2 ** 20} MiB ` +
        `for keys, beyond which it spills to disk, and a throttle of ${rate / 2 ** 20} MiB/s, which the times include.`,
    );
  },
};
