import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MAX_MESSAGE_BYTES } from '../../../protocol/frame.ts';
import { MIB, openWire, patternFile, refusalOf, startListener } from './harness.ts';

const QUICK = { tickMs: 10, pingTicks: 2, silenceTicks: 30, lastTurnTicks: 30 };

/** A socket that has shaken hands, for sending what a WebSocket library would not. */
async function rawSocket(url: string) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  onTestFinished(() => void socket.destroy());
  socket.write(
    'GET /v1/wire HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n' +
      'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n',
  );
  await once(socket, 'data');
  return socket;
}

function frameHeader(length: number) {
  const header = Buffer.alloc(14);
  header.set([0x82, 0xff]);
  header.writeUInt32BE(length, 6);
  return header;
}

describe('a reader that stops reading', () => {
  test('is no longer read once its replies pile up, holds nobody else up, and can catch up', async () => {
    const { url, seen } = await startListener();
    const [stalled, other] = [await openWire(url), await openWire(url)];
    stalled.socket.pause();
    stalled.fetch(0, 24 * MIB);
    await expect.poll(() => seen.fetches).toBe(1);
    // The read that was under way may still be handled.
    for (let count = 1; count <= 20; count++) {
      stalled.fetch(0, MIB);
      other.ping();
      await expect.poll(() => other.replies.length, { interval: 1 }).toBe(count);
    }
    expect(seen.fetches).toBeLessThanOrEqual(2);
    stalled.socket.resume();
    await expect.poll(() => stalled.replies.length).toBe(21);
  });

  test.runIf(process.platform === 'linux')("takes little of the kernel's memory", async () => {
    const { file } = await patternFile(24 * MIB);
    const { url } = await startListener({ file });
    const client = await openWire(url);
    client.socket.pause();
    client.fetch(0, 24 * MIB);
    const port = `:${Number(new URL(url).port).toString(16).toUpperCase().padStart(4, '0')}`;
    const queued = () => {
      const rows = readFileSync('/proc/net/tcp', 'utf8').split('\n');
      const [, , , , queues] = rows
        .map((row) => row.trim().split(/ +/))
        .find((row) => row[1]?.endsWith(port) && row[3] === '01')!;
      return parseInt(queues!, 16);
    };
    // One call hands the kernel all that it will take.
    await expect.poll(queued).toBeGreaterThan(MIB / 8);
    expect(queued()).toBeLessThan(MIB);
  });

  test('is ended at once if what it has already asked for is too much to hold', async () => {
    const { url, seen } = await startListener({ limits: { outboundBytes: 4 * MIB } });
    const client = await openWire(url);
    client.socket.pause();
    client.fetch(0, 5 * MIB);
    await expect.poll(() => seen).toMatchObject({ dropped: ['backlog'], sessions: 0 });
  });

  test('is ended in the end, even if it keeps sending, and its files are released', async () => {
    const { file } = await patternFile(24 * MIB);
    const { url, seen } = await startListener({ file, limits: QUICK });
    const client = await openWire(url);
    const chatter = setInterval(() => client.socket.pong(), QUICK.tickMs);
    onTestFinished(() => clearInterval(chatter));
    client.socket.pause();
    client.fetch(0, 24 * MIB);
    await expect.poll(() => seen).toMatchObject({ dropped: ['stalled'], fetches: 1, slices: 0, sessions: 0 });
  });
});

describe('producers that outrun the broker', () => {
  async function drain(seen: { unanswered: (() => void)[] }, done: () => boolean) {
    let most = 0;
    const answer = () => {
      most = Math.max(most, seen.unanswered.length);
      for (const resolve of seen.unanswered.splice(0)) resolve();
      return done();
    };
    await expect.poll(answer).toBe(true);
    return most;
  }

  test('are read only up to the bound of a connection', async () => {
    const { url, seen } = await startListener({ limits: { inboundBytesPerConnection: 2 * MIB } });
    const client = await openWire(url);
    for (let count = 0; count < 20; count++) client.produce(MIB);
    await expect.poll(() => seen.unanswered.length).toBeGreaterThan(1);
    expect(await drain(seen, () => client.replies.length === 20)).toBe(2);
  });

  test('are bound by their headers too, though a few ordinary ones count for nothing', async () => {
    const { url, seen, net } = await startListener({ limits: { inboundBytesPerConnection: 2 * MIB } });
    const client = await openWire(url);
    const ask = (size: number) =>
      client.request({ op: 'produce', topic: 't', partition: 0, acks: 'all', unknown: 'x'.repeat(size) });
    for (let count = 0; count < 1000; count++) ask(500);
    ask(100_000);
    await expect.poll(() => seen.unanswered.length).toBe(1001);
    expect(net.budgets.bytes).toBe(0);
    await drain(seen, () => client.replies.length === 1001);

    for (let count = 0; count < 12; count++) ask(MIB);
    await expect.poll(() => seen.unanswered.length).toBeGreaterThan(2);
    expect(net.budgets.bytes).toBeGreaterThan(2 * MIB);
    expect(await drain(seen, () => client.replies.length === 1013)).toBe(3);
    expect(net.budgets.bytes).toBe(0);
  });

  test('share one bound, hear pings meanwhile, and do not hold up readers', async () => {
    const limits = {
      inboundBytes: 4 * MIB,
      inboundReserveBytes: 1024,
      tickMs: 10,
      pingTicks: Infinity,
      lastTurnTicks: Infinity,
      silenceTicks: Infinity,
    };
    const { url, seen, net } = await startListener({ limits });
    const producers = await Promise.all(Array.from({ length: 10 }, () => openWire(url)));
    const pinged = Promise.all(producers.map(({ socket }) => once(socket, 'ping')));
    for (const producer of producers) for (let count = 0; count < 4; count++) producer.produce(MIB);
    await pinged;
    const reader = await openWire(url);
    reader.fetch(0, 10);
    await expect.poll(() => reader.replies.length).toBe(1);
    expect(net.budgets.bytes).toBeLessThan(8 * MIB);
    expect(await drain(seen, () => producers.every(({ replies }) => replies.length === 4))).toBeLessThan(8);
    await expect.poll(() => net.budgets.bytes).toBe(0);
  });

  test('cannot block the others with a message that they never finish', async () => {
    const limits = { ...QUICK, silenceTicks: Infinity, inboundBytes: MIB, inboundReserveBytes: 1024 };
    const { url, seen, net } = await startListener({ limits });
    (await rawSocket(url)).write(Buffer.concat([frameHeader(4 * MIB), Buffer.alloc(2 * MIB)]));
    await expect.poll(() => net.budgets.bytes).toBeGreaterThanOrEqual(2 * MIB);
    const client = await openWire(url);
    client.produce(MIB / 2);
    await drain(seen, () => client.replies.length === 1);
    expect(seen.dropped).toEqual(['stalled']);
  });
});

test('pings keep an idle connection open, and find out one that has gone silent', async () => {
  const { url, seen } = await startListener({ limits: QUICK });
  const [idle, silent] = [await openWire(url), await openWire(url, { autoPong: false })];
  let pings = 0;
  idle.socket.on('ping', () => pings++);
  await silent.closed;
  await expect.poll(() => pings).toBeGreaterThan(QUICK.silenceTicks);
  expect(seen).toMatchObject({ dropped: ['silent'], sessions: 1 });
});

test('a message over the limit is refused from its header alone', async () => {
  const { url, seen } = await startListener();
  const socket = await rawSocket(url);
  socket.write(frameHeader(MAX_MESSAGE_BYTES + 1));
  const [closeFrame] = await once(socket, 'data');
  expect(closeFrame.readUInt16BE(2)).toBe(1009);
  expect(seen.sessions).toBe(0);
});

test.each([
  { name: 'text', message: '{"value":"a"}', code: 1003 },
  { name: 'bytes that are no request', message: Buffer.from('hello'), code: 1008 },
])('$name on the wire route ends the connection with a reason', async ({ message, code }) => {
  const { socket } = await openWire((await startListener()).url);
  socket.send(message);
  const [closedWith, reason] = await once(socket, 'close');
  expect([closedWith, String(reason)]).toEqual([code, expect.stringContaining('/v1/wire')]);
});

test('a connection over the limit is told so, and gets in once another has left', async () => {
  const { url, seen } = await startListener({ limits: { connections: 2 } });
  const [first] = [await openWire(url), await openWire(url)];
  expect(await refusalOf(`${url}/v1/wire`)).toMatchObject({ status: 503, code: 'OVERLOADED' });
  first.socket.terminate();
  await expect.poll(() => openWire(url).then(() => seen.sessions)).toBe(2);
});

test('a socket that never sends a request is closed', async () => {
  const { url } = await startListener({ limits: { handshakeMs: 50, tickMs: 10 } });
  const socket = connect(Number(new URL(url).port), '127.0.0.1');
  expect((await socket.toArray()).join('')).toContain('408');
});

test('a stop lets queued replies leave before the close frame', async () => {
  const { url, seen, listener } = await startListener();
  const client = await openWire(url);
  client.produce(10);
  await expect.poll(() => seen.unanswered.length).toBe(1);
  seen.unanswered[0]!();
  await new Promise(setImmediate);
  await listener.close();
  expect([await client.closed, client.replies.length]).toEqual([1001, 1]);
});

describe('the pipe to another broker', () => {
  async function startPair() {
    const { file, bytes } = await patternFile(8 * MIB);
    const far = await startListener({ file, broker: 2 });
    return { bytes, far, near: await startListener({ peers: { 2: far.url } }) };
  }

  test('carries requests and large replies, and ends with either side', async () => {
    const { bytes, far, near } = await startPair();
    const client = await openWire(near.url, { query: '?broker=2', origin: 'http://localhost:3000' });
    client.ping();
    client.fetch(0, bytes.length);
    await expect.poll(() => client.replies.length).toBe(2);
    expect(client.replies[0]!.header).toEqual({ broker: 2 });
    expect(bytes.equals(client.replies[1]!.payload)).toBe(true);
    expect(near.seen.fetches).toBe(0);
    client.socket.terminate();
    await expect.poll(() => near.seen.sessions + far.seen.sessions).toBe(0);

    const second = await openWire(near.url, { query: '?broker=2' });
    await far.listener.close();
    expect(await second.closed).toBe(1001);
    expect(await refusalOf(`${near.url}/v1/wire?broker=2`)).toMatchObject({ status: 502, code: 'CONNECTION_REFUSED' });
  });

  test('is skipped for the broker itself, and leads to brokers of the set only', async () => {
    const { url, seen } = await startListener();
    await openWire(url, { query: '?broker=0' });
    expect(seen.sessions).toBe(1);
    for (const asked of ['1', '-1', '', 'localhost']) {
      expect(await refusalOf(`${url}/v1/wire?broker=${asked}`)).toMatchObject({ status: 400, code: 'BAD_REQUEST' });
    }
  });
});
