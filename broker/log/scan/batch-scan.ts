/** The jobs for which a broker must look at a batch's records. They are plain data, so that a thread can run them. */
import { checkBatch } from '../../../protocol/records/batch-check.ts';
import type { CheckedBatch } from '../../../protocol/records/batch-check.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { concat, writeInt16 } from '../../../protocol/bytes.ts';
import { decompressUpTo, inflatesTooFar, MAX_INFLATED_BYTES } from '../../../protocol/codecs/codecs.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { packBatch, RecordCursor } from '../../../protocol/records/records.ts';
import { acceptBatch } from '../write/batch-repair.ts';
import type { AcceptedBatch, InflateWith } from '../write/batch-repair.ts';

export interface ScanValues {
  produced: AcceptedBatch;
  stored: CheckedBatch;
  /** The first record at or after both `offset` and `time`. */
  find: { offset: number; timestamp: number } | undefined;
  /** The same batch without compression. Its CRC is not stamped again. */
  inflate: Uint8Array;
}

export type ScanKind = keyof ScanValues;

export interface Scan<K extends ScanKind = ScanKind> {
  readonly kind: K;
  /** One batch. */
  readonly bytes: Uint8Array;
  readonly offset?: number;
  readonly time?: number;
}

export interface Scanned<K extends ScanKind = ScanKind> {
  /** The work that it took, whether or not it failed. */
  readonly inflatedBytes: number;
  readonly value?: ScanValues[K];
  readonly error?: Pick<LogtopicError, 'code' | 'message' | 'details'>;
}

const SCANS: { [K in ScanKind]: (scan: Scan, inflate: InflateWith) => ScanValues[K] } = {
  produced: ({ bytes }, inflate) => acceptBatch(bytes, inflate),
  stored: ({ bytes }, inflate) => checkBatch(bytes, 'stored', inflate),
  find({ bytes, offset = 0, time = -Infinity }, inflate) {
    for (const cursor = new RecordCursor().openInflated(bytes, 0, inflate(bytes)); cursor.next();) {
      if (cursor.offset >= offset && cursor.timestamp >= time)
        return { offset: cursor.offset, timestamp: cursor.timestamp };
    }
    return undefined;
  },
  inflate({ bytes }, inflate) {
    const plain = concat([bytes.subarray(0, batch.BATCH_HEADER_BYTES), inflate(bytes)]);
    writeInt16(plain, batch.Field.attributes, batch.attributes(plain) & ~batch.Attribute.codec);
    return packBatch(plain);
  },
};

const PAST_LIMIT = new Error('The batch inflates past what this attempt allows.');

/** Gives `undefined`, having changed nothing, if the batch inflates past `maxBytes` and may yet be legal. */
export function scanUpTo<K extends ScanKind>(scan: Scan<K>, maxBytes: number): Scanned<K> | undefined {
  let inflatedBytes = 0;
  const inflate: InflateWith = (bytes, decompress) => {
    const codec = batch.codecOf(bytes);
    const input = batch.recordBytes(bytes);
    if (codec === 'none' || input.length === 0) return input;
    // A codec that fails does not say how far it came.
    inflatedBytes += maxBytes;
    const output = decompress ? decompress(input, maxBytes) : decompressUpTo(codec, input, maxBytes, true);
    if (!output) throw maxBytes < MAX_INFLATED_BYTES ? PAST_LIMIT : inflatesTooFar(codec, input);
    inflatedBytes += output.length - maxBytes;
    return output;
  };
  try {
    const value = SCANS[scan.kind](scan, inflate);
    return { inflatedBytes, value };
  } catch (cause) {
    if (cause === PAST_LIMIT) return undefined;
    const { code, message, details } = toLogtopicError(cause);
    return { inflatedBytes, error: { code, message, details } };
  }
}

export function scanWhole<K extends ScanKind>(scan: Scan<K>): Scanned<K> {
  return scanUpTo(scan, MAX_INFLATED_BYTES)!;
}

/** Throws what the scan failed with. */
export function valueOf<K extends ScanKind>({ value, error }: Scanned<K>): ScanValues[K] {
  if (error) throw new LogtopicError(error.code, error.message, { details: error.details });
  return value!;
}
