import { setTimeout as delay } from 'node:timers/promises';
import { connect } from '#built/client/index.js';
import type { Client } from '#built/client/index.js';
import { startBrokerSet } from '../../test/support/broker-set.ts';
import type { Bench, Scenario } from '../harness.ts';

const TIMEOUT_MS = 2_000;
const PAUSE_MS = 10;
const FAULTS = {
  killed: { signal: 'SIGKILL', label: 'a broker is killed', share: 0.5 },
  frozen: { signal: 'SIGSTOP', label: 'a broker falls silent', share: 1.5 },
  stopped: { signal: 'SIGTERM', label: 'a planned hand-over', share: 0.25 },
} as const;

async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = performance.now() + 60_000; !(await condition()); await delay(50)) {
    if (performance.now() > deadline) throw new Error('The brokers did not settle within a minute');
  }
}

/** Keeps writing numbered records to every partition, and notes the longest wait for an acknowledgement. */
class SteadyWriter {
  readonly counts: number[];
  readonly done: Promise<unknown>;
  longestMs = 0;
  running = true;

  constructor(client: Client, partitions: number) {
    const producer = client.producer({ topic: 'bench' });
    this.counts = Array<number>(partitions).fill(0);
    const write = async (partition: number): Promise<void> => {
      while (this.running) {
        const startedAt = performance.now();
        await producer.send({ partition, value: String(this.counts[partition]) });
        this.counts[partition]!++;
        this.longestMs = Math.max(this.longestMs, performance.now() - startedAt);
        await delay(PAUSE_MS * Math.sqrt(partitions));
      }
    };
    this.done = Promise.all(this.counts.map((_, partition) => write(partition)));
  }

  async advance(): Promise<void> {
    const before = [...this.counts];
    await Promise.race([this.done, until(() => this.counts.every((count, i) => count > before[i]! + 5))]);
  }
}

async function pauseAfter(bench: Bench, partitions: number, signal: NodeJS.Signals): Promise<{ pauseMs: number }> {
  const topics = [{ name: 'bench', partitions, replicas: 3 }];
  const set = await startBrokerSet({ brokers: 3, topics, dataDir: await bench.directory() });
  bench.defer(() => set.stop());
  const client = connect({ url: set.brokers.map((broker) => broker.url) });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  await until(async () => (await client.describe('bench')).partitions.every(({ inSync }) => inSync.length === 3));
  const { pid } = set.brokers[(await client.describe('bench')).partitions[0]!.leader!]!;

  const writer = new SteadyWriter(client, partitions);
  await writer.advance();
  writer.longestMs = 0;
  process.kill(pid, signal);
  if (signal === 'SIGSTOP') bench.defer(() => process.kill(pid, 'SIGCONT'));
  // A stopping broker goes on serving for a moment, so the watch must outlast that.
  await delay(TIMEOUT_MS);
  await writer.advance();
  writer.running = false;
  await writer.done;

  const next = Array<number>(partitions).fill(0);
  for await (const { partition, records } of client.consume({ topic: 'bench', untilEnd: true })) {
    for (const record of records) {
      if (record.text() !== String(next[partition]!++)) throw new Error(`Partition ${partition} has a wrong record`);
    }
  }
  if (next.join() !== writer.counts.join()) throw new Error('Acknowledged records are missing');
  return { pauseMs: writer.longestMs };
}

export const scenario: Scenario = {
  title: 'The pause in acknowledgements when a broker goes',
  async run(bench) {
    for (const partitions of bench.size({ full: [1, 100], quick: [1, 100], smoke: [3] })) {
      const entries = Object.entries(FAULTS);
      const sides = entries.map(([side, { signal }]) => [side, () => pauseAfter(bench, partitions, signal)] as const);
      const results = await bench.compare(Object.fromEntries(sides));
      for (const [side, { label, share }] of entries) {
        const { pauseMs } = results[side]!;
        const what = `${label}, ${partitions} ${partitions === 1 ? 'partition' : 'partitions'}`;
        bench.figure(`Longest wait: ${what}`, 'ms', pauseMs);
        const timeouts = pauseMs.map(() => TIMEOUT_MS);
        bench.target(`Pause / failoverTimeout: ${what}`, pauseMs, timeouts, {
          atMost: share * (partitions > 1 ? 2 : 1),
        });
      }
    }
    bench.note(
      'Three broker processes with default settings: 3 copies, fsync, a failoverTimeout of 2 s. The broker that goes ' +
        'leads partition 0; with 100 partitions it leads a third and follows the rest. The figure is the longest ' +
        'that any one record waited. Every record is read back.',
    );
  },
};
