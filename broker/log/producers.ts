import * as batch from '../../protocol/batch.ts';
import { readInt16, readInt32, readInt64, writeInt16, writeInt32, writeInt64 } from '../../protocol/bytes.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCH_BYTES } from '../../protocol/frame.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../protocol/messages.ts';
import type { Appended } from './log.ts';

/** One more than can be in flight, so that a truncation of all those still leaves the sequence they follow. */
const WINDOW = MAX_BATCHES_IN_FLIGHT + 1;
/** producer id: u64 | epoch: i16 | first sequence: i32 | count: i32 | base offset: i64 | append time, or -1: i64 */
const ENTRY_BYTES = 34;

interface Entry extends Appended {
  readonly idHigh: number;
  readonly idLow: number;
  readonly epoch: number;
  readonly sequence: number;
}

const keyOf = (idHigh: number, idLow: number): string =>
  String.fromCharCode(idHigh >>> 16, idHigh & 0xffff, idLow >>> 16, idLow & 0xffff);
const countOf = (entry: Entry): number => entry.endOffset - entry.baseOffset;

/** The latest batches of the latest idempotent producers. It follows from the batches alone, so replicas agree. */
export class Producers {
  readonly #max: number;
  /** In the order of their last batches. No list is empty. */
  #batches = new Map<string, Entry[]>();

  constructor(maxProducers: number) {
    this.#max = Math.min(maxProducers, Math.floor(MAX_BATCH_BYTES / (WINDOW * ENTRY_BYTES)));
  }

  /** Gives the original's place for a repeat, and `undefined` for a batch that comes next. Else it throws. */
  check(bytes: Uint8Array): Appended | undefined {
    if (!batch.hasProducer(bytes)) return undefined;
    const epoch = batch.producerEpoch(bytes);
    const sequence = batch.baseSequence(bytes);
    const entries = this.#batches.get(keyOf(batch.producerIdHigh(bytes), batch.producerIdLow(bytes)));
    if (!entries) {
      if (sequence === 0) return undefined;
      throw unknownProducer(sequence);
    }
    const last = entries.at(-1)!;
    if (epoch < last.epoch) throw fenced(epoch, last.epoch);
    const expected = epoch > last.epoch ? 0 : batch.addToSequence(last.sequence, countOf(last));
    if (sequence === expected) return undefined;
    const count = batch.lastOffsetDelta(bytes) + 1;
    const original = entries.find((each) => each.epoch === epoch && each.sequence === sequence);
    if (!original || countOf(original) !== count) throw outOfSequence(sequence, expected);
    return { baseOffset: original.baseOffset, endOffset: original.endOffset, appendTime: original.appendTime };
  }

  /** Takes note of a stored batch. One that is not beyond its producer's last is ignored. */
  record(bytes: Uint8Array): void {
    if (!batch.hasProducer(bytes)) return;
    this.#add({
      idHigh: batch.producerIdHigh(bytes),
      idLow: batch.producerIdLow(bytes),
      epoch: batch.producerEpoch(bytes),
      sequence: batch.baseSequence(bytes),
      baseOffset: batch.baseOffset(bytes),
      endOffset: batch.endOffset(bytes),
      appendTime: batch.hasAppendTime(bytes) ? batch.maxTimestamp(bytes) : undefined,
    });
  }

  /** Forgets the batches from `offset` on. */
  truncate(offset: number): void {
    this.#rebuild(this.#below(offset));
  }

  export(offset: number): Uint8Array {
    const entries = this.#below(offset);
    const bytes = new Uint8Array(entries.length * ENTRY_BYTES);
    for (const [index, entry] of entries.entries()) {
      const at = index * ENTRY_BYTES;
      writeInt32(bytes, at, entry.idHigh);
      writeInt32(bytes, at + 4, entry.idLow);
      writeInt16(bytes, at + 8, entry.epoch);
      writeInt32(bytes, at + 10, entry.sequence);
      writeInt32(bytes, at + 14, countOf(entry));
      writeInt64(bytes, at + 18, entry.baseOffset);
      writeInt64(bytes, at + 26, entry.appendTime ?? -1);
    }
    return bytes;
  }

  /** Merges an export's batches below `offset`. Throws BAD_REQUEST, having changed nothing, if it is not one. */
  import(bytes: Uint8Array, offset: number): void {
    if (bytes.length % ENTRY_BYTES !== 0) throw notAnExport(`${bytes.length} bytes are no whole number of entries`);
    const entries = this.#below(Infinity);
    for (let at = 0; at < bytes.length; at += ENTRY_BYTES) {
      const baseOffset = readInt64(bytes, at + 18);
      const appendTime = readInt64(bytes, at + 26);
      const entry = {
        idHigh: readInt32(bytes, at),
        idLow: readInt32(bytes, at + 4) >>> 0,
        epoch: readInt16(bytes, at + 8),
        sequence: readInt32(bytes, at + 10),
        baseOffset,
        endOffset: baseOffset + readInt32(bytes, at + 14),
        appendTime: appendTime < 0 ? undefined : appendTime,
      };
      if (baseOffset < 0 || countOf(entry) < 1) throw notAnExport(`the entry at byte ${at} has no offsets`);
      if (entry.endOffset <= offset) entries.push(entry);
    }
    this.#rebuild(entries);
  }

  #below(offset: number): Entry[] {
    return [...this.#batches.values()].flatMap((entries) => entries.filter((entry) => entry.endOffset <= offset));
  }

  #rebuild(entries: Entry[]): void {
    this.#batches = new Map();
    // Evicting on the way would lose the earlier batches of a producer that comes back.
    for (const entry of entries.sort((a, b) => a.baseOffset - b.baseOffset)) this.#remember(entry);
    this.#evict();
  }

  #add(entry: Entry): void {
    this.#remember(entry);
    if (this.#batches.size > this.#max) this.#evict();
  }

  #remember(entry: Entry): void {
    const key = keyOf(entry.idHigh, entry.idLow);
    const entries = this.#batches.get(key) ?? [];
    if (entries.length > 0 && entry.baseOffset < entries.at(-1)!.endOffset) return;
    if (entries.push(entry) > WINDOW) entries.shift();
    this.#batches.delete(key);
    this.#batches.set(key, entries);
  }

  #evict(): void {
    for (const key of this.#batches.keys()) {
      if (this.#batches.size <= this.#max) return;
      this.#batches.delete(key);
    }
  }
}

function unknownProducer(sequence: number): LogtopicError {
  const message =
    `This partition does not remember the producer of a batch with sequence ${sequence}: its first batch is still ` +
    'to come, or it was idle while many others wrote. Send the earlier batches, or start again from sequence 0.';
  return new LogtopicError('UNKNOWN_PRODUCER', message, { details: { sequence } });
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
