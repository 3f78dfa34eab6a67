import * as batch from '../../../protocol/records/batch.ts';
import { concat } from '../../../protocol/bytes.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { ArrivalTimes } from '../retention/arrival-times.ts';
import type { ProducerAges } from '../state/checkpoint.ts';
import type { Uses } from '../context.ts';
import type { Appended, AppendOptions, ProducerEntry } from '../log.ts';
import type { ProducerShare } from './producer-budget.ts';
import { baseOffsetAt, endOffsetAt, ENTRY_BYTES, ProducerTable, readEntry } from './producer-table.ts';

/** In one log, so that an export fits in a message. */
const MAX_ENTRIES = 400_000;
/** For the time that a retry spends on its way, which its sender cannot count. */
const TRANSIT_MS = 60_000;

type Needs = Uses<'clock' | 'producerBudget' | 'tunables'>;

interface Bounds {
  /** No truncation is expected below it. */
  readonly highWatermark: number;
  /** No producer is forgotten that wrote from here on, as each has that has an open transaction. */
  readonly firstUnstableOffset: number;
}

/** The latest batches of a log's idempotent producers, and the rules for what each may send next. */
export class Producers implements ProducerShare {
  readonly #needs: Needs;
  readonly #arrivals = new ArrivalTimes();
  #table = new ProducerTable();
  /** No producer that is forgotten wrote after this time. */
  #forgottenAt = -Infinity;
  #changedFrom = Infinity;
  #log: Bounds = { highWatermark: Infinity, firstUnstableOffset: Infinity };

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  get producers(): number {
    return this.#table.producers;
  }

  get entries(): number {
    return this.#table.entries;
  }

  get longestSilenceMs(): number {
    const offset = this.#table.oldestOffset;
    return offset === undefined || offset > this.#log.firstUnstableOffset
      ? -1
      : this.#now() - this.#arrivals.from(offset);
  }

  /** At least this long has passed since any forgotten producer wrote. Absent if none is forgotten. */
  get forgottenAgoMs(): number | undefined {
    return this.#forgottenAt === -Infinity ? undefined : Math.max(0, Math.floor(this.#now() - this.#forgottenAt));
  }

  /** From now until `leave`, they count against the broker's budget. */
  join(log: Bounds): void {
    this.#log = log;
    this.#needs.producerBudget.join(this);
  }

  leave(): void {
    this.#needs.producerBudget.leave(this);
  }

  /** The lowest offset at which entries have changed since the last call. */
  takeChangedFrom(): number {
    const offset = this.#changedFrom;
    this.#changedFrom = Infinity;
    return offset;
  }

  /** Gives the original's offsets for a repeat, and `undefined` for a batch that comes next. Else it throws. */
  check(bytes: Uint8Array, options: AppendOptions): Appended | undefined {
    if (!batch.hasProducer(bytes)) return undefined;
    const [idHigh, idLow] = [batch.producerIdHigh(bytes), batch.producerIdLow(bytes)];
    const epoch = batch.producerEpoch(bytes);
    const sequence = batch.baseSequence(bytes);
    const last = this.#table.latest(idHigh, idLow);
    if (!last) return void this.#checkNewcomer(sequence, options);
    if (epoch < last.epoch) throw fenced(epoch, last.epoch);
    const expected = epoch > last.epoch ? 0 : batch.addToSequence(last.sequence, last.endOffset - last.baseOffset);
    if (sequence === expected) return undefined;
    const original = this.#table.find({ idHigh, idLow, epoch, sequence });
    if (!original || original.endOffset - original.baseOffset !== batch.lastOffsetDelta(bytes) + 1) {
      throw outOfSequence(sequence, expected);
    }
    return { baseOffset: original.baseOffset, endOffset: original.endOffset, appendTime: original.appendTime };
  }

  /** Takes note of a stored batch. One that is not beyond its producer's last is ignored. */
  record(bytes: Uint8Array): void {
    if (!batch.hasProducer(bytes) || batch.isControl(bytes)) return;
    const entry = {
      idHigh: batch.producerIdHigh(bytes),
      idLow: batch.producerIdLow(bytes),
      epoch: batch.producerEpoch(bytes),
      sequence: batch.baseSequence(bytes),
      baseOffset: batch.baseOffset(bytes),
      endOffset: batch.endOffset(bytes),
      appendTime: batch.hasAppendTime(bytes) ? batch.maxTimestamp(bytes) : undefined,
    };
    this.#table.add(entry);
    this.#arrivals.note(entry.endOffset, this.#now());
    this.#changedFrom = Math.min(this.#changedFrom, entry.baseOffset);
    this.#bound();
  }

  /** Forgets the producers that have been silent for longer than they are kept. */
  expire(): void {
    while (this.longestSilenceMs > this.#needs.tunables.producerKeepMs) this.forgetQuietest();
  }

  forgetQuietest(): void {
    this.noteForgotten(this.longestSilenceMs);
    this.#table.forgetOldest();
    this.#needs.producerBudget.shrank(this);
  }

  noteForgotten(agoMs: number | undefined): void {
    if (agoMs !== undefined) this.#forgottenAt = Math.max(this.#forgottenAt, this.#now() - agoMs);
  }

  thin(): void {
    const { entries, producers } = this;
    const wanted = Math.ceil((entries - producers) / 8);
    this.#table.dropEarlier(wanted, this.#log.highWatermark);
    this.#table.dropEarlier(wanted - (entries - this.entries), Infinity);
    this.#needs.producerBudget.shrank(this);
  }

  /** Forgets the batches from `offset` on. */
  truncate(offset: number): void {
    this.#table.truncate(offset);
    this.#arrivals.truncate(offset);
    this.#changedFrom = Math.min(this.#changedFrom, offset);
    this.#needs.producerBudget.shrank(this);
  }

  /** The batches that end after `from`, up to `to`. */
  export(to: number, from = 0): Uint8Array {
    return this.#table.copy(from, to);
  }

  exportLatest(to: number, producers: number): Uint8Array {
    return this.#table.copyLatest(producers, to);
  }

  lastBatches(most: number): ProducerEntry[] {
    return this.#table.lastBatches(most);
  }

  /** Merges an export's batches below `offset`. Throws BAD_REQUEST, having changed nothing, if it is not one. */
  import(bytes: Uint8Array, offset: number): void {
    this.#merge([this.export(Infinity), below(bytes, offset)]);
    this.#bound();
  }

  ages(): ProducerAges {
    const { oldestOffset } = this.#table;
    const ages = oldestOffset === undefined ? [] : this.#arrivals.ages(this.#now());
    return { ages, oldestOffset, forgottenAgoMs: this.forgottenAgoMs };
  }

  /** Starts from what a checkpoint holds. Without ages, as the first release left it, all count as just seen. */
  restore(parts: readonly Uint8Array[], stored: ProducerAges | undefined): void {
    this.#arrivals.restore(stored?.ages ?? [], this.#now());
    this.noteForgotten(stored?.forgottenAgoMs);
    this.#merge(parts);
    const oldest = stored ? (stored.oldestOffset ?? Infinity) : 0;
    while ((this.#table.oldestOffset ?? Infinity) < oldest) this.#table.forgetOldest();
    this.#bound();
    this.#changedFrom = Infinity;
  }

  #checkNewcomer(sequence: number, { sentAgoMs, resumes }: AppendOptions): void {
    if (sequence !== 0 && !resumes) throw unknownProducer(sequence);
    if (sentAgoMs !== undefined && this.#forgottenAt >= this.#now() - sentAgoMs - TRANSIT_MS) throw tooLate(sentAgoMs);
    if (!this.#needs.producerBudget.hasRoom(this))
      throw crowded(this.producers, this.#needs.tunables.producerSilenceMs);
  }

  #merge(parts: readonly Uint8Array[]): void {
    const bytes = concat(parts);
    const offsets = Float64Array.from({ length: bytes.length / ENTRY_BYTES }, (_, index) =>
      baseOffsetAt(bytes, index * ENTRY_BYTES),
    );
    const order = Array.from(offsets.keys()).sort((a, b) => offsets[a]! - offsets[b]!);
    this.#table = new ProducerTable();
    for (const index of order) this.#table.add(readEntry(bytes, index * ENTRY_BYTES));
    // What comes before a batch that this replica received reached the leader no later, so it may share that time.
    if (order.length > 0) this.#arrivals.note(endOffsetAt(bytes, order.at(-1)! * ENTRY_BYTES), this.#now());
    this.#changedFrom = 0;
  }

  #bound(): void {
    this.#needs.producerBudget.grew(this);
    while (this.entries > Math.max(MAX_ENTRIES, this.producers)) this.thin();
  }

  #now(): number {
    return this.#needs.clock.elapsed();
  }
}

/** An export's entries that end by `offset`. Throws BAD_REQUEST if it is not an export. */
export function below(bytes: Uint8Array, offset: number): Uint8Array {
  if (bytes.length % ENTRY_BYTES !== 0) throw notAnExport(`${bytes.length} bytes are no whole number of entries`);
  const runs: Uint8Array[] = [];
  let start = 0;
  for (let at = 0; at < bytes.length; at += ENTRY_BYTES) {
    const [baseOffset, endOffset] = [baseOffsetAt(bytes, at), endOffsetAt(bytes, at)];
    if (baseOffset < 0 || endOffset <= baseOffset) throw notAnExport(`the entry at byte ${at} has no offsets`);
    if (endOffset <= offset) continue;
    if (at > start) runs.push(bytes.subarray(start, at));
    start = at + ENTRY_BYTES;
  }
  return concat([...runs, bytes.subarray(start)]);
}

function unknownProducer(sequence: number): LogtopicError {
  const message =
    `This partition does not remember the producer of a batch with sequence ${sequence}: its first batch is still ` +
    'to come, or it was silent for long. Send the earlier batches, or start again from sequence 0.';
  return new LogtopicError('UNKNOWN_PRODUCER', message, { details: { sequence } });
}

function tooLate(sentAgoMs: number): LogtopicError {
  const message =
    `A batch was first sent ${Math.round(sentAgoMs / 1000)} s ago, and this partition has forgotten producers that ` +
    'wrote since. It cannot tell whether it has the batch. Look for its records before sending them again.';
  return new LogtopicError('UNKNOWN_PRODUCER', message, { details: { sentAgoMs } });
}

function crowded(producers: number, silenceMs: number): LogtopicError {
  const message =
    `This partition remembers ${producers} idempotent producers, and has no room for another until one has been ` +
    `silent for ${silenceMs / 60_000} minutes. Try again later, and keep producers instead of making one for each write.`;
  return new LogtopicError('OVERLOADED', message, { details: { producers } });
}

function fenced(epoch: number, currentEpoch: number): LogtopicError {
  const message = `A batch has producer epoch ${epoch}, but its producer has moved on to ${currentEpoch}. Use a new producer.`;
  return new LogtopicError('PRODUCER_FENCED', message, { details: { epoch, currentEpoch } });
}

function outOfSequence(sequence: number, expected: number): LogtopicError {
  const message = `A batch has sequence ${sequence}, but its producer's next is ${expected}. Send again from there, in order.`;
  return new LogtopicError('OUT_OF_SEQUENCE', message, { details: { sequence, expected } });
}

function notAnExport(reason: string): LogtopicError {
  return new LogtopicError('BAD_REQUEST', `Not a replica's producer state: ${reason}.`);
}
