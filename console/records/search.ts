/** Reads a range of a topic, and keeps only the records that match. */
import { scanRecords } from '../../client/consumer/consumed-batch.ts';
import { Consumer } from '../../client/consumer/consumer.ts';
import type { Position } from '../../client/consumer/position.ts';
import type { RecordCursor } from '../../protocol/records/records.ts';
import { groupBy, sum } from '../../util/collections.ts';
import type { Matcher } from './matcher.ts';
import type { Cursor } from './positions.ts';
import { merge, rowOf } from './row.ts';
import type { Row } from './row.ts';
import { consumeOptions, extentsOf, Omissions } from './source.ts';
import type { Source } from './source.ts';

const MAX_MATCHES = 500;
const REPORT_MS = 200;

export interface Query {
  readonly matches: Matcher;
  /** One of these is in the bytes of every match, so the brokers need send no batch without. */
  readonly anyOf: string[] | undefined;
  readonly from: Position;
  /** An offset or a time here is still searched. */
  readonly to: Position;
  /** Where an earlier search stopped. */
  readonly cursor: Cursor;
}

export interface Findings {
  /** Oldest first. */
  readonly rows: readonly Row[];
  readonly recordsRead: number;
  /** From 0 to 1. */
  readonly progress: number;
  /** Where to go on. Absent once the range is covered. */
  readonly rest: Cursor | undefined;
  readonly notes: readonly string[];
  /** Whether every partition answered. */
  readonly complete: boolean;
}

interface Range {
  readonly partition: number;
  readonly from: number;
  readonly to: number;
  /** The next offset to look at. */
  at: number;
  /** With all that the brokers left out of the last fetch, even beyond `at`. */
  read: number;
}

/** Reports as it goes, and last of all when it ends for any reason. */
export async function search(source: Source, query: Query, report: (findings: Findings) => void): Promise<void> {
  const omissions = new Omissions();
  const ranges = await rangesOf(source, query, omissions);
  const rows: Row[] = [];
  let reportedAt = 0;
  const tell = (): void => {
    reportedAt = performance.now();
    report(findingsOf(rows, [...ranges.values()], query.cursor, omissions));
  };
  tell();
  const open = [...ranges.values()].filter(({ from, to }) => from < to);
  if (open.length === 0) return;

  const [notBefore, notAfter] = [timeOf(query.from) ?? -Infinity, timeOf(query.to) ?? Infinity];
  const { anyOf } = query;
  const options = {
    ...consumeOptions(source, omissions),
    partitions: open.map(({ partition }) => partition),
    offsets: Object.fromEntries(open.map(({ partition, from }) => [partition, from])),
  };
  const consumer = new Consumer(source.cluster, options, {
    of: (partition) => anyOf && { anyOf, below: ranges.get(partition)!.to },
    onFiltered(partition, records, nextOffset) {
      const range = ranges.get(partition)!;
      range.read += records;
      range.at = Math.min(nextOffset, range.to);
      if (performance.now() - reportedAt > REPORT_MS) tell();
    },
  });
  try {
    for await (const batch of consumer) {
      const range = ranges.get(batch.partition)!;
      let end = Math.min(batch.nextOffset, range.to);
      scanRecords(batch, (record) => {
        if (record.offset >= end) return;
        range.read++;
        if (record.timestamp < notBefore || record.timestamp > notAfter || !query.matches(record)) return;
        if (rows.push(rowAt(record, batch.partition)) === MAX_MATCHES) end = record.offset + 1;
      });
      range.at = end;
      if (rows.length === MAX_MATCHES) return;
      if (end === range.to) consumer.seek('latest', batch.partition);
      if (performance.now() - reportedAt > REPORT_MS) tell();
    }
    // A range may end in offsets that have no record, for which no batch comes.
    for (const range of open) range.at = range.to;
  } finally {
    tell();
  }
}

async function rangesOf(
  source: Source,
  { from, to, cursor }: Query,
  omissions: Omissions,
): Promise<Map<number, Range>> {
  const past = typeof to === 'number' ? to + 1 : to instanceof Date ? new Date(to.getTime() + 1) : to;
  const [starts, ends] = await Promise.all([
    extentsOf(source, (partition) => cursor.get(partition) ?? from, omissions),
    extentsOf(source, () => past, omissions),
  ]);
  const endOf = new Map(ends.map(({ partition, offset }) => [partition, offset]));
  return new Map(
    starts.flatMap(({ partition, offset }) => {
      const end = endOf.get(partition);
      return end === undefined
        ? []
        : [[partition, { partition, from: offset, to: Math.max(offset, end), at: offset, read: 0 }]];
    }),
  );
}

function findingsOf(rows: readonly Row[], ranges: readonly Range[], cursor: Cursor, omissions: Omissions): Findings {
  const [all, left] = [sum(ranges, ({ from, to }) => to - from), sum(ranges, ({ at, to }) => to - at)];
  return {
    rows: [...groupBy(rows, ({ partition }) => partition).values()].reduce(merge, []),
    recordsRead: sum(ranges, ({ from, at, read }) => Math.min(read, at - from)),
    progress: all === 0 ? 1 : 1 - left / all,
    rest: left === 0 ? undefined : new Map([...cursor, ...ranges.map(({ partition, at }) => [partition, at] as const)]),
    notes: omissions.notes,
    complete: omissions.silent.size === 0,
  };
}

function timeOf(position: Position): number | undefined {
  return position instanceof Date ? position.getTime() : undefined;
}

function rowAt(record: RecordCursor, partition: number): Row {
  const { offset, timestamp } = record;
  return rowOf({ offset, timestamp, key: record.key(), value: record.value(), headers: record.headers() }, partition);
}
