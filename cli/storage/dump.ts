import { once } from 'node:events';
import { basename, dirname } from 'node:path';
import { isAbortedFile, parseSegmentName, segmentPath } from '../../broker/log/directory/layout.ts';
import { listSegments, parseOffsetIndex, parseTimeIndex, scanSegment } from '../../broker/log/directory/offline.ts';
import type { ScannedBatch } from '../../broker/log/directory/offline.ts';
import { parseAborted } from '../../broker/log/transactions/aborted-index.ts';
import { nodeDisk } from '../../broker/system/node-disk.ts';
import * as batch from '../../protocol/records/batch.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { readMarker } from '../../protocol/records/markers.ts';
import { recordToJson } from '../../protocol/records/record-json.ts';
import { decodeRecords } from '../../protocol/records/records.ts';
import { formatCount, inDecimal, printable } from '../terminal/format.ts';
import { usageError } from '../terminal/messages.ts';
import { describeDamage, findLogs, isDirectory } from './stored.ts';

export interface DumpOptions {
  records?: true;
  indexes?: true;
  json?: true;
}

/** One line of output. */
type Row = { readonly type: string } & Readonly<Record<string, unknown>>;
type Rows = AsyncGenerator<Row, void>;

const OUTPUT_CHARACTERS = 64 * 1024;
const INDENTS: Readonly<Record<string, string>> = {
  segment: '',
  index: '',
  timeindex: '',
  txnindex: '',
  record: '    ',
};

export async function dump(paths: string[], options: DumpOptions): Promise<void> {
  let pending = '';
  let damaged = 0;
  try {
    for (const path of paths) {
      for await (const row of rowsOf(path, options)) {
        if (row.type === 'damage') damaged++;
        pending += `${options.json ? JSON.stringify(row) : formatRow(row)}\n`;
        if (pending.length < OUTPUT_CHARACTERS) continue;
        const roomLeft = process.stdout.write(pending);
        pending = '';
        if (!roomLeft) await once(process.stdout, 'drain');
      }
    }
  } finally {
    process.stdout.write(pending);
  }
  if (damaged > 0) throw new LogtopicError('DATA_DAMAGED', `Found ${formatCount(damaged, 'damaged range')}.`);
}

async function* rowsOf(path: string, options: DumpOptions): Rows {
  if (await isDirectory(path)) {
    for (const log of await findLogs(path)) {
      for (const segment of await listSegments(nodeDisk, log)) yield* segmentRows(segment.path, options);
    }
    return;
  }
  const name = parseSegmentName(basename(path));
  if (isAbortedFile(basename(path))) yield* abortedRows(path);
  else if (name?.kind === 'index' || name?.kind === 'timeindex')
    yield* indexRows(dirname(path), name.baseOffset, name.kind);
  else yield* segmentRows(path, options);
}

async function* segmentRows(path: string, options: DumpOptions): Rows {
  const baseOffset = parseSegmentName(basename(path))?.baseOffset;
  const size = await nodeDisk.size(path);
  yield { type: 'segment', path, size };
  for await (const item of scanSegment(nodeDisk, path)) {
    if (item.kind === 'batch') {
      yield batchRow(item.bytes, item.position);
      if (options.records) yield* recordRows(item);
    } else if (baseOffset === undefined && item.position === 0 && item.resume === size) {
      throw usageError(`${path} is not a segment: it holds no record batch.`);
    } else {
      yield { type: 'damage', from: item.from, to: item.to, message: describeDamage(item) };
    }
  }
  if (!options.indexes || baseOffset === undefined) return;
  yield* indexRows(dirname(path), baseOffset, 'index');
  yield* indexRows(dirname(path), baseOffset, 'timeindex');
}

function recordRows({ bytes, position }: ScannedBatch): Row[] {
  try {
    return decodeRecords(bytes).map((record) => {
      const { partition: _, ...fields } = recordToJson(record, 0);
      return { type: 'record', ...fields };
    });
  } catch (error) {
    if (!hasCode(error, 'INVALID_BATCH', 'TOO_LARGE')) throw error;
    const range = { from: batch.baseOffset(bytes), to: batch.endOffset(bytes) };
    return [{ type: 'damage', ...range, message: describeDamage({ ...range, position, reason: error.message }) }];
  }
}

function batchRow(bytes: Uint8Array, position: number): Row {
  const producer = batch.hasProducer(bytes) && {
    producerId: inDecimal(batch.producerId(bytes)),
    producerEpoch: batch.producerEpoch(bytes),
    baseSequence: batch.baseSequence(bytes),
  };
  const [flags, marker] = [batch.attributes(bytes), readMarker(bytes)];
  return {
    type: 'batch',
    baseOffset: batch.baseOffset(bytes),
    lastOffset: batch.endOffset(bytes) - 1,
    records: batch.recordCount(bytes),
    position,
    size: bytes.length,
    codec: batch.codecOf(bytes),
    leaderEpoch: batch.leaderEpoch(bytes),
    timestamps: batch.hasAppendTime(bytes) ? 'append' : 'create',
    maxTimestamp: batch.maxTimestamp(bytes),
    ...producer,
    ...(flags & batch.Attribute.transactional ? { transactional: true } : {}),
    ...(flags & batch.Attribute.control ? { control: true } : {}),
    ...(marker && { marker: marker.commit ? 'commit' : 'abort' }),
  };
}

async function* indexRows(directory: string, baseOffset: number, kind: 'index' | 'timeindex'): Rows {
  const path = segmentPath(directory, baseOffset, kind);
  const bytes = await nodeDisk.readFile(path);
  yield { type: kind, path, size: bytes?.length ?? null };
  if (!bytes) return;
  const parse = kind === 'index' ? parseOffsetIndex : parseTimeIndex;
  for (const entry of parse(bytes, baseOffset)) yield { type: 'entry', ...entry };
}

async function* abortedRows(path: string): Rows {
  const bytes = await nodeDisk.readFile(path);
  yield { type: 'txnindex', path, size: bytes?.length ?? null };
  for (const entry of bytes ? parseAborted(bytes) : [])
    yield { type: 'aborted', ...entry, producerId: inDecimal(entry.producerId) };
}

function formatRow({ type, ...fields }: Row): string {
  const pairs = Object.entries(fields).map(([name, value]) => `${name}=${formatValue(type, name, value)}`);
  return printable(
    `${INDENTS[type] ?? '  '}${type} ${typeof fields.message === 'string' ? fields.message : pairs.join(' ')}`,
  );
}

function formatValue(type: string, name: string, value: unknown): string {
  if (typeof value === 'number' && /timestamp$/i.test(name)) {
    const date = new Date(value);
    return value < 0 || Number.isNaN(date.getTime()) ? String(value) : date.toISOString();
  }
  return typeof value === 'string' && type !== 'record' && !/\s/.test(value) ? value : JSON.stringify(value);
}
