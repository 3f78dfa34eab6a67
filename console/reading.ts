/** Reads records for a person: a page at a time, or the newest as they come. It joins no group, and makes no topic. */
import type { TopicDescription } from '../client/admin.ts';
import type { Client } from '../client/client.ts';
import type { ConsumeOptions } from '../client/consumer/consumer.ts';
import type { Skipped } from '../client/consumer/partition-reader.ts';
import type { Position } from '../client/consumer/position.ts';
import { sleep, systemClock } from '../util/clock.ts';
import { forEachLimited } from '../util/for-each-limited.ts';
import { messageOf } from '../protocol/errors.ts';
import { merge, rowsOf } from './rows.ts';
import type { Row } from './rows.ts';

export const PAGE_ROWS = 100;
export const TAIL_ROWS = 200;

const READERS = 8;
const PAGE_TIMEOUT_MS = 15_000;
/** A tail rests in proportion to what it has read, so that an open tab costs a busy topic little. */
const TAIL_BYTES_PER_MS = 2_000;
const TAIL_ROWS_PER_MS = 2;

export interface Source {
  readonly client: Client;
  readonly topic: TopicDescription;
  /** Absent: all of them. */
  readonly partition: number | undefined;
  readonly signal: AbortSignal;
  /** Told of what is left out, and why. */
  readonly onNote: (note: string) => void;
}

/** Where to read from, by partition. */
export type Starts = ReadonlyMap<number, Position>;

export interface Page {
  readonly rows: readonly Row[];
  /** Absent at the end. */
  readonly next: Starts | undefined;
}

function chosen({ topic, partition }: Source): TopicDescription['partitions'] {
  return topic.partitions.filter((each) => (partition ?? each.partition) === each.partition);
}

function optionsOf({ topic: { topic, topicId }, signal, onNote }: Source): ConsumeOptions {
  const onSkip = ({ partition, from, to, reason }: Skipped): void =>
    onNote(
      `Offsets ${from} to ${to - 1} of partition ${partition} ${reason === 'expired' ? 'have expired' : 'are damaged'}.`,
    );
  return { topic, topicId, signal, skipExpired: true, skipDamaged: true, onSkip, fetchBytes: 128 * 1024 };
}

export function startsAt(source: Source, position: Position): Starts {
  const reaches = (end: number | null): boolean => typeof position !== 'number' || position <= (end ?? Infinity);
  return new Map(
    chosen(source).flatMap(({ partition, endOffset }) => (reaches(endOffset) ? [[partition, position]] : [])),
  );
}

export async function readPage(source: Source, starts: Starts): Promise<Page> {
  const found = await gather(source, starts, (rows) => rows.slice(0, PAGE_ROWS + 1));
  const rows = found.slice(0, PAGE_ROWS);
  const next = new Map(starts);
  for (const { partition, offset } of rows) next.set(partition, offset + 1);
  return { rows, next: found.length > PAGE_ROWS ? next : undefined };
}

/** Merges the first records from each start. `trim` bounds what is held meanwhile. */
async function gather(source: Source, starts: Starts, trim: (rows: Row[]) => Row[]): Promise<Row[]> {
  let merged: Row[] = [];
  const read = async ([partition, from]: [number, Position]): Promise<void> => {
    const rows = await readPartition(source, partition, from);
    merged = trim(merge(merged, rows));
  };
  await forEachLimited([...starts], read, READERS);
  return merged;
}

/** One partition that is down must not hide the others. */
async function readPartition(source: Source, partition: number, from: Position): Promise<Row[]> {
  const rows: Row[] = [];
  const timeout = AbortSignal.timeout(PAGE_TIMEOUT_MS);
  const signal = AbortSignal.any([source.signal, timeout]);
  const options = { ...optionsOf(source), partitions: [partition], from, untilEnd: true, signal };
  try {
    for await (const batch of source.client.consume(options)) {
      rows.push(...rowsOf(batch, 0, PAGE_ROWS + 1 - rows.length));
      if (rows.length > PAGE_ROWS) break;
    }
  } catch (error) {
    source.signal.throwIfAborted();
    source.onNote(timeout.aborted ? `Partition ${partition} gave no answer in time.` : messageOf(error));
  }
  return rows;
}

/**
 * Gives the last records, and then new ones, oldest first, until the signal aborts. Where they come faster than
 * anyone could read them, it jumps ahead and says over how many offsets.
 */
export async function tail(source: Source, onRows: (rows: readonly Row[], passedOver: number) => void): Promise<void> {
  const answering = chosen(source).filter(({ endOffset }) => endOffset !== null);
  const back = Math.ceil(PAGE_ROWS / answering.length);
  const ends = Object.fromEntries(answering.map(({ partition, endOffset }) => [partition, endOffset!]));
  const starts = new Map(answering.map((one) => [one.partition, Math.max(one.startOffset!, one.endOffset! - back)]));
  const before = (row: Row): boolean => row.offset < ends[row.partition]!;
  onRows(await gather(source, starts, (rows) => rows.filter(before).slice(-PAGE_ROWS)), 0);

  const consumer = source.client.consume({
    ...optionsOf(source),
    partitions: source.partition === undefined ? undefined : [source.partition],
    from: 'latest',
    offsets: ends,
    prefetchBytes: 1024 * 1024,
  });
  let owedMs = 0;
  for await (const batch of consumer) {
    const { partition, firstOffset, nextOffset, endOffset } = batch;
    const from = Math.max(firstOffset, nextOffset - TAIL_ROWS);
    const rows = rowsOf(batch, from, TAIL_ROWS);
    const resumeAt = Math.max(nextOffset, endOffset - TAIL_ROWS);
    if (resumeAt > nextOffset) consumer.seek(resumeAt, partition);
    onRows(rows, from - firstOffset + resumeAt - nextOffset);
    owedMs += batch.bytes.length / TAIL_BYTES_PER_MS + rows.length / TAIL_ROWS_PER_MS;
    if (owedMs < 50) continue;
    await sleep(systemClock, owedMs, source.signal);
    owedMs = 0;
  }
}
