import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../kube/kinds.ts';
import type { Objects } from '../../kube/kinds.ts';
import { listAndWatch } from '../../kube/watch.ts';
import { api, eventually, IMAGE, Namespace, operator, run, storageClass, workerNodes } from './support/cluster.ts';
import { clientOf, Traffic } from './support/traffic.ts';

beforeAll(() => operator.install());

/** Another name for the same image is a new image to the operator. */
const NEXT_IMAGE = process.env.LOGTOPIC_E2E_NEXT_IMAGE ?? `docker.io/library/${IMAGE}`;

/** Counts the most of brokers 0 to 2 that were ever stopping or gone at one time. */
function watchDisruption(namespace: Namespace) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const down = new Set<string>();
  const seen = { most: 0 };
  const note = ({ metadata, status }: Objects['Pod'], gone = false) => {
    if (!/-[012]$/.test(metadata!.name!)) return;
    if (gone || metadata?.deletionTimestamp || status?.phase !== 'Running') down.add(metadata!.name!);
    else down.delete(metadata!.name!);
    seen.most = Math.max(seen.most, down.size);
  };
  void listAndWatch<Objects['Pod']>({
    api,
    path: pathOf('Pod', namespace.name),
    signal: stop.signal,
    listed: (pods) => pods.forEach((pod) => note(pod)),
    changed: (pod) => note(pod),
    removed: (pod) => note(pod, true),
    failed: console.error,
  });
  return seen;
}

test('a producer and a group see no error, loss or repeat through every kind of change', async ({ annotate }) => {
  const namespace = await Namespace.make();
  const className = await storageClass(true);
  await namespace.apply('orders', { partitions: 4, retention: { time: '1d' }, storage: { className } });
  await namespace.settled('orders');
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 4, 'billing');
  const disruption = watchDisruption(namespace);
  const containers = async () => (await namespace.list('Pod')).map(({ spec }) => spec!.containers[0]!);
  const settled = async () => {
    await namespace.settled('orders');
    await traffic.flows();
  };
  const holders = async () => {
    const brokers = (await namespace.list('LogPartition')).flatMap(({ spec }) =>
      spec.replicas.map(({ broker }) => broker),
    );
    return [...new Set(brokers)].sort();
  };

  // More memory, with the operator killed after the first pod.
  const first = await namespace.uids('Pod');
  await namespace.edit('orders', { traffic: { cacheWindow: '5h' } });
  await eventually(() => namespace.uids('Pod')).not.toEqual(first);
  await operator.kubectl('delete', 'pods', '--all', '--grace-period=0', '--force');
  await settled();
  expect((await containers()).map(({ resources }) => resources?.requests?.memory)).toEqual(['640Mi', '640Mi', '640Mi']);

  await operator.install(NEXT_IMAGE);
  await eventually(async () => (await containers()).map(({ image }) => image)).toEqual([
    NEXT_IMAGE,
    NEXT_IMAGE,
    NEXT_IMAGE,
  ]);
  await settled();

  const rolled = await namespace.uids('Pod');
  if (className) {
    await namespace.edit('orders', { retention: { time: '7d' } });
    await settled();
    const claims = await namespace.list('PersistentVolumeClaim');
    expect(claims.map(({ status }) => status?.capacity?.storage)).toEqual(['8Gi', '8Gi', '8Gi']);
  } else {
    await annotate('No storage class allows expansion, so volume growth was left out.');
  }

  await namespace.kubectl('scale', 'logtopic', 'orders', '--replicas=5');
  await settled();
  expect(await holders()).toEqual([0, 1, 2, 3, 4]);
  expect(await namespace.condition('orders', 'Spread')).toMatchObject({ status: 'True' });
  await namespace.kubectl('scale', 'logtopic', 'orders', '--replicas=3');
  await settled();
  expect(await holders()).toEqual([0, 1, 2]);
  expect(await namespace.uids('Pod')).toEqual(rolled);

  await namespace.edit('orders', { partitions: 6 });
  await settled();
  traffic.partitions = 6;
  await traffic.flows();

  // Each drain starts the moment the node before it is back: only the disruption budget holds it off.
  for (const node of await workerNodes()) {
    onTestFinished(async () => void (await run('kubectl', ['uncordon', node])));
    await run('kubectl', ['drain', node, '--ignore-daemonsets', '--delete-emptydir-data', '--timeout=4m']);
    await traffic.flows();
    await run('kubectl', ['uncordon', node]);
  }
  await namespace.inSync(3);
  await settled();
  await traffic.finish();
  expect(disruption.most).toBe(1);
  await eventually(async () => (await namespace.get('LogTopic', 'orders')).status?.observed).toMatchObject({
    inSync: '18/18',
    worstLagGroup: 'billing',
  });
});

test('a bad image stops the roll at one pod, and correcting the spec ends it', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', {});
  await namespace.settled('orders');
  const before = await namespace.uids('Pod');
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 1);

  // It names no registry that could be asked: the name itself is not valid.
  await namespace.edit('orders', { brokers: { image: 'NOT-AN-IMAGE' } });
  await eventually(async () => (await namespace.condition('orders', 'Progressing'))?.message).toMatch(
    /2 of 3 pods are out of date. Waiting, because pod orders-2 is not running \(InvalidImageName/,
  );
  await traffic.flows();
  await eventually(() => namespace.condition('orders', 'Ready')).toMatchObject({ status: 'True' });
  await namespace.edit('orders', { brokers: { image: null } });
  await namespace.settled('orders');
  expect((await namespace.uids('Pod')).slice(0, 2)).toEqual(before.slice(0, 2));
  await traffic.finish();
});
