import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { crowdAt, frameHead, MOST_SOCKETS, OTHER_HOST, times } from './crowd.ts';
import { KIB, MIB, startRig } from './rig.ts';
import type { Rig } from './rig.ts';

const CONSUME = '/v1/topics/orders/consume';
const wide = { name: 'orders', partitions: 64 };
const json = (value: unknown) => Buffer.from(JSON.stringify(value));
const listOf = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
const headersOf = (count: number) => Object.fromEntries(listOf(count, (index) => [`h${index.toString(36)}`, '']));

/** The first record of the topic. Like any client, it comes again when it is told to. */
async function readFirst({ url }: Rig): Promise<Buffer> {
  const socket = new WebSocket(url + CONSUME, { maxPayload: 512 * MIB });
  onTestFinished(() => socket.terminate());
  const [first] = await Promise.race([once(socket, 'message'), once(socket, 'close')]);
  socket.terminate();
  if (Buffer.isBuffer(first) && !first.subarray(0, 100).includes('"OVERLOADED"')) return first;
  return readFirst({ url } as Rig);
}

test.each([
  { who: 'no token', tokens: false },
  { who: 'a token each', tokens: true },
])('5,000 idle readers of 64 partitions fit and are served, with $who', async ({ tokens }) => {
  const rig = await startRig({ topics: [wide], tokens });
  const crowd = crowdAt(rig, OTHER_HOST);
  const open = async (index: number) =>
    crowd.webSocket(`${CONSUME}?from=latest`, { listens: true, token: await rig.tokenOf(`page-${index}`) });
  const readers = await times(5000, open);
  expect(await rig.refusals()).toBe(0);
  const producer = rig.client.producer({ topic: 'orders' });
  for (const partition of [0, 63]) {
    await producer.send({ partition, value: `news of ${partition}` });
    await expect.poll(() => readers.filter(({ heard }) => heard.includes(`news of ${partition}`)).length).toBe(5000);
  }
  if (!tokens) {
    const more = await times(MOST_SOCKETS - 5000, open);
    // A refusal may come as the first message, after the upgrade.
    await expect.poll(() => more.some(({ heard }) => heard.includes('OVERLOADED'))).toBe(true);
    console.log(
      `${5000 + more.filter(({ status, heard }) => status === 101 && !heard.includes('OVERLOADED')).length} JSON readers fit`,
    );
  }
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('readers that stop reading with a backlog on every partition, alone and in groups', async () => {
  const rig = await startRig({ topics: [wide] });
  const producer = rig.client.producer({ topic: 'orders' });
  await producer.write(
    listOf(640, (index) => ({ partition: index % 64, value: 'x'.repeat(index < 64 ? 900 * KIB : 20 * KIB) })),
  );
  await producer.flush();
  const crowd = crowdAt(rig, OTHER_HOST);
  await times(1000, (index) => crowd.webSocket(index % 5 ? CONSUME : `${CONSUME}?group=g${index}`));
  await expect.poll(rig.refusals).toBeGreaterThan(0);
  await rig.serves();
  expect(JSON.parse(String(await readFirst(rig))).value).toHaveLength(900 * KIB);
  crowd.leave();
  await rig.recovers();
});

test('three readers of a record with 300,000 headers, and thirty', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', maxBatchSize: '16Mi' }] });
  const headers = headersOf(300_000);
  await rig.client.producer({ topic: 'orders' }).send({ value: 'v', headers, timestamp: 1 });
  const expected = json({ partition: 0, offset: 0, timestamp: 1, key: null, value: 'v', headers });
  for (const count of [3, 30]) {
    expect(await times(count, async () => (await readFirst(rig)).equals(expected))).toEqual(listOf(count, () => true));
  }
  await rig.recovers();
});

test('readers of a small batch that inflates to 60 MiB, beside one that has stopped in the middle of it', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  await rig.client.producer({ topic: 'orders', compression: 'zstd' }).send({ value: 'x'.repeat(60 * MIB) });
  const crowd = crowdAt(rig);
  await crowd.webSocket(CONSUME);
  await expect.poll(() => rig.held('work')).toBeGreaterThan(59 * MIB);
  await rig.serves();
  for (const length of await times(5, async () => (await readFirst(rig)).length))
    expect(length).toBeGreaterThan(60 * MIB);
  crowd.leave();
  await rig.recovers();
});

const BODIES = {
  '8 MB with 100 headers a record': () => json(listOf(7500, () => ({ value: '', headers: headersOf(100) }))),
  '16 MiB': () => json(listOf(32, () => ({ value: 'x'.repeat(MIB / 2 - 20) + 'ā' }))),
  '100,000 records': () => json(listOf(100_000, () => ({ key: 'k', value: 'x'.repeat(140) }))),
  'a million headers': () => json({ value: '', headers: headersOf(999_990) }),
};

test.each(Object.entries(BODIES))('POSTs of %s: one, and ten at once', async (_, make) => {
  const rig = await startRig({ topics: [{ name: 'orders', maxBatchSize: '16Mi' }] });
  const [crowd, body] = [crowdAt(rig), make()];
  expect(await crowd.post('orders', body)).toMatchObject({ status: 200 });
  const answers = times(10, () => crowd.post('orders', body));
  await expect.poll(() => rig.held('work')).toBeGreaterThan(16 * MIB);
  await expect.poll(() => crowd.post('witness', json({ value: 'small' }))).toMatchObject({ status: 200 });
  // On a loaded machine, the time for a request can run out while another is parsed.
  expect(
    (await answers).filter(
      ({ status, text }) => status !== 200 && status !== 408 && !(status === 503 && text.includes('OVERLOADED')),
    ),
  ).toEqual([]);
  await rig.recovers();
});

test('POSTs of ten times each limit, and 2,000 bodies that never end', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig, OTHER_HOST);
  for (const body of [
    Buffer.alloc(160 * MIB, ' '),
    Buffer.from('{}\n'.repeat(1_000_000)),
    json(listOf(5_000_000, () => ({}))),
  ]) {
    expect(await crowd.post('orders', body)).toMatchObject({ status: 413 });
  }
  const head = `POST /v1/topics/orders/records HTTP/1.1\r\nhost: localhost\r\ncontent-length: ${MIB}\r\n\r\n`;
  const start = Buffer.concat([Buffer.from(head), Buffer.alloc(250 * KIB, ' ')]);
  await times(2000, async () => (await crowd.open()).write(start));
  await expect.poll(rig.refusals).toBeGreaterThan(0);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('ten times the sockets that may wait to be let in, with full headers or pipelined requests', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig, OTHER_HOST);
  const unfinished = `GET /v1/wire HTTP/1.1\r\nhost: localhost\r\npad: ${'x'.repeat(16_000)}`;
  const pipelined = (count: number) => 'GET /console/main.js HTTP/1.1\r\nhost: localhost\r\n\r\n'.repeat(count);
  const texts = [unfinished, unfinished, unfinished, unfinished.padEnd(160 * KIB, 'x'), pipelined(16), pipelined(160)];
  await times(Math.min(10_240, MOST_SOCKETS), async (index) =>
    (await crowd.open()).write(texts[index % 60 < 6 ? index % 6 : 0]!),
  );
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('replies to long POSTs that are never read', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig);
  const body = '{"value":""}\n'.repeat(100_000);
  const socket = await crowd.open();
  socket.write(
    `POST /v1/topics/orders/records HTTP/1.1\r\nhost: localhost\r\ncontent-length: ${body.length}\r\n\r\n${body}`.repeat(
      2,
    ),
  );
  await expect.poll(() => rig.held('unsent')).toBeGreaterThan(5 * MIB);
  crowd.leave();
  await expect.poll(() => rig.held('unsent')).toBeLessThan(MIB);
  await rig.recovers();
});

test('streams of tiny and of largest messages that do not wait for answers', async () => {
  const rig = await startRig({ topics: [wide] });
  const crowd = crowdAt(rig, OTHER_HOST);
  const message = (body: Buffer) => Buffer.concat([frameHead(body.length, 1), body]);
  const tiny = Buffer.concat(listOf(5000, (index) => message(json({ key: String(index), value: '' }))));
  const large = message(BODIES['16 MiB']());
  const peers = await times(60, () => crowd.webSocket('/v1/topics/orders/produce', { listens: true }));
  const last = message(json({ last: true }));
  peers.forEach(({ socket }, index) => socket.write(Buffer.concat([index < 10 ? large : tiny, last])));
  await rig.serves();
  await expect
    .poll(() => peers.every(({ socket, heard }) => socket.destroyed || /last|OVERLOADED/.test(heard)))
    .toBe(true);
  const [oversized] = await times(1, () => crowd.webSocket('/v1/topics/orders/produce', { listens: true }));
  oversized!.socket.write(frameHead(160 * MIB, 1));
  await expect.poll(() => oversized!.heard).toContain('\x03\xf1');
  crowd.leave();
  await rig.recovers();
});
