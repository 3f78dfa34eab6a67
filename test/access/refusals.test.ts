import { SignJWT, UnsecuredJWT } from 'jose';
import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { readKeyFile } from '../../access/key-file.ts';
import { newKey, secretOf } from '../../access/keys.ts';
import { Rights } from '../../access/rights.ts';
import { createRoleToken, createToken } from '../../access/tokens.ts';
import type { Target } from '../../broker/listeners/http/routes.ts';
import { RULES } from '../../broker/service/rights.ts';
import { RIGHTS } from '../../crds/access.ts';
import type { Right } from '../../crds/access.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { isOperation, operations } from '../../protocol/messages/operations.ts';
import type { Operation } from '../../protocol/messages/operations.ts';
import { startListener } from '../broker/listeners/harness.ts';
import { group, SAMPLES, topic, transaction } from './samples.ts';
import type { Need } from './samples.ts';
import { channelOf, clientOf, inSeconds, issuerKey, pageOf, postWith, startGuarded, startIssuer } from './support.ts';

const provider = await startIssuer();
const grants = [{ user: 'reader', can: ['consume' as const] }];
const broker = await startGuarded({ [topic]: { access: { oidc: provider.oidc, grants } }, other: {} });
const { url } = broker;
afterAll(() => broker.stop().finally(provider.stop));

const ring = await readKeyFile(broker.dataDir);
const [key] = ring.keys;
const everything = { name: 'test', can: RIGHTS };
const claims = { iss: 'logtopic', aud: ring.audience, sub: 'test', can: RIGHTS };
const signed = (changes: object, alg = 'HS256') =>
  new SignJWT({ ...claims, ...changes }).setProtectedHeader({ alg, kid: key!.id }).sign(secretOf(key!));
const asReader = { iss: provider.oidc.issuer, aud: 'shop', sub: 'reader', exp: inSeconds(3600) };

const BAD_TOKENS = [
  ['no token', undefined, 'missing', /needs a token/],
  ['text that is no token', 'abc.def', 'malformed', /not a JSON Web Token/],
  ['a token that has just expired', await signed({ exp: inSeconds(-1) }), 'expired', /expired at \d{4}-/],
  ['a token that expired long ago', await signed({ exp: 1 }), 'expired', /expired at 1970/],
  ['a token that is not valid yet', await signed({ nbf: inSeconds(3600) }), 'early', /not valid yet/],
  ['a wrong audience', await signed({ aud: 'logtopic/shop/other' }), 'audience', /must be "logtopic\/local"/],
  ['a wrong issuer', await signed({ iss: 'https://other.example' }), 'issuer', /"https:\/\/other.example"/],
  ['a wrong algorithm', await signed({}, 'HS512'), 'algorithm', /"HS512"/],
  ['no signature', new UnsecuredJWT(claims).encode(), 'algorithm', /"none"/],
  [
    "another set's key",
    await createToken({ ...ring, keys: [newKey('initial')] }, everything),
    'key',
    /another broker set/,
  ],
  [
    'a wrong signature',
    await createToken({ ...ring, keys: [{ ...newKey('x'), id: key!.id }] }, everything),
    'signature',
    /does not match/,
  ],
  [
    "a replica's expired token",
    await createRoleToken(ring, 'replica', Date.now() - 3_610_000),
    'expired',
    /expired at/,
  ],
  ["a provider's expired token", await provider.tokenOf('reader', { exp: inSeconds(-1) }), 'expired', /expired at/],
  ["a provider's token with no expiry", await provider.tokenOf('reader', { exp: undefined }), 'malformed', /"exp"/],
  ["a provider's token for another audience", await provider.tokenOf('reader', { aud: 'mail' }), 'audience', /"shop"/],
  ["a provider's name on a shared secret", await signed(asReader), 'algorithm', /"HS256"/],
  ["a provider's name on another key", await (await issuerKey('first')).sign(asReader), 'signature', /does not match/],
] as const;

type Attempt = (token: string | undefined) => Promise<unknown>;

/** What a page is told first. */
const onPage =
  (path: string, message?: object): Attempt =>
  async (token) => {
    const { socket, messages } = await pageOf(url + path, token);
    if (message) socket.send(JSON.stringify(message));
    await expect.poll(() => messages.length, { interval: 2 }).toBeGreaterThan(0);
    socket.terminate();
    return messages[0].error;
  };

/** A member that checks nothing itself, so that a refusal can only come from the far end of its pipe. */
let piper: string | undefined;

const onWire =
  (op: Operation, piped: boolean): Attempt =>
  async (token) => {
    if (piped) piper ??= (await startListener({ broker: 1, peers: { 0: url } })).url;
    try {
      const channel = await (piped ? channelOf(piper!, token, '?broker=0') : channelOf(url, token));
      const { reply } = await channel.call(op, SAMPLES[op].request).finally(() => channel.close());
      const [refusal] = ('forbidden' in reply && reply.forbidden) || [];
      return refusal && new LogtopicError('FORBIDDEN', refusal.message);
    } catch (error) {
      return error;
    }
  };

type Door = [name: string, needs: Need, attempt: Attempt];

/** A route without rows here does not compile. */
const DOORS: Record<Target['route'], Door[]> = {
  wire: Object.entries(SAMPLES).flatMap(([op, { needs }]): Door[] =>
    isOperation(op)
      ? [
          [op, needs, onWire(op, false)],
          [`${op}, piped`, needs, onWire(op, true)],
        ]
      : [],
  ),
  post: [['POST', ['produce'], async (token) => (await postWith(url, topic, token)).error]],
  produce: [['the produce route', ['produce'], onPage(`/v1/topics/${topic}/produce`, { value: 'sent' })]],
  consume: [
    ['the consume route', ['consume'], onPage(`/v1/topics/${topic}/consume`)],
    ['the consume route with a group', ['consume'], onPage(`/v1/topics/${topic}/consume?group=pages`)],
  ],
};

test('every operation has a rule and a row', () => {
  const all = Object.keys(operations).sort();
  expect([Object.keys(RULES).sort(), Object.keys(SAMPLES).sort()]).toEqual([all, all]);
});

beforeEach(async () => {
  piper = undefined;
  const client = clientOf({ url, token: await broker.token() });
  await client.transaction({ id: transaction.id }, ({ send }) => send(topic, 'first'));
  // An earlier row may have deleted the group, or left a member whose connection is only now ending.
  await expect.poll(() => client.groups.reset(group, [{ topic, to: 'earliest' }])).toBeDefined();
});

describe.each(Object.values(DOORS).flat())('%s', (_, needs, attempt) => {
  const forbidden = {
    code: 'FORBIDDEN',
    message: expect.stringMatching(/may not|Only the (brokers|operator)|has no right/),
  };

  test('refuses every bad token with the reason, and never repeats it', async () => {
    for (const [name, token, reason, message] of BAD_TOKENS) {
      const error = (await attempt(token)) as Error;
      const wanted = { code: 'UNAUTHENTICATED', details: { reason }, message: expect.stringMatching(message) };
      expect(error, name).toMatchObject(wanted);
      if (token) expect(error.message).not.toContain(token);
    }
  });

  test('refuses a user without a grant, a token for another topic, and a missing right', async () => {
    expect(await attempt(await provider.tokenOf('stranger'))).toMatchObject(forbidden);
    if (needs === 'token') return;
    expect(await attempt(await broker.token({ can: RIGHTS, topics: ['other'] }))).toMatchObject(forbidden);
    const can = RIGHTS.filter((right) => typeof needs === 'string' || !needs.includes(right));
    expect(await attempt(await broker.token({ can }))).toMatchObject(forbidden);
    if (typeof needs === 'string') {
      const otherRole = needs === 'replica' ? 'operator' : 'replica';
      expect(await attempt(await broker.token({ name: needs, can }))).toMatchObject(forbidden);
      expect(await attempt(await createRoleToken(ring, otherRole, Date.now()))).toMatchObject(forbidden);
      expect(await attempt(await provider.tokenOf('reader', { role: needs, can }))).toMatchObject(forbidden);
    }
  });

  test('lets in whoever has the right', async () => {
    const rights: readonly Right[] = typeof needs === 'string' ? ['produce'] : needs;
    for (const right of rights) {
      const token =
        needs === 'replica' || needs === 'operator'
          ? createRoleToken(ring, needs, Date.now())
          : broker.token({ can: [right], topics: [topic] });
      const error = (await attempt(await token)) as LogtopicError | undefined;
      expect(error?.code ?? 'none').not.toMatch(/UNAUTHENTICATED|FORBIDDEN|BAD_REQUEST|INTERNAL/);
    }
  });
});

// These are only asked by the Kafka listener, whose callers show their tokens by SASL.
test.each(Object.entries(SAMPLES).filter(([op]) => !isOperation(op)))(
  '%s needs its right on the topic',
  (op, { needs, both, request }) => {
    const allows = (right: Right | readonly Right[], on: string) => {
      const rights = new Rights('token:test', [{ topic: on, can: [right].flat() }]);
      try {
        RULES[op as Operation].check(request as never, { rights, topicsOf: () => [topic], topicsIn: () => [topic] });
        return true;
      } catch (error) {
        expect(error).toMatchObject({ code: 'FORBIDDEN' });
        return false;
      }
    };
    expect(RIGHTS.filter((right) => allows(right, topic))).toEqual(needs === 'token' ? RIGHTS : both ? [] : needs);
    if (both) expect([topic, 'other'].map((on) => allows(needs as Right[], on))).toEqual([true, false]);
    // Listings take a right on any topic, and are then filtered.
    const anyTopic = needs === 'token' || op === 'classicList' || op === 'accessPolicy';
    if (!anyTopic) expect(RIGHTS.filter((right) => allows(right, 'other'))).toEqual([]);
  },
);

test.each(['/v1/wire', '/v1/wire?broker=1'])('a page is told why %s refuses it', async (path) => {
  for (const [name, token, reason] of BAD_TOKENS) {
    expect(await onPage(path)(token), name).toMatchObject({ code: 'UNAUTHENTICATED', details: { reason } });
  }
});

test('HTTP says 401 or 403, and a token in the URL counts for nothing', async () => {
  const token = await broker.token({ can: ['consume'] });
  expect((await postWith(url, topic, token)).status).toBe(403);
  const response = await fetch(`${url.replace('ws', 'http')}/v1/topics/${topic}/records?token=${token}`, {
    method: 'POST',
  });
  expect([response.status, response.headers.get('www-authenticate')]).toEqual([401, 'Bearer']);
});

test('a page gets the plain subprotocol back, not its token', async () => {
  const { socket } = await pageOf(`${url}/v1/wire`, await broker.token());
  expect(socket.protocol).toBe('logtopic');
});

test('listings show only what the caller has a right to', async () => {
  const token = await broker.token({ can: RIGHTS, topics: ['other'] });
  const client = clientOf({ url, token });
  await client.groups.reset('mine', [{ topic: 'other', to: 'earliest' }]);
  expect(await client.topics()).toEqual(['other']);
  expect((await client.groups.list()).map((one) => one.group)).toEqual(['mine']);
  const channel = await channelOf(url, token);
  await expect
    .poll(async () => (await channel.call('groupLag', {})).reply.rows.map((row) => row.group))
    .toEqual(['mine']);
  expect((await channel.call('inspect', {})).reply.replicas.map((one) => one.topic)).toEqual(['other']);
  expect(await client.whoami()).toEqual({ identity: 'token:test', rights: [{ topic: 'other', can: RIGHTS }] });
  // The same answer whether or not the topic exists.
  for (const name of [topic, 'missing'])
    await expect(client.describe(name)).rejects.toThrow(`may not use topic "${name}"`);
});

test("a right on one topic reaches neither another topic's group nor the stored offsets", async () => {
  const channel = await channelOf(url, await broker.token({ can: RIGHTS, topics: ['other'] }));
  const join = { ...SAMPLES.groupHeartbeat.request, topics: ['other'], expireAfterMs: 1 };
  await expect(channel.call('groupHeartbeat', join)).rejects.toThrow('reads a topic on which it lacks that right');
  const fetch = { ...SAMPLES.fetch.request, topic: '__consumer_offsets' };
  await expect(channel.call('fetch', fetch)).rejects.toMatchObject({ code: 'FORBIDDEN' });
});

test('a token that names groups consumes as no other, and sees no offsets of theirs', async () => {
  const channel = await channelOf(url, await broker.token({ groups: ['web-*'] }));
  const join = SAMPLES.groupHeartbeat.request;
  const offsets = { ...SAMPLES.fetch.request, topic: '__consumer_offsets' };
  await expect(channel.call('fetch', offsets)).rejects.toThrow('may not read the offsets of every group');
  await expect(channel.call('groupHeartbeat', join)).rejects.toThrow(`may not consume as group "${group}"`);
  expect((await channel.call('groupHeartbeat', { ...join, group: 'web-1' })).reply.grants).toHaveLength(1);
});

test('a refusal names the topic that locks a token out of its group, and that topic can be taken out', async () => {
  const tokenFor = (...topics: string[]) => broker.token({ topics });
  const [ours, theirs, both] = await Promise.all(
    [[topic], ['other'], [topic, 'other']].map(async (topics) => clientOf({ url, token: await tokenFor(...topics) })),
  );
  await both!.groups.reset(
    'locked',
    [topic, 'other'].map((each) => ({ topic: each, to: 'latest' })),
  );
  await expect(ours!.consumeGroup({ group: 'locked', topic }).ready()).rejects.toMatchObject({
    code: 'FORBIDDEN',
    message: expect.stringMatching(/: "other".*groups remove-topic/),
    details: { group: 'locked', topic: 'other' },
  });
  await expect(ours!.groups.removeTopic('locked', 'other')).rejects.toMatchObject({ code: 'FORBIDDEN' });
  expect(await theirs!.groups.removeTopic('locked', 'other')).toEqual({ partitions: 1 });
  expect((await ours!.groups.describe('locked')).partitions).toMatchObject([{ topic, lagRecords: 0 }]);
});
