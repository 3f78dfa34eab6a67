import { expect, test } from 'vitest';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { KafkaWire } from '../support/kafka-wire.ts';
import { crowdAt, frameHead, MOST_SOCKETS, times, wireRequest } from './crowd.ts';
import { KIB, MIB, startRig } from './rig.ts';

const secured = { topics: [{ name: 'orders', partitions: 64 }], tls: true, tokens: true };
const read = { topic: 'orders', partition: 0, offset: 0, maxBytes: 8 * MIB };

test('more connections than fit, of every kind, each of which has read a large record', async () => {
  const rig = await startRig(secured);
  await rig.client.producer({ topic: 'orders' }).send({ partition: 0, value: `${'x'.repeat(300 * KIB)} the end` });
  const [crowd, token] = [crowdAt(rig), await rig.tokenOf('crowd')];
  const overWebSocket = async (path: string, request?: Buffer) => {
    const peer = await crowd.webSocket(path, { token, listens: true });
    if (request) peer.socket.write(request);
    await expect.poll(() => peer.socket.destroyed || /the end|OVERLOADED/.test(peer.heard)).toBe(true);
    return peer.heard.includes('the end');
  };
  const overKafka = async () => {
    const wire = new KafkaWire(await crowd.open(rig.kafkaPort));
    await wire.logIn(token!);
    return Boolean(await wire.call('fetch', 12, { maxBytes: MIB, topics: [{ name: 'orders', partitions: [read] }] }));
  };
  const kinds = [
    () => overWebSocket('/v1/wire', wireRequest(1, { op: 'fetch', ...read, waitMs: 0 })),
    () => overWebSocket('/v1/topics/orders/consume'),
    () => overKafka().catch(() => false),
  ];
  const served = (await times(1500, (index) => kinds[index % 3]!(), 30)).filter(Boolean).length;
  console.log(`${served} TLS connections fit`);
  expect(served).toBeGreaterThan(900);
  expect(await rig.refusals()).toBeGreaterThan(0);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});

test('readers that stop reading, writers that stop writing, and handshakes that never end', async () => {
  const rig = await startRig(secured);
  const producer = rig.client.producer({ topic: 'orders' });
  for (let count = 0; count < 16; count++) await producer.send({ partition: 0, value: new Uint8Array(MIB / 2) });
  const [crowd, token] = [crowdAt(rig), await rig.tokenOf('crowd')];
  const requests = [
    wireRequest(1, { op: 'fetch', ...read, waitMs: 0 }),
    Buffer.concat([frameHead(MIB), buildBatch([{ value: new Uint8Array(250 * KIB), timestamp: 0 }])]),
  ];
  await times(2000, async (index) => (await crowd.webSocket('/v1/wire', { token })).socket.write(requests[index % 2]!));
  const hello = Buffer.concat([Buffer.from([0x16, 3, 1, 0x40, 0, 1, 0, 0x3f, 0xfc]), Buffer.alloc(15 * KIB)]);
  await times(Math.min(10_240, MOST_SOCKETS - 2000), async (index) =>
    (await crowd.open(index % 2 ? rig.port : rig.kafkaPort, false)).write(hello),
  );
  expect(await rig.refusals()).toBeGreaterThan(0);
  await rig.serves();
  crowd.leave();
  await rig.recovers();
});
