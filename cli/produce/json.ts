import { exactText } from '../../protocol/bytes.ts';
import { messageOf } from '../../protocol/errors.ts';
import { recordFromJson } from '../../protocol/records/record-json.ts';
import { badInput } from './format.ts';
import type { Format, InputOptions, InputRecord } from './format.ts';
import { JsonSplitter } from './json-documents.ts';

type ToRecord = (json: unknown, bytes: Buffer) => InputRecord;

function jsonFormat(splitter: JsonSplitter, advice: string, toRecord: ToRecord): Format {
  let documentLine: number | undefined;
  return {
    get line() {
      return documentLine ?? splitter.line;
    },
    *read(chunk) {
      for (const { bytes, line } of chunk ? splitter.documents(chunk) : splitter.rest()) {
        documentLine = line;
        yield toRecord(parse(bytes, advice), bytes);
        documentLine = undefined;
      }
    },
  };
}

function parse(bytes: Buffer, advice: string): unknown {
  const text = exactText(bytes);
  if (text === undefined) throw badInput('It is not UTF-8. Save the file as UTF-8.');
  try {
    return JSON.parse(text);
  } catch (error) {
    const reason = messageOf(error).replace(/\p{Cc}/gu, ' ');
    throw badInput(`It is not JSON (${reason}). ${advice}To store lines as they are, use --format lines.`);
  }
}

/** `--format json`: each document is a value. */
export function documentsFormat({ keyField }: InputOptions): Format {
  return jsonFormat(new JsonSplitter(true), '', (json, value) =>
    keyField === undefined ? value : { key: keyOf(json, keyField), value },
  );
}

/** `--format jsonl`: each document is a whole record. `partitions` is absent where records' own are ignored. */
export function recordsFormat({ note }: InputOptions, partitions: (() => number) | undefined): Format {
  let folded = false;
  const partitionOf = (partition: number | undefined, json: unknown): number | undefined => {
    if (!partitions) return undefined;
    const count = partitions();
    if (partition === undefined || partition < count || !Object.hasOwn(json as object, 'offset')) return partition;
    // These were read from a wider topic. Folding its partitions keeps the order within each.
    if (!folded) note(`the input has more partitions than the topic; partition N goes to N modulo ${count}.`);
    folded = true;
    return partition % count;
  };
  const advice = 'Each line must be one whole record, such as {"key":"a","value":"text"}. ';
  return jsonFormat(new JsonSplitter(false), advice, (json) => {
    const { key, value, headers, timestamp, partition } = recordFromJson(json);
    return { key, value, headers, timestamp, partition: partitionOf(partition, json) };
  });
}

function keyOf(json: unknown, field: string): string {
  const child = (parent: unknown, name: string): unknown =>
    typeof parent === 'object' && parent !== null && Object.hasOwn(parent, name)
      ? (parent as Record<string, unknown>)[name]
      : undefined;
  const key = child(json, field) ?? field.split('.').reduce(child, json);
  if (typeof key === 'string') return key;
  // A larger number has lost digits by now, and two keys could become one.
  if (typeof key === 'boolean' || (typeof key === 'number' && Math.abs(key) <= Number.MAX_SAFE_INTEGER))
    return String(key);
  const fault = key === undefined || key === null ? 'is missing' : 'must be text, or a number below 2^53';
  throw badInput(`Its ${JSON.stringify(field)}, which --key-field names, ${fault}.`);
}
