import { beforeAll, expect, test } from 'vitest';
import { logtopic } from '../support/cli.ts';
import { eventually, Namespace, operator } from './support/cluster.ts';

beforeAll(() => operator.install());

test('the command line reaches a guest under TLS through the kubeconfig, plans an edit and names a fault', async () => {
  const namespace = await Namespace.make();
  const run = (args: string[], input = '') => logtopic([...args, '-n', namespace.name], { input });
  const guest = { hostedBy: 'orders', partitions: 3 };
  await Promise.all([namespace.apply('orders', { access: { tls: { enabled: true } } }), namespace.apply('audit', guest)]);
  await namespace.settled('audit');

  expect(await run(['produce', 'audit'], 'a\nb\n')).toMatchObject({ code: 0 });
  const reading = run(['consume', 'audit', '--count', '3', '--group', 'readers']);
  const described = await run(['describe', 'audit', '--json']);
  expect(JSON.parse(described.stdout).partitions).toHaveLength(3);
  const healthy = await run(['doctor', '--json']);
  expect(JSON.parse(healthy.stdout)).toMatchObject({
    healthy: true,
    checked: { topics: 2, partitions: 4, brokers: 3 },
  });

  const shorter = { ...guest, retention: { time: '1m' } };
  const file = { apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name: 'audit' }, spec: shorter };
  const plan = await run(['plan', '-f', '-', '--json'], JSON.stringify(file));
  expect(JSON.parse(plan.stdout)).toMatchObject({
    edits: [{ field: 'spec.retention.time', to: '1m' }],
    restarts: [],
    deletes: [{ topic: 'audit', what: 'records older than 1m', expiredOffsets: 2 }],
  });

  await Promise.all([namespace.kubectl('delete', 'pod', 'orders-0'), namespace.apply('audit', shorter)]);
  expect(await run(['produce', 'audit'], 'c\n')).toMatchObject({ code: 0 });
  expect((await reading).stdout.split('\n').sort().join('')).toBe('abc');

  await eventually(() => namespace.condition('audit', 'DeletionPending')).toMatchObject({ status: 'True' });
  const faulty = await run(['doctor', 'audit']);
  expect(faulty).toMatchObject({ code: 1, stdout: expect.stringContaining('FAULT DeletionPending: topic audit') });
});
