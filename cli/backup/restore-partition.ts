import { Retry, timedOut } from '../../client/cluster/retry.ts';
import { filler } from '../../protocol/records/markers.ts';
import { abortable } from '../../util/abort.ts';
import * as batch from '../../protocol/records/batch.ts';
import { concat } from '../../protocol/bytes.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { MAX_RESTORE_GAP } from '../../protocol/messages/client.ts';
import { descendsFrom, isFiller } from './batches.ts';
import type { SavedPartition } from './manifest.ts';
import { CHUNK_BYTES } from './remote.ts';
import type { RemoteLog } from './remote.ts';
import type { SavedBatches } from './saved.ts';

interface Chunk {
  readonly bytes: Uint8Array;
  readonly records: number;
}

/**
 * Restores one partition. Each append is conditional on where the log ends, and none follows a batch that is not the
 * backup's. So a log whose last batch is the backup's holds all before it too, and the work goes on from there.
 */
export class PartitionRestore {
  readonly remote: RemoteLog;
  readonly files: SavedBatches;
  readonly saved: SavedPartition;
  readonly #chunkBytes: number;

  constructor(remote: RemoteLog, files: SavedBatches, saved: SavedPartition, chunkBytes = CHUNK_BYTES) {
    this.remote = remote;
    this.files = files;
    this.saved = saved;
    this.#chunkBytes = chunkBytes;
  }

  /** Where the partition ends. Throws DATA_MISMATCH if it holds anything else at the backup's offsets. */
  async position(): Promise<number> {
    const { startOffset, endOffset } = await this.remote.range();
    const shared = Math.min(endOffset, this.saved.endOffset);
    const fits = startOffset === endOffset && endOffset <= this.saved.startOffset;
    if (fits || shared === 0 || (await this.#agreesAt(shared - 1, startOffset))) return endOffset;
    const holds = startOffset < endOffset ? `offsets ${startOffset} to ${endOffset - 1}` : `up to offset ${endOffset}`;
    throw new LogtopicError(
      'DATA_MISMATCH',
      `${this.remote.name} has been written to (${holds}), and not by a restore of this backup. Nothing is ever ` +
        'overwritten: restore into a new topic, and start its producers afterwards.',
    );
  }

  async send(acknowledged: (records: number, bytes: number) => void): Promise<void> {
    const { cluster, view, number, name, wait } = this.remote;
    const { signal, timeoutMs = Infinity } = wait;
    const retry = new Retry(cluster.environment);
    for (let last = -1; ;) {
      const offset = await this.position();
      if (offset > last) retry.succeeded();
      last = offset;
      const { leader } = view.partitions[number]!;
      try {
        return await this.#sendFrom(offset, acknowledged);
      } catch (error) {
        signal?.throwIfAborted();
        // The log is longer than was known if a tail is not committed yet, or if someone else writes.
        if (!retry.allows(error) && !hasCode(error, 'OUT_OF_SEQUENCE')) throw error;
        if (retry.failingMs > timeoutMs) throw timedOut(`${name} took no records`, timeoutMs, error);
        await cluster.backOff(view, number, leader, retry, error, signal);
      }
    }
  }

  async #agreesAt(offset: number, startOffset: number): Promise<boolean> {
    const ours = await this.files.batchAt(offset);
    const hasBatch = ours !== undefined && batch.baseOffset(ours) <= offset;
    // Only a filler was here, and the start has passed it.
    if (offset < startOffset) return !hasBatch && offset < this.saved.startOffset;
    const theirs = await this.remote.batchHolding(offset);
    if (!theirs) return false;
    if (hasBatch && descendsFrom(theirs, ours)) return true;
    return isFiller(theirs) && (!hasBatch || batch.recordCount(ours) === 0);
  }

  async #sendFrom(offset: number, acknowledged: (records: number, bytes: number) => void): Promise<void> {
    if (offset > this.saved.endOffset) return;
    const chunks = this.#chunks(offset);
    try {
      for (let next = await chunks.next(); !next.done;) {
        const { bytes, records } = next.value;
        [offset, next] = await Promise.all([this.#append(offset, bytes), chunks.next()]);
        acknowledged(records, bytes.length);
      }
    } finally {
      await chunks.return();
    }
    // The start is stored lazily, so a leader that took over may not have it.
    if (this.saved.startOffset > 0) await this.#append(offset, new Uint8Array(0));
  }

  /** One attempt: after a failure, only the log can say what it took. */
  async #append(offset: number, payload: Uint8Array): Promise<number> {
    const { cluster, view, number, wait } = this.remote;
    const { topic, topicId } = view;
    const request = { topic, topicId, partition: number, offset, startOffset: this.saved.startOffset };
    const connection = cluster.leaderOf(view, number) ?? (await cluster.reach(view, number, wait.signal));
    const { answer } = cluster.send(connection, view, number, 'restore', request, { payload });
    return (await abortable(answer, wait.signal)).reply.endOffset;
  }

  async *#chunks(offset: number): AsyncGenerator<Chunk, void> {
    let [parts, size, records] = [[] as Uint8Array[], 0, 0];
    for await (const bytes of this.#bridged(offset)) {
      if (size > 0 && size + bytes.length > this.#chunkBytes) {
        yield { bytes: concat(parts), records };
        [parts, size, records] = [[], 0, 0];
      }
      parts.push(new Uint8Array(bytes));
      size += bytes.length;
      records += batch.recordCount(bytes);
    }
    if (size > 0) yield { bytes: concat(parts), records };
  }

  /** The backup's batches, with fillers across gaps that are too wide, and up to an end that no batch reaches. */
  async *#bridged(offset: number): AsyncGenerator<Uint8Array, void> {
    function* reach(target: number): Generator<Uint8Array, void> {
      for (; target - offset > MAX_RESTORE_GAP; offset += MAX_RESTORE_GAP + 1) yield filler(offset + MAX_RESTORE_GAP);
    }
    for await (const bytes of this.files.batches(offset)) {
      // A fetch of Kafka's ends at an empty batch, and each transaction leaves one.
      if (batch.recordCount(bytes) === 0 && batch.endOffset(bytes) < this.saved.endOffset) continue;
      yield* reach(batch.baseOffset(bytes));
      offset = batch.endOffset(bytes);
      yield bytes;
    }
    if (offset >= this.saved.endOffset) return;
    yield* reach(this.saved.endOffset - 1);
    yield filler(this.saved.endOffset - 1);
  }
}
