import { expect, test } from 'vitest';
import { eventually, IMAGE, Namespace, operator } from './support/cluster.ts';
import { clientOf, read, Traffic, write } from './support/traffic.ts';

const { LOGTOPIC_E2E_PREVIOUS_IMAGE: PREVIOUS_IMAGE, LOGTOPIC_E2E_PREVIOUS_CHART: PREVIOUS_CHART } = process.env;

test('helm upgrade from the previous release loses nothing under load, and keeps offsets, tokens and volumes', async ({
  skip,
}) => {
  skip(!PREVIOUS_IMAGE || !PREVIOUS_CHART, 'it needs LOGTOPIC_E2E_PREVIOUS_IMAGE and LOGTOPIC_E2E_PREVIOUS_CHART');
  await operator.installChart(PREVIOUS_CHART!, PREVIOUS_IMAGE!);
  const namespace = await Namespace.make();
  const guest = { hostedBy: 'orders', retention: { time: '1d' } };
  await namespace.apply('orders', { partitions: 3 });
  await namespace.apply('audit', guest);
  await namespace.apply('gone', guest);
  for (const name of ['orders', 'audit', 'gone']) await namespace.settled(name);
  const images = async () => (await namespace.list('Pod')).map(({ spec }) => spec!.containers[0]!.image);
  expect(await images()).toEqual([PREVIOUS_IMAGE, PREVIOUS_IMAGE, PREVIOUS_IMAGE]);

  const client = await clientOf(namespace, 'orders');
  await write(client, 'audit', ['before']);
  expect(await read(client, 'audit', 'auditors')).toEqual(['before']);
  await write(client, 'gone', ['left behind']);
  await namespace.kubectl('delete', 'logtopic', 'gone');
  await eventually(() => namespace.names('LogPartition')).not.toContain('gone-0');
  const lasting = async () => ({
    volumes: await namespace.uids('PersistentVolumeClaim'),
    topicId: (await namespace.get('LogTopic', 'orders')).status!.topicId,
    connection: await namespace.secret('orders-connection'),
  });
  const before = await lasting();
  const traffic = new Traffic(client, 'orders', 3, 'billing');
  await traffic.flows();

  await operator.install();
  await eventually(images, 300_000).toEqual([IMAGE, IMAGE, IMAGE]);
  await namespace.settled('orders');
  await namespace.inSync(3);
  await traffic.finish();
  expect(await lasting()).toEqual(before);
  await write(client, 'audit', ['after']);
  expect(await read(client, 'audit', 'auditors')).toEqual(['after']);
  expect(await read(client, 'audit')).toEqual(['before', 'after']);

  // The previous release noted no retention for a deleted guest, so its records are listed and never expire.
  await eventually(async () => (await namespace.get('LogTopic', 'orders')).status?.retained).toEqual([
    { topic: 'gone', since: expect.any(String) },
  ]);
  await namespace.apply('gone', guest);
  await namespace.settled('gone');
  expect(await read(client, 'gone')).toEqual(['left behind']);
});
