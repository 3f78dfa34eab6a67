import { endOffset } from '../../../../protocol/records/batch.ts';
import { hasCode } from '../../../../protocol/errors.ts';
import type { Cancellation } from '../../../service/session.ts';
import type { FileSlice } from '../../../system/disk.ts';
import { withoutEmptyBatches } from './empty-batches.ts';
import { Code, READ_ERRORS, translate } from '../codec/errors.ts';
import { fence } from './offsets.ts';
import { cancel, newCancellation } from '../../../service/session.ts';
import type { Peer } from '../peer.ts';
import { NO_BYTES } from '../codec/schema.ts';

/** A quiet partition is looked at again this often, in case its position has turned out to be past the end. */
const WATCH_MS = 10_000;

/**
 * One partition that a connection reads. At the end of the log it keeps a long poll open at the service, from one
 * request to the next, so a quiet partition costs a fetch nothing.
 */
export class FetchPartition {
  /** As the request names the topic: by name or by id. */
  readonly label: string;
  readonly partition: number;
  /** Absent while no topic is known by its id. */
  topic: string | undefined;
  maxBytes = 0;
  error: number = Code.NONE;
  highWatermark = -1;
  startOffset = -1;
  /** What the last reply said, for a session's replies leave out what has not changed. */
  told = { highWatermark: NaN, startOffset: NaN };
  /** Whoever takes it releases it. */
  slice: FileSlice | undefined;
  /** Where only empty batches are left, the last of them. It takes a client's position to the end. */
  emptyBatch: Uint8Array | undefined;
  readonly #topicId: string | undefined;
  #offset = 0;
  #epoch = -1;
  /** Nothing is committed at or after its offset, and the leader has not changed. */
  #watch: { offset: number; cancellation: Cancellation } | undefined;
  #watchError: number = Code.NONE;

  constructor(label: string, partition: number, byId: boolean) {
    this.label = label;
    this.partition = partition;
    this.topic = byId ? undefined : label;
    this.#topicId = byId ? label : undefined;
  }

  /** Whether a read is sure to find nothing new. */
  get quiet(): boolean {
    return this.#watch?.offset === (this.slice ? this.highWatermark : this.#offset);
  }

  aim({ offset, currentEpoch, maxBytes }: { offset: number; currentEpoch: number; maxBytes: number }): void {
    if (currentEpoch !== this.#epoch) this.unwatch();
    this.#offset = offset;
    this.#epoch = currentEpoch;
    this.maxBytes = maxBytes;
  }

  /** Sets the marks, and the slice or the error. It never rejects. With `maxBytes` 0 it reads no records. */
  async read(peer: Peer, maxBytes: number): Promise<void> {
    const { topic, partition } = this;
    const [topicId, offset] = [this.#topicId, this.#offset];
    [this.error, this.#watchError] = [this.#watchError, Code.NONE];
    this.emptyBatch = undefined;
    if (topic === undefined) this.error = Code.UNKNOWN_TOPIC_ID;
    try {
      if (topic === undefined || this.error !== Code.NONE) return;
      if (this.#epoch >= 0) {
        this.error = fence(this.#epoch, (await peer.ask('leaderEpoch', { topic, topicId, partition })).epoch);
        if (this.error !== Code.NONE) return;
      }
      const exists = offset >= 0 && Number.isSafeInteger(offset);
      if (!exists) return void (this.error = Code.OFFSET_OUT_OF_RANGE);
      for (let from = offset; ;) {
        const request = { topic, topicId, partition, offset: from, maxBytes, waitMs: 0 };
        const { reply, payload } = await peer.call('fetch', request);
        this.highWatermark = reply.highWatermark;
        this.startOffset = reply.startOffset;
        const slice = payload as FileSlice | undefined;
        const found = slice && reply.thinned ? await withoutEmptyBatches(slice) : slice;
        if (!(found instanceof Uint8Array)) return void (this.slice = found);
        this.emptyBatch = found;
        from = Math.max(from + 1, endOffset(found));
      }
    } catch (cause) {
      const gone = topicId !== undefined && hasCode(cause, 'UNKNOWN_TOPIC');
      this.error = gone ? Code.UNKNOWN_TOPIC_ID : translate(cause, READ_ERRORS);
    } finally {
      if (this.error !== Code.NONE) this.unwatch();
    }
  }

  /** After a read without error: calls `changed` when another may find more. */
  watch(peer: Peer, changed: () => void): void {
    const offset = Math.max(this.#offset, this.highWatermark);
    if (this.#watch?.offset === offset) return;
    this.unwatch();
    const watch = { offset, cancellation: newCancellation() };
    this.#watch = watch;
    const ended = (error: number): void => {
      if (this.#watch !== watch) return;
      this.#watch = undefined;
      this.#watchError = error;
      changed();
    };
    const place = { topic: this.topic!, topicId: this.#topicId, partition: this.partition };
    peer.call('fetch', { ...place, offset, maxBytes: 0, waitMs: WATCH_MS }, NO_BYTES, watch.cancellation).then(
      () => ended(Code.NONE),
      (cause: unknown) => {
        const error = translate(cause, READ_ERRORS);
        // The verdict on a position is left to the read, since the client may have moved by then.
        ended(error === Code.OFFSET_OUT_OF_RANGE ? Code.NONE : error);
      },
    );
  }

  unwatch(): void {
    const watch = this.#watch;
    this.#watch = undefined;
    if (watch) cancel(watch.cancellation);
  }

  dropSlice(): void {
    this.slice?.release();
    this.slice = undefined;
  }
}
