import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { logtopic } from '../support/cli.ts';
import { eventually, Namespace, operator, run, storageClass, workerNodes } from './support/cluster.ts';
import { clientOf, read, Traffic, write } from './support/traffic.ts';

beforeAll(() => operator.install());

const requests = async (namespace: Namespace) =>
  (await namespace.list('PersistentVolumeClaim')).map(({ spec }) => spec?.resources?.requests?.storage);

test("a guest beyond its host's limit is held and grows nothing, and a failing resize draws no advice to replace", async ({
  skip,
}) => {
  const className = await storageClass(true);
  skip(!className, 'no storage class allows expansion');
  const namespace = await Namespace.make();
  const topic = { replicas: 1, retention: { time: '1h' } };
  await namespace.apply('host', { ...topic, storage: { className, guestLimit: '2Gi' } });
  await namespace.apply('small', { ...topic, hostedBy: 'host' });
  for (const name of ['host', 'small']) await namespace.settled(name);
  const before = await requests(namespace);
  const client = await clientOf(namespace, 'small');
  await write(client, 'small', ['a']);

  // 4 GiB each: too little for the delay of a large growth to be what holds them.
  const traffic = { writeRate: '1Mi' };
  await namespace.apply('large', { ...topic, hostedBy: 'host', traffic });
  await namespace.edit('small', { traffic });
  const held = { reason: 'GuestLimitExceeded', message: expect.stringContaining('storage.guestLimit of host (2Gi)') };
  for (const name of ['large', 'small']) {
    await eventually(() => namespace.condition(name, 'Progressing')).toMatchObject(held);
  }
  await write(client, 'small', ['b']);
  expect(await read(client, 'small')).toEqual(['a', 'b']);
  expect(await namespace.names('LogPartition')).not.toContain('large-0');
  expect(await requests(namespace)).toEqual(before);

  // As a storage driver reports it.
  const conditions = [{ type: 'ControllerResizeError', status: 'True', message: 'quota exhausted' }];
  const status = JSON.stringify({ status: { conditions } });
  await namespace.kubectl('patch', 'pvc', 'logtopic-host-0', '--subresource=status', '--type=merge', '-p', status);
  await eventually(() => namespace.condition('host', 'StorageReady')).toMatchObject({
    reason: 'ResizeFailed',
    message: expect.stringMatching(/^(?!.*replace).*quota exhausted/),
  });
});

test('the replace commands that the status gives separate replicas and resize volumes, under load', async ({
  skip,
}) => {
  skip(!process.env.LOGTOPIC_E2E_LONG, 'it takes over a minute, so it needs LOGTOPIC_E2E_LONG');
  const [className, nodes] = [await storageClass(false), await workerNodes()];
  skip(!className || nodes.length !== 3, 'it needs three nodes, and a storage class that does not allow expansion');
  const namespace = await Namespace.make();
  const follow = async (type: string, reason: string) => {
    await eventually(() => namespace.condition('orders', type)).toMatchObject({ reason });
    const { message } = (await namespace.condition('orders', type))!;
    const result = await logtopic(/kubectl logtopic (replace .*)/.exec(message)![1]!.split(' '));
    expect(result.code, result.stderr).toBe(0);
    await namespace.settled('orders');
  };
  const uncordon = async () => void (await run('kubectl', ['uncordon', nodes[0]!]));
  onTestFinished(uncordon);
  await run('kubectl', ['cordon', nodes[0]!]);
  await namespace.apply('orders', { storage: { className, size: '1Gi' } });
  await namespace.settled('orders');
  await uncordon();
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 1);

  await follow('Spread', 'SharedNode');
  expect((await namespace.list('Pod')).map(({ spec }) => spec?.nodeName).sort()).toEqual(nodes);
  await eventually(() => namespace.condition('orders', 'Spread')).toMatchObject({ status: 'True' });

  await namespace.edit('orders', { storage: { size: '2Gi' } });
  await follow('StorageReady', 'CannotExpand');
  const claims = await namespace.list('PersistentVolumeClaim');
  expect(claims.map(({ status }) => status?.capacity?.storage)).toEqual(['2Gi', '2Gi', '2Gi']);
  await traffic.finish();
});
