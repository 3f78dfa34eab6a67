/**
 * A round is what each of Kafka's clients is put through, by a program in its own language. On a topic of four
 * partitions it starts a group of two, `a` and `b`, and waits until each owns two. It writes 40 records in each codec,
 * with headers and tombstones. The group reads and commits them; a consumer with no group reads them `alone`, and then
 * reads a topic that is `ours`: written by our client. It prints a line for each record that it reads:
 *
 *     READER PARTITION OFFSET TIMESTAMP KEY VALUE NAME=VALUE,NAME=VALUE      (bytes in hexadecimal, null as -)
 *
 * With KAFKA_TOKEN and KAFKA_CA set, the programs in Python and Go do all that under TLS and OAUTHBEARER.
 */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import type { Client } from '../../../client/index.ts';
import { batchesIn, codecOf } from '../../../protocol/records/batch.ts';
import type { Codec } from '../../../protocol/codecs/codecs.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';

export const run = promisify(execFile);
export const PARTITIONS = [0, 1, 2, 3];

export const hex = (bytes: Uint8Array | string | null | undefined) =>
  bytes === null || bytes === undefined ? '-' : Buffer.from(bytes).toString('hex');

export function roundRecords(codec: string) {
  return Array.from({ length: 40 }, (_, n) => ({
    key: `${codec}-${n}`,
    value: n % 10 === 9 ? null : `${codec}-${n}`.repeat(50),
    headers: [
      { key: 'codec', value: codec },
      { key: 'codec', value: 'again' },
    ],
  }));
}

type Data = Uint8Array | string | null;

export function contentOf(record: { key: Data; value: Data; headers: readonly { key: string; value: Data }[] }) {
  const headers = record.headers.map(({ key, value }) => `${key}=${hex(value)}`);
  return `${hex(record.key)} ${hex(record.value)} ${headers.join(',')}`.trim();
}

/** The lines that start with this word, without it. */
export function linesOf(output: string, first: string) {
  const lines = output.split('\n').filter((line) => line.startsWith(`${first} `));
  return lines.map((line) => line.slice(first.length + 1).trim()).sort();
}

export const factsOf = (output: string) =>
  Object.fromEntries(linesOf(output, 'fact').map((line) => [line.split(' ', 1)[0], line.replace(/^\S+ /, '')]));

/** The same lines, from our client. */
export async function readWithOurClient(client: Client, topic: string) {
  const lines: string[] = [];
  for await (const { records } of client.consume({ topic, untilEnd: true })) {
    for (const each of records) lines.push(`${each.partition} ${each.offset} ${each.timestamp} ${contentOf(each)}`);
  }
  return lines.sort();
}

/** Also writes what a round does not: bytes that are no text, empty beside null, and old timestamps. */
export async function writeOurs(client: Client, topic: string, codecs: readonly Codec[]) {
  const binary = Uint8Array.from({ length: 128 }, (_, index) => 128 + index);
  for (const compression of codecs) {
    const producer = client.producer({ topic, compression });
    await producer.write([
      ...roundRecords(compression),
      { key: binary, value: binary, headers: [{ key: 'binary', value: binary }], timestamp: 1_500_000_000_000 },
      { key: null, value: 'no key', headers: [{ key: 'null', value: null }] },
      { key: 'empty', value: '' },
    ]);
    await producer.flush();
  }
  return readWithOurClient(client, topic);
}

async function storedCodecs(ports: readonly number[], name: string) {
  const codecs = new Set<string>();
  for (const port of ports) {
    const wire = await KafkaWire.open(port);
    const partitions = PARTITIONS.map((partition) => ({ partition, offset: 0, maxBytes: 1 << 24 }));
    const { topics } = await wire.call('fetch', 12, { maxBytes: 1 << 24, topics: [{ name, partitions }] });
    wire.close();
    for (const { records } of topics[0]!.partitions) {
      for (const batch of batchesIn(records as Uint8Array)) codecs.add(codecOf(batch));
    }
  }
  return [...codecs].sort();
}

export interface Round {
  readonly client: Client;
  readonly kafkaPorts: readonly number[];
  readonly topic: string;
  readonly codecs: readonly string[];
  /** What `writeOurs` gave. */
  readonly ours: readonly string[];
}

export async function checkRound(output: string, { client, kafkaPorts, topic, codecs, ours }: Round) {
  const stored = await readWithOurClient(client, topic);
  const contents = stored.map((line) => line.split(' ').slice(3).join(' '));
  expect(contents.sort()).toEqual(codecs.flatMap(roundRecords).map(contentOf).sort());
  expect(await storedCodecs(kafkaPorts, topic)).toEqual([...codecs].sort());
  expect(linesOf(output, 'alone')).toEqual(stored);
  expect(linesOf(output, 'ours')).toEqual(ours);

  const shares = ['a', 'b'].map((member) => linesOf(output, member));
  expect(shares.flat().sort()).toEqual(stored);
  expect(shares.map((lines) => new Set(lines.map((line) => line[0])).size)).toEqual([2, 2]);
  const { partitions } = await client.groups.describe(topic);
  expect(partitions.map(({ lagRecords }) => lagRecords)).toEqual([0, 0, 0, 0]);
}
