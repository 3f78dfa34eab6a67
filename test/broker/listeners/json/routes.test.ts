import { once } from 'node:events';
import { request } from 'node:http';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startBroker } from '../../../../broker/main.ts';
import type { Broker } from '../../../../broker/main.ts';
import { httpOf, openRoute, post, scrape } from '../../../support/routes.ts';

const PLAIN = ['order', 'copy', 'bodies', 'refused', 'from', 'parting', 'stalled', 'misuse', 'commits', 'long'];
let broker: Broker;
let url: string;

beforeAll(async () => {
  broker = await startBroker({
    topics: [
      ...PLAIN.map((name) => ({ name })),
      { name: 'wide', partitions: 3 },
      { name: 'shared', partitions: 2 },
      { name: 'table', cleanup: 'compact', maxBatchSize: '1Ki' },
    ],
  });
  ({ url } = broker);
});
afterAll(() => broker.stop());

const values = (messages: { value?: string }[]) => messages.map(({ value }) => value);
const endOf = async (topic: string) =>
  (await scrape(broker.metricsUrl))[`logtopic_partition_end_offset{topic="${topic}",partition="0"}`];

describe('produce', () => {
  test('answers each message once and in order, bad ones included', async () => {
    const { socket, send, messages } = await openRoute(url, 'order/produce');
    send({ value: 'a', timestamp: 1000 });
    socket.send('not JSON');
    send([{ value: 'b' }, { value: 'c' }]);
    send({ value: 'from the future', timestamp: 9e12 });
    send([]);
    send({ value: 'd' });
    await expect.poll(() => messages.length).toBe(6);
    expect(messages).toMatchObject([
      { offsets: [{ partition: 0, offset: 0, timestamp: 1000 }] },
      { error: { code: 'INVALID_RECORD' } },
      { offsets: [{ offset: 1 }, { offset: 2 }] },
      { error: { code: 'INVALID_TIMESTAMP' } },
      { offsets: [] },
      { offsets: [{ offset: 3 }] },
    ]);
  });

  test('keeps a long list together and in order, and says which records a late failure left stored', async () => {
    const { send, messages } = await openRoute(url, 'long/produce');
    const records = Array.from({ length: 10_000 }, () => ({ value: '' }));
    send(records);
    send([...records.slice(5000), { value: '', timestamp: 9e12 }, ...records.slice(5000)]);
    await expect.poll(() => messages.length).toBe(2);
    const [{ offsets }, { error }] = messages;
    const acknowledged = [...offsets, ...error.stored.filter(Boolean)];
    expect(acknowledged.findIndex(({ offset }, index) => offset !== index)).toBe(-1);
    expect([error.code, error.stored.length, error.stored.at(-1)]).toEqual(['INVALID_TIMESTAMP', 10_001, null]);
    expect(await endOf('long')).toBe(acknowledged.length);
  });

  test('stores what a sender sent just before it left', async () => {
    const { socket, send } = await openRoute(url, 'parting/produce');
    for (let count = 0; count < 100; count++) send({ value: String(count) });
    socket.close();
    await expect.poll(() => endOf('parting')).toBe(100);
  });

  test('takes back unchanged what consume gave, even from a wider topic', async () => {
    const records = [
      { key: 'k', value: '<b>é</b>', headers: { a: '1' }, timestamp: 5 },
      {
        keyBase64: '/w==',
        valueBase64: '/v8=',
        headers: [
          { key: 'h', value: '1' },
          { key: 'h', valueBase64: 'gA==' },
        ],
        timestamp: 6,
      },
      { key: null, value: null, headers: {}, timestamp: 7 },
    ];
    await post(url, 'wide', records, '?partition=2');
    const source = await openRoute(url, 'wide/consume?partition=2');
    await expect
      .poll(() => source.messages)
      .toEqual(records.map((record, offset) => ({ ...record, partition: 2, offset })));
    await post(url, 'copy', source.messages);
    const copy = await openRoute(url, 'copy/consume');
    await expect.poll(() => copy.messages).toEqual(source.messages.map((record) => ({ ...record, partition: 0 })));
  });
});

describe('POST', () => {
  test.each([
    { name: 'a record over several lines', body: '{\n  "value": "a"\n}\n', count: 1 },
    { name: 'an array', body: '[{"value":"a"},{"value":"b"}]', count: 2 },
    {
      name: 'JSON Lines as Windows saves them',
      body: '\uFEFF{"value":"a"}\r\n\r\n{"value":"b"}\r\n{"value":"c"}',
      count: 3,
    },
  ])('takes $name', async ({ body, count }) => {
    const { status, offsets } = await post(url, 'bodies', body);
    expect([status, offsets.length]).toEqual([200, count]);
  });

  test('takes a request that also offers HTTP/2, as Java sends it', async () => {
    const headers = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' };
    for (const size of [1, 500_000]) {
      const sent = request(`${httpOf(url)}/v1/topics/bodies/records`, { method: 'POST', headers });
      const [response] = await once(sent.end(JSON.stringify({ value: 'x'.repeat(size) })), 'response');
      expect(JSON.parse((await response.toArray()).join('')).offsets).toHaveLength(1);
    }
  });

  const good = { key: 'k', value: 'v' };
  test.each([
    { name: 'no body', body: '', status: 400, says: 'empty' },
    { name: 'a broken line', body: '{"value":"a"}\n\n{"value":', status: 400, says: 'Line 3' },
    {
      name: 'a misspelt field',
      body: '{"value":"a"}\n{"vaule":"b"}',
      status: 400,
      says: 'Line 2: A record has no field',
    },
    { name: 'lines that curl -d has joined', body: '{"value":"a"}{"value":"b"}', status: 400, says: '--data-binary' },
    { name: 'bytes that are not UTF-8', body: Buffer.from('{"value":"\xff"}', 'latin1'), status: 400, says: 'UTF-8' },
    { name: 'a partition that is not there', body: [good, { ...good, partition: 1 }], status: 404, says: 'Record 1' },
    { name: 'a missing key', topic: 'table', body: [good, { value: 'v' }], status: 400, says: 'needs a "key"' },
    {
      name: 'a large record',
      topic: 'table',
      body: [good, { key: 'k', value: 'é'.repeat(600) }],
      status: 413,
      says: 'maxBatchSize',
    },
    { name: 'too many records', body: `[${'0,'.repeat(100_000)}0]`, status: 413, says: 'limit is 100000' },
    { name: 'too many values', body: `[[${'0,'.repeat(1_000_000)}0]]`, status: 413, says: 'JSON values' },
    { name: 'a body over the limit', body: Buffer.alloc(2 ** 24 + 1, ' '), status: 413, says: 'over the limit' },
    { name: 'an unknown parameter', body: good, query: '?partiton=0', status: 400, says: '"partiton" is unknown' },
  ])('refuses $name and stores nothing', async ({ topic = 'refused', body, query, status, says }) => {
    expect(await post(url, topic, body, query)).toMatchObject({
      status,
      error: { message: expect.stringContaining(says) },
    });
    expect(await endOf(topic)).toBe(0);
  });

  test('says what is wrong with the topic, the method or the path', async () => {
    expect(await post(url, 'nowhere', good)).toMatchObject({ status: 404, error: { code: 'UNKNOWN_TOPIC' } });
    const paths = ['/v1/topics/order/records', '/v1/topics/order/consume', '/v1/topics/%zz/records', '/metrics'];
    const statuses = await Promise.all(paths.map(async (path) => (await fetch(httpOf(url) + path)).status));
    expect(statuses).toEqual([405, 426, 400, 404]);
  });
});

describe('consume', () => {
  test('starts where it is asked to, and misses nothing once it is open', async () => {
    const hour = 3_600_000;
    await post(url, 'from', [{ value: 'a', timestamp: 0 }, { value: 'b', timestamp: 2 * hour }, { value: 'c' }]);
    const wanted = { earliest: 'abcd', latest: 'd', 1: 'bcd', '1970-01-01T03:00:00+02:00': 'bcd', '15m': 'cd' };
    const readers = await Promise.all(Object.keys(wanted).map((from) => openRoute(url, `from/consume?from=${from}`)));
    await post(url, 'from', { value: 'd' });
    await expect.poll(() => readers.map(({ messages }) => values(messages).join(''))).toEqual(Object.values(wanted));
  });

  test.each([
    ['nowhere/consume', 'UNKNOWN_TOPIC'],
    ['misuse/consume?partition=7', 'UNKNOWN_PARTITION'],
    ['misuse/consume?from=yesterday', 'INVALID_ARGUMENT'],
    ['misuse/consume?form=latest', 'INVALID_ARGUMENT'],
    ['misuse/consume?group=g&partition=0', 'INVALID_ARGUMENT'],
    ['misuse/produce?partition=first', 'INVALID_ARGUMENT'],
  ])('%s gets %s as a message, which a browser can read', async (path, code) => {
    const { messages, closed } = await openRoute(url, path);
    expect([await closed, messages]).toMatchObject([1008, [{ error: { code } }]]);
  });

  test('reads only a little ahead of a reader that has stopped, and loses nothing when it goes on', async () => {
    const fetched = async () =>
      Object.entries(await scrape(broker.metricsUrl)).reduce(
        (sum, [name, bytes]) => sum + (name.startsWith('logtopic_fetched') ? bytes : 0),
        0,
      );
    const before = await fetched();
    const { socket, messages } = await openRoute(url, 'stalled/consume');
    socket.pause();
    const records = Array.from({ length: 40 }, () => ({ value: 'x'.repeat(100_000) }));
    for (let count = 0; count < 8; count++) await post(url, 'stalled', records);
    expect((await fetched()) - before).toBeLessThan(20e6);
    socket.resume();
    await expect.poll(() => messages.length).toBe(320);
    expect(messages.every(({ offset }, index) => offset === index)).toBe(true);
  });
});

describe('consume in a group', () => {
  test('resumes after what was committed, and refuses what is no commit', async () => {
    await post(url, 'commits', [{ value: 'a' }, { value: 'b' }, { value: 'c' }]);
    const first = await openRoute(url, 'commits/consume?group=g');
    await expect
      .poll(() => values(first.messages.splice(0, first.messages.length === 3 ? 3 : 0)))
      .toEqual(['a', 'b', 'c']);
    first.send({ commit: [{ partition: 0, offset: 2 }] });
    first.send({ commit: [{ partition: 0, offset: 99 }] });
    first.send({ comit: [] });
    await expect
      .poll(() => first.messages)
      .toMatchObject([
        { committed: [{ partition: 0, offset: 2 }] },
        { error: { code: 'INVALID_ARGUMENT' } },
        { error: { code: 'BAD_REQUEST' } },
      ]);
    await expect
      .poll(() => scrape(broker.metricsUrl))
      .toMatchObject({
        'logtopic_group_lag_records{group="g",topic="commits",partition="0"}': 1,
        'logtopic_group_lag_seconds{group="g",topic="commits",partition="0"}': expect.any(Number),
        'logtopic_group_retention_headroom_seconds{group="g",topic="commits",partition="0"}': expect.any(Number),
      });
    first.socket.terminate();
    const second = await openRoute(url, 'commits/consume?group=g');
    await expect.poll(() => values(second.messages)).toEqual(['c']);
  });

  test('shares the partitions between its members', async () => {
    const members = [await openRoute(url, 'shared/consume?group=s'), await openRoute(url, 'shared/consume?group=s')];
    const owned = async () => {
      for (const { messages } of members) messages.length = 0;
      await post(
        url,
        'shared',
        [0, 1].map((partition) => ({ partition, value: '' })),
      );
      await expect.poll(() => members.flatMap(({ messages }) => messages).length).toBeGreaterThanOrEqual(2);
      return members.map(({ messages }) => new Set(messages.map(({ partition }) => partition)).size);
    };
    await expect.poll(owned).toEqual([1, 1]);
  });
});
