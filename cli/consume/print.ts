import { scanRecords } from '../../client/consumer/consumed-batch.ts';
import type { ConsumedBatch, ConsumedRecord } from '../../client/consumer/consumed-batch.ts';
import { exactText, view } from '../../protocol/bytes.ts';
import { recordToJson } from '../../protocol/records/record-json.ts';
import { jsonOf } from '../../util/json.ts';
import { formatCount, printable } from '../terminal/format.ts';

export type OutputFormat = 'lines' | 'jsonl' | 'json' | 'table';

export interface Printing {
  readonly format: OutputFormat;
  readonly terminal: boolean;
  /** Absent where every record is. */
  readonly wanted?: ((record: ConsumedRecord) => boolean) | undefined;
}

export interface Printed {
  readonly output: Uint8Array | string;
  readonly count: number;
  /** Where to resume after the records that were printed. */
  readonly nextOffset: number;
}

const NEWLINE = Uint8Array.of(0x0a);

/** Rows come for as long as the topic goes on, so widths are fixed. What is longer moves the rest of its row along. */
const tableRow = (partition: string, offset: string, time: string, key: string, value: string): string =>
  `${partition.padStart(9)}  ${offset.padStart(10)}  ${time.padEnd(24)}  ${key.padEnd(16)}  ${value}\n`;

export const TABLE_HEADING = tableRow('PARTITION', 'OFFSET', 'TIME', 'KEY', 'VALUE');

/** At most `limit` of the batch's records, each on a line. */
export function printBatch(batch: ConsumedBatch, printing: Printing, limit: number): Printed {
  const { format, terminal, wanted } = printing;
  if (format === 'lines' && !terminal && !wanted) return printValues(batch, limit);
  const all = wanted ? batch.records.filter(wanted) : batch.records;
  const records = all.slice(0, limit);
  const nextOffset = all[records.length]?.offset ?? batch.nextOffset;
  return { output: printRecords(records, printing), count: records.length, nextOffset };
}

export function printRecords(records: readonly ConsumedRecord[], { format, terminal }: Printing): Uint8Array | string {
  if (format === 'lines' && !terminal) {
    return Buffer.concat(records.flatMap(({ value }) => (value ? [value, NEWLINE] : [NEWLINE])));
  }
  return records.map(LINE_OF[format]).join('');
}

const LINE_OF: Record<OutputFormat, (record: ConsumedRecord) => string> = {
  lines: (record) => `${(record.text() ?? '').replace(/[^\t\n]+/g, printable)}\n`,
  jsonl: (record) => `${JSON.stringify(recordToJson(record, record.partition))}\n`,
  json(record) {
    const json = recordToJson(record, record.partition);
    const { value, ...rest } = json;
    if (typeof value !== 'string' || jsonOf(value) === undefined) return `${JSON.stringify(json)}\n`;
    // Its own text, since parsing would round long numbers. In valid JSON, a line break is only ever white space.
    return `${JSON.stringify(rest).slice(0, -1)},"value":${value.replace(/[\r\n][\t\r\n ]*/g, '')}}\n`;
  },
  table({ partition, offset, timestamp, key, value }) {
    const time = timestamp < 0 ? null : new Date(timestamp).toJSON();
    return tableRow(String(partition), String(offset), time ?? '-', shown(key, '-'), shown(value, '(null)'));
  },
};

function shown(bytes: Uint8Array | null, absent: string): string {
  return bytes ? printable(exactText(bytes) ?? `(binary, ${formatCount(bytes.length, 'byte')})`) : absent;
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
