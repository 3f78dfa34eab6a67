import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { Agent, request } from 'node:http';
import type { IncomingMessage } from 'node:http';
import { connect as connectTcp } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { connect } from '../../../client/index.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { readTopic } from '../../support/read-topic.ts';
import { httpOf, post } from '../../support/routes.ts';

const range = (count: number) => [...Array(count).keys()];

/** A broker whose segments take one record each, and a producer that is connected to it. */
async function start(limit: number) {
  // In memory, since each segment costs two syncs.
  const dataDir = mkdtempSync('/dev/shm/logtopic-');
  onTestFinished(() => rmSync(dataDir, { recursive: true }));
  const set = await startKafkaSet({ dataDir, topics: [{ name: 'orders', segment: { size: '1Ki' } }] });
  const client = connect({ url: set.url });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).finally(set.stop));
  const setLimit = (to: number) => execFileSync('prlimit', ['--pid', String(set.pid), `--nofile=${to}:`]);
  setLimit(limit);
  const producer = client.producer({ topic: 'orders', batchBytes: 1 });
  await producer.ready();
  return {
    set,
    client,
    setLimit,
    write: (count: number) =>
      Promise.all(range(count).map((key) => producer.send({ key: `${key}`, value: '.'.repeat(600) }))),
    open: () => readdirSync(`/proc/${set.pid}/fd`).length,
    health: async () => (await fetch(new URL('/healthz', set.brokers[0]!.metricsUrl))).status,
  };
}

test('with 1,024 descriptors and 1,300 segments, a reader of them all leaves the broker well', async () => {
  const { set, write, open, health } = await start(1024);
  await write(1300);
  expect(await readTopic(set.url, 'orders')).toHaveLength(1300);
  expect([await health(), (await post(set.url, 'orders', { value: 'more' })).status]).toEqual([200, 200]);
  expect(open()).toBeLessThan(400);
  expect(set.output()).not.toContain('EMFILE');
});

test('connections to both ports leave the log and /healthz their descriptors, and the rest are told why', async () => {
  const { set, client, write, health } = await start(256);
  await write(100);
  const closers: (() => void)[] = [];
  const leave = () => closers.splice(0).forEach((close) => close());
  onTestFinished(leave);
  const answers = new Set<string>();
  for (let count = 0; count < 300; count++) {
    const wire = await KafkaWire.open(set.kafkaPorts[0]!);
    const socket = new WebSocket(`${set.url}/v1/wire`);
    const silent = connectTcp(Number(new URL(set.url).port), '127.0.0.1').on('error', () => {});
    closers.push(() => (wire.close(), socket.terminate(), silent.destroy()));
    answers.add(
      await once(socket, 'open').then(
        () => 'open',
        ({ message }: Error) => message,
      ),
    );
    await wire.call('metadata', 12, { topics: [] }).catch(() => {});
  }
  expect([...answers]).toEqual(['open', 'Unexpected server response: 503']);
  await write(100);
  let read = 0;
  for await (const { records } of client.consume({ topic: 'orders', untilEnd: true })) read += records.length;
  expect([read, await health(), set.output().includes('EMFILE')]).toEqual([200, 200, false]);
  leave();
  await expect.poll(async () => (await post(set.url, 'orders', { value: 'more' })).status).toBe(200);
});

test('a spell with no descriptor at all passes by itself, with whatever was first used during it', async () => {
  const { set, client, setLimit, write } = await start(1024);
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  const statusOf = async (path: string) => {
    const sent = request(httpOf(set.url) + path, { agent, method: 'POST' }).end('{"key":"0","value":"during"}');
    return ((await once(sent, 'response'))[0] as IncomingMessage).resume().statusCode;
  };
  expect(await statusOf('/opens-the-connection')).toBe(404);
  const waiting = set.nextLine(/Out of file descriptors/);
  setLimit(8);
  const producers = CODECS.map((compression) => client.producer({ topic: 'orders', compression }));
  const writes = Promise.all([write(20), ...producers.map((each) => each.send({ key: '0', value: '.'.repeat(600) }))]);
  expect(await statusOf('/v1/topics/orders/records')).toBe(503);
  await waiting;
  setLimit(1024);
  await writes;
  expect(await post(set.url, 'orders', { key: '0', value: 'after' })).toMatchObject({ status: 200 });
  expect((await readTopic(set.url, 'orders')).at(-1)).toMatchObject({ offset: 20 + CODECS.length, value: 'after' });
  expect(set.output()).not.toMatch(/damaged|offline|counts as new/);
});
