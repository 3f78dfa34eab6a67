import { randomBytes } from 'node:crypto';
import type { Client, Producer } from '../../client/index.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { groupBy } from '../../util/collections.ts';
import { withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { usageError } from '../terminal/messages.ts';
import { Progress } from '../terminal/progress.ts';
import { formatCount, formatTable } from '../terminal/format.ts';

export interface BenchFlags extends ConnectionFlags {
  records: number;
  size: number;
  inFlight: number;
  append?: boolean;
}

/** The value of the record with this number. */
type Values = (index: number) => Buffer;

interface Written {
  /** By partition, the numbers of its records in the order of their offsets. */
  readonly byPartition: ReadonlyMap<number, readonly number[]>;
  readonly offsets: Float64Array;
  readonly latenciesMs: Float32Array;
}

interface Rates {
  readonly records: number;
  readonly seconds: number;
  readonly recordsPerSecond: number;
  readonly megabytesPerSecond: number;
}

export interface BenchResult {
  readonly topic: string;
  readonly size: number;
  readonly inFlight: number;
  readonly write: Rates;
  readonly read: Rates;
  readonly ackLatencyMs: { readonly p50: number; readonly p99: number };
}

export async function bench(topic: string, flags: BenchFlags): Promise<void> {
  const progress = new Progress(2 * flags.records * flags.size);
  const result = await withClient(flags, (client) => measure(client, topic, flags, progress)).finally(() =>
    progress.clear(),
  );
  process.stdout.write(flags.json ? `${JSON.stringify(result)}\n` : toText(result));
}

async function measure(client: Client, topic: string, flags: BenchFlags, progress: Progress): Promise<BenchResult> {
  const { records, size, inFlight } = flags;
  await checkRights(client, topic);
  const producer = client.producer({ topic });
  await producer.ready();
  const topicId = await checkTopic(client, topic, flags);

  // Overlapping views of one random buffer: records differ, and making one costs nothing.
  const noise = randomBytes(records + size);
  const values: Values = (index) => noise.subarray(index, index + size);
  let doneBytes = 0;
  const count = (): void => progress.update((doneBytes += size));

  const startedAt = performance.now();
  const written = await write(producer, values, flags, count);
  const writtenAt = performance.now();
  const checked = await readBack(client, { topic, topicId }, written, values, count);
  const readAt = performance.now();

  const sorted = written.latenciesMs.sort();
  const percentile = (share: number): number => round(sorted[Math.ceil(share * records) - 1]!, 3);
  return {
    topic,
    size,
    inFlight,
    write: ratesOf(producer.acknowledged, size, writtenAt - startedAt),
    read: ratesOf(checked, size, readAt - writtenAt),
    ackLatencyMs: { p50: percentile(0.5), p99: percentile(0.99) },
  };
}

/** Otherwise a token that may only produce would be refused once the junk is in. */
async function checkRights(client: Client, topic: string): Promise<void> {
  const { identity, rights } = await client.whoami();
  const held = rights.filter((right) => (right.topic ?? topic) === topic).flatMap(({ can }) => can);
  if (identity === null || (held.includes('produce') && held.includes('consume'))) return;
  throw new LogtopicError('FORBIDDEN', `${identity} needs both the produce and the consume right on ${topic}.`);
}

/** Gives the id of a topic that may take the junk. */
async function checkTopic(client: Client, topic: string, { append }: BenchFlags): Promise<string> {
  const { topicId, compacted, partitions } = await client.describe(topic);
  const refusal = (why: string): LogtopicError => usageError(`${why} Nothing was written.`);
  if (compacted) throw refusal(`${topic} is compacted, and bench writes no keys. Use a topic with "cleanup: delete".`);
  for (const { partition, startOffset, endOffset, problem } of partitions) {
    if (problem !== undefined) throw refusal(`Partition ${partition} of ${topic} does not answer: ${problem}`);
    if (append || startOffset === endOffset) continue;
    throw refusal(
      `${topic} already holds records, and its readers would get the junk that bench writes. ` +
        `Use an empty topic, or add --append.`,
    );
  }
  return topicId;
}

async function write(producer: Producer, values: Values, flags: BenchFlags, count: () => void): Promise<Written> {
  const { records, inFlight } = flags;
  const partitions = new Int32Array(records);
  const offsets = new Float64Array(records);
  const latenciesMs = new Float32Array(records);
  let next = 0;
  const sendInTurn = async (): Promise<void> => {
    while (next < records) {
      const index = next++;
      const sentAt = performance.now();
      const { partition, offset } = await producer.send(values(index));
      latenciesMs[index] = performance.now() - sentAt;
      partitions[index] = partition;
      offsets[index] = offset;
      count();
    }
  };
  await Promise.all(Array.from({ length: Math.min(inFlight, records) }, sendInTurn));

  return { byPartition: groupBy(partitions.keys(), (index) => partitions[index]!), offsets, latenciesMs };
}

/** Gives the number of records checked. Those of other producers may lie between them, and are passed over. */
export async function readBack(
  client: Client,
  source: { topic: string; topicId: string },
  { byPartition, offsets }: Pick<Written, 'byPartition' | 'offsets'>,
  values: Values,
  count: () => void,
): Promise<number> {
  const cursors = new Map([...byPartition].map(([partition, indexes]) => [partition, { indexes, at: 0 }]));
  const starts = Object.fromEntries([...byPartition].map(([partition, [first]]) => [partition, offsets[first!]!]));
  const wrong = (partition: number, index: number, how: string): Error =>
    new Error(`The record acknowledged at offset ${offsets[index]} of ${source.topic}-${partition} ${how}.`);
  let checked = 0;
  const reading = { ...source, partitions: [...byPartition.keys()], offsets: starts, untilEnd: true };
  for await (const { partition, records } of client.consume({ ...reading, reuseBuffers: true })) {
    const cursor = cursors.get(partition)!;
    for (const { offset, value } of records) {
      const index = cursor.indexes[cursor.at];
      if (index === undefined || offset !== offsets[index]) continue;
      if (!value || !values(index).equals(value)) throw wrong(partition, index, 'came back changed');
      cursor.at++;
      checked++;
      count();
    }
  }
  for (const [partition, { indexes, at }] of cursors) {
    if (at < indexes.length) throw wrong(partition, indexes[at]!, 'did not come back');
  }
  return checked;
}

function round(value: number, digits: number): number {
  return Number(value.toFixed(digits));
}

function ratesOf(records: number, size: number, ms: number): Rates {
  const perSecond = (1000 * records) / ms;
  return {
    records,
    seconds: round(ms / 1000, 3),
    recordsPerSecond: round(perSecond, 1),
    megabytesPerSecond: round((perSecond * size) / 1e6, 3),
  };
}

function toText({ topic, size, inFlight, write, read, ackLatencyMs: { p50, p99 } }: BenchResult): string {
  const row = (name: string, { seconds, recordsPerSecond, megabytesPerSecond }: Rates): (string | number)[] => [
    name,
    seconds,
    Math.round(recordsPerSecond),
    round(megabytesPerSecond, 2),
  ];
  return (
    `${formatCount(read.records, 'record')} of ${formatCount(size, 'byte')} written to ${topic}, read back and checked.\n\n` +
    formatTable(['PHASE', 'SECONDS', 'RECORDS/S', 'MB/S'], [row('write', write), row('read', read)]) +
    `\nAcknowledged in ${p50.toFixed(2)} ms (p50) and ${p99.toFixed(2)} ms (p99), with up to ${formatCount(inFlight)} in flight.\n`
  );
}
