import { X509Certificate } from 'node:crypto';
import type { V1Secret } from '@kubernetes/client-node';
import { decodeJwt } from 'jose';
import { expect, test } from 'vitest';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import type { PublishedAccess } from '../../../crds/access.ts';
import type { TopicSpec } from '../../../crds/topic-schema.ts';
import { DAY } from '../../../crds/units.ts';
import { entriesOf } from '../../../kube/fields.ts';
import { credentialsOf, planAccess, secretsNeeded } from '../../../operator/plan/access/access.ts';
import { planSet } from '../../../operator/plan/plan.ts';
import { statusOf } from '../../../operator/plan/status/status.ts';
import { acmeAuthority } from '../../support/acme.ts';
import { World } from './world.ts';

/** The planner's surroundings, with Secrets. */
function setUp(spec: TopicSpec = {}) {
  const world = new World().apply('orders', spec);
  const secrets = new Map<string, V1Secret>();
  const plan = () => {
    const needed = secretsNeeded(world.snapshot());
    return planAccess(world.snapshot(), new Map([...secrets].filter(([name]) => needed.includes(name))));
  };
  return {
    world,
    secrets,
    plan,
    entries: (name: string) => entriesOf(secrets.get(name)),
    published: () =>
      JSON.parse(world.objects.ConfigMap.get('orders-brokers')!.data!['access.json']!) as PublishedAccess,
    /** Gives the names that were written, in order. */
    async pass() {
      const steps = (await plan())!.stages.flat();
      for (const { action, kind, name, body } of steps) {
        const objects = (kind === 'Secret' ? secrets : world.objects[kind]) as Map<string, unknown>;
        if (action === 'delete') objects.delete(name);
        else objects.set(name, JSON.parse(JSON.stringify(body)));
      }
      expect((await plan())!.stages.flat(), 'a second pass').toEqual([]);
      return steps.map(({ name }) => name);
    },
  };
}

function secretOf(type: string, entries: Record<string, string>): V1Secret {
  return { type, data: Object.fromEntries(Object.entries(entries).map(([key, value]) => [key, btoa(value)])) };
}

test('each topic gets a connection Secret whose token opens only that topic and does not expire', async () => {
  const { world, pass, entries, published, secrets } = setUp({
    access: { grants: [{ serviceAccount: 'web', can: ['produce'] }] },
  });
  world.apply('audit', {
    hostedBy: 'orders',
    access: { grants: [{ serviceAccount: 'ops/reader', can: ['consume'] }] },
  });
  expect(await pass()).toEqual(['orders-broker-keys', 'orders-brokers', 'orders-connection', 'audit-connection']);
  const { LOGTOPIC_TOKEN, ...rest } = entries('audit-connection');
  expect(rest).toEqual({ LOGTOPIC_URL: 'ws://orders.shop.svc:9480' });
  expect(decodeJwt(LOGTOPIC_TOKEN!)).toEqual({
    iss: 'logtopic',
    aud: 'logtopic/shop/orders',
    sub: 'audit',
    can: ['produce', 'consume'],
    topics: ['audit'],
  });
  expect(secrets.get('audit-connection')!.metadata!.ownerReferences).toMatchObject([{ name: 'audit' }]);
  expect(published().grants).toEqual([
    { topic: 'orders', to: 'serviceaccount:shop/web', can: ['produce'] },
    { topic: 'audit', to: 'serviceaccount:ops/reader', can: ['consume'] },
  ]);
});

test('keys follow the spec, and reach the brokers before their tokens reach applications', async () => {
  const { world, pass, published, entries } = setUp();
  await pass();
  const [first] = published().keyIds;
  const token = entries('orders-connection').LOGTOPIC_TOKEN;
  world.apply('orders', { access: { keys: ['initial', 'second'] } });
  expect(await pass()).toEqual(['orders-broker-keys', 'orders-brokers', 'orders-connection']);
  expect(published().keyIds).toEqual([first, expect.stringMatching(/^second\./)]);
  expect(entries('orders-connection').LOGTOPIC_TOKEN).not.toBe(token);
  world.apply('orders', { access: { keys: ['second'] } });
  expect(await pass()).toEqual(['orders-broker-keys', 'orders-brokers']);
  expect(published().keyIds).not.toContain(first);
});

test('a certificate is renewed with a third left, and the CA so that its old certificate still serves', async () => {
  const { world, pass, entries, plan } = setUp({ access: { tls: { enabled: true } } });
  await pass();
  const { LOGTOPIC_URL, LOGTOPIC_CA } = entries('orders-connection');
  const trusted = new X509Certificate(LOGTOPIC_CA!);
  const leaf = () => new X509Certificate(entries('orders-broker-tls')['tls.crt']!);
  expect(LOGTOPIC_URL).toBe('wss://orders.shop.svc:9480');
  expect(leaf().checkHost('orders-12.orders-brokers.shop.svc')).toBeDefined();
  expect((await plan())!.renewsAt).toBe(world.now + 60 * DAY);

  world.now += 59 * DAY;
  expect(await pass()).toEqual([]);
  world.now += DAY;
  expect(await pass()).toEqual(['orders-broker-tls', 'orders-brokers']);
  world.apply('orders', { access: { tls: { enabled: true }, hosts: ['logs.example.com'] } });
  await pass();
  expect(leaf().checkHost('logs.example.com')).toBeDefined();
  world.now += 7 * 365 * DAY;
  expect(await pass()).toEqual(['orders-broker-ca', 'orders-broker-tls', 'orders-brokers', 'orders-connection']);
  expect([leaf().checkIssued(trusted), leaf().verify(trusted.publicKey)]).toEqual([true, true]);

  const role = planSet(world.snapshot(), await plan())
    .stages.flat()
    .find(({ kind }) => kind === 'Role');
  const readable = {
    apiGroups: [''],
    resources: ['secrets'],
    verbs: ['get'],
    resourceNames: ['orders-broker-keys', 'orders-broker-tls'],
  };
  expect(role!.body).toMatchObject({ rules: expect.arrayContaining([readable]) });
  world.apply('orders', {});
  await pass();
  expect(Object.keys(entries('orders-connection'))).toEqual(['LOGTOPIC_URL', 'LOGTOPIC_TOKEN']);
});

test('a given certificate is waited for, checked and followed, and losing it holds up no withdrawal', async () => {
  const tls = { enabled: true, secretName: 'given' };
  const { world, secrets, pass, plan, published, entries } = setUp({
    access: { tls, grants: [{ user: 'ada', can: ['admin'] }] },
  });
  const ca = await issueCa(world.now);
  const give = async (names: string[], type = 'kubernetes.io/tls') => {
    const { cert, key } = await issueCertificate(ca, names, DAY, world.now);
    secrets.set('given', secretOf(type, { 'tls.crt': cert, 'tls.key': key, 'ca.crt': ca.cert }));
  };
  const problem = async () => (await plan())!.problems.get('orders')?.message;
  const names = ['orders.shop.svc', '*.orders-brokers.shop.svc'];
  expect([await pass(), await problem()]).toEqual([
    ['orders-broker-keys'],
    expect.stringContaining('does not exist yet'),
  ]);
  await give(names, 'Opaque');
  expect([await problem(), (await plan())!.readable]).toEqual([
    expect.stringContaining('not of the type'),
    ['orders-broker-keys'],
  ]);
  await give(names.slice(0, 1));
  expect(await problem()).toContain('does not cover');
  await give(names);
  expect(await pass()).toEqual(['orders-brokers', 'orders-connection']);
  await give(names);
  expect(await pass()).toEqual(['orders-brokers']);

  secrets.delete('given');
  world.apply('orders', { access: { tls } });
  await pass();
  expect(published()).toMatchObject({ grants: [], tls: { secret: 'given' } });
  expect(entries('orders-connection').LOGTOPIC_CA).toBe(ca.cert);
});

test.each(['orders-broker-keys', 'orders-connection'])(
  "someone else's Secret %s is neither changed nor trusted",
  async (name) => {
    const { secrets, pass, plan } = setUp();
    secrets.set(name, secretOf('Opaque', { password: 'theirs' }));
    expect(await pass()).not.toContain(name);
    const { problems, readable } = (await plan())!;
    expect([problems.get('orders')?.reason, readable.includes(name)]).toEqual(['SecretConflict', false]);
  },
);

test('the NetworkPolicy lets in the brokers, the operator and the given peers, and goes when turned off', async () => {
  const peer = (matchLabels: object) => ({ namespaceSelector: { matchLabels } });
  const { world, pass } = setUp({
    access: { networkPolicy: { enabled: true, from: [peer({ team: 'shop', tier: 'web' })] } },
  });
  world.overrides = { operatorNamespace: 'logtopic' };
  await pass();
  world.apply('orders', { access: { networkPolicy: { enabled: true, from: [peer({ team: 'shop' })] } } });
  await pass();
  const brokers = { podSelector: { matchLabels: { 'logtopic.dev/broker-set': 'orders' } } };
  const operator = expect.objectContaining(peer({ 'kubernetes.io/metadata.name': 'logtopic' }));
  const ingress = [{ from: [brokers, operator, peer({ team: 'shop' })] }, { ports: [{ port: 9481 }] }];
  expect(world.objects.NetworkPolicy.get('orders-brokers')!.spec).toEqual({
    ...brokers,
    policyTypes: ['Ingress'],
    ingress,
  });
  world.apply('orders', {});
  await pass();
  expect(world.objects.NetworkPolicy.size).toBe(0);
});

test('brokers.kafka opens a port on pods and Services, tells guests its address, and can be turned off', async () => {
  const { world, pass, entries } = setUp({ brokers: { kafka: true } });
  world.apply('audit', { hostedBy: 'orders' });
  const seen = async () => {
    await pass();
    world.settle();
    const { args, ports } = world.objects.Pod.get('orders-0')!.spec!.containers[0]!;
    return {
      flag: args!.includes('--kafka'),
      container: ports!.find(({ name }) => name === 'kafka')?.containerPort,
      services: [...world.objects.Service.values()].map(({ spec }) => spec!.ports!.some(({ port }) => port === 9092)),
      status: world.objects.LogTopic.get('audit')!.status!.kafkaBootstrap,
      secret: entries('audit-connection').LOGTOPIC_KAFKA_BOOTSTRAP,
    };
  };
  const address = 'orders.shop.svc:9092';
  expect(await seen()).toEqual({
    flag: true,
    container: 9092,
    services: [true, true],
    status: address,
    secret: address,
  });
  world.apply('orders', {});
  expect(await seen()).toEqual({ flag: false, services: [false, false] });
});

test('the operator still knows the brokers by their certificate once its Secret is gone', async () => {
  const { world, secrets, pass, entries } = setUp({ access: { tls: { enabled: true, secretName: 'given' } } });
  const { intermediate, issue } = await acmeAuthority(world.now);
  const given = await issue(['orders.example.com']);
  secrets.set('given', secretOf('kubernetes.io/tls', { ...given, 'tls.crt': given['tls.crt'] + given['tls.key'] }));
  await pass();
  secrets.delete('given');
  await pass();
  expect(credentialsOf(world.snapshot(), secrets).tls).toEqual({
    ca: given['tls.crt'],
    serverName: 'orders.example.com',
  });
  expect(JSON.stringify(world.objects.ConfigMap.get('orders-brokers'))).not.toContain('PRIVATE KEY');
  expect(entries('orders-connection')).toMatchObject({
    LOGTOPIC_CA: intermediate,
    LOGTOPIC_TLS_SERVER_NAME: 'orders.example.com',
  });
});

test('brokers that fall silent as their certificate expires are reported with that cause', async () => {
  const { world, secrets, pass, plan } = setUp({ access: { tls: { enabled: true, secretName: 'given' } } });
  const { issue } = await acmeAuthority(world.now);
  secrets.set('given', secretOf('kubernetes.io/tls', await issue(['orders.example.com'], DAY)));
  await pass();
  world.settle();
  world.now += 2 * DAY;
  const snapshot = { ...world.snapshot(), reports: new Map() };
  const planned = planSet(snapshot, await plan());
  const { conditions } = statusOf(snapshot, planned, planned.hosting.logTopics[0]!);
  expect(conditions!.find(({ type }) => type === 'Ready')?.message).toMatch(
    /^Secret given holds a certificate that expired/,
  );
  expect(JSON.stringify(conditions)).not.toContain('recover');
});
