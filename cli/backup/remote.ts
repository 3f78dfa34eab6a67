/** What backup and restore ask of a topic's leaders. */
import type { Cluster, WaitOptions } from '../../client/cluster/cluster.ts';
import { locate } from '../../client/consumer/position.ts';
import type { TopicView } from '../../client/cluster/topic-view.ts';
import { partitionName } from '../../crds/partition.ts';
import * as batch from '../../protocol/records/batch.ts';
import { filterBatch } from '../../protocol/records/records.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Loss } from './manifest.ts';

export const CHUNK_BYTES = 4 * 1024 * 1024;
const MAX_BAD_REPLIES = 5;
const MAX_EMPTY_REPLIES = 30;

export class RemoteLog {
  readonly cluster: Cluster;
  readonly view: TopicView;
  readonly number: number;
  readonly wait: WaitOptions;

  constructor(cluster: Cluster, view: TopicView, number: number, wait: WaitOptions) {
    this.cluster = cluster;
    this.view = view;
    this.number = number;
    this.wait = wait;
  }

  get name(): string {
    return partitionName(this.view.topic, this.number);
  }

  range(): Promise<{ startOffset: number; endOffset: number }> {
    return locate(this.cluster, this.view, this.number, 'latest', this.wait);
  }

  /** At least one checked batch, from the one that holds or follows `offset`. That must be below a committed end. */
  async read(offset: number, maxBytes: number): Promise<{ bytes: Uint8Array; endOffset: number }> {
    for (let bad = 0, empty = 0; empty < MAX_EMPTY_REPLIES;) {
      const request = { offset, maxBytes, waitMs: 1_000, verify: bad > 0 || undefined };
      const { reply, payload } = await this.cluster.callLeader(
        this.view,
        this.number,
        'fetch',
        (target) => ({ ...target, ...request }),
        this.wait,
      );
      try {
        if (payload.length > 0) return { bytes: payload, endOffset: checkFetched(payload, offset, reply.sparse) };
        // A new leader learns only from its followers how much is committed.
        empty++;
      } catch (error) {
        if (!hasCode(error, 'CORRUPT_BATCH')) throw error;
        if (++bad < MAX_BAD_REPLIES) continue;
        throw new LogtopicError('CORRUPT_BATCH', `Cannot read ${this.name} at offset ${offset}. ${error.message}`);
      }
    }
    throw new LogtopicError('TIMEOUT', `The leader of ${this.name} has nothing at offset ${offset}. Try again.`);
  }

  /** As `read`, or the offsets from here on that the topic has lost. */
  async readOrLoss(from: number, first = from): Promise<{ bytes: Uint8Array; endOffset: number } | Loss> {
    try {
      const read = await this.read(first, first > from ? 1 : CHUNK_BYTES);
      if (first === from) return read;
      // A trim may end inside a batch. A copy starts with that batch, less its trimmed records.
      const base = Math.min(first, batch.baseOffset(read.bytes));
      if (base > from) return { from, to: base, cause: 'expired' };
      const bytes = filterBatch(read.bytes, 0, ({ offset }) => offset >= first);
      return { bytes, endOffset: batch.endOffset(bytes) };
    } catch (error) {
      if (!hasCode(error, 'OFFSET_EXPIRED', 'DATA_DAMAGED')) throw error;
      const expired = error.code === 'OFFSET_EXPIRED';
      const to = Number(expired ? error.details.startOffset : error.details.to);
      if (!(to > first)) throw error;
      if (expired && to < (await this.range()).endOffset) return this.readOrLoss(from, to);
      return { from, to, cause: expired ? 'expired' : 'damaged' };
    }
  }

  /**
   * All that it holds, and what it has lost. Without `end`, it reads on until it has met no new hole: a record that
   * compaction took meanwhile has a successor, which may lie beyond the end that was last known.
   */
  async *batches(end?: number): AsyncGenerator<Uint8Array | Loss, void> {
    for (let offset = 0, holes = 1; holes > 0;) {
      const to = end ?? (await this.range()).endOffset;
      for (holes = 0; offset < to;) {
        const read = await this.readOrLoss(offset);
        const next = 'cause' in read ? read.to : read.endOffset;
        holes += next - offset;
        offset = next;
        if ('cause' in read) yield read;
        for (const bytes of 'cause' in read ? [] : batch.batchesIn(read.bytes)) {
          holes -= batch.recordCount(bytes);
          yield bytes;
        }
      }
    }
  }

  /** The batch that holds the offset. There is none in a gap, or where the log has been deleted or damaged. */
  async batchHolding(offset: number): Promise<Uint8Array | undefined> {
    try {
      const { bytes } = await this.read(offset, 1);
      return batch.baseOffset(bytes) <= offset ? bytes.subarray(0, batch.batchSize(bytes)) : undefined;
    } catch (error) {
      if (hasCode(error, 'OFFSET_EXPIRED', 'DATA_DAMAGED')) return undefined;
      throw error;
    }
  }
}

/** Gives the offset after the last batch. The CRC does not cover offsets, so they must follow on. */
function checkFetched(bytes: Uint8Array, offset: number, sparse = false): number {
  let end: number | undefined;
  for (const each of batch.batchesIn(bytes)) {
    const [base, expected] = [batch.baseOffset(each), end ?? offset];
    const behind = end === undefined ? batch.endOffset(each) <= offset : base < end;
    if (behind || (base > expected && !sparse)) {
      throw new LogtopicError('CORRUPT_BATCH', `A batch starts at offset ${base}, where ${expected} was expected.`);
    }
    end = batch.endOffset(each);
  }
  return end!;
}
