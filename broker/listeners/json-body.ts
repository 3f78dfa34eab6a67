import { hasCode, LogtopicError, messageOf } from '../../protocol/errors.ts';
import { recordFromJson } from '../../protocol/record-json.ts';
import type { ParsedRecord } from '../../protocol/record-json.ts';

const decoder = new TextDecoder('utf-8', { fatal: true });
/** Parsing takes far more memory for each value than its text does. */
const MAX_VALUES = 1_000_000;
const [QUOTE, BACKSLASH, COMMA, BRACKET, BRACE, NEWLINE] = Buffer.from('"\\,[{\n');
const EXAMPLE = 'A record looks like {"key": "k", "value": "text"}.';

export interface PostedRecord extends ParsedRecord {
  /** It has an offset, so it was read from some topic, and its partition is one of that topic's. */
  readonly readBack: boolean;
}

function invalid(message: string, details = {}): LogtopicError {
  return new LogtopicError('INVALID_RECORD', `${message} Nothing was stored.`, { details });
}

/** Reads a record, an array of records, or JSON Lines. It throws for the whole body if any record is wrong. */
export function parseRecords(body: Uint8Array, maxRecords: number): PostedRecord[] {
  if (body.length > MAX_VALUES && countValues(body) > MAX_VALUES) {
    const message = `There are more than ${MAX_VALUES} JSON values. Send the records in several parts.`;
    throw new LogtopicError('TOO_LARGE', message, { details: { limit: MAX_VALUES } });
  }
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

/** Roughly: each value follows a comma, an opening bracket or a line end that is not inside a string. */
function countValues(body: Uint8Array): number {
  let count = 0;
  let inString = false;
  for (let at = 0; at < body.length; at++) {
    const byte = body[at];
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === COMMA || byte === BRACKET || byte === BRACE || byte === NEWLINE) count++;
  }
  return count;
}
