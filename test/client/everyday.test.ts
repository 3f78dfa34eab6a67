import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import type { Client } from '../../client/index.ts';
import { deferred } from '../../util/deferred.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import { partitionForKey } from '../../protocol/records/murmur2.ts';
import { brokerWith, clientOf, numbered, proxyTo, recordsOf, textsOf, unhurriedClientOf } from './support.ts';

describe('client.send', () => {
  test('batches calls through one producer, in order', async () => {
    const proxy = await proxyTo((await brokerWith()).url);
    const client = clientOf(proxy.url);
    await Promise.all(numbered(500).map((value) => client.send('t', value)));
    expect(await textsOf(client.consume({ topic: 't', untilEnd: true }))).toEqual(numbered(500));
    expect(proxy.requests('produce').length).toBeLessThan(10);
  });

  test('forwards a consumed record by its key, not to its old partition', async () => {
    const client = clientOf((await brokerWith({ topics: [{ name: 'in' }, { name: 'out', partitions: 8 }] })).url);
    await client.send('in', { key: 'a7', value: '{"paid":true}', headers: { h: 'x', empty: null }, timestamp: 5 });
    const [record] = await recordsOf(client.consume({ topic: 'in', untilEnd: true }));
    expect(partitionForKey('a7', 8)).not.toBe(0);
    expect(await client.send('out', record!)).toMatchObject({ partition: partitionForKey('a7', 8), timestamp: 5 });
    const [copy] = await recordsOf(client.consume({ topic: 'out', untilEnd: true }));
    const headers = ['h', 'empty', 'absent'].map((name) => copy!.header(name));
    expect([copy!.topic, copy!.json(), ...headers]).toEqual(['out', { paid: true }, 'x', null, undefined]);
  });

  test('goes on to a topic that was made again', async () => {
    const before = await brokerWith();
    const client = clientOf(before.url);
    await client.send('t', 'old');
    await before.stop();
    await brokerWith({ port: Number(new URL(before.url).port) });
    await clientOf(before.url).send('t', 'first');
    await expect(client.send('t', 'lost')).rejects.toMatchObject({ code: 'TOPIC_REPLACED' });
    expect(await client.send('t', 'new')).toMatchObject({ offset: 1 });
  });
});

test('a producer that is dropped without closing is collected, and one with records is flushed', async () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc') as () => void;
  const { url } = await brokerWith();
  const client = clientOf(url);
  await client.send('t', 'connects');
  const { signal } = new AbortController();
  const dropped = await Promise.all(
    numbered(20).map(async (value) => {
      const producer = client.producer({ topic: 't', signal });
      await producer.send(value);
      return new WeakRef(producer);
    }),
  );
  await expect.poll(() => (collect(), dropped.filter((producer) => producer.deref()).length)).toBe(0);

  const idle = client.producer({ topic: 't' });
  await client.producer({ topic: 't', lingerMs: 60_000 }).write(['last']);
  const closing = client.close();
  await expect(idle.send('late')).rejects.toMatchObject({ code: 'CLOSED' });
  await closing;
  expect((await textsOf(clientOf(url).consume({ topic: 't', untilEnd: true }))).slice(21)).toEqual(['last']);
});

describe('expectOffset', () => {
  test('lets one of several writers win, tells the others the end, and leaves other records alone', async () => {
    const { url } = await brokerWith();
    const clients = [0, 1, 2].map(() => clientOf(url));
    const outcomes = await Promise.allSettled(clients.map((client) => client.send('t', 'x', { expectOffset: 0 })));
    expect(outcomes.filter(({ status }) => status === 'fulfilled')).toMatchObject([{ value: { offset: 0 } }]);
    const conflict = { reason: { code: 'OFFSET_CONFLICT', details: { endOffset: 1, mayBeStored: false } } };
    expect(outcomes.filter(({ status }) => status === 'rejected')).toMatchObject([conflict, conflict]);

    const send = (value: string, expectOffset?: number) =>
      clients[0]!.send('t', value, { expectOffset }).catch((error: LogtopicError) => error.details.endOffset);
    const mixed = await Promise.all([send('a'), send('no', 1), send('b'), send('c', 3), send('no', 9), send('d')]);
    expect(mixed).toMatchObject([{ offset: 1 }, 2, { offset: 2 }, { offset: 3 }, 4, { offset: 4 }]);
    expect(await textsOf(clients[0]!.consume({ topic: 't', untilEnd: true }))).toEqual(['x', 'a', 'b', 'c', 'd']);
  });

  test('takes the retry of a write that succeeded for no conflict', async () => {
    const { url } = await brokerWith();
    let lost = 0;
    const proxy = await proxyTo(url, {
      reply(_reply, { request, disconnect }) {
        if (request.header.op !== 'produceAt' || lost++ > 0) return true;
        void clientOf(url).send('t', 'theirs').then(disconnect);
        return false;
      },
    });
    expect(await clientOf(proxy.url).send('t', 'ours', { expectOffset: 0 })).toMatchObject({ offset: 0 });
    expect(lost).toBe(2);
    expect(await textsOf(clientOf(url).consume({ topic: 't', untilEnd: true }))).toEqual(['ours', 'theirs']);
  });

  test('is refused where it could not be kept', async () => {
    const client = clientOf((await brokerWith({ topics: [{ name: 't', partitions: 2 }] })).url);
    await expect(client.send('t', 'x', { expectOffset: 0 })).rejects.toThrow(/a key or a partition/);
    await expect(client.send('t', 'x', { expectOffset: -1 })).rejects.toThrow(/expectOffset must be/);
    const careless = client.producer({ topic: 't', partition: 0, acks: 'leader' });
    await expect(careless.send('x', { expectOffset: 0 })).rejects.toThrow(/idempotent/);
  });
});

describe('a table', () => {
  const prices = { name: 'prices', cleanup: 'compact', partitions: 2 } as const;

  test('has caught up when it is given, and follows until it is closed', async () => {
    const client = clientOf((await brokerWith({ topics: [prices] })).url);
    const set = (key: string, value: string | null) => client.send('prices', { key, value });
    await Promise.all([set('tea', '200'), set('cake', '400'), set('tea', '250'), set('cake', null), set('jam', '1')]);
    const changes: unknown[] = [];
    const table = await client.table({ topic: 'prices', onChange: (key, to) => changes.push([key, to?.json()]) });
    const contents = () => Object.fromEntries([...table].map(([key, record]) => [key, record.json()]));
    expect(contents()).toEqual({ tea: 250, jam: 1 });
    expect(table.get('tea')!.value!.buffer.byteLength).toBe(3);
    await set('jam', null);
    await set('jam', '2');
    await expect
      .poll(() => changes)
      .toEqual([
        ['jam', undefined],
        ['jam', 2],
      ]);
    table.close();
    await table.finished;
    expect([contents(), table.size, 'set' in table]).toEqual([{ tea: 250, jam: 2 }, 2, false]);
  });

  test.each([0, 1])('goes by time where a key has moved to partition %d', async (partition) => {
    const client = clientOf((await brokerWith({ topics: [prices] })).url);
    for (const key of ['tea', 'cake'])
      await client.send('prices', { key, value: '1', partition: 1 - partition, timestamp: 1 });
    await client.send('prices', { key: 'tea', value: '2', partition, timestamp: 2 });
    await client.send('prices', { key: 'cake', value: null, partition, timestamp: 2 });
    const table = await client.table({ topic: 'prices' });
    expect([...table].map(([key, record]) => [key, record.text()])).toEqual([['tea', '2']]);
  });

  test('throws rather than give old values once it cannot follow', async () => {
    const client = clientOf((await brokerWith({ topics: [prices] })).url);
    const table = await client.table({ topic: 'prices' });
    await client.send('prices', { key: Uint8Array.of(0xff), value: '1' });
    await expect(table.finished).rejects.toThrow(/not UTF-8/);
    expect(() => table.get('tea')).toThrow(/not UTF-8/);
  });
});

test.each(['none', 'zstd'] as const)(
  'maxRecords splits a batch (%s), and a group resumes inside it',
  async (compression) => {
    const client = clientOf((await brokerWith()).url);
    await using producer = client.producer({ topic: 't', compression });
    await producer.write(numbered(25));
    await producer.flush();
    const read = async (stopAt: number) => {
      const consumer = client.consumeGroup({ group: 'g', topic: 't', maxRecords: 10, untilEnd: true });
      const batches: number[][] = [];
      for await (const { firstOffset, nextOffset, records } of consumer) {
        if (batches.push([firstOffset, nextOffset, records.length]) === stopAt) consumer.close();
      }
      return batches;
    };
    expect(await read(1)).toEqual([[0, 10, 10]]);
    expect(await read(9)).toEqual([
      [10, 20, 10],
      [20, 25, 5],
    ]);
  },
);

test('await using closes a client and all that it makes', async () => {
  const { url } = await brokerWith({ topics: [{ name: 't', cleanup: 'compact' }] });
  {
    await using client = connect(url);
    await using producer = client.producer({ topic: 't', lingerMs: 60_000 });
    await using _consumer = client.consume({ topic: 't' });
    await using member = client.consumeGroup({ group: 'loop', topic: 't' });
    await using worker = client.work({ group: 'work', topic: 't' }, () => {});
    await using _table = await client.table({ topic: 't' });
    await Promise.all([member.ready(), worker.ready(), producer.write([{ key: 'k', value: 'flushed' }])]);
  }
  const client = clientOf(url);
  expect(await textsOf(client.consume({ topic: 't', untilEnd: true }))).toEqual(['flushed']);
  for (const group of ['loop', 'work']) expect((await client.groups.describe(group)).members).toEqual([]);
});

describe('closing a group consumer and then its client', () => {
  async function jobs(connectTo: (url: string) => Client = clientOf) {
    const { url } = await brokerWith();
    await clientOf(url).send('jobs', 'job');
    const client = connectTo(url);
    const committed = async () => (await clientOf(url).groups.describe('g')).partitions[0]!.offset;
    return { client, consumer: client.consumeGroup({ group: 'g', topic: 'jobs' }), committed };
  }

  test('waits for the batch in hand, which may still produce, and commits it', async () => {
    const { client, consumer, committed } = await jobs(unhurriedClientOf);
    const inHand = deferred();
    const closed = inHand.promise.then(() => (consumer.close(), client.close())).then(committed);
    for await (const _ of consumer) {
      inHand.resolve();
      await client.topics();
      await client.send('results', 'done');
    }
    expect(await closed).toBe(1);
  });

  test("does not deadlock in the loop's own body", async () => {
    const { client, consumer, committed } = await jobs();
    for await (const _ of consumer) {
      consumer.close();
      await client.close();
    }
    expect(await committed()).toBe(1);
    await expect.poll(() => client.topics().catch((error: LogtopicError) => error.code)).toBe('CLOSED');
  });
});

describe('mistakes are named', () => {
  test('connect takes an address alone', async () => {
    const { url } = await brokerWith({ topics: [{ name: 'here' }] });
    for (const to of [url, [url], new URL(url)]) {
      await using client = connect(to);
      expect(await client.topics()).toContain('here');
    }
  });

  test('once each, with what to do instead', async () => {
    const warnings: string[] = [];
    const { url } = await brokerWith();
    const loose = <T>(options: T, more: object) => ({ ...options, ...more });
    const client = clientOf(url, loose({ onWarning: (text: string) => warnings.push(text) }, { Token: 'x' }));
    const source = { group: 'g', topic: 't' };
    for (let twice = 0; twice < 2; twice++) {
      client.consume(source);
      client.consumeGroup(loose(source, { autoCommit: false, sessionTimeout: 1, colour: 'red', unset: undefined }));
      await client.work(loose(source, { concurency: 2, retry: { retries: 1 } }), () => {}).close();
      const producer = client.producer({ topic: 't' });
      await producer.send(loose({ value: 'x', timestamp: 1_700_000_000 }, { topic: 'other' }), loose({}, { key: 'k' }));
      await producer.write(await recordsOf(client.consume({ topic: 't' }), 1));
    }
    const want = [
      /^connect has no option "Token".* Did you mean token\?/,
      /^consume has no option "group".* call work or consumeGroup/,
      /"autoCommit".* commit: 'manual'/,
      /"sessionTimeout".* Did you mean sessionTimeoutMs\?/,
      /"colour".* There are: .*group/,
      /"concurency".* Did you mean concurrency\?/,
      /^retry has no option "retries".* Use attempts/,
      /^send has no option "key".* in the record/,
      /^A record has no field "topic".* client\.send\(topic, record\)/,
      /timestamp .* looks like seconds/,
      /old number.* record\.forward\(\)/,
    ];
    expect(warnings).toEqual(want.map((pattern) => expect.stringMatching(pattern)));
    expect(() => client.consume('t' as never)).toThrow('an object such as { topic: "t" }');
  });

  test("by default as the process's warnings", async () => {
    const warned = deferred<Error>();
    process.on('warning', warned.resolve);
    onTestFinished(() => void process.off('warning', warned.resolve));
    connect({ brokers: ['a:9092'] } as object);
    expect(await warned.promise).toMatchObject({
      name: 'LogtopicWarning',
      message: expect.stringContaining('Use url'),
    });
  });

  test('a timeout says what was awaited', async () => {
    const proxy = await proxyTo((await brokerWith()).url, {
      request: ({ request }) => request.header.op === 'metadata',
    });
    const client = clientOf(proxy.url);
    await expect(client.whoami({ timeoutMs: 50 })).rejects.toThrow(
      `${proxy.url} answered the whoami request within 50 ms`,
    );
    await expect
      .poll(() => client.groups.list({ timeoutMs: 200 }).catch(String))
      .toMatch(/coordinator did not answer the groupList/);
  });

  test('wss to a port without TLS says so', async () => {
    const client = clientOf((await brokerWith()).url.replace('ws:', 'wss:'), { connectRetryMs: 0 });
    await expect(client.topics()).rejects.toThrow(/does not speak TLS.* ws:\/\//);
  });
});
