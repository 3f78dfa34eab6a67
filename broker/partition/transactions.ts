import { LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import type { TopicPartition } from '../../protocol/messages/fields.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import * as batch from '../../protocol/records/batch.ts';
import type { Marker } from '../../protocol/records/markers.ts';
import type { Clock } from '../../util/clock.ts';
import type { Appended, AppendOptions, Log, OpenTransaction } from '../log/log.ts';
import { TRANSACTIONS_FORMAT } from '../log/state/checkpoint.ts';
import type { Logger } from '../system/system.ts';
import { BoundedMap } from '../../util/bounded-map.ts';

const MAX_FOLLOWING = 256;

type Question = 'groupOffsets' | 'groupRestore' | 'transactionJoin' | 'transactionDecided' | 'transactionHeld';
export type AskCoordinator = <O extends Question>(op: O, request: Request<O>) => Promise<Reply<O>>;

interface Needs {
  readonly name: string;
  readonly named: TopicPartition;
  readonly log: Log;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly hangingMs: number;
  readonly ask: AskCoordinator;
  /** Both append before they return, refuse once the leadership has ended, and resolve on commit. */
  readonly append: (bytes: Uint8Array, options: AppendOptions) => Promise<Appended>;
  readonly appendMarker: (marker: Marker) => Promise<Appended>;
}

export interface TransactionalWrite {
  readonly bytes: Uint8Array;
  readonly options: AppendOptions;
  readonly id: string;
  /** Whether it adds the partition to its transaction. */
  readonly adds: boolean;
  /** Throws unless its sender may use the id on that topic. Absent if it may on all. */
  readonly authorize?: ((topic: string) => void) | undefined;
}

interface Waiting extends TransactionalWrite {
  readonly resolve: (appended: Promise<Appended>) => void;
  readonly reject: (error: unknown) => void;
}

/** One producer's batches, from when the first needed the coordinator's word. Their connections bound how many. */
interface Line {
  writes: Waiting[];
  /** The transactions of epochs below it have had a marker since the coordinator was asked. */
  endedBelow: number;
}

/**
 * A leader's part in transactions, for one epoch. A late batch must not open a transaction that nobody will end, nor a
 * late marker end the next one. So it asks the coordinator, and acts only if nothing has changed meanwhile.
 */
export class PartitionTransactions {
  readonly #needs: Needs;
  readonly #lines = new Map<string, Line>();
  /** Those that have been open for long, with when to ask about each again. */
  readonly #reviews = new WeakMap<OpenTransaction, number>();

  /** Anyone who reads a transaction's batches knows its producer id, so that alone must let no batch in. */
  readonly #ids = new WeakMap<OpenTransaction, string>();

  /** The epoch to which a producer's last marker raised it, if that ended a transaction here. It serves one join. */
  readonly #following = new BoundedMap<string, number>(MAX_FOLLOWING);

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  /** One producer's batches are appended in the order of the calls. The batch has been checked. */
  produce(write: TransactionalWrite): Promise<Appended> {
    const producerId = batch.producerId(write.bytes);
    const line = this.#lines.get(producerId);
    if (!line && this.#isOpen(write)) return this.#needs.append(write.bytes, write.options);
    return new Promise((resolve, reject) => {
      const waiting = { ...write, resolve, reject };
      if (line) line.writes.push(waiting);
      else void this.#admit(producerId, { writes: [waiting], endedBelow: 0 });
    });
  }

  /** Resolves once the marker is committed, or is known to have been before. */
  async mark({ producerId, epoch, commit, coordinatorEpoch, decision }: Request<'marker'>): Promise<void> {
    const { log, ask, named } = this.#needs;
    if (log.format < TRANSACTIONS_FORMAT) await log.raiseFormat();
    for (;;) {
      const open = log.openTransaction(producerId);
      // A marker that raised the epoch says by itself which transaction it ends.
      if (decision === undefined && open && open.epoch >= epoch) return;
      if (decision !== undefined && !(await ask('transactionDecided', { ...named, decision })).delivering) return;
      if (log.openTransaction(producerId) !== open) continue;
      const line = this.#lines.get(producerId);
      if (line) line.endedBelow = Math.max(line.endedBelow, decision === undefined ? epoch : epoch + 1);
      this.#following.delete(producerId);
      if (decision === undefined && open?.epoch === epoch - 1) this.#following.set(producerId, epoch);
      // An earlier transaction, whose own marker was lost with other records, must not take this one's commit.
      const earlier = open !== undefined && open.epoch < (decision === undefined ? epoch - 1 : epoch);
      return void (await this.#needs.appendMarker({ producerId, epoch, commit: commit && !earlier, coordinatorEpoch }));
    }
  }

  /** Has the producer's transaction aborted. */
  async release(producerId: string): Promise<Reply<'releasePartition'>> {
    const open = this.#needs.log.openTransaction(producerId);
    if (!open) return { outcome: 'none' };
    const { state, id } = await this.#review(open, true);
    return { outcome: state === 'decided' ? 'decided' : 'aborted', id };
  }

  /** Only a loss of records, here or at the coordinator, leaves a transaction open that nobody will end. */
  tick(): void {
    const { log, clock, hangingMs } = this.#needs;
    for (const open of log.openTransactions()) {
      const now = clock.elapsed();
      if (now - open.openedAt < hangingMs) break;
      if (now < (this.#reviews.get(open) ?? 0)) continue;
      this.#reviews.set(open, now + hangingMs / 16);
      // It is asked again.
      this.#review(open, false).catch(() => undefined);
    }
  }

  #isOpen({ bytes, id }: TransactionalWrite): boolean {
    const open = this.#needs.log.openTransaction(batch.producerId(bytes));
    return open?.epoch === batch.producerEpoch(bytes) && this.#ids.get(open) === id;
  }

  async #admit(producerId: string, line: Line): Promise<void> {
    const { log, append, name } = this.#needs;
    this.#lines.set(producerId, line);
    for (let write; (write = line.writes[0]);) {
      const epoch = batch.producerEpoch(write.bytes);
      try {
        let { options } = write;
        if (!this.#isOpen(write)) {
          line.endedBelow = 0;
          await this.#join(write);
          if (line.endedBelow > epoch) continue;
          const earlier = log.openTransaction(producerId);
          if (earlier && earlier.epoch !== epoch) throw await this.#review(earlier, false).then(() => stillOpen(name));
          // No attempt can have stored it, or its transaction would be open here.
          if (!earlier) options = { ...options, sentAgoMs: undefined };
        }
        line.writes.shift();
        write.resolve(append(write.bytes, options));
        const open = log.openTransaction(producerId);
        if (open) this.#ids.set(open, write.id);
      } catch (error) {
        const alike = ({ bytes, id }: Waiting): boolean => id === write.id && batch.producerEpoch(bytes) === epoch;
        for (const each of line.writes.filter(alike)) each.reject(error);
        line.writes = line.writes.filter((each) => !alike(each));
      }
    }
    this.#lines.delete(producerId);
  }

  async #join(write: TransactionalWrite, allowed = write.authorize && [this.#needs.named.topic]): Promise<void> {
    const { bytes, id, adds, authorize } = write;
    const { ask, log, name, named } = this.#needs;
    const request = { ...named, id, producerId: batch.producerId(bytes), epoch: batch.producerEpoch(bytes), adds };
    const follows = this.#following.get(request.producerId) === request.epoch || undefined;
    const { unchecked } = await ask('transactionJoin', { ...request, allowed, follows }).catch((cause: unknown) => {
      const { code, retriable } = toLogtopicError(cause);
      if (!retriable || code === 'CONCURRENT_TRANSACTIONS') throw cause;
      const message = `The leader of ${name} has no word from the transaction coordinator. ${messageOf(cause)}`;
      throw new LogtopicError('LEADER_NOT_READY', message, { cause });
    });
    if (unchecked) {
      for (const topic of unchecked) authorize!(topic);
      return this.#join(write, [...allowed!, ...unchecked]);
    }
    if (this.#following.get(request.producerId) === request.epoch) this.#following.delete(request.producerId);
    if (log.format < TRANSACTIONS_FORMAT) await log.raiseFormat();
  }

  /** Aborts it here if the coordinator knows it as neither open nor decided. */
  async #review(open: OpenTransaction, abort: boolean): Promise<Reply<'transactionHeld'>> {
    const { appendMarker, ask, log, logger, name, named } = this.#needs;
    const { producerId, epoch, firstOffset } = open;
    const held = await ask('transactionHeld', { ...named, producerId, epoch, abort });
    if (held.state !== 'unknown') return held;
    if (log.openTransaction(producerId) !== open) return { ...held, state: 'decided' };
    await appendMarker({ producerId, epoch, commit: false, coordinatorEpoch: held.coordinatorEpoch });
    logger.warn(
      { partition: name, producerId, firstOffset },
      'aborted a transaction that its coordinator does not know',
    );
    return held;
  }
}

function stillOpen(name: string): LogtopicError {
  const message = `The producer's last transaction is still being ended in ${name}. Try again shortly.`;
  return new LogtopicError('CONCURRENT_TRANSACTIONS', message);
}
