import { scanRecords } from '../client/consumed-batch.ts';
import type { ConsumedBatch } from '../client/consumed-batch.ts';
import { view } from '../protocol/bytes.ts';
import { recordToJson } from '../protocol/record-json.ts';
import { printable } from './table.ts';

export interface Printed {
  readonly output: Uint8Array | string;
  readonly count: number;
  /** Where to resume after the records that were printed. */
  readonly nextOffset: number;
}

/** At most `limit` of the batch's records, each on a line. */
export function printBatch(batch: ConsumedBatch, format: 'lines' | 'jsonl', limit: number, terminal: boolean): Printed {
  if (format === 'lines' && !terminal) return printValues(batch, limit);
  const records = batch.records.slice(0, limit);
  const lines = records.map((record) =>
    format === 'jsonl'
      ? JSON.stringify(recordToJson(record, batch.partition))
      : (record.text() ?? '').replace(/[^\t\n]+/g, printable),
  );
  const nextOffset = batch.records[records.length]?.offset ?? batch.nextOffset;
  return { output: lines.length === 0 ? '' : `${lines.join('\n')}\n`, count: lines.length, nextOffset };
}

function printValues(batch: ConsumedBatch, limit: number): Printed {
  let output = Buffer.allocUnsafe(batch.bytes.length);
  let size = 0;
  let count = 0;
  let nextOffset = batch.nextOffset;
  scanRecords(batch, ({ bytes, valueStart, valueLength, offset }) => {
    if (count === limit) {
      nextOffset = Math.min(nextOffset, offset);
      return;
    }
    // A compressed batch is alone, and its lines take less room than its inflated records.
    if (output.length < bytes.length) output = Buffer.allocUnsafe(bytes.length);
    if (valueLength > 0) {
      output.set(view(bytes, valueStart, valueLength), size);
      size += valueLength;
    }
    output[size++] = 0x0a;
    count++;
  });
  return { output: output.subarray(0, size), count, nextOffset };
}
