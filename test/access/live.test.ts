import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { changeKeyFile } from '../../access/key-file.ts';
import { withKeys } from '../../access/keys.ts';
import { LIMITS } from '../../broker/net/limits.ts';
import type { AccessSpec } from '../../crds/access-schema.ts';
import type { TopicSpec } from '../../crds/resolve.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { startListener } from '../broker/listeners/harness.ts';
import { scrape } from '../support/routes.ts';
import { tempDir } from '../support/temp.ts';
import { channelOf, clientOf, pageOf, postWith, replaceFile, startGuarded, startIssuer } from './support.ts';

const topic = 'orders';
const KIB = 1024;

async function guarded(spec: TopicSpec = {}) {
  const broker = await startGuarded({ [topic]: spec });
  onTestFinished(broker.stop);
  return broker;
}

/** Moves the wall clock only, for the broker in this process. */
function skip(ms: number) {
  const now = Date.now;
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => now() + ms);
  onTestFinished(() => spy.mockRestore());
}

test('an expiry ends live connections, with the reason', async () => {
  const { url, token } = await guarded();
  const brief = await token({ expiresAt: Date.now() + 600_000 });
  const [channel, lasting] = [await channelOf(url, brief), await channelOf(url, await token())];
  const page = await pageOf(`${url}/v1/topics/${topic}/consume`, brief);
  expect((await postWith(url, topic, brief)).status).toBe(200);
  const waiting = channel.call('fetch', { topic, partition: 0, offset: 1, maxBytes: 100, waitMs: 60_000 });
  skip(602_000);
  await expect(waiting).rejects.toThrow('The token expired at');
  await page.closed;
  expect(page.messages.at(-1).error).toMatchObject({ code: 'UNAUTHENTICATED', details: { reason: 'expired' } });
  expect((await postWith(url, topic, brief)).status).toBe(401);
  await lasting.call('ping', {});
});

test('a client outlives its token by reading its file again, and one with a fixed token is told why it cannot', async () => {
  const { url, token } = await guarded();
  const tokenFile = join(tempDir(), 'token');
  const brief = await token({ expiresAt: Date.now() + 600_000 });
  replaceFile(tokenFile, `${brief}\n`);
  const [client, fixed] = [clientOf({ url, tokenFile }), clientOf({ url, token: brief })];
  const producer = client.producer({ topic });
  await producer.send({ value: 'before' });
  const reader = client.consumeGroup({ topic, group: 'billing' })[Symbol.asyncIterator]();
  await reader.next();
  const stuck = fixed.consume({ topic })[Symbol.asyncIterator]();
  await stuck.next();

  skip(602_000);
  await expect(stuck.next()).rejects.toMatchObject({ code: 'UNAUTHENTICATED', retriable: false });
  const sent = producer.send({ value: 'after' });
  replaceFile(tokenFile, await token({ name: 'renewed' }));
  expect(await sent).toMatchObject({ offset: 1 });
  await expect.poll(async () => (await reader.next()).value?.records.at(-1)?.offset).toBe(1);
  expect((await client.whoami()).identity).toBe('token:renewed');
});

test('a rotation ends nothing, and retiring a key ends its tokens for good', async () => {
  const { url, token, dataDir } = await guarded();
  const keys = (...names: string[]) => changeKeyFile(dataDir, (ring) => withKeys(ring, names));
  const old = await token();
  const before = await channelOf(url, old);
  await keys('initial', 'second');
  const after = await channelOf(url, await token());
  await before.call('ping', {});
  expect((await postWith(url, topic, old)).status).toBe(200);

  await keys('second');
  await expect.poll(() => before.closed).toBe(true);
  await after.call('ping', {});
  await keys('second', 'initial');
  await channelOf(url, await token());
  expect((await postWith(url, topic, old)).error).toMatchObject({ details: { reason: 'key' } });
});

test('a wider grant ends nothing, and a withdrawn right ends the connections that had it', async () => {
  const { oidc, tokenOf, stop } = await startIssuer();
  onTestFinished(stop);
  const withGrants = (...grants: NonNullable<AccessSpec['grants']>) => ({ access: { oidc, grants } });
  const { url, apply } = await guarded(withGrants({ userGroup: 'staff', can: ['consume'] }));
  const token = await tokenOf('ada', { groups: ['staff'] });
  const channel = await channelOf(url, token);
  const page = await pageOf(`${url}/v1/topics/${topic}/consume`, token);
  expect((await postWith(url, topic, token)).status).toBe(403);

  await apply({ [topic]: withGrants({ userGroup: 'staff', can: ['consume'] }, { user: 'ada', can: ['produce'] }) });
  await expect.poll(async () => (await postWith(url, topic, token)).status).toBe(200);
  await expect.poll(() => page.messages).toMatchObject([{ value: 'posted' }]);
  expect((await channel.call('whoami', {})).reply.rights).toHaveLength(2);
  const client = clientOf({ url, token });
  const reader = client.consume({ topic })[Symbol.asyncIterator]();
  await reader.next();

  await apply({ [topic]: withGrants({ user: 'ada', can: ['produce'] }) });
  await expect(reader.next()).rejects.toThrow('"user:ada" may not consume from topic "orders"');
  await page.closed;
  expect([channel.closed, page.messages.at(-1).error.code]).toEqual([true, 'FORBIDDEN']);
  expect(await client.producer({ topic }).send({ value: 'still allowed' })).toMatchObject({ offset: 1 });
  expect((await postWith(url, topic, token)).status).toBe(200);
});

test('no request costs a signature check once its token has been seen', async () => {
  const { url, token } = await guarded();
  const mine = await token();
  const verify = vi.spyOn(crypto.subtle, 'verify');
  onTestFinished(() => verify.mockRestore());
  const channel = await channelOf(url, mine);
  for (let round = 0; round < 5; round++) {
    await channel.call('offsets', { topic, partition: 0 });
    expect((await postWith(url, topic, mine)).status).toBe(200);
  }
  expect(verify).toHaveBeenCalledTimes(1);
});

test('an identity has its quota of connections, over all routes, and others keep theirs', async () => {
  const { url, token } = await guarded({ access: { quotas: [{ identity: 'token:few', connections: 2 }] } });
  const few = await token({ name: 'few' });
  const channel = await channelOf(url, few);
  const page = await pageOf(`${url}/v1/topics/${topic}/consume`, few);
  await expect(channelOf(url, few)).rejects.toThrow('"token:few" has its 2 connections');
  expect((await postWith(url, topic, few)).error).toMatchObject({ code: 'OVERLOADED', retriable: true });
  expect((await postWith(url, topic, await token())).status).toBe(200);
  await expect.poll(() => page.messages.length).toBe(1);
  channel.close();
  await expect.poll(async () => (await postWith(url, topic, few)).status).toBe(200);
});

test('what is over a byte quota waits, in order, while others go on, until the quota is lifted', async () => {
  const { url, token, apply } = await guarded({
    access: { quotas: [{ identity: 'token:slow', writeRate: '1Ki', readRate: '1Ki' }] },
  });
  const slow = await token({ name: 'slow' });
  const [limited, second, free] = await Promise.all([
    channelOf(url, slow),
    channelOf(url, slow),
    channelOf(url, await token()),
  ]);
  const write = async (channel: typeof free, bytes: number) => {
    const payload = buildBatch([{ key: null, value: new Uint8Array(bytes) }]);
    return (await channel.call('produce', { topic, partition: 0, acks: 'all' }, { payload })).reply.baseOffset;
  };
  const read = (channel: typeof free) =>
    channel.call('fetch', { topic, partition: 0, offset: 0, maxBytes: 1000, waitMs: 0 });
  // These two put the identity a quarter of an hour in debt.
  expect(await write(limited, 900 * KIB)).toBe(0);
  await read(limited);
  const done: string[] = [];
  const writes = Promise.all([write(second, 100 * KIB), write(second, 1)]).finally(() => done.push('writes'));
  const reading = read(second).finally(() => done.push('read'));
  await second.call('ping', {});
  expect(await write(free, 900 * KIB)).toBe(1);
  await read(free);
  expect(done).toEqual([]);

  await apply({ [topic]: {} });
  expect(await writes).toEqual([2, 3]);
  expect((await reading).payload.length).toBeGreaterThan(900 * KIB);
});

test('origins from the spec count without a restart', async () => {
  const { url, token, apply } = await guarded();
  const open = async () => pageOf(`${url}/v1/wire`, await token(), { origin: 'https://shop.example.com' });
  await expect(open()).rejects.toThrow('403');
  await apply({ [topic]: { access: { origins: ['https://shop.example.com'] } } });
  await expect.poll(open).toBeDefined();
});

function stall(url: string) {
  const socket = connectTcp(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  socket.resume().write('GET /v1/wire HTTP/1.1\r\n');
  onTestFinished(() => void socket.destroy());
  return socket;
}

test('sockets that show no token make room for those that come after', async () => {
  const { url } = await startListener({ limits: { unauthenticatedSockets: 2, handshakeMs: 100_000 } });
  const admitted = await channelOf(url, undefined);
  const stalled = [stall(url), stall(url)];
  await Promise.all(stalled.map((socket) => once(socket, 'connect')));
  await channelOf(url, undefined);
  await expect.poll(() => stalled.filter(({ destroyed }) => destroyed).length).toBe(1);
  expect(admitted.closed).toBe(false);
});

test('a socket has little time and room to show its token', async () => {
  const hasty = await startListener({ limits: { handshakeMs: 50, tickMs: 10 } });
  const silent = stall(hasty.url);
  await expect.poll(() => silent.destroyed).toBe(true);
  const { url } = await startListener();
  await expect(channelOf(url, 'x'.repeat(17 * KIB))).rejects.toThrow('431');
});

const postText = (token: string) =>
  `POST /v1/topics/${topic}/records HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ${token}\r\n` +
  'content-length: 13\r\n\r\n{"value":"v"}';

test('a socket counts against no quota between its POSTs, so it is no safer then than a stranger', async () => {
  const { url } = await startListener({ limits: { unauthenticatedSockets: 1, handshakeMs: 100_000 } });
  const kept = connectTcp(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  // Let in, and then refused for its parameter.
  kept.write(postText('any').replace('records', 'records?unknown'));
  expect(String(await once(kept, 'data'))).toContain('INVALID_ARGUMENT');
  // These keep Node's own limit on idle sockets from ending it.
  const dribble = setInterval(() => kept.write('OPTIONS / HTTP/1.1\r\nhost: localhost\r\n\r\n'), 500);
  onTestFinished(() => clearInterval(dribble));
  await channelOf(url, undefined);
  await expect.poll(() => kept.destroyed).toBe(true);
});

test('a socket may have only a few requests unanswered', async () => {
  const { url, token } = await guarded();
  const answersTo = async (text: string, count: number) => {
    const socket = connectTcp(Number(new URL(url).port), '127.0.0.1');
    let heard = '';
    socket.on('error', () => {}).on('data', (bytes) => (heard += String(bytes)));
    socket.write(text.repeat(count));
    const answers = () => heard.split('HTTP/1.1 ').length - 1;
    await expect.poll(() => socket.destroyed || answers() === count).toBe(true);
    socket.destroy();
    return answers();
  };
  expect(await answersTo(postText(await token()), LIMITS.pipelinedRequests)).toBe(LIMITS.pipelinedRequests);
  expect(await answersTo(postText(await token()), 100)).toBeLessThanOrEqual(LIMITS.pipelinedRequests);
});

test('POSTs that wait behind one another give back their quota when their socket ends', async () => {
  const { url, metricsUrl, token } = await guarded({ access: { quotas: [{ connections: 2, writeRate: '1Ki' }] } });
  const mine = await token();
  // With the identity in debt, no later POST is answered.
  await postWith(url, topic, mine, { value: 'x'.repeat(900 * KIB) });
  const socket = connectTcp(Number(new URL(url).port), '127.0.0.1');
  socket.write(postText(mine).repeat(2));
  const opened = async (count: number) => {
    const tries = await Promise.allSettled(Array.from({ length: count }, () => channelOf(url, mine)));
    return tries.filter((one) => one.status === 'fulfilled').map(({ value }) => value.close()).length;
  };
  await expect.poll(async () => (await scrape(metricsUrl))['logtopic_connections{route="post"}']).toBe(2);
  expect(await opened(1)).toBe(0);
  socket.resetAndDestroy();
  await expect.poll(() => opened(2)).toBe(2);
});

test('a request that waits for its quota is checked again before it runs', async () => {
  const quotas = [{ identity: 'token:guest', writeRate: '1Ki' }];
  const { url, token, apply, stop } = await startGuarded({ [topic]: { access: { quotas } }, guest: {} });
  onTestFinished(stop);
  const guest = await channelOf(url, await token({ name: 'guest', topics: ['guest'] }));
  const payload = new Uint8Array(900 * KIB);
  await guest.call('ping', {}, { payload });
  const deleting = guest.call('groupDelete', { group: 'billing' }, { payload }).catch(String);
  await guest.call('ping', {});
  await clientOf({ url, token: await token() }).groups.reset('billing', [{ topic, to: 'earliest' }]);
  await apply({ [topic]: {}, guest: {} });
  expect(await deleting).toContain('may not manage group "billing"');
});
