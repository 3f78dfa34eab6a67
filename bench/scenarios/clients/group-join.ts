import { setTimeout as delay } from 'node:timers/promises';
import { connect } from '#built/client/index.js';
import type { GroupConsumer } from '#built/client/index.js';
import { produce, startBroker } from '../../broker.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const MEMBERS = 10;
const PARTITIONS = 60;
const WORK_MS = 5;
const BEFORE_MS = 500;
const SHORTEST_WINDOW_MS = 100;
/** More than the members can get through in one round. */
const RECORDS_PER_PARTITION = 2_000;

const failures: unknown[] = [];

interface Handled {
  readonly at: number;
  readonly partition: number;
  readonly records: number;
}

/** Starts paused. Its body takes a fixed time, so it cannot make up for a pause afterwards. */
function join(bench: Bench, url: string, group: string, handled: Handled[]): GroupConsumer {
  const client = connect({ url });
  const consumer = client.consumeGroup({ group, topic: 'bench' });
  consumer.pause();
  const loop = async (): Promise<void> => {
    for await (const { partition, records, nextOffset, endOffset } of consumer) {
      if (nextOffset === endOffset) throw new Error(`Partition ${partition} ran out of records`);
      handled.push({ at: performance.now(), partition, records: records.length });
      await delay(WORK_MS);
    }
  };
  loop().catch((error: unknown) => failures.push(error));
  bench.defer(() => client.close());
  return consumer;
}

async function until(condition: () => boolean): Promise<void> {
  for (const deadline = performance.now() + 60_000; !condition(); await delay(2)) {
    if (failures.length > 0) throw failures[0];
    if (performance.now() > deadline) throw new Error('The group did not settle within a minute');
  }
}

async function round(
  bench: Bench,
  url: string,
  group: string,
): Promise<Record<'before' | 'during' | 'joinMs', number>> {
  const handled: Handled[] = [];
  const members = Array.from({ length: MEMBERS }, () => join(bench, url, group, handled));
  await until(() => members.every((member) => member.assignment().length === PARTITIONS / MEMBERS));
  for (const member of members) member.resume();
  await until(() => new Set(handled.map(({ partition }) => partition)).size === PARTITIONS);
  await delay(BEFORE_MS);

  const startedAt = performance.now();
  const handledByNewcomer: Handled[] = [];
  const newcomer = join(bench, url, group, handledByNewcomer);
  newcomer.resume();
  await newcomer.ready();
  await until(() => handledByNewcomer.length > 0);
  const joinMs = performance.now() - startedAt;
  await delay(Math.max(0, SHORTEST_WINDOW_MS - joinMs));
  const endedAt = performance.now();

  if (failures.length > 0) throw failures[0];
  const moved = new Set(newcomer.assignment().map(({ partition }) => partition));
  if (moved.size !== Math.floor(PARTITIONS / (MEMBERS + 1))) throw new Error(`${moved.size} partitions moved`);
  const rate = (from: number, to: number): number => {
    const counted = handled.filter(({ at, partition }) => at >= from && at < to && !moved.has(partition));
    return (1000 * counted.reduce((sum, { records }) => sum + records, 0)) / (to - from);
  };
  return { before: rate(startedAt - BEFORE_MS, startedAt), during: rate(startedAt, endedAt), joinMs };
}

export const scenario: Scenario = {
  title: 'A member joins a busy group',
  async run(bench) {
    const { client, url } = await startBroker(bench, { topics: { bench: { partitions: PARTITIONS } } });
    const values = new Values(100, 1_000);
    // Small compressed batches reach the loop one by one.
    const options = {
      topic: 'bench',
      to: PARTITIONS * RECORDS_PER_PARTITION,
      batchBytes: 700,
      compression: 'lz4',
    } as const;
    await produce(client, options, (index) => ({ partition: index % PARTITIONS, value: values.at(index) }));
    let rounds = 0;
    const { joining } = await bench.compare({ joining: () => round(bench, url, `group-${rounds++}`) });
    bench.figure('Partitions that stay put, before the join', 'records/s', joining.before);
    bench.figure('Partitions that stay put, during the join', 'records/s', joining.during);
    bench.figure("From connecting to the newcomer's first batch", 'ms', joining.joinMs);
    bench.target('Rate of the partitions that stay put, during / before a join', joining.during, joining.before, {
      atLeast: 0.8,
    });
    bench.note(
      `${MEMBERS} members on ${PARTITIONS} partitions of one broker, each with its own connection, work through a ` +
        `backlog at ${WORK_MS} ms a batch. "During" lasts until the newcomer has all its partitions and its first ` +
        `batch, and at least ${SHORTEST_WINDOW_MS} ms. Members that give up a partition have more time for the rest, ` +
        'so the ratio can reach 1.09.',
    );
  },
};
