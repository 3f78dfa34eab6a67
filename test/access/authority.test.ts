import { expect, onTestFinished, test } from 'vitest';
import { Authority } from '../../access/authority.ts';
import type { AuthorityOptions } from '../../access/authority.ts';
import { newKey, parseKeyRing } from '../../access/keys.ts';
import { quotaOf, Rights } from '../../access/rights.ts';
import { MAX_WAITING, Throttle } from '../../access/throttle.ts';
import { InboundBudgets, InboundShare } from '../../broker/net/inbound-budget.ts';
import { LIMITS } from '../../broker/net/limits.ts';
import { MemoryBudget } from '../../broker/net/memory-budget.ts';
import type { Permit } from '../../crds/access.ts';
import type { AccessSpec } from '../../crds/access-schema.ts';
import { readTopics } from '../../crds/read.ts';
import { policyOf } from '../../crds/resolve-access.ts';
import { issuerKey, startIssuer } from './support.ts';

const audience = 'logtopic/shop/orders';
const CLUSTER = 'https://kubernetes.default.svc';

/** Its timers fire only when the test says so. */
function manualClock() {
  let elapsed = 0;
  const timers = new Set<{ at: number; callback: () => void }>();
  return {
    now: () => Date.now(),
    elapsed: () => elapsed,
    after(delayMs: number, callback: () => void) {
      const timer = { at: elapsed + delayMs, callback };
      timers.add(timer);
      return { cancel: () => void timers.delete(timer) };
    },
    advance(ms: number) {
      elapsed += ms;
      for (const timer of [...timers]) if (timer.at <= elapsed && timers.delete(timer)) timer.callback();
    },
  };
}

function authorityOf(access: AccessSpec, kubernetes?: AuthorityOptions['kubernetes']) {
  const clock = manualClock();
  const seen = { changes: 0, failures: 0 };
  const policy = policyOf('shop', [access], [{ name: 'orders', access }]);
  const authority = new Authority(
    { clock, kubernetes, failed: () => seen.failures++ },
    { audience, keys: [newKey('initial')] },
    policy,
  );
  authority.watch(() => seen.changes++);
  onTestFinished(() => authority.stop());
  return { authority, clock, seen };
}

test('a ServiceAccount gets in by its grant and our audience, with the API down', async () => {
  const key = await issuerKey('cluster', 'RS256');
  let reads = 0;
  const grants: AccessSpec['grants'] = [
    { serviceAccount: 'billing', can: ['consume'], groups: ['billing'] },
    { serviceAccount: 'web/front', can: ['produce'] },
  ];
  const { authority, clock, seen } = authorityOf({ grants }, () =>
    reads++ === 0 ? Promise.resolve({ issuer: CLUSTER, jwks: { keys: [key.jwk] } }) : Promise.reject(new Error('down')),
  );
  const as = async (account: string, claims = {}) =>
    authority.authenticate(
      await key.sign({ iss: CLUSTER, aud: [audience], sub: `system:serviceaccount:${account}`, ...claims }),
    );
  expect(authority.rightsOf(await as('shop:billing')).permits).toEqual([
    { topic: 'orders', can: ['consume'], groups: ['billing'] },
  ]);
  clock.advance(3_600_000);
  await expect.poll(() => seen.failures).toBe(1);
  expect((await as('web:front')).name).toBe('serviceaccount:web/front');
  await expect(as('web:billing')).rejects.toThrow('"serviceaccount:web/billing" has no right on any topic');
  await expect(as('shop:billing', { aud: [CLUSTER] })).rejects.toThrow(`must be "${audience}"`);
  await expect(as('shop:billing', { iss: 'https://other.example' })).rejects.toMatchObject({
    details: { reason: 'issuer' },
  });
});

test("a provider's new key is fetched when first met, seldom for strangers, and a dropped one ends its tokens", async () => {
  const { oidc, state, tokenOf, stop } = await startIssuer();
  onTestFinished(stop);
  const { authority, clock, seen } = authorityOf({ oidc, grants: [{ user: 'ada', can: ['consume'] }] });
  const early = await authority.authenticate(await tokenOf('ada'));
  state.keys.push(await issuerKey('second'));
  const late = await authority.authenticate(await tokenOf('ada'));

  const requests = state.requests;
  const unknown = await (await issuerKey('third')).sign({ iss: oidc.issuer, aud: 'shop', sub: 'ada' });
  await expect(authority.authenticate(unknown)).rejects.toMatchObject({ details: { reason: 'key' } });
  expect(state.requests).toBe(requests);

  state.keys.shift();
  clock.advance(300_000);
  await expect.poll(() => seen.changes).toBe(2);
  expect(() => authority.rightsOf(early)).toThrow('was retired');
  expect(authority.rightsOf(late).may('consume', 'orders')).toBe(true);
});

test('a provider that has never answered gives an error that may be retried', async () => {
  const { oidc, state, tokenOf, stop } = await startIssuer();
  onTestFinished(stop);
  state.down = true;
  const { authority, clock } = authorityOf({
    oidc: { ...oidc, userClaim: 'email' },
    grants: [{ user: 'ada@example.com', can: ['admin'] }],
  });
  const token = await tokenOf('17', { email: 'ada@example.com' });
  await expect(authority.authenticate(token)).rejects.toMatchObject({
    retriable: true,
    message: expect.stringContaining('503'),
  });
  state.down = false;
  clock.advance(5_000);
  expect((await authority.authenticate(token)).name).toBe('user:ada@example.com');
  const unproven = await tokenOf('18', { email: 'ada@example.com', email_verified: false });
  await expect(authority.authenticate(unproven)).rejects.toThrow('verified "email"');
});

const read = (more: Partial<Permit> = {}): Permit => ({ topic: 'a', can: ['consume'], ...more });

test.each([
  ['the same', [read()], [read()], true],
  ['one more right', [read()], [read({ can: ['consume', 'admin'] })], true],
  ['every topic for one', [read()], [read({ topic: undefined })], true],
  ['one topic for every one', [read({ topic: undefined })], [read()], false],
  ['another topic', [read()], [read({ topic: 'b' })], false],
  ['a wider pattern of groups', [read({ groups: ['web-1*'] })], [read({ groups: ['web-*'] })], true],
  ['some groups for any', [read()], [read({ groups: ['web-*'] })], false],
  ['the groups of another right', [read()], [read({ groups: [] }), read({ can: ['produce'] })], false],
])('whether %s withdraws nothing', (_, before, after, covers) => {
  expect(new Rights('x', after).covers(new Rights('x', before))).toBe(covers);
});

test('each limit comes from the first quota that states it, and none holds brokers', () => {
  const quotas = [
    { identity: 'user:*', connections: 3 },
    { writeBytesPerSecond: 9, connections: 7 },
  ];
  expect(quotaOf('user:ada', quotas)).toEqual({ connections: 3, writeBytesPerSecond: 9 });
  expect(quotaOf('token:a', [])).toEqual({ connections: 5000 });
  expect(quotaOf('replica', quotas)).toEqual({});
});

test('a throttle passes its rate in order, saves up one second at most, and drops what is abandoned', async () => {
  const clock = manualClock();
  const throttle = new Throttle(clock);
  throttle.limit(1000);
  clock.advance(60_000);
  const passed: number[] = [];
  const gone = {};
  for (let piece = 0; piece < 100; piece++) {
    void Promise.resolve(throttle.take(100, piece === 15 ? gone : clock) ?? true).then(
      (ok) => ok && passed.push(piece),
    );
  }
  throttle.abandon(gone);
  for (let ms = 0; ms < 2000; ms++) clock.advance(1);
  await expect.poll(() => passed).toEqual([...Array(31).keys()].filter((piece) => piece !== 15));
});

test('a throttle keeps the order when a debt is paid off between two pieces', async () => {
  const clock = manualClock();
  const ticking = { ...clock, elapsed: () => (clock.advance(1), clock.elapsed()) };
  const throttle = new Throttle({ ...ticking, after: (_ms, callback) => clock.after(100, callback) });
  throttle.limit(1000);
  const passed: number[] = [];
  for (const [piece, bytes] of [1001, 1, 1].entries()) {
    const waiting = throttle.take(bytes, clock);
    if (waiting) void waiting.then(() => passed.push(piece));
    else passed.push(piece);
  }
  clock.advance(100);
  await expect.poll(() => passed).toEqual([0, 1, 2]);
});

test('a throttle refuses what would make its queue too long', () => {
  const throttle = new Throttle(manualClock());
  throttle.limit(1);
  for (let piece = 0; piece <= MAX_WAITING; piece++) void throttle.take(1, throttle);
  expect(() => throttle.take(1, throttle)).toThrow(expect.objectContaining({ code: 'OVERLOADED', retriable: true }));
});

test("an identity that fills its part of the broker's memory holds up only itself", () => {
  const memory = new MemoryBudget(LIMITS.memoryBytes, () => {});
  const budgets = new InboundBudgets({ ...LIMITS, inboundBytes: 1_000_000 }, memory);
  const [hog, good] = [budgets.lease('hog').budget, budgets.lease('good').budget];
  const share = () => new InboundShare(memory.open('any'), () => {});
  const admitted = Array.from({ length: 100 }, () => hog.update(share(), 50_000, 0));
  // One of those that are over the limit gets to finish its message.
  expect(admitted.filter(Boolean)).toHaveLength(20);
  expect(good.update(share(), 200_000, 200_000)).toBe(true);
  expect([hog.update(share(), 100, 0), budgets.bytes]).toEqual([true, 5_400_100]);
});

test('damaged keys are refused without being shown', () => {
  const short = JSON.stringify({ audience, keys: [{ name: 'a', id: 'a', secret: 'hidden' }] });
  for (const text of [short, short.slice(0, -2)])
    expect(() => parseKeyRing(text, 'keys')).toThrow(/^keys does not hold(?!.*hidden)/);
});

test.each([
  [
    'grants:\n    - user: ada\n      can: [consume]\n      grops: [a]',
    'f:9: Unknown field spec.access.grants.0.grops. Did you mean spec.access.grants.0.groups?',
  ],
  ['grants: [{user: ada, can: [read]}]', 'spec.access.grants.0.can.0 is "read"'],
  ['grants: [{can: [admin]}]', 'exactly one of'],
  ['oidc: {issuer: "http://id.example.com", audience: a}', 'expected an https URL'],
  ['quotas: [{writeRate: 10}]', 'at least 1Ki'],
  ['origins: ["*"]', 'expected an origin'],
  ['tls: {enabled: true}\n  hostedBy: other', 'Set it there instead'],
])('access of %j is refused', (access, message) => {
  const text = `apiVersion: logtopic.dev/v1\nkind: LogTopic\nmetadata: {name: a}\nspec:\n  access:\n    ${access}`;
  expect(() => readTopics([{ file: 'f', text }])).toThrow(message);
});
