/** Reads parts of a topic's partitions. It joins no group, and makes no topic. */
import type { Client } from '../../client/client.ts';
import type { Cluster } from '../../client/cluster/cluster.ts';
import { topicReplaced } from '../../client/cluster/topic-view.ts';
import type { ConsumedRecord } from '../../client/consumer/consumed-batch.ts';
import type { ConsumeOptions } from '../../client/consumer/consumer.ts';
import type { Skipped } from '../../client/consumer/partition-reader.ts';
import { locate } from '../../client/consumer/position.ts';
import type { Position } from '../../client/consumer/position.ts';
import { hasCode } from '../../protocol/errors.ts';
import type { StoredRecord } from '../../protocol/records/records.ts';
import { listOf } from '../../util/collections.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { copyOf, formatPlace } from './row.ts';
import type { Row } from './row.ts';

const LOCATE_MS = 5_000;
const READ_MS = 20_000;
const LOOKUPS_AT_ONCE = 64;
const MAX_NOTES = 5;

export interface Source {
  readonly client: Client;
  readonly cluster: Cluster;
  readonly topic: string;
  readonly topicId: string;
  /** Absent: all of them. */
  readonly partition?: number | undefined;
  /** Whether a partition is known to be down, and so not worth waiting for. */
  readonly isDown: (partition: number) => boolean;
  readonly signal: AbortSignal;
}

export interface Extent {
  readonly partition: number;
  readonly startOffset: number;
  /** The last stable offset. Not every offset before it has a record. */
  readonly endOffset: number;
  /** Where the position that was asked for lies, between the two. */
  readonly offset: number;
}

/** What a reading has left out. */
export class Omissions {
  /** The partitions that gave no answer. */
  readonly silent = new Set<number>();
  readonly #held = new Set<number>();
  readonly #skips = new Set<string>();
  #moreSkips = false;

  held(partition: number): void {
    this.#held.add(partition);
  }

  skipped({ partition, from, to, reason }: Skipped): void {
    const fate = reason === 'expired' ? 'have expired' : 'are damaged';
    if (this.#skips.size < MAX_NOTES)
      this.#skips.add(`Offsets ${from} to ${to - 1} of partition ${partition} ${fate}.`);
    else this.#moreSkips = true;
  }

  get notes(): string[] {
    const named = (partitions: ReadonlySet<number>): string =>
      `partition${partitions.size === 1 ? '' : 's'} ${listOf([...partitions].sort((a, b) => a - b))}`;
    return [
      this.silent.size > 0 && `Records may be missing, since there is no answer from ${named(this.silent)}.`,
      this.#held.size > 0 && `An open transaction holds back the newest records of ${named(this.#held)}.`,
      ...this.#skips,
      this.#moreSkips && 'More offsets than these were skipped.',
    ].filter((note) => note !== false);
  }
}

/** Of the partitions that answer. One that is down must not hide the others. */
export async function extentsOf(
  { cluster, topic, topicId, partition: only, isDown, signal }: Source,
  positionIn: (partition: number) => Position,
  omissions: Omissions,
): Promise<Extent[]> {
  const wait = { signal, timeoutMs: LOCATE_MS };
  const view = await cluster.topic(topic, wait);
  if (view.topicId !== topicId) throw topicReplaced(topic, topicId, view.topicId);
  if (only !== undefined && !view.partitions[only]) throw view.noSuchPartition(only);
  const find = async (partition: number): Promise<Extent[]> => {
    try {
      if (!isDown(partition)) {
        const found = await locate(cluster, view, partition, positionIn(partition), wait);
        const { startOffset, endOffset } = found;
        if (found.highWatermark > endOffset) omissions.held(partition);
        return [
          { partition, startOffset, endOffset, offset: Math.max(startOffset, Math.min(found.offset, endOffset)) },
        ];
      }
    } catch (error) {
      if (!hasCode(error, 'TIMEOUT')) throw error;
    }
    omissions.silent.add(partition);
    return [];
  };
  return (
    await forEachLimited(only === undefined ? [...view.partitions.keys()] : [only], find, LOOKUPS_AT_ONCE)
  ).flat();
}

export function consumeOptions({ topic, topicId, signal }: Source, omissions: Omissions): ConsumeOptions {
  const onSkip = (skipped: Skipped): void => omissions.skipped(skipped);
  return { topic, topicId, signal, untilEnd: true, skipExpired: true, skipDamaged: true, onSkip };
}

/** The records from `from` up to `to`, a batch at a time. If they stop coming, the partition is marked as silent. */
export async function* readRange(
  source: Source,
  { partition, from, to }: { partition: number; from: number; to: number },
  omissions: Omissions,
): AsyncGenerator<readonly ConsumedRecord[], void> {
  if (from >= to) return;
  const timeout = AbortSignal.timeout(READ_MS);
  const signal = AbortSignal.any([source.signal, timeout]);
  const options = {
    ...consumeOptions(source, omissions),
    partitions: [partition],
    from,
    signal,
    fetchBytes: 128 * 1024,
  };
  try {
    for await (const { records, nextOffset } of source.client.consume(options)) {
      yield records.filter(({ offset }) => offset < to);
      if (nextOffset >= to) return;
    }
  } catch (error) {
    if (source.signal.aborted || !timeout.aborted) throw error;
    omissions.silent.add(partition);
  }
}

export async function wholeRecord(source: Source, row: Row): Promise<StoredRecord> {
  if (row.whole) return row.whole;
  const omissions = new Omissions();
  const range = { partition: row.partition, from: row.offset, to: row.offset + 1 };
  for await (const [record] of readRange(source, range, omissions)) if (record) return copyOf(record);
  throw new Error(`The record at ${formatPlace(row)} cannot be read again. ${omissions.notes[0] ?? 'It is gone.'}`);
}
