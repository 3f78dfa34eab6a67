import { randomBytes } from 'node:crypto';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { logtopic } from '../support/cli.ts';
import { eventually, fault, Namespace, operator, run, storageClass } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

/** READY and STATE, as `kubectl get` shows them. */
async function shown(namespace: Namespace, name: string) {
  const row = await namespace.kubectl('get', 'logtopic', name, '--no-headers');
  return row.split(/ +/).slice(1, 3).join(' ');
}

async function messageOf(namespace: Namespace, name: string) {
  return (await namespace.get('LogTopic', name)).status!.message!;
}

function warned(namespace: Namespace, name: string, reason: string) {
  const selector = `--field-selector=type=Warning,reason=${reason},involvedObject.name=${name}`;
  return eventually(() => namespace.kubectl('get', 'events', selector, '-o', 'name')).not.toBe('');
}

test('a full volume at growUpTo shows in kubectl get, and the remedy in its message brings writes back', async ({
  skip,
}) => {
  const className = await storageClass(true);
  skip(!className, 'it needs a storage class that allows expansion');
  const namespace = await Namespace.make();
  const storage = { className, size: '48Mi', growUpTo: '48Mi' };
  await namespace.apply('orders', { replicas: 1, storage });
  await namespace.settled('orders');
  const client = await clientOf(namespace, 'orders');
  const producer = client.producer({ topic: 'orders' });
  const sends = Array.from({ length: 200 }, () => randomBytes(256 * 1024));
  const filling = (async () => {
    for (const value of sends) await producer.send({ value });
  })().catch(() => {});

  await eventually(() => shown(namespace, 'orders')).toBe('False DiskFull');
  await warned(namespace, 'orders', 'DiskFull');
  expect(await namespace.condition('orders', 'StorageReady')).toMatchObject({ status: 'False', reason: 'DiskFull' });
  const [, growUpTo] = /is reached.*spec\.storage\.growUpTo: (\w+)$/.exec(await messageOf(namespace, 'orders'))!;
  await namespace.edit('orders', { storage: { growUpTo } });
  await eventually(() => shown(namespace, 'orders')).toMatch(/^True /);
  await filling;
  await write(client, 'orders', ['again']);
});

test("a deleted guest's records are listed, found, expired and removed, and a host can come back", async () => {
  const namespace = await Namespace.make();
  const [host, guest] = [{ replicas: 1 }, { replicas: 1, hostedBy: 'orders' }];
  const specs = { orders: host, audit: guest, brief: { ...guest, retention: { time: '30s' } }, staying: guest };
  for (const [name, spec] of Object.entries(specs)) await namespace.apply(name, spec);
  for (const name of Object.keys(specs)) await namespace.settled(name);
  const client = await clientOf(namespace, 'orders');
  for (const name of Object.keys(specs)) await write(client, name, [name]);
  const onVolume = async () => {
    const { volumeMounts } = (await namespace.get('Pod', 'orders-0')).spec!.containers[0]!;
    const path = volumeMounts!.find(({ name }) => name === 'logtopic')!.mountPath;
    return (await namespace.kubectl('exec', 'orders-0', '--', 'ls', path)).match(/^[a-z]+(?=-0$)/gm);
  };
  const listed = async () => (await namespace.get('LogTopic', 'orders')).status!.retained?.map(({ topic }) => topic);

  await namespace.kubectl('delete', 'logtopic', 'audit', 'brief');
  await eventually(listed).toEqual(['audit', 'brief']);
  await eventually(() => shown(namespace, 'orders')).toBe('True RecordsRetained');
  expect(await onVolume()).toEqual(['audit', 'brief', 'orders', 'staying']);

  await eventually(() => namespace.names('LogPartition')).not.toContain('audit-0');
  await namespace.apply('audit', host);
  await eventually(() => shown(namespace, 'audit')).toBe('True RecordsElsewhere');
  await warned(namespace, 'audit', 'RecordsElsewhere');
  const own = await clientOf(namespace, 'audit');
  await write(own, 'audit', ['new']);
  await eventually(listed).toEqual(['audit']);
  await run('sh', ['-c', /kubectl annotate .*/.exec(await messageOf(namespace, 'audit'))![0]]);
  await eventually(listed).toBeUndefined();
  expect(await onVolume()).toEqual(['orders', 'staying']);
  expect(await read(own, 'audit')).toEqual(['new']);

  await namespace.kubectl('delete', 'logtopic', 'orders');
  await eventually(() => shown(namespace, 'staying')).toBe('True HostDeleted');
  await warned(namespace, 'staying', 'HostDeleted');
  await eventually(() => namespace.names('LogPartition')).not.toContain('orders-0');
  await namespace.apply('orders', host);
  await namespace.settled('orders');
  expect(await namespace.condition('orders', 'DeletionPending')).toMatchObject({ reason: 'RetentionResumes' });
  const { stdout } = await logtopic(['doctor', 'orders', '-n', namespace.name, '--json']);
  expect(JSON.parse(stdout), stdout).toMatchObject({ healthy: true, data: 'safe' });
  expect(await read(client, 'orders')).toEqual(['orders']);
});

test("when the working operator's node dies, another tells of it within a minute", async ({ skip, annotate }) => {
  const faults = ['LOGTOPIC_E2E_KILL_NODE', 'LOGTOPIC_E2E_START_NODE'] as const;
  skip(!faults.every((name) => process.env[name]), `it needs ${faults.join(', ')}`);
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3 });
  await namespace.settled('orders');
  const holder = await operator.kubectl('get', 'lease', 'logtopic-operator', '-o', 'jsonpath={.spec.holderIdentity}');
  const node = (await operator.pods()).find(({ metadata }) => holder.startsWith(`${metadata!.name}_`))!.spec!.nodeName!;
  const readyElsewhere = async () =>
    (await operator.pods()).filter(
      ({ spec, status }) => spec!.nodeName !== node && status?.containerStatuses?.[0]?.ready,
    ).length;
  expect(await readyElsewhere()).toBe(1);

  onTestFinished(async () => {
    await fault('LOGTOPIC_E2E_START_NODE', node);
    await run('kubectl', ['wait', '--for=condition=Ready', `node/${node}`, '--timeout=2m']);
  });
  await fault('LOGTOPIC_E2E_KILL_NODE', node);
  const killedAt = performance.now();
  const after = (what: string) => annotate(`${what} after ${Math.round((performance.now() - killedAt) / 1000)} s`);
  await eventually(() => namespace.kubectl('get', 'logtopic', 'orders'), 60_000).toContain('6/9');
  await after('The status had changed');
  await eventually(() => shown(namespace, 'orders')).toBe('True NodeDown');
  await after('It named the node');
  await eventually(readyElsewhere, 120_000).toBe(2);
  await after('A new operator pod was ready');
  expect(await messageOf(namespace, 'orders')).toContain(`is on node ${node}`);
  expect(await messageOf(namespace, 'orders')).toContain('kubectl logtopic replace orders-');
  await warned(namespace, 'orders', 'NodeDown');
  expect((await logtopic(['doctor', '-n', namespace.name])).stdout).toMatch(/BrokerDown.*\n.* is on node /);
});
