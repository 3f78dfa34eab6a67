import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import { eventually, fault, Namespace, operator, workerNodes } from './support/cluster.ts';
import { clientOf, read, Traffic } from './support/traffic.ts';

beforeAll(() => operator.install());

const NEEDS = ['CUT_API', 'HEAL_NODE', 'KILL_CONTAINER', 'DIRECT'].map((name) => `LOGTOPIC_E2E_${name}`);

test('with the API cut, writes resume and nothing is lost as each broker is killed in turn', async ({ skip }) => {
  skip(!NEEDS.every((name) => process.env[name]), `it needs ${NEEDS.join(', ')}`);
  const namespace = await Namespace.make();
  await namespace.kubectl('create', 'serviceaccount', 'reader');
  const access = { tls: { enabled: true }, grants: [{ serviceAccount: 'reader', can: ['consume'] }] };
  await namespace.apply('orders', { partitions: 3, access });
  await namespace.settled('orders');
  const { LOGTOPIC_URL: url, LOGTOPIC_CA: ca } = await namespace.secret('orders-connection');
  const { audience } = (await namespace.get('LogTopic', 'orders')).status!;
  const token = (await namespace.kubectl('create', 'token', 'reader', `--audience=${audience}`)).trim();
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 3, 'billing');
  await traffic.flows();
  const pods = await namespace.list('Pod');
  const nodes = await workerNodes();

  const heal = async () => {
    for (const node of nodes) await fault('LOGTOPIC_E2E_HEAL_NODE', node);
  };
  onTestFinished(heal);
  for (const node of nodes) await fault('LOGTOPIC_E2E_CUT_API', node);
  const statuses = async () => (await namespace.list('LogPartition')).map(({ status }) => status!);
  const before = await statuses();
  for (const { status } of pods) {
    const container = status!.containerStatuses![0]!.containerID!.split('//')[1]!;
    await fault('LOGTOPIC_E2E_KILL_CONTAINER', container);
    // Nobody can be dropped from the ISR, so records flow only once the broker is back.
    await traffic.flows();
  }
  const reader = connect({ url, token, tls: { ca } });
  onTestFinished(() => reader.close());
  expect(await read(reader, 'orders')).not.toEqual([]);
  expect(await statuses()).toEqual(before);

  await heal();
  await eventually(async () => (await statuses()).every(({ epoch }, i) => epoch > before[i]!.epoch)).toBe(true);
  const restarts = async () =>
    (await namespace.list('Pod')).map((pod) => pod.status!.containerStatuses![0]!.restartCount);
  await eventually(restarts).toEqual([1, 1, 1]);
  await namespace.inSync(3);
  await traffic.finish();
});
