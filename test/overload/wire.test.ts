import { expect, onTestFinished, test } from 'vitest';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { MAX_BATCH_BYTES, MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, MAX_OPEN_REQUESTS } from '../../protocol/frame.ts';
import { channelOf } from '../access/support.ts';
import { crowdAt, frameHead, MOST_SOCKETS, OTHER_HOST, times, wireRequest, wireRequests } from './crowd.ts';
import { KIB, MIB, startRig } from './rig.ts';

const WIRE = '/v1/wire';
const topicPartition = { topic: 'orders', partition: 0 };
const parked = { op: 'fetch', ...topicPartition, offset: 0, maxBytes: MIB, waitMs: 60_000 };
const produce = { op: 'produce', ...topicPartition, acks: 'all' } as const;
const batchOf = (bytes: number) => buildBatch([{ value: new Uint8Array(bytes), timestamp: 0 }]);

test('parked fetches: all that one connection may have, then 10,000 on each of six and of sixty', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig);
  const first = await crowd.webSocket(WIRE, { listens: true });
  first.socket.write(wireRequests(MAX_OPEN_REQUESTS + 1, parked));
  await expect.poll(() => first.heard).toContain('may have 16384 open requests');
  expect(await rig.refusals()).toBe(0);
  crowd.leave();

  const fetches = wireRequests(10_000, parked);
  for (const count of [6, 54]) {
    const peers = await times(count, () => crowd.webSocket(WIRE, { listens: true }));
    for (const { socket } of peers) socket.write(Buffer.concat([fetches, wireRequest(10_000, { op: 'unknown' })]));
    await expect.poll(() => peers.every(({ heard }) => heard.includes('\0\0\x27\x10\0'))).toBe(true);
    expect(peers.some(({ heard }) => heard.includes('"OVERLOADED"') && heard.includes('"retriable":true'))).toBe(true);
    await rig.serves();
  }
  crowd.leave();
  await rig.recovers();
});

test('the largest message: one, ten at once, one of ten times the size, and headers that are all objects', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', maxBatchSize: '16Mi' }] });
  const crowd = crowdAt(rig);
  const largest = wireRequest(
    1,
    { ...produce, pad: 'x'.repeat(MAX_HEADER_BYTES - 100) },
    batchOf(MAX_BATCH_BYTES - 100),
  );
  const send = async (bytes: Buffer) => {
    const peer = await crowd.webSocket(WIRE, { listens: true });
    peer.heard = '';
    peer.socket.write(bytes);
    await expect.poll(() => peer.heard.length > 0 || peer.socket.destroyed).toBe(true);
    return peer.heard;
  };
  expect(await send(largest)).toContain('"baseOffset":0');
  const answers = await times(10, () => send(largest));
  expect(answers.filter((answer) => !/baseOffset|short of memory/.test(answer))).toEqual([]);
  expect(await send(frameHead(10 * MAX_MESSAGE_BYTES))).toContain('\x03\xf1');
  const objects = wireRequest(1, { op: 'ping', pad: Array.from({ length: MAX_HEADER_BYTES / 3 - 100 }, () => ({})) });
  const pong = '\x02\0\0\0\x01\0\0\0\x02{}';
  expect(await send(objects)).toContain(pong);
  const pongs = await times(10, () => send(objects));
  expect(pongs.filter((answer) => !answer.includes(pong) && !answer.includes('short of memory'))).toEqual([]);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('3,000 messages that are never finished', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig, OTHER_HOST);
  const start = Buffer.concat([frameHead(MIB), Buffer.alloc(250 * KIB)]);
  const peers = await times(3000, () => crowd.webSocket(WIRE));
  for (const { socket } of peers) socket.write(start);
  await expect.poll(rig.refusals).toBeGreaterThan(1000);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('replies that 100 connections never read', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', partitions: 64 }] });
  const crowd = crowdAt(rig);
  const listings = wireRequests(400, { op: 'metadata' });
  await times(100, async () => (await crowd.webSocket(WIRE)).socket.write(listings), 4);
  await expect.poll(rig.refusals).toBeGreaterThan(0);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('more connections than the limit', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = crowdAt(rig, OTHER_HOST);
  const peers = await times(MOST_SOCKETS, () => crowd.webSocket(WIRE, { listens: true }));
  const refused = peers.filter(({ status }) => status !== 101);
  console.log(`${peers.length - refused.length} wire connections fit`);
  expect(peers.length - refused.length).toBeGreaterThan(6000);
  expect(refused.filter(({ status, heard }) => status !== 503 || !heard.includes('OVERLOADED'))).toEqual([]);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('writes that wait for a frozen replica, from senders that hang up and come again', async () => {
  const rig = await startRig({ brokers: 2, topics: [{ name: 'orders', minInSync: 2 }] });
  const { reply } = await (await channelOf(rig.url, undefined)).call('metadata', { topics: ['orders'] });
  const leader = reply.topics[0]!.partitions[0]!.leader!;
  const crowd = crowdAt({ ...rig, port: Number(new URL(rig.brokers[leader]!.url).port) }, OTHER_HOST);
  const { pid } = rig.brokers[1 - leader]!;
  process.kill(pid, 'SIGSTOP');
  onTestFinished(() => void process.kill(pid, 'SIGCONT'));
  const write = wireRequest(1, produce, batchOf(200 * KIB));
  await times(3000, async () => {
    const { socket } = await crowd.webSocket(WIRE, { listens: true });
    await new Promise((resolve) => socket.end(write, () => resolve(socket.destroy())));
  });
  expect(await rig.held('unanswered', leader)).toBeGreaterThan(32 * MIB);
  process.kill(pid, 'SIGCONT');
  crowd.leave();
  await rig.recovers();
});

test('stalled pipes and parked fetches at every broker, while replication goes on', async () => {
  const rig = await startRig({
    brokers: 2,
    topics: [
      { name: 'orders', partitions: 2 },
      { name: 'quiet', partitions: 2 },
    ],
  });
  const producer = rig.client.producer({ topic: 'orders' });
  for (let count = 0; count < 32; count++)
    await producer.send({ partition: count % 2, value: new Uint8Array(MIB / 2) });
  const crowds = rig.brokers.map(({ url }) => crowdAt({ ...rig, port: Number(new URL(url).port) }, OTHER_HOST));
  const both = (header: object, count: number) =>
    Buffer.concat(Array.from({ length: count }, (_, id) => wireRequest(id, { ...header, partition: id % 2 })));
  const [reads, waits] = [both({ ...parked, maxBytes: 8 * MIB }, 2), both({ ...parked, topic: 'quiet' }, 20_000)];
  await times(1000, async () => (await crowds[0]!.webSocket(`${WIRE}?broker=1`)).socket.write(reads));
  for (const crowd of crowds)
    await times(6, async () => (await crowd.webSocket(WIRE, { listens: true })).socket.write(waits));
  await expect.poll(rig.refusals).toBeGreaterThan(0);
  await rig.serves();
  for (const partition of [0, 1]) await producer.send({ partition, value: new Uint8Array(MIB / 2) });
  expect((await rig.client.describe('orders')).partitions.map(({ inSync }) => inSync.length)).toEqual([2, 2]);
  for (const crowd of crowds) crowd.leave();
  await rig.recovers();
});

test('groups: as many offsets as a broker set may keep, and members with the longest subscriptions', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', partitions: 100 }] });
  const channel = await channelOf(rig.url, undefined);
  const reset = (index: number) =>
    channel.call('groupReset', { group: `group-${index}`, targets: [{ topic: 'orders', to: { kind: 'earliest' } }] });
  await times(985, reset, 8);
  const topics = Array.from({ length: 100 }, (_, index) => String(index).padEnd(249, 'x'));
  const member = { topics, start: { kind: 'earliest' }, sessionTimeoutMs: 600_000, waitMs: 0 } as const;
  const join = (index: number) =>
    channel
      .call('groupHeartbeat', { ...member, group: `group-${index % 985}`, member: `${index}` })
      .catch(({ code }) => code);
  expect(await times(5000, join, 20)).toContain('OVERLOADED');
  await rig.serves();
  channel.close();
  await rig.recovers();
});
