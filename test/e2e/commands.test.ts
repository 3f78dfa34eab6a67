import { chmodSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { CLI, logtopic } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';
import { eventually, Namespace, operator, run } from './support/cluster.ts';

beforeAll(() => operator.install());

/** Puts the command on the PATH as npm does, for kubectl to find. */
function installPlugin() {
  const directory = tempDir();
  chmodSync(CLI, 0o755);
  symlinkSync(CLI, join(directory, 'kubectl-logtopic'));
  vi.stubEnv('PATH', `${directory}${delimiter}${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test('kubectl logtopic writes, reads, shows groups, backs up and restores, under tokens and TLS', async () => {
  installPlugin();
  const namespace = await Namespace.make();
  const plugin = (args: string[], input = '') => run('kubectl', ['logtopic', ...args, '-n', namespace.name], input);
  await namespace.apply('orders', { replicas: 1, access: { tls: { enabled: true } } });
  await namespace.apply('copy', { replicas: 1, hostedBy: 'orders' });
  for (const name of ['orders', 'copy']) await namespace.settled(name);

  await plugin(['produce', 'orders'], 'a\nb\nc\n');
  expect(await plugin(['consume', 'orders', '--group', 'billing', '--count', '2'])).toBe('a\nb\n');
  const backup = join(tempDir(), 'orders');
  const [described, groups] = await Promise.all([
    plugin(['describe', 'orders', '--json']),
    plugin(['groups', 'list']),
    plugin(['backup', 'orders', backup]),
  ]);
  expect(JSON.parse(described).partitions).toMatchObject([{ endOffset: 3 }]);
  expect(groups).toContain('billing');
  await plugin(['restore', backup, 'copy', '--shared-groups', 'move']);
  expect(await plugin(['consume', 'copy', '--group', 'billing', '--until-end'])).toBe('c\n');
  await expect(plugin(['consume', 'orders', '--until-end', '--token', 'forged'])).rejects.toThrow('The token');
});

test('the command line reaches a guest under TLS through the kubeconfig, plans an edit and names a fault', async () => {
  const namespace = await Namespace.make();
  const cli = (args: string[], input = '') => logtopic([...args, '-n', namespace.name], { input });
  const guest = { hostedBy: 'orders', partitions: 3 };
  await Promise.all([
    namespace.apply('orders', { access: { tls: { enabled: true } } }),
    namespace.apply('audit', guest),
  ]);
  await namespace.settled('audit');

  expect(await cli(['produce', 'audit'], 'a\nb\n')).toMatchObject({ code: 0 });
  const reading = cli(['consume', 'audit', '--count', '3', '--group', 'readers']);
  const healthy = await cli(['doctor', '--json']);
  expect(healthy.code, healthy.stdout + healthy.stderr).toBe(0);
  expect(JSON.parse(healthy.stdout)).toMatchObject({
    healthy: true,
    checked: { topics: 2, partitions: 4, brokers: 3 },
  });

  const shorter = { ...guest, retention: { time: '1m' } };
  const file = { apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name: 'audit' }, spec: shorter };
  const plan = await cli(['plan', '-f', '-', '--json'], JSON.stringify(file));
  expect(plan.code, plan.stderr).toBe(0);
  expect(JSON.parse(plan.stdout)).toMatchObject({
    edits: [{ field: 'spec.retention.time', to: '1m' }],
    restarts: [],
    deletes: [{ topic: 'audit', what: 'records older than 1m', expiredOffsets: 2 }],
  });

  await Promise.all([namespace.kubectl('delete', 'pod', 'orders-0'), namespace.apply('audit', shorter)]);
  expect(await cli(['produce', 'audit'], 'c\n')).toMatchObject({ code: 0 });
  expect((await reading).stdout.split('\n').sort().join('')).toBe('abc');

  await eventually(() => namespace.condition('audit', 'DeletionPending')).toMatchObject({ status: 'True' });
  const faulty = await cli(['doctor', 'audit']);
  expect(faulty).toMatchObject({ code: 1, stdout: expect.stringContaining('FAULT DeletionPending: topic audit') });
});
