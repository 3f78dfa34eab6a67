/** The control batches that end transactions, as Kafka writes them, and what a reader that knows none is given. */
import { concat, readInt16, readInt32, writeInt16, writeInt32, writeInt64 } from '../bytes.ts';
import { buildBatch, writeVarint } from './batch-builder.ts';
import * as batch from './batch.ts';
import { RecordCursor } from './record-cursor.ts';

const [ABORT, COMMIT] = [0, 1];

export interface Marker {
  readonly producerId: string;
  readonly epoch: number;
  readonly commit: boolean;
  readonly coordinatorEpoch: number;
}

/** The record's key is a version and the type, and its value a version and the coordinator's epoch. */
export function buildMarker({ producerId, epoch, commit, coordinatorEpoch }: Marker, timestamp: number): Uint8Array {
  const [key, value] = [Uint8Array.of(0, 0, 0, commit ? COMMIT : ABORT), new Uint8Array(6)];
  writeInt32(value, 2, coordinatorEpoch);
  const bytes = buildBatch([{ key, value, timestamp }]);
  writeInt16(bytes, batch.Field.attributes, batch.Attribute.transactional | batch.Attribute.control);
  batch.stampProducer(bytes, 0, { ...batch.splitProducerId(producerId), epoch, sequence: -1 });
  return bytes;
}

/** Gives `undefined` for any other batch. */
export function readMarker(bytes: Uint8Array): Marker | undefined {
  if (!batch.isControl(bytes)) return undefined;
  const cursor = new RecordCursor().open(bytes);
  if (!cursor.next() || cursor.keyLength < 4 || cursor.valueLength < 6) return undefined;
  const type = readInt16(cursor.key()!, 2);
  if (type !== ABORT && type !== COMMIT) return undefined;
  return {
    producerId: batch.producerId(bytes),
    epoch: batch.producerEpoch(bytes),
    commit: type === COMMIT,
    coordinatorEpoch: readInt32(cursor.value()!, 2),
  };
}

/** When compaction may remove the marker, if it has been told. */
export function deleteHorizonOf(marker: Uint8Array): number | undefined {
  return batch.attributes(marker) & batch.Attribute.deleteHorizon ? batch.baseTimestamp(marker) : undefined;
}

/** The horizon takes the place of the base timestamp, so the record's delta changes to keep its time. */
export function withDeleteHorizon(marker: Uint8Array, horizon: number): Uint8Array {
  const varint = (number: number): Uint8Array => {
    const room = new Uint8Array(10);
    return room.subarray(0, writeVarint(room, 0, number));
  };
  const cursor = new RecordCursor().open(marker);
  cursor.next();
  const fields = [cursor.key()!, cursor.value()!].flatMap((field) => [varint(field.length), field]);
  const zero = varint(0);
  const record = concat([zero, varint(cursor.timestamp - horizon), zero, ...fields, zero]);
  const bytes = concat([marker.subarray(0, batch.BATCH_HEADER_BYTES), varint(record.length), record]);
  writeInt32(bytes, batch.Field.length, bytes.length - batch.BATCH_PREFIX_BYTES);
  writeInt16(bytes, batch.Field.attributes, batch.attributes(marker) | batch.Attribute.deleteHorizon);
  writeInt64(bytes, batch.Field.baseTimestamp, horizon);
  batch.stampCrc(bytes);
  return bytes;
}

/** Turns a batch, in place, into a plain one of no records over the same offsets. Gives what is left of it. */
export function blank(bytes: Uint8Array): Uint8Array {
  const header = bytes.subarray(0, batch.BATCH_HEADER_BYTES);
  writeInt32(header, batch.Field.length, batch.BATCH_HEADER_BYTES - batch.BATCH_PREFIX_BYTES);
  writeInt16(header, batch.Field.attributes, 0);
  writeInt64(header, batch.Field.baseTimestamp, -1);
  header.fill(0xff, batch.Field.producerId, batch.Field.recordCount);
  writeInt32(header, batch.Field.recordCount, 0);
  batch.stampCrc(header);
  return header;
}

/** Makes a committed batch one that no transaction holds, in place. */
export function makePlain(bytes: Uint8Array): void {
  writeInt16(bytes, batch.Field.attributes, batch.attributes(bytes) & ~batch.Attribute.transactional);
  batch.stampCrc(bytes);
}

/** A batch of no records that takes up one offset. It moves a log's end where no real batch does. */
export function filler(offset: number): Uint8Array {
  const bytes = new Uint8Array(batch.BATCH_HEADER_BYTES).fill(0xff, batch.Field.baseTimestamp, batch.Field.recordCount);
  writeInt64(bytes, batch.Field.baseOffset, offset);
  writeInt32(bytes, batch.Field.length, batch.BATCH_HEADER_BYTES - batch.BATCH_PREFIX_BYTES);
  bytes[batch.Field.magic] = batch.MAGIC;
  batch.stampCrc(bytes);
  return bytes;
}
