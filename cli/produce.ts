import { open } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import type { Client, Codec, Producer, ProducerRecord } from '../client/index.ts';
import { exactText } from '../protocol/bytes.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { recordFromJson } from '../protocol/record-json.ts';
import { note, withClient } from './connect.ts';
import type { ConnectionFlags } from './connect.ts';
import { interruption } from './interrupt.ts';
import { Progress } from './progress.ts';
import { formatCount } from './table.ts';
import { asUtf8, LineSplitter } from './text-input.ts';

export interface ProduceFlags extends ConnectionFlags {
  format: 'lines' | 'jsonl';
  partition?: number;
  compression: Codec;
  acks: 'all' | 'leader' | 'none';
  timeout: number;
  raw?: boolean;
  repartition?: boolean;
}

interface Input {
  readonly name: string;
  readonly stream: Readable;
  readonly totalBytes: number | undefined;
}

export async function produce(topic: string, file: string | undefined, flags: ProduceFlags): Promise<void> {
  if (flags.raw && flags.format !== 'lines') throw usage('--raw goes with --format lines.');
  if (flags.repartition && flags.format !== 'jsonl') throw usage('--repartition goes with --format jsonl.');
  // Before connecting, so that a mistyped file name makes no topic.
  const input = await openInput(file);
  try {
    await withClient(flags, (client) => copy(input, client, topic, flags));
  } finally {
    input.stream.destroy();
  }
}

async function openInput(file: string | undefined): Promise<Input> {
  if (file === undefined || file === '-')
    return { name: 'standard input', stream: process.stdin, totalBytes: undefined };
  const handle = await open(file).catch((error: NodeJS.ErrnoException) => {
    throw usage(`Cannot read ${file}: ${error.code === 'ENOENT' ? 'there is no such file' : error.message}.`);
  });
  const stats = await handle.stat();
  if (stats.isDirectory()) {
    await handle.close();
    throw usage(`Cannot read ${file}: it is a directory.`);
  }
  const stream = handle.createReadStream({ highWaterMark: 1024 * 1024 });
  return { name: file, stream, totalBytes: stats.isFile() ? stats.size : undefined };
}

async function copy(input: Input, client: Client, topic: string, flags: ProduceFlags): Promise<void> {
  const { partition, compression, acks, timeout } = flags;
  const producer = client.producer({ topic, partition, compression, acks, deliveryTimeoutMs: timeout });
  await producer.ready();
  if (input.stream === process.stdin && process.stdin.isTTY) note('each line is a record; end with Ctrl-D.');

  const interrupted = interruption();
  interrupted.addEventListener('abort', () => input.stream.destroy());
  const progress = new Progress({ totalBytes: input.totalBytes });
  const problem = await feed(input, producer, flags, progress);
  const undelivered = await producer.close().catch((error: unknown) => error);
  progress.clear();

  const count = producer.acknowledged;
  const stored = `${count} ${count === 1 ? 'record was' : 'records were'} stored in ${topic}`;
  if (undelivered) throw new Error(`${messageOf(undelivered)} Apart from those, ${stored}.`);
  if (interrupted.aborted) {
    note(`interrupted after ${stored}.`);
    process.exitCode = interrupted.reason as number;
  } else if (problem) {
    throw new Error(`${problem} (${stored}; nothing from this line on was sent.)`);
  } else {
    note(`${stored}.`);
  }
}

/** Gives all of the input to the producer, or says where and why it stopped. */
async function feed(input: Input, producer: Producer, flags: ProduceFlags, progress: Progress): Promise<string | void> {
  const splitter = new LineSplitter(flags.raw ?? false);
  const parse = flags.format === 'jsonl' ? jsonParser(producer, flags) : undefined;
  let readBytes = 0;
  let inLine = false;
  async function* counted(): AsyncGenerator<Buffer, void> {
    for await (const chunk of input.stream as AsyncIterable<Buffer>) {
      readBytes += chunk.length;
      yield chunk;
    }
  }
  const write = async (lines: Iterable<Uint8Array>): Promise<void> => {
    inLine = true;
    await producer.write(parse ? parse(lines) : lines);
    inLine = false;
  };
  try {
    for await (const chunk of flags.raw ? counted() : asUtf8(counted())) {
      await write(splitter.lines(chunk));
      // Someone who is typing needs no progress line in the way.
      if (input.stream !== process.stdin || !process.stdin.isTTY) {
        progress.update(readBytes, `${formatCount(producer.acknowledged, 'record')} stored`);
      }
    }
    await write(splitter.rest());
  } catch (error) {
    return `${input.name}, line ${splitter.lineNumber + (inLine ? 0 : 1)}: ${messageOf(error)}`;
  }
}

function jsonParser(
  producer: Producer,
  flags: ProduceFlags,
): (lines: Iterable<Uint8Array>) => Iterable<ProducerRecord> {
  let folded = false;
  const partitionOf = (partition: number | undefined, json: unknown): number | undefined => {
    if (flags.partition !== undefined || flags.repartition) return undefined;
    const count = producer.partitionCount!;
    if (partition === undefined || partition < count || !Object.hasOwn(json as object, 'offset')) return partition;
    // These were read from a wider topic. Folding its partitions keeps the order within each.
    if (!folded) note(`the input has more partitions than the topic; partition N goes to N modulo ${count}.`);
    folded = true;
    return partition % count;
  };
  return function* (lines) {
    for (const line of lines) {
      // Trimming also drops the byte order mark of a file that was joined on to another.
      const text = exactText(line)?.trim();
      if (text === undefined) throw badLine('It is not UTF-8. Save the file as UTF-8, or give bytes in "valueBase64".');
      if (text === '') continue;
      const json = parseJson(text);
      const { key, value, headers, timestamp, partition } = recordFromJson(json);
      yield { key, value, headers, timestamp, partition: partitionOf(partition, json) };
    }
  };
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    const reason = messageOf(error).replace(/\p{Cc}/gu, ' ');
    throw badLine(
      `It is not JSON (${reason}). Each line must be one whole record, such as {"key":"a","value":"text"}; ` +
        `to store lines as they are, use --format lines.`,
    );
  }
}

function badLine(message: string): LogtopicError {
  return new LogtopicError('INVALID_RECORD', message);
}

function usage(message: string): LogtopicError {
  return new LogtopicError('INVALID_ARGUMENT', message);
}
