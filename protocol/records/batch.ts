import { readInt16, readInt32, readInt64, readUint32, view, writeInt16, writeInt32, writeInt64 } from '../bytes.ts';
import { CODECS } from '../codecs/codecs.ts';
import type { Codec } from '../codecs/codecs.ts';
import { crc32c } from './crc32c.ts';
import { LogtopicError } from '../errors.ts';

/**
 * Where each field of Kafka's RecordBatch v2 starts; the records follow the header. `length` counts the bytes after
 * itself. The CRC-32C covers all from `attributes` on, so the offset and leader epoch are stamped without touching it.
 *
 * Functions here take the bytes and the batch's position in them. Field readers need only the header, and trust
 * that it is there: use `headerProblem` or `batchProblem` first on bytes from outside.
 */
export const Field = {
  baseOffset: 0,
  length: 8,
  leaderEpoch: 12,
  magic: 16,
  crc: 17,
  attributes: 21,
  lastOffsetDelta: 23,
  baseTimestamp: 27,
  maxTimestamp: 35,
  producerId: 43,
  producerEpoch: 51,
  baseSequence: 53,
  recordCount: 57,
} as const;
export const Attribute = {
  codec: 0x07,
  appendTime: 0x08,
  transactional: 0x10,
  control: 0x20,
  deleteHorizon: 0x40,
} as const;
export const BATCH_HEADER_BYTES = 61;
/** The base offset and the length, which the length does not count. */
export const BATCH_PREFIX_BYTES = 12;
export const MAGIC = 2;
/** The most records and headers, together, in one batch. It bounds the objects that a reader makes from one. */
export const MAX_BATCH_ENTRIES = 1024 * 1024;
/** Sequences wrap to 0 after this. */
export const MAX_SEQUENCE = 0x7fffffff;

export function baseOffset(bytes: Uint8Array, at = 0): number {
  const offset = readInt64(bytes, at);
  if (!isOffset(offset)) throw offsetRefused(offset);
  return offset;
}

/** One past the batch's last offset, even if compaction has removed that record. */
export function endOffset(bytes: Uint8Array, at = 0): number {
  const offset = baseOffset(bytes, at) + (lastOffsetDelta(bytes, at) + 1);
  if (!isOffset(offset)) throw offsetRefused(offset);
  return offset;
}

/** The whole batch's size in bytes, as its header claims. */
export const batchSize = (bytes: Uint8Array, at = 0): number =>
  BATCH_PREFIX_BYTES + readInt32(bytes, at + Field.length);
export const leaderEpoch = (bytes: Uint8Array, at = 0): number => readInt32(bytes, at + Field.leaderEpoch);
export const attributes = (bytes: Uint8Array, at = 0): number => readInt16(bytes, at + Field.attributes);
export const hasAppendTime = (bytes: Uint8Array, at = 0): boolean => !!(attributes(bytes, at) & Attribute.appendTime);
/** True of a marker too. */
export const isTransactional = (bytes: Uint8Array, at = 0): boolean =>
  !!(attributes(bytes, at) & Attribute.transactional);
export const isControl = (bytes: Uint8Array, at = 0): boolean => !!(attributes(bytes, at) & Attribute.control);
export const lastOffsetDelta = (bytes: Uint8Array, at = 0): number => readInt32(bytes, at + Field.lastOffsetDelta);
export const baseTimestamp = (bytes: Uint8Array, at = 0): number => readInt64(bytes, at + Field.baseTimestamp);
export const maxTimestamp = (bytes: Uint8Array, at = 0): number => readInt64(bytes, at + Field.maxTimestamp);
/** Whether an idempotent producer wrote it. If not, the producer fields are all -1. */
export const hasProducer = (bytes: Uint8Array, at = 0): boolean => bytes[at + Field.producerId]! < 0x80;
/** Signed. */
export const producerIdHigh = (bytes: Uint8Array, at = 0): number => readInt32(bytes, at + Field.producerId);
/** Unsigned. */
export const producerIdLow = (bytes: Uint8Array, at = 0): number => readUint32(bytes, at + Field.producerId + 4);
export const producerEpoch = (bytes: Uint8Array, at = 0): number => readInt16(bytes, at + Field.producerEpoch);
export const baseSequence = (bytes: Uint8Array, at = 0): number => readInt32(bytes, at + Field.baseSequence);
export const recordCount = (bytes: Uint8Array, at = 0): number => readInt32(bytes, at + Field.recordCount);

/** A view of all that follows the header, compressed or not. */
export const recordBytes = (bytes: Uint8Array, at = 0): Uint8Array =>
  view(bytes, at + BATCH_HEADER_BYTES, batchSize(bytes, at) - BATCH_HEADER_BYTES);

/** As 16 hexadecimal digits. */
export const producerId = (bytes: Uint8Array, at = 0): string =>
  joinProducerId(producerIdHigh(bytes, at), producerIdLow(bytes, at));

/** A broker asks several times for each batch, and a new string would also be hashed anew by each map. */
let lastJoined = { idHigh: 0, idLow: 0, id: '0'.repeat(16) };

export function joinProducerId(idHigh: number, idLow: number): string {
  if (idHigh !== lastJoined.idHigh || idLow !== lastJoined.idLow) {
    const id = (idHigh >>> 0).toString(16).padStart(8, '0') + (idLow >>> 0).toString(16).padStart(8, '0');
    lastJoined = { idHigh, idLow, id };
  }
  return lastJoined.id;
}

export function splitProducerId(id: string): { idHigh: number; idLow: number } {
  return { idHigh: parseInt(id.slice(0, 8), 16), idLow: parseInt(id.slice(8), 16) };
}

export function addToSequence(sequence: number, count: number): number {
  return (sequence + count) & MAX_SEQUENCE;
}

export function codecOf(bytes: Uint8Array, at = 0): Codec {
  const number = attributes(bytes, at) & Attribute.codec;
  const codec = CODECS[number];
  if (codec) return codec;
  throw new LogtopicError('UNSUPPORTED_CODEC', `A batch has codec number ${number}. Use one of ${CODECS.join(', ')}.`);
}

/** False too if the batch is not all there. */
export function hasValidCrc(bytes: Uint8Array, at = 0): boolean {
  const size = batchSize(bytes, at);
  if (size < BATCH_HEADER_BYTES || at + size > bytes.length) return false;
  return crc32c(bytes, at + Field.attributes, at + size) === readUint32(bytes, at + Field.crc);
}

/** Why these bytes cannot be a batch's header, or `undefined` if they can. After that, no offset reader throws. */
export function headerProblem(bytes: Uint8Array, at = 0): string | undefined {
  const left = bytes.length - at;
  if (left < BATCH_HEADER_BYTES) return `it has ${left} bytes, fewer than the ${BATCH_HEADER_BYTES} of a header`;
  if (bytes[at + Field.magic] !== MAGIC) return `its format (magic) is ${bytes[at + Field.magic]}, not ${MAGIC}`;
  if (batchSize(bytes, at) < BATCH_HEADER_BYTES) return `it claims a size of ${batchSize(bytes, at)} bytes`;
  const offset = readInt64(bytes, at);
  const span = lastOffsetDelta(bytes, at) + 1;
  if (offset < 0 || span < 1 || !isOffset(offset + span)) return `it claims ${span} offsets from ${offset}`;
  const count = recordCount(bytes, at);
  if (count < 0 || count > span) return `it claims ${count} records in ${span} offsets`;
  return undefined;
}

/** Why there is no whole batch with a good CRC here, or `undefined` if there is. Its records are not looked at. */
export function batchProblem(bytes: Uint8Array, at = 0): string | undefined {
  return extentProblem(bytes, at) ?? (hasValidCrc(bytes, at) ? undefined : 'its CRC does not match its bytes');
}

/** As `batchProblem`, without the CRC. */
export function extentProblem(bytes: Uint8Array, at = 0): string | undefined {
  const problem = headerProblem(bytes, at);
  if (problem !== undefined || at + batchSize(bytes, at) <= bytes.length) return problem;
  return `it claims ${batchSize(bytes, at)} bytes, but only ${bytes.length - at} are there`;
}

/** A view of each batch in turn. Throws CORRUPT_BATCH on reaching one that is cut off or fails its CRC. */
export function* batchesIn(bytes: Uint8Array): Generator<Uint8Array, void> {
  for (let at = 0; at < bytes.length;) {
    const problem = batchProblem(bytes, at);
    if (problem !== undefined) {
      const message = `The batch at byte ${at} of ${bytes.length} is damaged: ${problem}.`;
      throw new LogtopicError('CORRUPT_BATCH', message, { details: { position: at } });
    }
    const batch = view(bytes, at, batchSize(bytes, at));
    at += batch.length;
    yield batch;
  }
}

export function stampBaseOffset(bytes: Uint8Array, at: number, offset: number): void {
  if (!isOffset(offset) || !isOffset(offset + (lastOffsetDelta(bytes, at) + 1))) throw offsetRefused(offset);
  writeInt64(bytes, at, offset);
}

export function stampLeaderEpoch(bytes: Uint8Array, at: number, epoch: number): void {
  writeInt32(bytes, at + Field.leaderEpoch, epoch);
}

/** From here on, every record of the batch has this time. */
export function stampAppendTime(bytes: Uint8Array, at: number, time: number): void {
  writeInt16(bytes, at + Field.attributes, attributes(bytes, at) | Attribute.appendTime);
  writeInt64(bytes, at + Field.maxTimestamp, time);
  stampCrc(bytes, at);
}

export interface ProducerStamp {
  /** 31 bits. */
  readonly idHigh: number;
  /** 32 bits. */
  readonly idLow: number;
  readonly epoch: number;
  /** That of the batch's first record. */
  readonly sequence: number;
  readonly transactional?: boolean;
}

export function stampProducer(bytes: Uint8Array, at: number, producer: ProducerStamp): void {
  if (producer.transactional) writeInt16(bytes, at + Field.attributes, attributes(bytes, at) | Attribute.transactional);
  writeInt32(bytes, at + Field.producerId, producer.idHigh);
  writeInt32(bytes, at + Field.producerId + 4, producer.idLow);
  writeInt16(bytes, at + Field.producerEpoch, producer.epoch);
  writeInt32(bytes, at + Field.baseSequence, producer.sequence);
  stampCrc(bytes, at);
}

export function stampCrc(bytes: Uint8Array, at = 0): void {
  writeInt32(bytes, at + Field.crc, crc32c(bytes, at + Field.attributes, at + batchSize(bytes, at)));
}

export function invalidBatch(reason: string): LogtopicError {
  return new LogtopicError('INVALID_BATCH', `Not a valid record batch: ${reason}. Check the program that wrote it.`);
}

function isOffset(value: number): boolean {
  return value >= 0 && Number.isSafeInteger(value);
}

function offsetRefused(offset: number): LogtopicError {
  return new LogtopicError('INVALID_BATCH', `A batch at offset ${offset} is not within 0 to 2^53 - 1, as all must be.`);
}
