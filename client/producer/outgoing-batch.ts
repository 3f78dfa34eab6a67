import { BatchBuilder } from '../../protocol/records/batch-builder.ts';
import type { BuilderOptions } from '../../protocol/records/batch-builder.ts';
import { stampProducer } from '../../protocol/records/batch.ts';
import type { ProducerStamp } from '../../protocol/records/batch.ts';
import { giveBack } from '../../util/buffer-pool.ts';
import { deferred } from '../../util/deferred.ts';
import type { Clock } from '../../util/clock.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Reply } from '../../protocol/messages/operations.ts';

/** Where a record was stored. */
export interface Acknowledgement {
  readonly partition: number;
  readonly offset: number;
  readonly timestamp: number;
}

/** Someone waiting to hear of one record. */
export interface RecordCallback {
  /** Must follow `settled` with one `then`, which calls `next` once. A batch's records all share the two. */
  listen(settled: Promise<void>, next: () => Acknowledgement): void;
  readonly expectOffset?: number | undefined;
}

/** Those who wait for a batch's records. Thousands wait at once, so it keeps no object for any of them. */
class Listeners {
  readonly settled = deferred();
  /** Each one's place in the batch, and its timestamp. */
  readonly #records: number[] = [];
  #answered = 0;
  #partition = 0;
  #reply: Reply<'produce'> | undefined;

  add(callback: RecordCallback, index: number, timestamp: number): void {
    this.#records.push(index, timestamp);
    callback.listen(this.settled.promise, this.#next);
  }

  resolve(partition: number, reply: Reply<'produce'>): void {
    this.#partition = partition;
    this.#reply = reply;
    this.settled.resolve();
  }

  /** A promise calls back in the order in which it was asked to. */
  readonly #next = (): Acknowledgement => {
    const { baseOffset, appendTime } = this.#reply!;
    const at = 2 * this.#answered++;
    const offset = baseOffset + this.#records[at]!;
    return { partition: this.#partition, offset, timestamp: appendTime ?? this.#records[at + 1]! };
  };
}

/** One batch, from its first record until it is acknowledged or given up. */
export class OutgoingBatch {
  readonly deadline: number;
  count = 0;
  /** Before compression. */
  sizeBytes = 0;
  /** Whether it has a record that nobody listens for, whose failure must therefore stop the producer. */
  unattended = false;
  /** Attempts, open or ended, that have not shown that they left the batch unstored. */
  doubts = 0;
  /** When the first of those began. */
  #doubtedSince = { elapsed: 0, now: 0 };
  stamp: ProducerStamp | undefined;
  /** Where the partition must end for the batch to be stored. */
  expectOffset: number | undefined;
  /** The attempt under way, and how it ended. */
  attempt: { cancel: (reason: unknown) => void; outcome?: Reply<'produce'> | LogtopicError } | undefined;
  /** Whether the producer's `Backlog` counts it. */
  backlogged = false;
  #builder: BatchBuilder | undefined;
  #bytes: Uint8Array | undefined;
  #listeners: Listeners | undefined;

  constructor(options: BuilderOptions, deadline: number) {
    this.#builder = new BatchBuilder(options);
    this.deadline = deadline;
  }

  get mayBeStored(): boolean {
    return this.doubts > 0;
  }

  /** Counts a new attempt, and gives the time since the first that may have stored the batch, if any did. */
  beginAttempt(clock: Clock): number | undefined {
    const [elapsed, now] = [clock.elapsed(), clock.now()];
    if (this.doubts++ === 0) return void (this.#doubtedSince = { elapsed, now });
    // Only the wall clock goes on while a machine sleeps.
    return Math.ceil(Math.max(elapsed - this.#doubtedSince.elapsed, now - this.#doubtedSince.now));
  }

  /** Only until the batch is first encoded. */
  get builder(): BatchBuilder {
    return this.#builder!;
  }

  /** Accounts for the record that the builder has just taken, and gives the bytes that it added. */
  added(timestamp: number, callback: RecordCallback | undefined): number {
    const addedBytes = this.#builder!.sizeBytes - this.sizeBytes;
    if (callback) (this.#listeners ??= new Listeners()).add(callback, this.count, timestamp);
    else this.unattended = true;
    this.count++;
    this.sizeBytes += addedBytes;
    return addedBytes;
  }

  /** Compressed once, however often it is sent. */
  encode(codec: Codec, stamp = this.stamp): Uint8Array {
    if (!this.#bytes) {
      this.#bytes = this.#builder!.finish({ codec, producer: stamp });
      this.#builder = undefined;
    } else if (stamp && stamp !== this.stamp) {
      stampProducer(this.#bytes, 0, stamp);
    }
    this.stamp = stamp;
    return this.#bytes;
  }

  resolve(partition: number, reply: Reply<'produce'>): void {
    if (this.#bytes) giveBack(this.#bytes);
    this.#bytes = undefined;
    this.#listeners?.resolve(partition, reply);
  }

  reject(error: unknown): void {
    this.#listeners?.settled.reject(error);
  }
}

/** A broker that answers NOT_LEADER, say, may have appended the batch first, and a follower may have copied it. */
export function provesNotStored(outcome: Reply<'produce'> | LogtopicError): boolean {
  if (!(outcome instanceof LogtopicError)) return false;
  if (outcome.retriable) return hasCode(outcome, 'LEADER_NOT_READY', 'OVERLOADED', 'CORRUPT_BATCH', 'DISK_FULL');
  return !hasCode(outcome, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'CLOSED', 'INTERNAL');
}

/** Says what became of the records, which decides whether the application may send them again. */
export function undelivered(error: LogtopicError, mayBeStored: boolean): LogtopicError {
  const fate = mayBeStored ? 'The records may have been stored.' : 'The records were not stored.';
  return new LogtopicError(error.code, `${error.message} ${fate}`, {
    cause: error,
    details: { ...error.details, mayBeStored },
    retriable: error.retriable && !mayBeStored,
  });
}

/** The error that `undelivered` was given. */
export function reasonOf(error: LogtopicError): LogtopicError {
  return error.cause as LogtopicError;
}
