import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { changeKeyFile } from '../../../../access/key-file.ts';
import { withKeys } from '../../../../access/keys.ts';
import { apis } from '../../../../broker/listeners/kafka/codec/apis.ts';
import type { ApiName, KafkaRequest } from '../../../../broker/listeners/kafka/codec/apis.ts';
import { encodeSubscription } from '../../../../broker/listeners/kafka/codec/consumer-protocol.ts';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import type { Sparse } from '../../../../broker/listeners/kafka/codec/schema.ts';
import type { AccessSpec } from '../../../../crds/access-schema.ts';
import { RIGHTS } from '../../../../crds/access.ts';
import type { Right } from '../../../../crds/access.ts';
import type { TopicSpec } from '../../../../crds/resolve.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { channelOf, startGuarded, startIssuer } from '../../../access/support.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';

type Broker = Awaited<ReturnType<typeof startGuarded>>;

const name = 'orders';
const group = 'billing';
const KIB = 1024;
let shared: Broker;

beforeAll(async () => {
  shared = await startGuarded({ [name]: {}, other: {} }, 0);
  const wire = await KafkaWire.open(shared.kafkaPort!);
  await wire.logIn(await shared.token());
  await write(wire);
  const commit = async () => errorsIn(await wire.call('offsetCommit', 9, ASKED.offsetCommit.body));
  await vi.waitFor(async () => expect(await commit()).toEqual([]), { timeout: 60_000 });
  wire.close();
});

afterAll(() => shared?.stop());

async function guarded(spec: TopicSpec = {}) {
  const broker = await startGuarded({ [name]: spec }, 0);
  onTestFinished(broker.stop);
  return broker;
}

async function open({ kafkaPort }: Broker, token?: string) {
  const wire = await KafkaWire.open(kafkaPort!);
  onTestFinished(() => wire.close());
  if (token !== undefined) expect((await wire.logIn(token)).message).toBeNull();
  return wire;
}

const writeOf = (size = 1) => ({
  acks: -1,
  timeoutMs: 600_000,
  topics: [{ name, partitions: [{ records: buildBatch([{ value: new Uint8Array(size) }]) }] }],
});
const write = async (wire: KafkaWire, size?: number) =>
  (await wire.call('produce', 12, writeOf(size))).topics[0]!.partitions[0]!;
const readOf = (offset = 0) => ({
  minBytes: 1,
  maxBytes: KIB,
  maxWaitMs: 60_000,
  topics: [{ name, partitions: [{ offset, maxBytes: KIB }] }],
});
const errorsIn = (answer: unknown) =>
  [...JSON.stringify(answer).matchAll(/"error":(-?[1-9]\d*)/g)].map(([, code]) => Number(code));

const onTopic = (...needs: Right[]) => ({ needs, refusal: Code.TOPIC_AUTHORIZATION_FAILED });
const onGroup = (...needs: Right[]) => ({ needs, refusal: Code.GROUP_AUTHORIZATION_FAILED });
/** The right may be on any topic. */
const onCluster = { needs: ['admin'] as Right[], refusal: Code.CLUSTER_AUTHORIZATION_FAILED, anyTopic: true };
const numbered = { topics: [{ name, partitions: [0] }] };
const places = { topics: [{ name, partitions: [{ partition: 0 }] }] };
const member = { group, member: 'gone', generation: 1 };

type Guarded = Exclude<ApiName, 'apiVersions' | `sasl${string}`>;
type Row<Body> = { body: Body; version?: number; needs?: Right[]; refusal?: number; anyTopic?: boolean };
/** A new API does not compile without its row. One with no `needs` tells nothing about any topic or group. */
const ASKED = {
  produce: { ...onTopic('produce'), body: writeOf() },
  fetch: { ...onTopic('consume'), version: 12, body: readOf() },
  listOffsets: { ...onTopic(...RIGHTS), body: places },
  offsetForLeaderEpoch: { ...onTopic(...RIGHTS), body: places },
  metadata: { ...onTopic(...RIGHTS), body: { topics: [{ name }] } },
  describeConfigs: { ...onTopic(...RIGHTS), body: { resources: [{ type: 2, name }] } },
  createTopics: { ...onTopic(...RIGHTS), body: { topics: [{ name }] } },
  deleteTopics: { ...onTopic(...RIGHTS), body: { topics: [{ name }] } },
  createPartitions: { ...onTopic(...RIGHTS), body: { topics: [{ name }] } },
  deleteRecords: { ...onTopic(...RIGHTS), body: places },
  alterConfigs: { ...onTopic(...RIGHTS), body: { resources: [{ type: 2, name }] } },
  incrementalAlterConfigs: { ...onTopic(...RIGHTS), body: { resources: [{ type: 2, name }] } },
  alterPartitionReassignments: { ...onTopic(...RIGHTS), body: places },
  alterReplicaLogDirs: { ...onTopic(...RIGHTS), body: { directories: [numbered] } },
  describeProducers: { ...onTopic('consume', 'admin'), body: numbered },
  electLeaders: { ...onTopic('admin'), body: numbered },
  describeLogDirs: { ...onCluster, body: {} },
  describeAcls: { ...onCluster, body: {} },
  describeClientQuotas: { ...onCluster, body: {} },
  joinGroup: {
    ...onGroup('consume'),
    body: {
      ...member,
      sessionTimeoutMs: 1000,
      protocolType: 'consumer',
      protocols: [{ name: 'range', metadata: encodeSubscription([name]) }],
    },
  },
  syncGroup: { ...onGroup('consume'), body: member },
  heartbeat: { ...onGroup('consume'), body: member },
  leaveGroup: { ...onGroup('consume', 'admin'), body: { group, members: [member] } },
  offsetCommit: { ...onTopic('consume', 'admin'), body: { group, ...places } },
  offsetFetch: { ...onGroup('consume', 'admin'), body: { groups: [{ group }] } },
  describeGroups: { ...onGroup('consume', 'admin'), body: { groups: [group] } },
  offsetDelete: { ...onGroup('consume', 'admin'), body: { group, topics: [{ name, partitions: [1] }] } },
  consumerGroupHeartbeat: { ...onGroup('consume'), body: { group, member: 'gone', epoch: 1 } },
  consumerGroupDescribe: { ...onGroup('consume', 'admin'), body: { groups: [group] } },
  // Last, since the rows above need the group.
  deleteGroups: { ...onGroup('consume', 'admin'), body: { groups: [group] } },
  listGroups: { body: {} },
  findCoordinator: { body: { keys: [group] } },
  describeCluster: { body: {} },
  initProducerId: { body: {} },
  listPartitionReassignments: { body: {} },
  createAcls: { body: {} },
  deleteAcls: { body: {} },
  alterClientQuotas: { body: {} },
  describeUserScramCredentials: { body: {} },
} satisfies {
  [A in Guarded]: Row<Sparse<KafkaRequest<A>>>;
};

test('listings leave out what the token may not see, and the id of such a topic is unknown', async () => {
  const [insider, outsider] = [
    await open(shared, await shared.token()),
    await open(shared, await shared.token({ can: RIGHTS, topics: ['other'] })),
  ];
  const seenBy = async (wire: KafkaWire) => [
    ...(await wire.call('metadata', 12, { topics: null })).topics.map((topic) => topic.name).sort(),
    ...(await wire.call('listGroups', 5, {})).groups.map((each) => each.group),
  ];
  expect([await seenBy(insider), await seenBy(outsider)]).toEqual([[name, 'other', group], ['other']]);
  const { directories } = await outsider.call('describeLogDirs', 4, {});
  expect(directories[0]!.topics.map((topic) => topic.name)).toEqual(['other']);
  const { topicId } = (await insider.call('metadata', 12, { topics: [{ name }] })).topics[0]!;
  const byId = { ...readOf(), topics: [{ topicId, partitions: [{ maxBytes: KIB }] }] };
  expect(errorsIn(await insider.call('fetch', 17, byId))).toEqual([]);
  expect(errorsIn(await outsider.call('fetch', 17, byId))).toEqual([Code.UNKNOWN_TOPIC_ID]);
});

test.each(Object.keys(ASKED) as Guarded[])('%s needs a token, and its right', async (api) => {
  const row: Row<object> = ASKED[api];
  const ask = async (wire: KafkaWire) =>
    errorsIn(await wire.call(api, row.version ?? apis[api].versions[1], row.body as never));
  await expect(ask(await open(shared))).rejects.toThrow('closed');
  const halfway = await open(shared);
  await halfway.call('saslHandshake', 1, { mechanism: 'PLAIN' });
  await expect(ask(halfway)).rejects.toThrow('closed');

  const outsider = await open(shared, await shared.token({ can: RIGHTS, topics: ['other'] }));
  expect(await ask(outsider)).toEqual(row.needs && !row.anyTopic ? [row.refusal] : []);
  const allowed: Right[] = [];
  for (const right of RIGHTS) {
    const errors = await ask(await open(shared, await shared.token({ can: [right], topics: [name] })));
    if (!errors.includes(row.refusal!)) allowed.push(right);
  }
  expect(allowed).toEqual(row.needs ?? RIGHTS);
});

test.each(['PLAIN', 'OAUTHBEARER'])('%s says why it refuses a token, and hangs up', async (mechanism) => {
  const good = await shared.token();
  for (const [token, why] of [
    ['nonsense', 'not a JSON Web Token'],
    [good.replace(/\.[^.]+$/, `.${'A'.repeat(43)}`), 'signature'],
    [await shared.token({ expiresAt: Date.now() - 3_600_000 }), 'expired'],
    [await shared.token({ can: [] }), 'has no right'],
  ] as const) {
    const wire = await open(shared);
    const refusal = { error: Code.SASL_AUTHENTICATION_FAILED, message: expect.stringContaining(why) };
    expect(await wire.logIn(token, mechanism)).toMatchObject(refusal);
    await wire.closed;
  }
  expect(await (await open(shared)).logIn(good, mechanism)).toMatchObject({ error: 0, lifetimeMs: 0 });
});

test('an old client gives its token in a bare frame, and an unknown mechanism is told the known ones', async () => {
  const [old, scram] = [await open(shared), await open(shared)];
  await old.call('saslHandshake', 0, { mechanism: 'PLAIN' });
  const frame = Buffer.from(`size\0any\0${await shared.token()}`);
  frame.writeInt32BE(frame.length - 4);
  await old.exchange(frame);
  expect((await write(old)).error).toBe(0);
  expect(await scram.call('saslHandshake', 1, { mechanism: 'SCRAM-SHA-256' })).toEqual({
    error: Code.UNSUPPORTED_SASL_MECHANISM,
    mechanisms: ['PLAIN', 'OAUTHBEARER'],
  });
  await scram.closed;
});

test('a request above 32 KiB is refused by its size before the token, and taken right behind it', async () => {
  await expect((await open(shared)).exchange(Buffer.from('00008001', 'hex'))).rejects.toThrow('closed');
  const wire = await open(shared);
  const bytes = Buffer.from(`\0\0${await shared.token()}`);
  const [, , written] = await Promise.all([
    wire.call('saslHandshake', 1, { mechanism: 'PLAIN' }),
    wire.call('saslAuthenticate', 2, { bytes }),
    write(wire, 500 * KIB),
  ]);
  expect(written.error).toBe(0);
});

test('an expiry ends a connection, unless it has shown a newer token of the same identity', async () => {
  const broker = await guarded();
  const brief = await broker.token({ expiresAt: Date.now() + 600_000 });
  const [stale, renewed, changed] = [await open(broker), await open(broker, brief), await open(broker, brief)];
  const { lifetimeMs } = await stale.logIn(brief);
  expect(Math.ceil((lifetimeMs - 1000) / 300_000)).toBe(2);
  const waiting = stale.call('fetch', 12, readOf());
  expect((await renewed.logIn(await broker.token())).error).toBe(0);
  expect((await changed.logIn(await broker.token({ name: 'another' }))).message).toContain('cannot change');

  const now = Date.now;
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => now() + 602_000);
  onTestFinished(() => spy.mockRestore());
  await expect(waiting).rejects.toThrow('closed');
  expect((await write(renewed)).error).toBe(0);
});

test('a withdrawn right, or a retired key, ends the connections that had it', async () => {
  const { oidc, tokenOf, stop } = await startIssuer();
  onTestFinished(stop);
  const granting = (...can: Right[]) => ({ access: { oidc, grants: [{ user: 'ada', can }] } satisfies AccessSpec });
  const broker = await guarded(granting('produce', 'consume'));
  const [ada, keyed] = [await open(broker, await tokenOf('ada')), await open(broker, await broker.token())];
  expect((await write(ada)).error).toBe(0);
  const ended = expect(ada.call('fetch', 12, readOf(1))).rejects.toThrow('closed');
  await broker.apply({ [name]: granting('produce') });
  await ended;
  const again = await open(broker, await tokenOf('ada'));
  expect(errorsIn(await again.call('fetch', 12, readOf()))).toEqual([Code.TOPIC_AUTHORIZATION_FAILED]);
  expect([(await write(again)).error, (await write(keyed)).error]).toEqual([0, 0]);

  await changeKeyFile(broker.dataDir, (ring) => withKeys(ring, ['second']));
  await keyed.closed;
});

test('an identity has one quota of connections over both ports, and a new token takes no more', async () => {
  const broker = await guarded({ access: { quotas: [{ identity: 'token:few', connections: 2 }] } });
  const few = await broker.token({ name: 'few' });
  const channel = await channelOf(broker.url, few);
  const wire = await open(broker, few);
  expect((await wire.logIn(few)).error).toBe(0);
  await expect(open(broker, few)).rejects.toThrow('closed');
  await expect(channelOf(broker.url, few)).rejects.toThrow('has its 2 connections');
  wire.close();
  await expect.poll(() => open(broker, few)).toBeDefined();
  expect(channel.closed).toBe(false);
});

test('what is over a byte quota waits, in order, while others go on, until the quota is lifted', async () => {
  const broker = await guarded({ access: { quotas: [{ identity: 'token:slow', writeRate: '1Ki', readRate: '1Ki' }] } });
  const slow = await broker.token({ name: 'slow' });
  const [writer, reader, free] = [
    await open(broker, slow),
    await open(broker, slow),
    await open(broker, await broker.token()),
  ];
  // These two put the identity a quarter of an hour in debt.
  expect((await write(writer, 900 * KIB)).baseOffset).toBe(0);
  await reader.call('fetch', 12, readOf());
  const done: string[] = [];
  const writes = Promise.all([write(writer, 100 * KIB), write(writer)]).finally(() => done.push('writes'));
  const reading = reader.call('fetch', 12, readOf()).finally(() => done.push('read'));
  expect((await write(free, 900 * KIB)).baseOffset).toBe(1);
  await free.call('fetch', 12, readOf());
  expect(done).toEqual([]);

  await broker.apply({ [name]: {} });
  expect((await writes).map(({ baseOffset }) => baseOffset)).toEqual([2, 3]);
  expect(((await reading).topics[0]!.partitions[0]!.records as Uint8Array).length).toBeGreaterThan(900 * KIB);
});
