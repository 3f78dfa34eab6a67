import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventually, fault, IMAGE, Namespace, operator } from './support/cluster.ts';
import { clientOf, Traffic } from './support/traffic.ts';

beforeAll(() => operator.install());

const FAULTS = ['KILL_NODE', 'START_NODE', 'CUT_NODE', 'HEAL_NODE'].map((name) => `LOGTOPIC_E2E_${name}`);

test('with no operator, nothing is lost when the leader loses its pod, its node, its network or its volume', async ({
  skip,
}) => {
  skip(!FAULTS.every((name) => process.env[name]), `it needs ${FAULTS.join(', ')}`);
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3 });
  await namespace.settled('orders');
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 3);
  await operator.install(IMAGE, 'replicaCount=0');
  await eventually(() => operator.pods()).toEqual([]);

  const statusOf = async () => (await namespace.get('LogPartition', 'orders-0')).status!;
  /** Writes must go on under another leader before anything is mended. */
  const survives = async (harm: (pod: string, node: string) => Promise<unknown>, mend?: string) => {
    await traffic.flows();
    const { leader, epoch } = await statusOf();
    const node = (await namespace.get('Pod', `orders-${leader}`)).spec!.nodeName!;
    let mended: Promise<void> | undefined;
    const heal = () => (mended ??= mend ? fault(mend, node) : Promise.resolve());
    onTestFinished(heal);
    await harm(`orders-${leader}`, node);
    await eventually(async () => (await statusOf()).epoch).toBeGreaterThan(epoch);
    await traffic.flows();
    if (mend) expect((await statusOf()).leader).not.toBe(leader);
    await heal();
    await namespace.inSync(3);
    await eventually(async () => (await statusOf()).leader).toBe(leader);
  };

  await survives((pod) => namespace.kubectl('delete', 'pod', pod, '--grace-period=0', '--force'));
  await survives(async (_, node) => {
    await fault('LOGTOPIC_E2E_KILL_NODE', node);
    // The Service still sends a third of all connections to the dead node.
    const newcomers = process.env.LOGTOPIC_E2E_DIRECT ? 20 : 0;
    for (let i = 0; i < newcomers; i++)
      expect(await (await clientOf(namespace, 'orders')).topics()).toContain('orders');
  }, 'LOGTOPIC_E2E_START_NODE');
  await survives((_, node) => fault('LOGTOPIC_E2E_CUT_NODE', node), 'LOGTOPIC_E2E_HEAL_NODE');
  const volumes = await namespace.uids('PersistentVolumeClaim');
  await survives(async (pod) => {
    await namespace.kubectl('delete', 'pvc', `logtopic-${pod}`, '--wait=false');
    await namespace.kubectl('delete', 'pod', pod);
  });
  expect((await namespace.uids('PersistentVolumeClaim')).filter((uid) => !volumes.includes(uid))).toHaveLength(1);
  await traffic.finish();

  // Nobody has kept the status up to date, and it says so until an operator is back.
  const row = () => namespace.kubectl('get', 'logtopic', 'orders', '--no-headers');
  await eventually(row).toMatch(/ Stale /);
  expect(await row()).not.toContain('9/9');
  await operator.install();
  await eventually(row).toContain('9/9');
  expect(await row()).not.toContain('Stale');
});
