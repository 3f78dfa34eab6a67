import { open } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import type { Client, Codec, Producer, ProducerRecord } from '../../client/index.ts';
import type { HeaderInput } from '../../protocol/records/batch-builder.ts';
import { messageOf } from '../../protocol/errors.ts';
import { withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { note, usageError } from '../terminal/messages.ts';
import type { Format, InputRecord } from './format.ts';
import { documentsFormat, recordsFormat } from './json.ts';
import { LinesFormat } from './lines.ts';
import { interruption } from '../terminal/interrupt.ts';
import { Progress } from '../terminal/progress.ts';
import { formatCount } from '../terminal/format.ts';
import { asUtf8 } from './text.ts';

export interface ProduceFlags extends ConnectionFlags {
  format: 'lines' | 'jsonl' | 'json' | 'csv';
  key?: string;
  keyField?: string;
  header?: HeaderInput[];
  delimiter?: string;
  headerLine?: number;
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
  readonly totalBytes?: number | undefined;
}

export async function produce(topic: string, file: string | undefined, flags: ProduceFlags): Promise<void> {
  if (flags.raw && flags.format !== 'lines') throw usageError('--raw goes with --format lines.');
  if (flags.repartition && flags.format !== 'jsonl') throw usageError('--repartition goes with --format jsonl.');
  if (flags.keyField !== undefined && flags.format !== 'json' && flags.format !== 'csv') {
    throw usageError('--key-field goes with --format json or csv.');
  }
  if ((flags.delimiter ?? flags.headerLine) !== undefined && flags.format !== 'csv') {
    throw usageError('--delimiter and --header-line go with --format csv.');
  }
  // Before connecting, so that a mistyped file name makes no topic.
  const input = await openInput(file);
  try {
    await withClient(flags, (client) => copy(input, client, topic, flags));
  } finally {
    input.stream.destroy();
  }
}

async function openInput(file: string | undefined): Promise<Input> {
  if (file === undefined || file === '-') return { name: 'standard input', stream: process.stdin };
  const handle = await open(file).catch((error: NodeJS.ErrnoException) => {
    throw usageError(`Cannot read ${file}: ${error.code === 'ENOENT' ? 'there is no such file' : error.message}.`);
  });
  const stats = await handle.stat();
  if (stats.isDirectory()) {
    await handle.close();
    throw usageError(`Cannot read ${file}: it is a directory.`);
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
  const progress = new Progress(input.totalBytes);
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
  const format = await formatOf(flags, producer);
  const write = async (chunk: Buffer | undefined): Promise<void> => {
    const records = await format.read(chunk);
    await producer.write(flags.key === undefined && !flags.header ? records : labelled(records, flags));
  };
  let readBytes = 0;
  async function* counted(): AsyncGenerator<Buffer, void> {
    for await (const chunk of input.stream as AsyncIterable<Buffer>) {
      readBytes += chunk.length;
      yield chunk;
    }
  }
  try {
    for await (const chunk of flags.raw ? counted() : asUtf8(counted())) {
      await write(chunk);
      // Someone who is typing needs no progress line in the way.
      if (input.stream !== process.stdin || !process.stdin.isTTY) {
        progress.update(readBytes, `${formatCount(producer.acknowledged, 'record')} stored`);
      }
    }
    await write(undefined);
  } catch (error) {
    return `${input.name}, line ${format.line}: ${messageOf(error)}`;
  }
}

async function formatOf(flags: ProduceFlags, producer: Producer): Promise<Format> {
  const options = { ...flags, note };
  switch (flags.format) {
    case 'lines':
      return new LinesFormat(flags.raw ?? false);
    case 'json':
      return documentsFormat(options);
    case 'jsonl':
      return recordsFormat(
        options,
        flags.partition !== undefined || flags.repartition ? undefined : () => producer.partitionCount!,
      );
    case 'csv':
      return new (await import('./csv.ts')).CsvFormat(options);
  }
}

/** Adds what `--key` and `--header` give. */
function* labelled(
  records: Iterable<InputRecord>,
  { key, header = [] }: ProduceFlags,
): Generator<ProducerRecord, void> {
  for (const each of records) {
    const record = each instanceof Uint8Array ? { value: each } : each;
    const own = (record.headers ?? []) as readonly HeaderInput[];
    yield { ...record, key: record.key ?? key, headers: [...own, ...header] };
  }
}
