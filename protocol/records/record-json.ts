import type { HeaderInput, RecordData } from './batch-builder.ts';
import { exactText } from '../bytes.ts';
import { LogtopicError } from '../errors.ts';
import type { StoredRecord } from './records.ts';

export interface JsonHeader {
  key: string;
  value?: string | null;
  valueBase64?: string;
}

/** A record as `consume --format jsonl` and the JSON routes give it. Bytes that are not UTF-8 are in base64. */
export interface JsonRecord {
  partition: number;
  offset: number;
  timestamp: number;
  key?: string | null;
  keyBase64?: string;
  value?: string | null;
  valueBase64?: string;
  headers: Record<string, string> | JsonHeader[];
}

export interface ParsedRecord {
  readonly key: RecordData;
  readonly value: RecordData;
  readonly headers: readonly HeaderInput[] | undefined;
  readonly timestamp: number | undefined;
  /** Where it was read from, if it says. Its `offset` is checked and dropped. */
  readonly partition: number | undefined;
}

const RECORD_FIELDS = ['key', 'keyBase64', 'value', 'valueBase64', 'headers', 'timestamp', 'partition', 'offset'];
const HEADER_FIELDS = ['key', 'value', 'valueBase64'];
const LONE_SURROGATE = /\p{Surrogate}/u;
const BASE64_CHUNK_BYTES = 3 * 4096;

export function recordToJson(record: StoredRecord, partition: number): JsonRecord {
  const json = { partition, offset: record.offset, timestamp: record.timestamp } as JsonRecord;
  const key = record.key && exactText(record.key);
  if (key === undefined) json.keyBase64 = toBase64(record.key!);
  else json.key = key;
  putValue(json, record.value);
  json.headers = record.headers.length === 0 ? {} : headersToJson(record.headers);
  return json;
}

function putValue(json: Omit<JsonHeader, 'key'>, bytes: Uint8Array | null): void {
  const text = bytes && exactText(bytes);
  if (text === undefined) json.valueBase64 = toBase64(bytes!);
  else json.value = text;
}

function headersToJson(headers: StoredRecord['headers']): JsonRecord['headers'] {
  const list = headers.map(({ key, value }) => {
    const header: JsonHeader = { key };
    putValue(header, value);
    return header;
  });
  if (list.some(({ value }) => typeof value !== 'string')) return list;
  const object = Object.fromEntries(list.map(({ key, value }) => [key, value!]));
  // An object drops a repeated name, and moves names that look like numbers to the front.
  const names = Object.keys(object);
  return list.every(({ key }, i) => key === names[i]) ? object : list;
}

/** Takes what `JSON.parse` gave. Throws INVALID_RECORD, naming the field. */
export function recordFromJson(json: unknown): ParsedRecord {
  const fields = fieldsOf(json, RECORD_FIELDS, 'A record');
  // A null value deletes a key from a compacted topic, so it has to be asked for.
  if (fields.value === undefined && fields.valueBase64 === undefined) {
    throw invalid('A record needs "value" or "valueBase64". For a record with no value, give "value": null.');
  }
  wholeNumber(fields.offset, 'offset', 0);
  return {
    key: dataOf(fields.key, fields.keyBase64, 'key'),
    value: dataOf(fields.value, fields.valueBase64, 'value'),
    headers: headersFromJson(fields.headers),
    timestamp: wholeNumber(fields.timestamp, 'timestamp', -1),
    partition: wholeNumber(fields.partition, 'partition', 0),
  };
}

function headersFromJson(json: unknown): HeaderInput[] | undefined {
  if (json === undefined || json === null) return undefined;
  if (typeof json !== 'object') throw invalid(`"headers" must be an object or a list, not ${describe(json)}.`);
  if (!Array.isArray(json)) {
    // `Object.entries` would make a list for each header, which doubles the memory that a million of them take.
    return Object.keys(json).map((key) => {
      const value = (json as Record<string, unknown>)[key];
      return { key: textOf(key, 'headers'), value: value === null ? null : textOf(value, `headers.${key}`) };
    });
  }
  return json.map((item, i) => {
    const fields = fieldsOf(item, HEADER_FIELDS, `"headers[${i}]"`);
    if (typeof fields.key !== 'string') throw invalid(`"headers[${i}]" needs a "key" that is text.`);
    const key = textOf(fields.key, `headers[${i}].key`);
    return { key, value: dataOf(fields.value, fields.valueBase64, `headers[${i}].value`) };
  });
}

function fieldsOf(json: unknown, known: string[], subject: string): Record<string, unknown> {
  if (typeof json !== 'object' || json === null || Array.isArray(json)) {
    throw invalid(`${subject} must be an object with fields such as "key" and "value", not ${describe(json)}.`);
  }
  for (const name in json) {
    if (known.includes(name)) continue;
    const meant = known.find((field) => isSlipFor(name.toLowerCase(), field.toLowerCase()));
    const hint = meant ? `Did you mean "${meant}"?` : `Its fields are ${known.join(', ')}; your data goes in "value".`;
    throw invalid(`${subject} has no field ${quote(name)}. ${hint}`);
  }
  return json as Record<string, unknown>;
}

/** Whether they differ by at most one letter added, dropped or changed, or by two neighbours swapped. */
function isSlipFor(name: string, field: string): boolean {
  let same = 0;
  while (same < field.length && name[same] === field[same]) same++;
  const [a, b] = [name.slice(same), field.slice(same)];
  const swapped = a[0] === b[1] && a[1] === b[0] && a.slice(2) === b.slice(2);
  return swapped || a.slice(1) === b || a === b.slice(1) || a.slice(1) === b.slice(1);
}

function dataOf(text: unknown, base64: unknown, field: string): RecordData {
  if (base64 === undefined) return text === undefined || text === null ? null : textOf(text, field);
  if (text !== undefined) throw invalid(`Give "${field}" or "${field}Base64", not both.`);
  if (typeof base64 !== 'string') throw invalid(`"${field}Base64" must be text, not ${describe(base64)}.`);
  let binary: string;
  try {
    binary = atob(base64);
  } catch {
    throw invalid(`"${field}Base64" is not base64. Use A-Z, a-z, 0-9, + and /, padded with =.`);
  }
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

function textOf(json: unknown, field: string): string {
  if (typeof json !== 'string') {
    throw invalid(`${quote(field)} must be text or null, not ${describe(json)}. To store JSON, send it as a string.`);
  }
  if (LONE_SURROGATE.test(json)) {
    throw invalid(`${quote(field)} has half of a surrogate pair, which UTF-8 cannot hold. Send such bytes in base64.`);
  }
  return json;
}

function wholeNumber(json: unknown, field: string, least: number): number | undefined {
  if (json === undefined || json === null) return undefined;
  if (typeof json === 'number' && Number.isSafeInteger(json) && json >= least) return json;
  const wanted = field === 'timestamp' ? 'whole milliseconds since 1970' : 'a whole number, 0 or more';
  throw invalid(`"${field}" must be ${wanted}, not ${describe(json)}.`);
}

function toBase64(bytes: Uint8Array): string {
  let text = '';
  for (let at = 0; at < bytes.length; at += BASE64_CHUNK_BYTES) {
    const codes = bytes.subarray(at, at + BASE64_CHUNK_BYTES) as unknown as number[];
    text += btoa(String.fromCharCode.apply(null, codes));
  }
  return text;
}

function describe(json: unknown): string {
  if (typeof json === 'string') return `the text ${quote(json)}`;
  if (typeof json === 'object' && json !== null) return Array.isArray(json) ? 'a list' : 'an object';
  return String(json);
}

function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

function invalid(message: string): LogtopicError {
  return new LogtopicError('INVALID_RECORD', message);
}
