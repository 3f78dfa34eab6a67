import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { logtopic } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';
import { eventually, IMAGE, Namespace, operator, OPERATOR_NAMESPACE, run, scrape, total } from './support/cluster.ts';
import { clientOf, forward, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

const sha256 = (bytes: Uint8Array) => createHash('sha256').update(bytes).digest('hex');

/** At least 100 MiB of the source text in node_modules, less the files with CRs or with lines too long for a record. */
function realText() {
  const parts: Buffer[] = [];
  let size = 0;
  for (const file of readdirSync('node_modules', { recursive: true, withFileTypes: true })) {
    if (!file.isFile() || !/\.([cm]?[jt]s|md|json|map|h|c)$/.test(file.name)) continue;
    const text = readFileSync(join(file.parentPath, file.name), 'utf8');
    if (/[\r\uFEFF]/.test(text) || text.split('\n').some((line) => line.length > 200_000)) continue;
    size += parts[parts.push(Buffer.from(`${text}\n`)) - 1]!.length;
    if (size >= 100 * 2 ** 20) return Buffer.concat(parts);
  }
  throw new Error(`node_modules has only ${size} bytes of text`);
}

test('a large text file comes back identical, also after its pod is deleted, and the metrics are well formed', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('lines', { replicas: 1 });
  const [file, text] = [join(tempDir(), 'input.txt'), realText()];
  writeFileSync(file, text);
  await namespace.kubectl('wait', '--for=condition=Ready', 'logtopic/lines', '--timeout=5m');
  expect(await namespace.kubectl('get', 'logtopics')).toMatch(/READY.*IN-SYNC.*\nlines +True .* 1\/1/);

  const env = await namespace.secret('lines-connection');
  const produced = await logtopic(['produce', 'lines', file, '--url', await forward(namespace, 'service/lines')], {
    env,
  });
  expect(produced).toMatchObject({ code: 0 });
  const consume = async () => {
    const url = await forward(namespace, 'service/lines');
    const { code, bytes, stderr } = await logtopic(['consume', 'lines', '--until-end', '--url', url], { env });
    expect(code, stderr).toBe(0);
    return sha256(bytes);
  };
  expect(await consume()).toBe(sha256(text));
  await eventually(() => namespace.condition('lines', 'WithinSpec')).toMatchObject({
    reason: 'WriteRateExceeded',
    message: expect.stringContaining('Set spec.traffic.writeRate: '),
  });
  await namespace.kubectl('delete', 'pod', 'lines-0');
  await namespace.inSync(1);
  expect(await consume()).toBe(sha256(text));

  for (const metrics of [await scrape(namespace.name, 'lines-0'), await operator.metrics()]) {
    expect(metrics).toContain('logtopic_');
    await run('promtool', ['check', 'metrics'], metrics);
  }
});

test('impossible specs are refused at apply, with the reason', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('guest', { partitions: 2, hostedBy: 'nobody' });
  const refusals: [string, object, string][] = [
    ['a', { replicas: 2, minInSync: 3 }, 'minInSync cannot be more than replicas'],
    ['a', { brokers: { count: 2 } }, 'brokers.count must be at least replicas'],
    ['a', { storage: { size: '2Gi', growUpTo: 1024 ** 3 } }, 'growUpTo must be at least size'],
    ['a', { maxBatchSize: '1Gi' }, 'must be a size from 1Ki to 16Mi'],
    ['a', { retention: { time: '7 days' } }, 'spec.retention.time'],
    ['a', { retention: { time: '0s' } }, 'must be longer than zero'],
    ['a', { retension: {} }, 'unknown field "spec.retension"'],
    ['a', { hostedBy: 'b', brokers: { count: 3 } }, 'set brokers on the host'],
    ['a', { hostedBy: 'b', storage: { size: '1Gi' } }, 'it can only set onDelete'],
    ['guest', { partitions: 1, hostedBy: 'nobody' }, 'partitions can only grow'],
    ['guest', { partitions: 2 }, 'hostedBy cannot change'],
  ];
  for (const [name, spec, reason] of refusals) await expect(namespace.apply(name, spec)).rejects.toThrow(reason);
  expect(await namespace.kubectl('explain', 'logtopic.spec.traffic.writeRate')).toContain('Bytes written a second');
});

test('awkward names work, and a topic that is invalid, stuck or in the way of another object harms no other', async () => {
  const namespace = await Namespace.make();
  const awkward = `9.${'long-'.repeat(14)}name`;
  await namespace.kubectl('create', 'service', 'clusterip', 'taken', '--tcp=80');
  const foreign = await namespace.get('Service', 'taken');
  await namespace.apply('taken', { replicas: 1 });
  await namespace.apply('invalid', { brokers: { failoverTimeout: '1ms' } });
  await namespace.apply('stuck', { replicas: 1, storage: { className: 'no-such-class' } });
  await namespace.apply(awkward, { replicas: 1 });

  await namespace.settled(awkward);
  const client = await clientOf(namespace, awkward);
  await write(client, awkward, ['hello']);
  expect(await read(client, awkward)).toEqual(['hello']);
  const why = async (name: string) => {
    const { status, reason, message } = (await namespace.condition(name, 'Ready')) ?? {};
    return `${status} ${reason}: ${message}`;
  };
  await eventually(() => why('taken')).toMatch(/^False NameConflict: Service taken already exists/);
  await eventually(() => why('invalid')).toMatch(/^False InvalidSpec: spec.brokers.failoverTimeout: 1ms is too small/);
  await eventually(() => why('stuck')).toMatch(/^False Starting: .*pod stuck-0 cannot be scheduled/);
  expect(await namespace.get('Service', 'taken')).toEqual(foreign);
  expect(await namespace.kubectl('get', 'events', '--field-selector=reason=InvalidSpec')).toContain('logtopic/invalid');
});

test('a steady topic costs no write or restart, whichever operator looks at it, and survives losing all pods', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3 });
  await namespace.settled('orders');
  const nodes = (await namespace.list('Pod')).map(({ spec }) => spec?.nodeName);
  expect(new Set(nodes).size).toBe(3);
  expect(await namespace.kubectl('get', 'logpartition', 'orders-0')).toMatch(/LEADER +IN-SYNC.*\n.* [012] +0,1,2 /);
  const may = (...what: string[]) =>
    namespace.kubectl('auth', 'can-i', `--as=system:serviceaccount:${namespace.name}:orders-brokers`, ...what).then(
      () => true,
      () => false,
    );
  expect(await may('update', 'logpartitions/orders-0', '--subresource=status')).toBe(true);
  expect(await may('update', 'logpartitions/other-0', '--subresource=status')).toBe(false);
  expect(await may('update', 'logpartitions/orders-0')).toBe(false);
  expect(await may('get', 'secrets')).toBe(false);

  // A new operator, for this namespace only and with a standby, finds nothing to write.
  const pods = await namespace.uids('Pod');
  await eventually(async () => (await namespace.get('LogTopic', 'orders')).status?.observed?.writeRate).toBe('0');
  await operator.install(IMAGE, `watchNamespaces={${namespace.name}}`, 'replicaCount=2');
  await eventually(async () => (await operator.pods()).length).toBe(2);
  await eventually(async () => total(await operator.metrics(), 'logtopic_operator_reconciles_total')).toBeGreaterThan(
    1,
  );
  expect(total(await operator.metrics(), 'logtopic_operator_writes_total')).toBe(0);
  const standing = await Promise.all(
    (await operator.pods()).map(({ metadata }) => scrape(OPERATOR_NAMESPACE, metadata!.name!)),
  );
  expect(standing.map((metrics) => total(metrics, 'logtopic_operator_leader')).sort()).toEqual([0, 1]);
  expect(await namespace.uids('Pod')).toEqual(pods);

  const client = await clientOf(namespace, 'orders');
  await write(client, 'orders', ['kept']);
  await namespace.kubectl(
    'delete',
    'service/orders-brokers',
    'logpartition/orders-0',
    'pod/orders-0',
    'pod/orders-1',
    'pod/orders-2',
  );
  await eventually(() => namespace.names('LogPartition')).toContain('orders-0');
  await namespace.inSync(3);
  expect(await read(client, 'orders')).toEqual(['kept']);
  expect((await namespace.list('Pod')).map(({ status }) => status?.containerStatuses?.[0]?.restartCount)).toEqual([
    0, 0, 0,
  ]);
});
