import { hasCode, LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { recordFromJson } from '../../../protocol/records/record-json.ts';
import type { ParsedRecord } from '../../../protocol/records/record-json.ts';
import { countJsonValues, jsonPrice, PRICES } from '../../net/prices.ts';

const decoder = new TextDecoder('utf-8', { fatal: true });
/** Parsing takes far more memory for each value than its text does. */
const MAX_VALUES = 1_000_000;
const EXAMPLE = 'A record looks like {"key": "k", "value": "text"}.';

export interface PostedRecord extends ParsedRecord {
  /** It has an offset, so it was read from some topic, and its partition is one of that topic's. */
  readonly readBack: boolean;
}

function invalid(message: string, details = {}): LogtopicError {
  return new LogtopicError('INVALID_RECORD', `${message} Nothing was stored.`, { details });
}

/** The memory that `parseRecords` may take. Throws TOO_LARGE for a body that no broker parses. */
export function parsingPrice(body: Uint8Array): number {
  const values = countJsonValues(body);
  if (values <= MAX_VALUES || body.length <= MAX_VALUES) return jsonPrice(body.length, values);
  const message = `There are more than ${MAX_VALUES} JSON values. Send the records in several parts.`;
  throw new LogtopicError('TOO_LARGE', message, { details: { limit: MAX_VALUES } });
}

/** The memory that a body's records take beside it, until they are stored. */
export function parsedPrice(body: Uint8Array, records: readonly PostedRecord[]): number {
  const headers = records.reduce((sum, record) => sum + (record.headers?.length ?? 0), 0);
  return 2 * body.length + PRICES.jsonRecord * records.length + PRICES.jsonValue * headers;
}

/** Reads a record, an array of records, or JSON Lines. It throws for the whole body if any record is wrong. */
export function parseRecords(body: Uint8Array, maxRecords: number): PostedRecord[] {
  let text: string;
  try {
    text = decoder.decode(body);
  } catch {
    throw invalid('This is not UTF-8. Send other bytes as "valueBase64".');
  }
  const { values, lines } = parseValues(text);
  if (values.length > maxRecords) {
    const message = `There are ${values.length} records, and the limit is ${maxRecords}. Send them in several parts.`;
    throw new LogtopicError('TOO_LARGE', message, { details: { limit: maxRecords } });
  }
  return values.map((json, index) => {
    try {
      const { key, value, headers, timestamp, partition } = recordFromJson(json);
      return { key, value, headers, timestamp, partition, readBack: Object.hasOwn(json as object, 'offset') };
    } catch (error) {
      if (!hasCode(error, 'INVALID_RECORD')) throw error;
      if (lines) throw invalid(`Line ${lines[index]}: ${error.message}`, { index, line: lines[index] });
      throw invalid(values.length > 1 ? `Record ${index}: ${error.message}` : error.message, { index });
    }
  });
}

function parseValues(text: string): { values: unknown[]; lines?: number[] } {
  let whole: unknown;
  try {
    const value: unknown = JSON.parse(text);
    return { values: Array.isArray(value) ? value : [value] };
  } catch (error) {
    whole = error;
  }
  const values: unknown[] = [];
  const lines: number[] = [];
  for (let start = 0, line = 1, end: number; start < text.length; start = end + 1, line++) {
    end = text.indexOf('\n', start);
    if (end < 0) end = text.length;
    const piece = text.slice(start, end);
    if (piece.trim() === '') continue;
    try {
      values.push(JSON.parse(piece));
      lines.push(line);
    } catch (error) {
      if (values.length > 0) throw invalid(`Line ${line} is not JSON: ${messageOf(error)}.`, { line });
      const joined = /\}\s*\{/.test(piece) ? ' With curl, use --data-binary: -d drops the line ends of a file.' : '';
      throw invalid(`This is neither JSON nor JSON Lines: ${messageOf(whole)}. ${EXAMPLE}${joined}`);
    }
  }
  if (values.length === 0) throw invalid(`This is empty. ${EXAMPLE}`);
  return { values, lines };
}
