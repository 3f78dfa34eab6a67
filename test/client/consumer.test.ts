import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { Broker } from '../../broker/main.ts';
import type { Client, ConsumedBatch, ProducerRecord, Skipped } from '../../client/index.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { BATCH_HEADER_BYTES, batchesIn, Field, stampCrc } from '../../protocol/records/batch.ts';
import { writeInt32 } from '../../protocol/bytes.ts';
import { MAX_INFLATED_BYTES } from '../../protocol/codecs/codecs.ts';
import { filterBatch } from '../../protocol/records/records.ts';
import { Random } from '../support/random.ts';
import { tempDir } from '../support/temp.ts';
import { brokerWith, clientOf, numbered, proxyTo, recordsOf, textsOf } from './support.ts';
import type { Message, ProxyHooks } from './support.ts';

let shared: Broker;
let topics = 0;
beforeAll(async () => void (shared = await startBroker({ logLevel: 'silent' })));
afterAll(() => shared.stop());

/** Stores the records, `size` to a batch. */
async function fill(client: Client, topic: string, records: (string | ProducerRecord)[], size = 10) {
  const producer = client.producer({ topic });
  for (let at = 0; at < records.length; at += size) {
    await producer.write(records.slice(at, at + size));
    await producer.flush();
  }
  return producer;
}

async function setUp(records: (string | ProducerRecord)[], hooks: ProxyHooks = {}) {
  const topic = `topic-${++topics}`;
  const producer = await fill(clientOf(shared.url), topic, records);
  const proxy = await proxyTo(shared.url, hooks);
  return { topic, proxy, producer, client: clientOf(proxy.url) };
}

const onBatches = (change: (reply: Message, request: Message) => void): ProxyHooks => ({
  reply: (reply, { request }) => void (reply.payload.length > 0 && change(reply, request)),
});

describe('where a consumer starts', () => {
  const start = Date.now() - 60_000;
  const timed = numbered(30).map((value, i) => ({ value, timestamp: start + 1000 * i }));

  test.each([
    { name: 'the start', from: undefined, first: 0 },
    { name: 'an offset inside a batch', from: 17, first: 17 },
    { name: 'the end', from: 30, first: 30 },
    { name: 'a time', from: new Date(start + 11_500), first: 12 },
    { name: 'a time after the last record', from: new Date(start + 50_000), first: 30 },
  ])('$name', async ({ from, first }) => {
    const { client, topic } = await setUp(timed);
    const consumer = client.consume({ topic, from, untilEnd: true });
    expect(await textsOf(consumer)).toEqual(numbered(30 - first, first));
    expect(consumer.positions()).toEqual({ 0: 30 });
  });

  test('latest is fixed by ready', async () => {
    const { client, topic, producer } = await setUp(numbered(5));
    const consumer = client.consume({ topic, from: 'latest' });
    await consumer.ready();
    await producer.send('new');
    expect(await textsOf(consumer, 1)).toEqual(['new']);
  });

  test.each([true, false])('an offset past the end is an error (until the end: %s)', async (untilEnd) => {
    const { client, topic } = await setUp(numbered(5));
    await expect(textsOf(client.consume({ topic, from: 6, untilEnd }))).rejects.toMatchObject({
      code: 'OFFSET_OUT_OF_RANGE',
    });
  });

  test('a missing topic or partition is named, and reading to the end makes no topic', async () => {
    const { client, topic } = await setUp(numbered(1));
    await expect(textsOf(client.consume({ topic: 'absent', untilEnd: true }))).rejects.toThrow(/no topic "absent"/);
    await expect(client.describe('absent')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
    await expect(textsOf(client.consume({ topic, partitions: [4] }))).rejects.toThrow(/no partition 4/);
  });
});

describe('a running consumer', () => {
  test('stops at the end that it first saw', async () => {
    const { client, topic, producer } = await setUp(numbered(25));
    const consumer = client.consume({ topic, untilEnd: true });
    consumer.pause();
    await consumer.ready();
    await producer.send('too late');
    consumer.resume();
    expect(await textsOf(consumer)).toEqual(numbered(25));
  });

  test('seeks past what it has already fetched', async () => {
    const { client, topic } = await setUp(numbered(40));
    const consumer = client.consume({ topic, untilEnd: true, fetchBytes: 1 });
    const spans = [];
    for await (const { firstOffset, nextOffset } of consumer) {
      if (spans.push([firstOffset, nextOffset]) === 1) consumer.seek(35);
      else if (spans.length === 2) consumer.seek(28, 0);
    }
    expect(spans.join(' ')).toBe('0,10 35,40 28,30 30,40');
  });

  test('gets a batch that is larger than its fetches and its whole budget', async () => {
    const values = ['small', 'x'.repeat(300_000), 'after'];
    const { client, topic } = await setUp(values);
    expect(await textsOf(client.consume({ topic, fetchBytes: 100, prefetchBytes: 1000 }), 3)).toEqual(values);
  });

  test('resumes exactly when its connection keeps breaking', async () => {
    const random = new Random(2);
    const { client, topic, proxy } = await setUp(numbered(300), {
      reply: ({ payload }, { disconnect }) => payload.length === 0 || !random.chance(0.3) || (disconnect(), false),
    });
    expect(await textsOf(client.consume({ topic, from: 3, fetchBytes: 1 }), 297)).toEqual(numbered(297, 3));
    expect(proxy.paths.length).toBeGreaterThan(3);
  });

  test('finds a silent connection by pinging it, and resumes on another', async () => {
    const { topic, proxy, producer } = await setUp(['before']);
    const heard = [];
    for await (const batch of clientOf(proxy.url, { silenceTimeoutMs: 1500 }).consume({ topic })) {
      if (heard.push(...batch.records.map((record) => record.text())) === 2) break;
      await expect.poll(() => proxy.requests('ping').length).toBeGreaterThan(0);
      proxy.mute();
      await producer.send('after');
    }
    expect(heard).toEqual(['before', 'after']);
  });

  test('throws the reason of an abort, ends quietly on close, and refuses a second reader', async () => {
    const { client, topic, proxy } = await setUp([]);
    const controller = new AbortController();
    const consumers = [client.consume({ topic, signal: controller.signal }), client.consume({ topic })];
    const [aborted, closed] = consumers.map((consumer) => textsOf(consumer));
    await expect(textsOf(consumers[0]!)).rejects.toThrow(/already has a reader/);
    await expect.poll(() => proxy.requests('fetch').length).toBeGreaterThanOrEqual(2);
    controller.abort(new Error('enough'));
    await expect(aborted).rejects.toThrow('enough');
    await client.close();
    expect(await closed).toEqual([]);
  });
});

describe('with many partitions', () => {
  const value = 'x'.repeat(10_000);
  const spread = (partitions: number, each: number) =>
    Array.from({ length: partitions * each }, (_, i) => ({ value, partition: i % partitions }));
  const wide = (partitions: number) =>
    brokerWith({ topics: [{ name: 'wide', partitions, maxBatchSize: '16Ki', durability: 'replicated' }] });

  test('memory stays within the budget, and every partition gets its turn', async () => {
    const broker = await wide(40);
    await fill(clientOf(broker.url), 'wide', spread(40, 8), 320);
    let fetchedBytes = 0;
    const proxy = await proxyTo(
      broker.url,
      onBatches(({ payload }) => (fetchedBytes += payload.length)),
    );
    const client = clientOf(proxy.url);
    const consumer = client.consume({ topic: 'wide', prefetchBytes: 100_000, untilEnd: true });
    const batches: ConsumedBatch[] = [];
    let takenBytes = 0;
    await consumer.ready();
    for await (const batch of consumer) {
      takenBytes += batch.bytes.length;
      // A slow reader, so that fetching has time to run ahead.
      if (batches.push(batch) % 40 === 1) await client.describe('wide');
      expect(fetchedBytes - takenBytes).toBeLessThanOrEqual(100_000);
    }
    expect(batches).toHaveLength(320);
    expect(new Set(batches.slice(0, 80).map(({ partition }) => partition)).size).toBe(40);
  });

  test('quiet and paused partitions do not hold up a busy one', async () => {
    const broker = await wide(12);
    const client = clientOf(broker.url);
    const producer = await fill(client, 'wide', spread(6, 3), 18);
    const consumer = client.consume({ topic: 'wide', prefetchBytes: 40_000 });
    await consumer.ready();
    consumer.pause([0, 1, 2, 3, 4, 5]);
    await producer.send({ value: 'wake up', partition: 11 });
    const partitions = [];
    for await (const batch of consumer) {
      if (partitions.push(...batch.records.map(({ partition }) => partition)) === 4) break;
      consumer.resume([2]);
    }
    expect(partitions).toEqual([11, 2, 2, 2]);
  });
});

test.each([false, true])('with reuseBuffers %s, a batch is whole in its turn, or for good', async (reuseBuffers) => {
  const values = numbered(200).map((number) => number.padEnd(10_000, number));
  const { client, topic } = await setUp(values);
  const kept: ConsumedBatch[] = [];
  const seen = [];
  for await (const batch of client.consume({ topic, untilEnd: true, fetchBytes: 250_000, reuseBuffers })) {
    // Fetching goes on meanwhile, and must leave this batch alone.
    await client.describe(topic);
    seen.push(...batch.records.map((record) => record.text()));
    kept.push(batch);
  }
  expect(seen).toEqual(values);
  const unchanged = kept.flatMap(({ records }) => records).every((record, i) => record.text() === values[i]);
  expect(unchanged).toBe(!reuseBuffers);
});

describe('what a consumer is sent', () => {
  test.each([
    { name: 'a flipped bit', position: (payload: Uint8Array) => payload.length - 1 },
    { name: 'a wrong offset, which the CRC does not cover', position: () => 7 },
  ])('is fetched again, with a check of the disk, after $name', async ({ position }) => {
    let spoiled = false;
    const hooks = onBatches(({ payload }) => {
      if (!spoiled) payload[position(payload)]! ^= 1;
      spoiled = true;
    });
    const { client, topic, proxy } = await setUp(numbered(30), hooks);
    expect(await textsOf(client.consume({ topic, untilEnd: true }))).toEqual(numbered(30));
    expect(proxy.requests('fetch').map(({ header }) => header.verify)).toEqual([undefined, true]);
  });

  test('is never accepted with a batch missing', async () => {
    const hooks = onBatches((reply) => (reply.payload = Buffer.concat([...batchesIn(reply.payload)].toSpliced(1, 1))));
    const { client, topic } = await setUp(numbered(30), hooks);
    await expect(textsOf(client.consume({ topic }), 1)).rejects.toThrow(/offsets 20 to 29 where offset 10 was due/);
  });

  test('may have gaps and empty batches after compaction, which are stepped over without spinning', async () => {
    const kept = [2, 35, 36];
    const hooks = onBatches((reply) => {
      const batches = [...batchesIn(reply.payload)].map((each) => filterBatch(each, 0, (r) => kept.includes(r.offset)));
      reply.payload = Buffer.concat(batches.toSpliced(-4, 1));
      reply.header.sparse = true;
    });
    const { client, topic, proxy } = await setUp(numbered(50), hooks);
    const consumer = client.consume({ topic, from: 14, untilEnd: true });
    expect((await recordsOf(consumer)).map(({ offset }) => offset)).toEqual([35, 36]);
    expect([consumer.positions(), proxy.requests('fetch').length]).toEqual([{ 0: 50 }, 1]);
  });

  test.each([
    {
      name: 'inflates past the limit',
      code: 'TOO_LARGE',
      records: () => gzipSync(Buffer.alloc(MAX_INFLATED_BYTES + 1), { level: 1 }),
    },
    { name: 'has fewer records than it claims', code: 'INVALID_BATCH', records: () => gzipSync(Buffer.alloc(0)) },
  ])('is refused if it $name', async ({ code, records }) => {
    const header = buildBatch([{ value: 'x' }], { codec: 'gzip' }).subarray(0, BATCH_HEADER_BYTES);
    const forged = Buffer.concat([header, records()]);
    writeInt32(forged, Field.length, forged.length - 12);
    stampCrc(forged);
    const { client, topic } = await setUp(
      ['x'],
      onBatches((reply) => (reply.payload = forged)),
    );
    await expect(textsOf(client.consume({ topic }), 1)).rejects.toMatchObject({ code });
  });
});

describe('records that are gone', () => {
  test('to retention are counted in the error, or skipped on request', async () => {
    const topic = 'brief';
    const broker = await brokerWith({ topics: [{ name: topic, retention: { time: '1s' }, segment: { time: '1s' } }] });
    const client = clientOf(broker.url);
    await fill(client, topic, numbered(20));
    await expect.poll(async () => (await client.describe(topic)).partitions[0]!.startOffset).toBe(20);

    const error = await textsOf(client.consume({ topic, from: 5 })).catch((error) => error);
    expect(error).toMatchObject({ code: 'OFFSET_EXPIRED', details: { lost: 15, startOffset: 20 } });
    expect(error.message).toContain('15 offsets of brief-0 (5 to 19)');
    const skips: Skipped[] = [];
    await textsOf(client.consume({ topic, from: 5, untilEnd: true, skipExpired: true, onSkip: (s) => skips.push(s) }));
    expect(skips).toEqual([{ topic, partition: 0, from: 5, to: 20, reason: 'expired' }]);

    // Retention passes the start between asking where it is and the first fetch.
    const late = await proxyTo(broker.url, { reply: ({ header }) => void (header.startOffset &&= 0) });
    expect(await textsOf(clientOf(late.url).consume({ topic, untilEnd: true }))).toEqual([]);
  });

  test('to compaction are stepped over, even when the last records are among them', async () => {
    const topic = 'compacted';
    const compaction = { maxLag: '1s', tombstoneRetention: '1s' };
    const broker = await brokerWith({
      topics: [{ name: topic, cleanup: 'compact', compaction, segment: { time: '1s' } }],
    });
    const client = clientOf(broker.url);
    const keys = ['gone', 'kept', 'gone', 'gone', 'kept', 'gone'];
    await fill(client, topic, [...keys.map((key) => ({ key, value: key })), { key: 'gone', value: null }], 1);
    const read = async (from: number) => {
      const consumer = client.consume({ topic, from, untilEnd: true });
      return [(await recordsOf(consumer)).map(({ offset }) => offset), consumer.positions()];
    };
    await expect.poll(() => read(0), { interval: 200 }).toEqual([[4], { 0: 7 }]);
    expect(await read(2)).toEqual([[4], { 0: 7 }]);
    expect(await read(5)).toEqual([[], { 0: 7 }]);
  });

  test('to a damaged disk are named in the error, or skipped on request', async () => {
    const topic = 'scratched';
    const dataDir = tempDir();
    const broker = await brokerWith({ dataDir });
    const client = clientOf(broker.url);
    await fill(client, topic, numbered(30));
    const directory = join(dataDir, `${topic}-0`);
    const file = join(
      directory,
      readdirSync(directory).find((name) => name.endsWith('.log'))!,
    );
    const bytes = readFileSync(file);
    bytes[bytes.indexOf('record 15')]! ^= 1;
    writeFileSync(file, bytes, { flag: 'r+' });

    const heard: unknown[] = [];
    const reading = async () => {
      for await (const batch of client.consume({ topic })) heard.push(...batch.records.map((record) => record.text()));
    };
    await expect(reading()).rejects.toMatchObject({ code: 'DATA_DAMAGED', details: { from: 10, to: 20 } });
    expect(heard).toEqual(numbered(10));
    const skipping = client.consume({ topic, untilEnd: true, skipDamaged: true });
    expect(await textsOf(skipping)).toEqual([...numbered(10), ...numbered(10, 20)]);
  });
});
