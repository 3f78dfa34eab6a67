import { randomBytes } from 'node:crypto';
import { beforeAll, expect, test } from 'vitest';
import { eventually, Namespace, operator, storageClass } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

test('records and group offsets outlive their topic and the chart', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 2 });
  await namespace.settled('orders');
  const { topicId } = (await namespace.get('LogTopic', 'orders')).status!;
  const first = await clientOf(namespace, 'orders');
  await write(first, 'orders', ['a', 'b']);
  expect(await read(first, 'orders', 'billing')).toEqual(['a', 'b']);
  await write(first, 'orders', ['c']);

  await namespace.kubectl('delete', 'logtopic', 'orders');
  await eventually(async () => [...(await namespace.names('Pod')), ...(await namespace.names('LogPartition'))]).toEqual(
    [],
  );
  await namespace.apply('orders', { partitions: 2 });
  await namespace.settled('orders');
  expect((await namespace.get('LogTopic', 'orders')).status?.topicId).toBe(topicId);
  const second = await clientOf(namespace, 'orders');
  expect(await read(second, 'orders', 'billing')).toEqual(['c']);

  const pods = await namespace.uids('Pod');
  await operator.uninstall();
  await write(second, 'orders', ['d']);
  await operator.install();
  await namespace.edit('orders', { partitions: 3 });
  await namespace.settled('orders');
  expect(await namespace.uids('Pod')).toEqual(pods);
  expect(await read(second, 'orders', 'billing')).toEqual(['d']);
  expect(await read(second, 'orders')).toEqual(['a', 'b', 'c', 'd']);
});

test('guests share their host, each is deleted as it said, and the volumes go only when all said so', async () => {
  const namespace = await Namespace.make();
  const guest = (onDelete: string) => ({ replicas: 1, hostedBy: 'host', storage: { onDelete } });
  const reason = async (name: string) => (await namespace.condition(name, 'Ready'))?.reason;
  await namespace.apply('kept', guest('retain'));
  await eventually(() => reason('kept')).toBe('HostNotFound');
  await namespace.apply('host', { replicas: 1, storage: { onDelete: 'delete' } });
  await namespace.settled('kept');
  const pods = await namespace.uids('Pod');
  await namespace.apply('chained', { replicas: 1, hostedBy: 'kept' });
  await namespace.apply('wiped', guest('delete'));
  await namespace.settled('wiped');
  await eventually(() => reason('chained')).toBe('HostIsGuest');
  const client = await clientOf(namespace, 'kept');
  for (const topic of ['host', 'kept', 'wiped']) await write(client, topic, [topic]);

  await namespace.kubectl('delete', 'logtopic', 'kept', 'wiped');
  await eventually(() => namespace.names('LogPartition')).toEqual(['host-0', 'host-offsets']);
  expect((await namespace.get('PersistentVolumeClaim', 'logtopic-host-0')).metadata?.ownerReferences).toBeUndefined();
  for (const name of ['kept', 'wiped']) await namespace.apply(name, guest('delete'));
  for (const name of ['kept', 'wiped']) await namespace.settled(name);
  const later = await clientOf(namespace, 'kept');
  expect([await read(later, 'kept'), await read(later, 'wiped')]).toEqual([['kept'], []]);

  await namespace.kubectl('delete', 'logtopic', 'host');
  await eventually(() => namespace.names('LogPartition')).toEqual(['host-offsets', 'kept-0', 'wiped-0']);
  await eventually(() => namespace.condition('kept', 'Degraded')).toMatchObject({ reason: 'HostDeleted' });
  expect(await read(later, 'kept')).toEqual(['kept']);
  expect(await namespace.uids('Pod')).toEqual(pods);
  await namespace.settled('kept');
  await namespace.kubectl('delete', 'logtopic', 'kept', 'wiped');
  await eventually(() => namespace.names('PersistentVolumeClaim')).toEqual([]);
});

test('a shorter retention says what it will delete, and waits until told to go ahead', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', { replicas: 1 });
  await namespace.settled('orders');
  const client = await clientOf(namespace, 'orders');
  await write(client, 'orders', ['precious']);
  await namespace.edit('orders', { retention: { time: '1s' } });
  await namespace.settled('orders');
  const described = await namespace.kubectl('describe', 'logtopic', 'orders');
  expect(described).toContain('deletes records older than 1s');
  expect((await namespace.get('LogPartition', 'orders-0')).spec.settings.retentionMs).toBe(7 * 86_400_000);
  expect(await read(client, 'orders')).toEqual(['precious']);

  await namespace.kubectl(.../kubectl (annotate .*)/.exec(described)![1]!.split(' '));
  await eventually(async () => (await client.describe('orders')).partitions[0]?.startOffset).toBe(1);
});

test('a filling volume grows up to its limit', async ({ skip }) => {
  const className = await storageClass(true);
  skip(!className, 'no storage class allows expansion');
  const namespace = await Namespace.make();
  await namespace.apply('orders', { replicas: 1, storage: { className, size: '200Mi', growUpTo: '256Mi' } });
  await namespace.settled('orders');
  const value = randomBytes(256 * 1024).toString('hex');
  await write(await clientOf(namespace, 'orders'), 'orders', Array<string>(330).fill(value));
  const capacity = async () =>
    (await namespace.get('PersistentVolumeClaim', 'logtopic-orders-0')).status?.capacity?.storage;
  await eventually(capacity).toBe('256Mi');
});

test('a volume that cannot grow says so, and its replacement has the new size', async ({ skip }) => {
  const className = await storageClass(false);
  skip(!className, 'every storage class allows expansion');
  const namespace = await Namespace.make();
  await namespace.apply('orders', { replicas: 2, storage: { className, size: '1Gi' } });
  await namespace.settled('orders');
  const [pods, sets] = [await namespace.uids('Pod'), await namespace.uids('StatefulSet')];
  const client = await clientOf(namespace, 'orders');
  await write(client, 'orders', ['kept']);
  await namespace.edit('orders', { storage: { size: '2Gi' } });
  await eventually(() => namespace.condition('orders', 'StorageReady')).toMatchObject({ reason: 'CannotExpand' });
  await namespace.settled('orders');
  expect(await namespace.uids('StatefulSet')).not.toEqual(sets);
  expect(await namespace.uids('Pod')).toEqual(pods);

  await namespace.kubectl('delete', 'pvc', 'logtopic-orders-1', '--wait=false');
  await namespace.kubectl('delete', 'pod', 'orders-1');
  await namespace.inSync(2);
  const claims = await namespace.list('PersistentVolumeClaim');
  expect(claims.map(({ status }) => status?.capacity?.storage)).toEqual(['1Gi', '2Gi']);
  expect(await read(client, 'orders')).toEqual(['kept']);
});
