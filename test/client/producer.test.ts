import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { Broker } from '../../broker/main.ts';
import { LogtopicError } from '../../client/index.ts';
import type { ProducerOptions } from '../../client/index.ts';
import { baseSequence, codecOf, producerEpoch } from '../../protocol/records/batch.ts';
import { CODECS } from '../../protocol/codecs/codecs.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../protocol/messages/client.ts';
import { partitionForKey } from '../../protocol/records/murmur2.ts';
import { Random } from '../support/random.ts';
import { brokerWith, clientOf, hurriedClientOf, numbered, proxyTo, recordsOf, textsOf } from './support.ts';
import type { ProxyHooks } from './support.ts';

let shared: Broker;
let topics = 0;
beforeAll(async () => void (shared = await startBroker({ logLevel: 'silent' })));
afterAll(() => shared.stop());

/** A new topic of one partition, behind a proxy. */
async function setUp(hooks: ProxyHooks = {}) {
  const topic = `topic-${++topics}`;
  // A new topic turns its first requests away, which would blur what these tests count. This gets past that.
  const probe = clientOf(shared.url)
    .producer({ topic })
    .send({ value: '', timestamp: Date.now() + 1e12 });
  await expect(probe).rejects.toMatchObject({ code: 'INVALID_TIMESTAMP' });
  const proxy = await proxyTo(shared.url, hooks);
  const stored = () => textsOf(clientOf(shared.url).consume({ topic, untilEnd: true }));
  const stamps = () => proxy.requests('produce').map(({ payload }) => [producerEpoch(payload), baseSequence(payload)]);
  return { topic, proxy, ...hurriedClientOf(proxy.url), stored, stamps };
}

/** Every record is a batch of its own. */
const singly = { batchBytes: 1 };
const outcomes = async (sends: Promise<{ offset: number }>[]) =>
  (await Promise.allSettled(sends)).map((outcome) =>
    outcome.status === 'fulfilled' ? outcome.value.offset : [outcome.reason.code, outcome.reason.details.mayBeStored],
  );

describe('records', () => {
  test('come back with their keys, headers, nulls and timestamps', async () => {
    const { client, topic } = await setUp();
    const producer = client.producer({ topic });
    const timestamp = Date.now() - 5000;
    const acknowledgements = await Promise.all([
      producer.send({ key: 'schlüssel', value: 'wert', headers: { a: 'b' }, timestamp }),
      producer.send({ key: Uint8Array.of(0xff), value: null, headers: [{ key: 'x', value: null }] }),
      producer.send(''),
    ]);
    const [first, second, third] = await recordsOf(client.consume({ topic, untilEnd: true }));
    expect(acknowledgements).toEqual(
      [first!, second!, third!].map(({ timestamp }, offset) => ({ partition: 0, offset, timestamp })),
    );
    expect([first!.keyText(), first!.text(), first!.timestamp]).toEqual(['schlüssel', 'wert', timestamp]);
    expect(first!.headers).toEqual([{ key: 'a', value: Uint8Array.of(0x62) }]);
    expect(second).toMatchObject({ key: Uint8Array.of(0xff), value: null, headers: [{ key: 'x', value: null }] });
    expect([third!.key, third!.text()]).toEqual([null, '']);
  });

  test.each(CODECS)('survive %s', async (compression) => {
    const { client, topic, proxy, stored } = await setUp();
    const producer = client.producer({ topic, compression, batchBytes: 20_000 });
    await producer.write(numbered(3000));
    await producer.close();
    expect(new Set(proxy.requests('produce').map(({ payload }) => codecOf(payload)))).toEqual(new Set([compression]));
    expect(await stored()).toEqual(numbered(3000));
    expect(producer.acknowledged).toBe(3000);
  });

  test('share a batch while they linger, and flush ends the wait', async () => {
    const { client, topic, proxy } = await setUp();
    const producer = client.producer({ topic, lingerMs: 3_600_000 });
    for (const value of numbered(3)) {
      await producer.write([value]);
      await client.describe(topic);
    }
    expect(proxy.requests('produce')).toHaveLength(0);
    await producer.flush();
    expect([proxy.requests('produce').length, producer.acknowledged]).toEqual([1, 3]);
  });

  test('go by their key, or where they are told, or to each partition in turn', async () => {
    const broker = await brokerWith({ topics: [{ name: 'wide', partitions: 4, timestamps: 'append' }] });
    const producer = clientOf(broker.url).producer({ topic: 'wide' });
    const keys = numbered(20);
    const keyed = await Promise.all(keys.map((key) => producer.send({ key, value: '' })));
    expect(keyed.map(({ partition }) => partition)).toEqual(keys.map((key) => partitionForKey(key, 4)));
    const told = await producer.send({ key: 'k', value: '', partition: 3, timestamp: 1 });
    expect(told.partition).toBe(3);
    expect(told.timestamp).toBeGreaterThan(1);

    const turns = new Set<number>();
    for (let turn = 0; turn < 4; turn++) {
      const together = await Promise.all(numbered(5).map((value) => producer.send(value)));
      expect(new Set(together.map(({ partition }) => partition)).size).toBe(1);
      turns.add(together[0]!.partition);
    }
    expect(turns.size).toBe(4);
  });

  test('that cannot be stored are refused one by one, and batches stay under the limit', async () => {
    const broker = await brokerWith({ topics: [{ name: 'small', maxBatchSize: '16Ki', cleanup: 'compact' }] });
    const client = clientOf(broker.url);
    const producer = client.producer({ topic: 'small' });
    const refusal = (record: unknown) => producer.send(record as string).catch((error) => error.code);
    expect(await refusal({ key: 'k', value: 'x'.repeat(20_000) })).toBe('TOO_LARGE');
    expect(await refusal('no key')).toBe('KEY_REQUIRED');
    expect(await refusal({ key: 'k', value: '', partition: 1 })).toBe('UNKNOWN_PARTITION');
    expect(await refusal({ key: 'k', valeu: 'slip' })).toBe('INVALID_RECORD');
    expect(await refusal({ key: 'k', value: { an: 'object' } })).toBe('INVALID_RECORD');
    expect(await refusal({ key: 'k', value: '', headers: new Map([['a', 'b']]) })).toBe('INVALID_RECORD');
    const good = { key: 'k', value: 'good' };
    await expect(producer.write([good, good, 'no key', good])).rejects.toMatchObject({ details: { index: 2 } });
    await producer.flush();
    expect(producer.acknowledged).toBe(2);

    const squeezing = client.producer({ topic: 'small', compression: 'snappy' });
    const random = new Random(1);
    await squeezing.send({ key: 'k', value: 'x'.repeat(20_000) });
    await squeezing.write(numbered(400).map((key) => ({ key, value: random.bytes(200) })));
    await squeezing.close();
    expect(squeezing.acknowledged).toBe(401);
  });
});

describe('an idempotent producer', () => {
  test('stores one copy, in order, when acknowledgements are lost', async () => {
    const random = new Random(4);
    let disconnects = 0;
    const { client, topic, stored, proxy } = await setUp({
      reply(_, { request, disconnect }) {
        if (request.header.op !== 'produce' || !random.chance(0.1)) return true;
        disconnects++;
        disconnect();
        return false;
      },
    });
    const producer = client.producer({ topic, ...singly });
    const offsets = await outcomes(numbered(100).map((value) => producer.send(value)));
    expect(disconnects).toBeGreaterThan(3);
    expect(proxy.requests('produce').length).toBeGreaterThan(100);
    expect(offsets).toEqual([...Array(100).keys()]);
    expect(await stored()).toEqual(numbered(100));
  });

  test('keeps the order when one batch among those in flight is turned away for now', async () => {
    let seen = 0;
    const { client, topic, stored, stamps } = await setUp({
      request({ request, refuse }) {
        if (request.header.op !== 'produce' || ++seen !== 3) return true;
        refuse(new LogtopicError('NOT_ENOUGH_REPLICAS', 'Not now.'));
        return false;
      },
    });
    const producer = client.producer({ topic, ...singly });
    expect(await outcomes(numbered(6).map((value) => producer.send(value)))).toEqual([0, 1, 2, 3, 4, 5]);
    expect(await stored()).toEqual(numbered(6));
    expect(new Set(stamps().map(([epoch]) => epoch))).toEqual(new Set([0]));
  });

  test('goes on, once each, after a batch that the broker refuses for good', async () => {
    const { client, topic, stored } = await setUp();
    const producer = client.producer({ topic, ...singly });
    const records = ['a', { value: 'b', timestamp: Date.now() + 1e12 }, 'c', 'd'];
    expect(await outcomes(records.map((each) => producer.send(each)))).toEqual([0, ['INVALID_TIMESTAMP', false], 1, 2]);
    expect(await stored()).toEqual(['a', 'c', 'd']);
  });

  test('stores nothing after a hole when the records came in bulk', async () => {
    const { client, topic, stored } = await setUp();
    const producer = client.producer({ topic, ...singly });
    await producer.write(['a', { value: 'b', timestamp: Date.now() + 1e12 }, ...numbered(40)]);
    await expect(producer.flush()).rejects.toMatchObject({ code: 'INVALID_TIMESTAMP' });
    await expect(producer.send('later')).rejects.toMatchObject({ code: 'INVALID_TIMESTAMP' });
    await expect(client.close()).rejects.toMatchObject({ code: 'INVALID_TIMESTAMP' });
    expect([await stored(), producer.acknowledged]).toEqual([['a'], 1]);
  });

  test('starts a new epoch when the broker has forgotten it', async () => {
    const { client, topic, stored, stamps } = await setUp({
      request({ request: { header, payload }, refuse }) {
        if (header.op !== 'produce' || producerEpoch(payload) > 0 || baseSequence(payload) === 0) return true;
        refuse(new LogtopicError('UNKNOWN_PRODUCER', 'Who?'));
        return false;
      },
    });
    const producer = client.producer({ topic, ...singly });
    expect(await outcomes(['a', 'b', 'c'].map((value) => producer.send(value)))).toEqual([0, 1, 2]);
    expect(await stored()).toEqual(['a', 'b', 'c']);
    expect(stamps().filter(([epoch]) => epoch === 1)).toEqual([0, 1].map((sequence) => [1, sequence]));
  });

  test('never renumbers a batch that may have been stored', async () => {
    const { client, topic, stored, proxy, skip } = await setUp();
    const producer = client.producer({ topic, ...singly });
    await producer.send('a');
    proxy.hooks.reply = (_, { request, disconnect }) => {
      if (request.header.op !== 'produce') return true;
      proxy.hooks.reply = undefined;
      proxy.hooks.request = ({ request: { header, payload }, refuse }) => {
        if (header.op !== 'produce' || producerEpoch(payload) > 0) return true;
        refuse(new LogtopicError('UNKNOWN_PRODUCER', 'Who?'));
        return false;
      };
      disconnect();
      return false;
    };
    const results = outcomes([producer.send('b')]);
    await expect.poll(() => proxy.requests('produce').length).toBeGreaterThan(3);
    skip(5000);
    expect(await results).toEqual([['UNKNOWN_PRODUCER', true]]);
    await producer.send('c');
    expect(await stored()).toEqual(['a', 'b', 'c']);
  });

  test('says of records that time out whether they may have been stored, and then goes on', async () => {
    const { client, topic, stored, proxy, skip } = await setUp();
    const producer = client.producer({ topic, ...singly });
    proxy.hooks.reply = (_, { request }) => request.header.op !== 'produce';
    const values = numbered(MAX_BATCHES_IN_FLIGHT + 1);
    const results = outcomes(values.map((value) => producer.send(value)));
    await expect.poll(stored).toHaveLength(MAX_BATCHES_IN_FLIGHT);
    skip(121_000);
    expect(await results).toEqual(values.map((_, i) => ['TIMEOUT', i < MAX_BATCHES_IN_FLIGHT]));
    proxy.hooks.reply = undefined;
    await producer.send('last');
    expect(await stored()).toEqual([...numbered(MAX_BATCHES_IN_FLIGHT), 'last']);
  });
});

test.each(['leader', 'none'] as const)('acks %s keeps the order across a refusal at the start', async (acks) => {
  let seen = 0;
  const { client, topic, stored } = await setUp({
    request({ request, refuse }) {
      if (request.header.op !== 'produce' || ++seen > 2) return true;
      refuse(new LogtopicError('LEADER_NOT_READY', 'Not yet.'));
      return false;
    },
  });
  const producer = client.producer({ topic, acks, ...singly });
  expect(await outcomes(numbered(5).map((value) => producer.send(value)))).toEqual([0, 1, 2, 3, 4]);
  await expect.poll(stored).toEqual(numbered(5));
});

describe('a producer that outruns the broker', () => {
  test('makes its callers wait, and holds no more than its buffer', async () => {
    const { client, topic, proxy, stored } = await setUp({ request: ({ request }) => request.header.op !== 'produce' });
    const producer = client.producer({ topic, batchBytes: 1000, bufferBytes: 50_000 });
    let taken = 0;
    const source = function* () {
      while (taken < 20_000) yield `record ${taken++}`;
    };
    const written = producer.write(source());
    const sent = producer.send('behind them');
    await expect.poll(() => proxy.requests('produce').length).toBe(MAX_BATCHES_IN_FLIGHT);
    await client.describe(topic);
    expect(proxy.requests('produce')).toHaveLength(MAX_BATCHES_IN_FLIGHT);
    expect(producer.bufferedBytes).toBeLessThan(50_100);
    expect(taken).toBeLessThan(3000);

    proxy.hooks.request = undefined;
    proxy.disconnect();
    await written;
    expect((await sent).offset).toBe(20_000);
    expect(await stored()).toEqual([...numbered(20_000), 'behind them']);
  });

  test('still fills its whole buffer when the broker takes nothing', async () => {
    const { client, topic } = await setUp({ request: ({ request }) => request.header.op !== 'produce' });
    const producer = client.producer({ topic });
    await producer.write(Array<Uint8Array>(200).fill(new Uint8Array(100_000)));
    expect(producer.bufferedBytes).toBeGreaterThan(20e6);
    await expect(producer.close({ signal: AbortSignal.abort() })).rejects.toMatchObject({ code: 'CLOSED' });
  });

  test('answers each send of a batch with its own record, in order and before the flush', async () => {
    const { client, topic } = await setUp();
    const producer = client.producer({ topic, lingerMs: 60_000 });
    await producer.ready();
    const heard: unknown[] = [];
    const send = (timestamp: number, options?: object) =>
      void producer.send({ value: '', timestamp }, options).then((one) => heard.push([one.offset, one.timestamp]));
    send(10);
    send(11);
    await producer.write(['nobody listens']);
    send(13, {});
    send(14);
    await expect(producer.send({ value: 5 } as never)).rejects.toMatchObject({ code: 'INVALID_RECORD' });
    send(15);
    await producer.flush();
    expect(heard).toEqual([0, 1, 3, 4, 5].map((offset) => [offset, 10 + offset]));
  });

  test('gathers small batches into one while its buffer is filling', async () => {
    const { client, topic, proxy, stored } = await setUp({ request: ({ request }) => request.header.op !== 'produce' });
    const producer = client.producer({ topic, bufferBytes: 4000 });
    const values = ['x'.repeat(2000), 'a', 'b', 'c'];
    for (const value of values) {
      await producer.write([value]);
      await client.describe(topic);
    }
    expect(proxy.requests('produce')).toHaveLength(1);
    proxy.hooks.request = undefined;
    proxy.disconnect();
    await producer.close();
    expect(await stored()).toEqual(values);
  });

  test('lets a waiting caller abort, and never sends its record', async () => {
    const { client, topic, proxy, stored } = await setUp({ request: ({ request }) => request.header.op !== 'produce' });
    const producer = client.producer({ topic, bufferBytes: 1 });
    const first = producer.send('first');
    const controller = new AbortController();
    const second = producer.send('second', { signal: controller.signal });
    await expect.poll(() => proxy.requests('produce').length).toBe(1);
    controller.abort(new Error('enough'));
    await expect(second).rejects.toThrow('enough');
    proxy.hooks.request = undefined;
    proxy.disconnect();
    await Promise.all([first, producer.close()]);
    expect(await stored()).toEqual(['first']);
  });

  test('says what became of each record when it is aborted', async () => {
    const { client, topic, proxy } = await setUp({ request: ({ request }) => request.header.op !== 'produce' });
    const controller = new AbortController();
    const producer = client.producer({ topic, ...singly, signal: controller.signal });
    const results = outcomes(numbered(MAX_BATCHES_IN_FLIGHT + 2).map((value) => producer.send(value)));
    await expect.poll(() => proxy.requests('produce').length).toBe(MAX_BATCHES_IN_FLIGHT);
    controller.abort();
    expect(await results).toEqual(
      numbered(MAX_BATCHES_IN_FLIGHT + 2).map((_, i) => ['CLOSED', i < MAX_BATCHES_IN_FLIGHT]),
    );
    expect(await outcomes([producer.send('late')])).toEqual([['CLOSED', false]]);
  });
});

test.each([
  [{ topic: '' }, /topic must be/],
  [{ topic: 't', acks: 'leader', idempotent: true }, /'all' for an idempotent producer/],
  [{ topic: 't', compression: 'brotli' }, /one of none, gzip/],
  [{ topic: 't', lingerMs: -1 }, /lingerMs/],
])('a producer with the options %j is refused', (options, said) => {
  expect(() => clientOf(shared.url).producer(options as ProducerOptions)).toThrow(said);
});
