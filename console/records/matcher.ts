/** Says whether a record is wanted. It works on the fetched bytes, and decodes only what may match. */
import { exactText } from '../../protocol/bytes.ts';
import { MAX_FILTER_LENGTH } from '../../protocol/messages/client.ts';
import type { RecordCursor } from '../../protocol/records/records.ts';
import { jsonOf } from '../../util/json.ts';

/** A record must meet all that are given. */
export interface Criteria {
  /** The whole key. */
  readonly key?: string | undefined;
  /** Anywhere in the key or the value. */
  readonly text?: string | undefined;
  /** `name`, or `name=value`. */
  readonly header?: string | undefined;
  /** `path.to.field=value`, in a JSON value. */
  readonly field?: string | undefined;
}

export type Matcher = (record: RecordCursor) => boolean;
type Finder = (bytes: Uint8Array, start: number, length: number) => boolean;

const BACKSLASH = 0x5c;
const encoder = new TextEncoder();

export function matcherOf({ key, text, header, field }: Criteria): Matcher {
  const all = [key && byKey(key), header && byHeader(header), text && byText(text), field && byField(field)];
  return all
    .filter((matcher) => typeof matcher === 'function')
    .reduce(
      (earlier, next) => (record) => earlier(record) && next(record),
      () => true,
    );
}

/** Texts of which one is in the bytes of every record that matches, if there are such. */
export function cluesOf({ key, text, header, field }: Criteria): string[] | undefined {
  const [, name, value] = header ? splitHeader(header) : [];
  const clues = [key, text, value, name].filter((clue) => !!clue && !clue.includes('\ufffd')).map((clue) => [clue!]);
  const wanted = field && splitField(field).text;
  // Any character can be written with \u, and these in other ways too.
  if (wanted && !/["\\/\p{Cc}]/u.test(wanted)) clues.push([wanted, '\\u']);
  const [longest] = clues.sort((a, b) => b[0]!.length - a[0]!.length);
  return longest?.map((clue) => [...clue].slice(0, MAX_FILTER_LENGTH / 2).join(''));
}

const splitHeader = (header: string): (string | undefined)[] => /^([^=]*)(?:=(.*))?$/s.exec(header)!;

function splitField(field: string): { path: string; wanted: string; parsed: unknown; text: string } {
  const [, path, wanted] = /^([^=]+?)\s*=\s*(.*)$/s.exec(field) ?? [];
  if (path === undefined || wanted === undefined) {
    throw new Error('Write the JSON field as path=value, such as customer.id=42.');
  }
  const parsed = jsonOf(wanted);
  return { path, wanted, parsed, text: typeof parsed === 'string' ? parsed : wanted };
}

function byKey(key: string): Matcher {
  const [contains, size] = [finderOf(key), encoder.encode(key).length];
  return ({ bytes, keyStart, keyLength }) => keyLength === size && contains(bytes, keyStart, keyLength);
}

function byText(text: string): Matcher {
  const contains = finderOf(text);
  return ({ bytes, keyStart, keyLength, valueStart, valueLength }) =>
    contains(bytes, valueStart, valueLength) || contains(bytes, keyStart, keyLength);
}

function byHeader(header: string): Matcher {
  const [, name, wanted] = splitHeader(header);
  return (record) =>
    record.headerCount > 0 &&
    record
      .headers()
      .some(({ key, value }) => key === name && (wanted === undefined || (value && exactText(value)) === wanted));
}

function byField(field: string): Matcher {
  const { path, wanted, parsed, text } = splitField(field);
  const contains = finderOf(wanted);
  return (record) => {
    if (record.valueLength <= 0) return false;
    const spelt = contains(record.bytes, record.valueStart, record.valueLength);
    // Only an escape can write a string in other bytes.
    if (!spelt && !record.value()!.includes(BACKSLASH)) return false;
    // Parsing rounds long numbers, so their digits must be there too.
    const isWanted = (value: unknown): boolean => value === text || (spelt && parsed !== undefined && value === parsed);
    return hasAt(jsonOf(exactText(record.value()!)), path, isWanted);
  };
}

/** A list on the way stands for any of its items. A name may itself hold dots. */
function hasAt(json: unknown, path: string, isWanted: (value: unknown) => boolean): boolean {
  const pending: [unknown, string | undefined][] = [[json, path]];
  for (let next = pending.pop(); next; next = pending.pop()) {
    const [value, rest] = next;
    if (rest === undefined && isWanted(value)) return true;
    if (typeof value !== 'object' || value === null) continue;
    for (const [name, child] of Object.entries(value)) {
      if (Array.isArray(value)) pending.push([child, rest]);
      if (rest === name) pending.push([child, undefined]);
      else if (rest?.startsWith(`${name}.`)) pending.push([child, rest.slice(name.length + 1)]);
    }
  }
  return false;
}

/** Horspool's search, which looks at only a few of the bytes. Browsers have none for bytes. */
function finderOf(text: string): Finder {
  const needle = encoder.encode(text);
  const last = needle.length - 1;
  if (last < 0) return () => true;
  const shifts = new Int32Array(256).fill(needle.length);
  for (let index = 0; index < last; index++) shifts[needle[index]!] = last - index;
  return (bytes, start, length) => {
    for (let at = start + last, end = start + length; at < end; at += shifts[bytes[at]!]!) {
      let back = 0;
      while (back <= last && bytes[at - back] === needle[last - back]) back++;
      if (back > last) return true;
    }
    return false;
  };
}
