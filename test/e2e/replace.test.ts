import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { logtopic } from '../support/cli.ts';
import { api, eventually, fault, list, Namespace, operator, storageClass, workerNodes } from './support/cluster.ts';
import { clientOf, read, Traffic, write } from './support/traffic.ts';

beforeAll(() => operator.install());

const FAULTS = ['LOGTOPIC_E2E_KILL_NODE', 'LOGTOPIC_E2E_START_NODE'];
const canKill = FAULTS.every((name) => process.env[name]);
const unattended = { partitions: 2, brokers: { replaceAfter: '5s' } };

/** The nodes on which the operator that is at work does not run. */
async function otherNodes() {
  const holder = await operator.kubectl('get', 'lease', 'logtopic-operator', '-o', 'jsonpath={.spec.holderIdentity}');
  const own = (await operator.pods()).find(({ metadata }) => metadata?.name === holder.split('_')[0]);
  return (await workerNodes()).filter((node) => node !== own!.spec!.nodeName);
}

/** Gives a function that starts them again, which the end of the test does anyway. */
async function kill(...nodes: string[]) {
  const notReady = async () =>
    (await list('Node')).filter(
      ({ status }) => status?.conditions?.find(({ type }) => type === 'Ready')?.status !== 'True',
    );
  let started: Promise<void> | undefined;
  const start = async () => {
    for (const node of nodes) await fault('LOGTOPIC_E2E_START_NODE', node);
    await eventually(notReady).toEqual([]);
  };
  for (const node of nodes) await fault('LOGTOPIC_E2E_KILL_NODE', node);
  onTestFinished(() => (started ??= start()), 240_000);
  return () => (started ??= start());
}

async function podsOn(namespace: Namespace, set: string, node: string) {
  const pods = (await namespace.list('Pod')).filter(({ spec }) => spec?.nodeName === node);
  return pods.map(({ metadata }) => metadata!.name!).filter((name) => name.startsWith(`${set}-`));
}

const claimUid = async (namespace: Namespace, pod: string) =>
  (await namespace.get('PersistentVolumeClaim', `logtopic-${pod}`).catch(() => undefined))?.metadata?.uid;

const inSyncCounts = async (namespace: Namespace, topic: string) =>
  (await namespace.list('LogPartition'))
    .filter(({ spec }) => spec.topic === topic)
    .map(({ status }) => status?.inSync.length);

test('with a node gone for good, topics under load get back to three in-sync replicas and lose nothing', async ({
  skip,
}) => {
  skip(!canKill, `it needs ${FAULTS.join(', ')}`);
  const namespace = await Namespace.make();
  await namespace.apply('orders', unattended);
  await namespace.apply('spare', { partitions: 2, brokers: { count: 4 } });
  for (const name of ['orders', 'spare']) await namespace.settled(name);
  const orders = new Traffic(await clientOf(namespace, 'orders'), 'orders', 2, 'billing');
  const client = await clientOf(namespace, 'spare');
  const spare = new Traffic(client, 'spare', 2);
  await Promise.all([orders.flows(), spare.flows()]);

  const places = await Promise.all(
    (await otherNodes()).map(async (node) => ({
      node,
      pods: [...(await podsOn(namespace, 'orders', node)), ...(await podsOn(namespace, 'spare', node))],
    })),
  );
  const { node, pods } = places.find(({ pods }) => /^orders-\d,spare-\d$/.test(pods.join()))!;
  const [replaced, abandoned] = pods as [string, string];
  const before = await namespace.uids('PersistentVolumeClaim');
  const lost = await claimUid(namespace, replaced);
  await kill(node);

  // With replaceAfter, and no command.
  await eventually(async () => (await claimUid(namespace, replaced)) ?? lost).not.toBe(lost);
  await namespace.settled('orders');
  expect(await inSyncCounts(namespace, 'orders')).toEqual([3, 3]);
  const after = await namespace.uids('PersistentVolumeClaim');
  expect(before.filter((uid) => !after.includes(uid))).toEqual([lost]);
  await orders.finish();

  // Without it, a guest can still be added.
  await eventually(() => namespace.condition('spare', 'Degraded')).toMatchObject({
    reason: 'NodeDown',
    message: expect.stringContaining(`kubectl logtopic replace ${abandoned} -n ${namespace.name}`),
  });
  await namespace.apply('audit', { hostedBy: 'spare' });
  await eventually(() => namespace.condition('audit', 'Ready')).toMatchObject({ status: 'True' });
  await write(client, 'audit', ['a']);

  // As if ten minutes had passed.
  expect(await inSyncCounts(namespace, 'spare')).toContain(2);
  const since = `logtopic.dev/down-since=${new Date(Date.now() - 600_000).toISOString()}`;
  await namespace.kubectl('annotate', '--overwrite', 'pvc', `logtopic-${abandoned}`, since);
  await eventually(() => inSyncCounts(namespace, 'spare')).toEqual([3, 3]);
  expect(before).toContain(await claimUid(namespace, abandoned));

  const result = await logtopic(['replace', abandoned, '-n', namespace.name]);
  expect(result, result.stderr).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('has a new volume, now on node'),
  });
  await namespace.settled('spare');
  await spare.finish();
  expect(await read(client, 'audit')).toEqual(['a']);
});

test('with two nodes gone, nothing is deleted, unattended or when asked', async ({ skip }) => {
  skip(!canKill, `it needs ${FAULTS.join(', ')}`);
  const namespace = await Namespace.make();
  await namespace.apply('orders', unattended);
  await namespace.settled('orders');
  const client = await clientOf(namespace, 'orders');
  await write(client, 'orders', ['a', 'b']);
  const before = await namespace.uids('PersistentVolumeClaim');
  const nodes = (await otherNodes()).slice(0, 2);
  const pods = (await Promise.all(nodes.map((node) => podsOn(namespace, 'orders', node)))).flat();
  expect(pods).toHaveLength(2);

  const start = await kill(...nodes);
  // What the node controller writes after most of a minute.
  const conditions = [{ type: 'Ready', status: 'Unknown', lastTransitionTime: new Date().toISOString() }];
  for (const node of nodes)
    await api.call('PATCH', `/api/v1/nodes/${node}/status`, { body: { status: { conditions } } });
  await eventually(() => namespace.condition('orders', 'Progressing')).toMatchObject({
    reason: 'ReplaceWaiting',
    message: expect.stringContaining('too few other replicas'),
  });
  expect(await logtopic(['replace', pods[0]!, '-n', namespace.name])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`${pods[0]} is not replaced, because too few other replicas of orders-`),
  });
  const claims = await namespace.list('PersistentVolumeClaim');
  expect(claims.map(({ metadata }) => metadata?.deletionTimestamp ?? metadata?.uid)).toEqual(before);

  // One node will be back before the other, which is then replaced, as the spec says.
  await namespace.edit('orders', { brokers: { replaceAfter: null } });
  await start();
  await namespace.settled('orders');
  expect([await namespace.uids('PersistentVolumeClaim'), await read(client, 'orders')]).toEqual([before, ['a', 'b']]);
});

test("a guest's typo grows no volume, and replace changes their class under load", async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_LONG, 'it takes over a minute, so it needs LOGTOPIC_E2E_LONG');
  const [className, fixed] = [await storageClass(true), await storageClass(false)];
  skip(!className || !fixed, 'it needs a storage class that allows expansion, and one that does not');
  const namespace = await Namespace.make();
  const replace = (...args: string[]) => logtopic(['replace', ...args, '-n', namespace.name]);
  const volumes = async () =>
    (await namespace.list('PersistentVolumeClaim')).map(
      ({ spec }) => `${spec?.storageClassName} ${spec?.resources?.requests?.storage}`,
    );
  const brokers = { resources: { requests: { memory: '1G' } } };
  await namespace.apply('orders', { retention: { time: '1d' }, storage: { className }, brokers });
  // It settles only if the API server's spelling of 1G is not taken for a change.
  await namespace.settled('orders');
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 1);

  await namespace.apply('typo', { hostedBy: 'orders', traffic: { writeRate: '1Mi' } });
  await eventually(() => namespace.condition('typo', 'Ready')).toMatchObject({ status: 'True' });
  expect((await namespace.get('LogTopic', 'orders')).status).toMatchObject({
    state: 'GrowthPending',
    pendingGrowth: { size: '741Gi' },
  });
  await namespace.kubectl('delete', 'logtopic', 'typo');
  await namespace.settled('orders');
  await eventually(() => namespace.condition('orders', 'StorageReady')).toMatchObject({ reason: 'AsSized' });
  expect(await volumes()).toEqual(Array(3).fill(`${className} 2Gi`));

  expect(await replace('orders-0')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('retained records of typo'),
  });
  expect(await replace('orders-3')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no broker pod "orders-3"'),
  });
  await namespace.apply('typo', { hostedBy: 'orders', retention: { time: '1h' } });
  await namespace.edit('orders', { storage: { className: fixed, size: '3Gi' } });
  await namespace.settled('typo');
  await eventually(() => namespace.condition('orders', 'StorageReady')).toMatchObject({ reason: 'CannotChangeClass' });
  expect(await replace('orders-0', '--dry-run')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('can be replaced now'),
  });

  // A request that is waiting can be taken back.
  await operator.install(undefined, 'replicaCount=0');
  expect(await replace('orders-0', '--no-wait')).toMatchObject({ code: 0 });
  expect(await replace('orders-0', '--cancel')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('will not be'),
  });
  await operator.install();
  await namespace.settled('orders');
  expect(await volumes()).toEqual(Array(3).fill(`${className} 3Gi`));

  const result = await replace('orders-0', 'orders-1', 'pod/orders-2');
  expect(result.code, result.stderr).toBe(0);
  expect(await volumes()).toEqual(Array(3).fill(`${fixed} 3Gi`));
  await traffic.finish();
});
