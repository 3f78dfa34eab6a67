import { setTimeout as delay } from 'node:timers/promises';
import type { Client } from '#built/client/index.js';
import { startBroker } from './broker.ts';
import { until } from './harness.ts';
import type { Bench } from './harness.ts';
import { untilInSync } from './systems/logtopic.ts';

export const topic = 'bench';
const PAUSE_MS = 10;

/** Keeps writing numbered records to every partition, and notes the longest wait for an acknowledgement. */
export class SteadyWriter {
  readonly done: Promise<unknown>;
  longestMs = 0;
  running = true;
  readonly #counts: number[];

  /** `counts` says how many each partition has, and is kept up to date. */
  constructor(client: Client, counts: number[]) {
    const producer = client.producer({ topic });
    this.#counts = counts;
    const write = async (partition: number): Promise<void> => {
      while (this.running) {
        const startedAt = performance.now();
        await producer.send({ partition, value: String(counts[partition]) });
        counts[partition]!++;
        this.longestMs = Math.max(this.longestMs, performance.now() - startedAt);
        await delay(PAUSE_MS * Math.sqrt(counts.length));
      }
    };
    this.done = Promise.all(counts.map((_, partition) => write(partition))).then(() => producer.close());
  }

  async advance(): Promise<void> {
    const before = [...this.#counts];
    const advanced = until('writes to go on', () => this.#counts.every((count, i) => count > before[i]! + 3));
    await Promise.race([this.done, advanced]);
  }
}

export async function checkAll(client: Client, counts: number[]): Promise<void> {
  const next = counts.map(() => 0);
  for await (const { partition, records } of client.consume({ topic, untilEnd: true })) {
    for (const record of records) {
      if (record.text() !== String(next[partition]!++)) throw new Error(`Partition ${partition} has a wrong record`);
    }
  }
  if (next.join() !== counts.join()) throw new Error('Acknowledged records are missing');
}

export type Fault = 'SIGKILL' | 'SIGSTOP' | 'SIGTERM';

/** Starts three brokers with default settings. What it gives signals the one that leads the most, and mends the set. */
export async function preparePauses(
  bench: Bench,
  partitions: number,
): Promise<(signal: Fault) => Promise<{ pauseMs: number }>> {
  const broker = await startBroker(bench, { topics: { [topic]: { partitions } }, brokers: 3 });
  const { client, processes, server } = broker;
  const counts = Array<number>(partitions).fill(0);
  await untilInSync(broker, topic);
  return async (signal) => {
    const leaders = (await client.describe(topic)).partitions.map(({ leader }) => leader);
    const led = processes.map((_, number) => leaders.filter((leader) => leader === number).length);
    const victim = led.indexOf(Math.max(...led));
    const { pid } = processes[victim]!;
    const writer = new SteadyWriter(client, counts);
    await writer.advance();
    writer.longestMs = 0;
    // A frozen broker would not notice that `serve` has gone, if the benchmark is stopped now.
    const thaw = (): void => void (signal === 'SIGSTOP' && process.kill(pid, 'SIGCONT'));
    process.prependListener('exit', thaw);
    // Frozen, `serve` cannot end the pause by starting the broker again.
    process.kill(server.pid, 'SIGSTOP');
    try {
      process.kill(pid, signal);
      // A stopping broker goes on serving for a moment, so the watch must outlast that.
      await until(
        'other brokers to lead',
        async () => (await client.describe(topic)).partitions.every(({ leader }) => leader !== victim),
        100,
      );
      await writer.advance();
      writer.running = false;
      await writer.done;
    } finally {
      process.off('exit', thaw);
      thaw();
      process.kill(server.pid, 'SIGCONT');
    }
    if (signal !== 'SIGSTOP') await until('the broker to start again', () => processes[victim]!.pid !== pid);
    await untilInSync(broker, topic);
    await checkAll(client, counts);
    return { pauseMs: writer.longestMs };
  };
}
