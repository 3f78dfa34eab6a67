import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { parse } from 'yaml';
import { absentOn, KubeApi } from '../../../kube/api.ts';
import { KubeClient } from '../../../kube/client.ts';
import { pathOf } from '../../../kube/kinds.ts';
import type { LogTopic } from '../../../kube/kinds.ts';
import { signInByFileOrPod } from '../../../kube/kubeconfig/sign-in.ts';
import { inParallel } from '../../../operator/run/writer.ts';
import { CLI } from '../../broker.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { residentMiB } from '../../resident.ts';
import { Server } from '../../server.ts';

const RESYNC_SECONDS = 5;
const IDLE_MS = 5_000;
const LIMIT_MS = 15 * 60_000;

const manifest = (name: string, spec: object): object => ({
  apiVersion: 'logtopic.dev/v1',
  kind: 'LogTopic',
  metadata: { name },
  spec,
});

async function until(condition: () => boolean | Promise<boolean>, everyMs: number): Promise<void> {
  for (const deadline = performance.now() + LIMIT_MS; !(await condition()); await delay(everyMs)) {
    if (performance.now() > deadline) throw new Error('The operator did not finish in time');
  }
}

async function installDefinitions(kube: KubeClient): Promise<void> {
  for (const plural of ['logtopics', 'logpartitions']) {
    const body: unknown = parse(readFileSync(new URL(`../../../crds/${plural}.yaml`, import.meta.url), 'utf8'));
    await kube.api
      .call('POST', '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', { body })
      .catch(absentOn(409));
  }
  await until(
    () =>
      kube.list('LogPartition').then(
        () => true,
        () => false,
      ),
    200,
  );
}

async function reconcile(
  bench: Bench,
  api: KubeApi,
  kubeconfig: string,
  count: number,
): Promise<{ seconds: number; writes: number }> {
  const namespace = `logtopic-bench-${randomBytes(3).toString('hex')}`;
  const kube = new KubeClient(api, namespace);
  const root = `/api/v1/namespaces/${namespace}`;
  await api.call('POST', '/api/v1/namespaces', { body: { metadata: { name: namespace } } });
  bench.defer(async () => {
    for (const kind of ['LogTopic', 'StatefulSet', 'LogPartition', 'Service'] as const) {
      await api.call('DELETE', pathOf(kind, namespace), { timeoutMs: LIMIT_MS });
    }
    await api.call('DELETE', root);
  });
  // Where controllers run, they would otherwise trickle out pods and claims for many minutes, and nothing would rest.
  const hard = { pods: '0', persistentvolumeclaims: '0' };
  await api.call('POST', `${root}/resourcequotas`, { body: { metadata: { name: 'no-pods' }, spec: { hard } } });
  const names = Array.from({ length: count }, (_, index) => `topic${index}`);
  await inParallel(names, (name) => kube.create('LogTopic', manifest(name, {})));

  // A topic shows its replicas once its objects exist and a later pass has seen them.
  const done = new Set<string>();
  const changed = ({ metadata, status }: LogTopic): unknown => status?.observed && done.add(metadata.name);
  const stop = new AbortController();
  bench.defer(() => stop.abort());
  const listed = (topics: LogTopic[]): void => topics.forEach(changed);
  void kube.watch('LogTopic', { signal: stop.signal, listed, changed, removed() {}, failed: console.error });

  const flags = [`--kubeconfig=${kubeconfig}`, `--watch-namespace=${namespace}`, `--resync=${RESYNC_SECONDS}s`];
  const server = new Server(bench, process.execPath, [
    CLI,
    'operator',
    '--broker-image=logtopic',
    '--metrics-port=0',
    ...flags,
  ]);
  const [, port] = await server.printed(/"port":(\d+)[^]*"reconciling"/);
  const seconds = await timed(() => until(() => done.size === count, 20));
  if ((await kube.list('StatefulSet', {}, { timeoutMs: LIMIT_MS })).length !== count)
    throw new Error('Some StatefulSets were not made');

  const total = async (name: string): Promise<number> => {
    const lines = (await (await fetch(`http://127.0.0.1:${port}/metrics`)).text()).split('\n');
    return lines
      .filter((line) => line.startsWith(`logtopic_operator_${name}{`))
      .reduce((sum, line) => sum + Number(line.split(' ')[1]), 0);
  };
  const afterPasses = async (passes: number): Promise<number> => {
    const from = await total('reconciles_total');
    await until(async () => (await total('reconciles_total')) >= from + passes * count, 500);
    return total('writes_total');
  };
  const before = await afterPasses(2);
  return { seconds, writes: (await afterPasses(3)) - before };
}

async function measureReconciling(bench: Bench): Promise<void> {
  const kubeconfig = process.env.KUBECONFIG;
  if (!kubeconfig) return bench.note('Reconciling was SKIPPED: set KUBECONFIG to an API server with no nodes.');
  const api = new KubeApi(signInByFileOrPod(kubeconfig));
  bench.defer(() => api.close());
  const kube = new KubeClient(api);
  if ((await kube.list('Node')).some(({ spec }) => !spec?.unschedulable)) {
    return bench.note('Reconciling was SKIPPED: the cluster of KUBECONFIG has nodes that are not cordoned.');
  }
  await installDefinitions(kube);
  const few = bench.size({ full: 50, quick: 10, smoke: 2 });
  const sides = {
    few: () => reconcile(bench, api, kubeconfig, few),
    many: () => reconcile(bench, api, kubeconfig, few * 10),
  };
  const result = await bench.compare(sides, bench.size({ full: 3, quick: 1, smoke: 1 }));
  bench.figure(`Reconciling ${few} LogTopics`, 's', result.few.seconds);
  bench.figure(`Reconciling ${few * 10} LogTopics`, 's', result.many.seconds);
  bench.figure(`Writes during three passes over ${few * 10} steady LogTopics`, 'writes', result.many.writes);
  bench.target(`Time to reconcile ${few * 10} LogTopics, against ${few}`, result.many.seconds, result.few.seconds, {
    atMost: 12,
  });
  bench.target(
    'Writes at rest, for each LogTopic',
    result.many.writes,
    result.many.writes.map(() => few * 10),
    { atMost: 0 },
  );
  bench.note(
    'Reconciling is timed from when a new operator has listed the topics until each has its objects and its status.',
  );
}

/** The resident memory of three idle brokers together. */
async function idleMemory(bench: Bench, guests: number): Promise<{ mib: number }> {
  const directory = await bench.directory();
  const file = join(directory, 'topics.yaml');
  const topics = [
    manifest('host', {}),
    ...Array.from({ length: guests }, (_, i) => manifest(`guest${i}`, { hostedBy: 'host' })),
  ];
  writeFileSync(file, topics.map((topic) => JSON.stringify(topic)).join('\n---\n'));
  const args = [CLI, 'serve', '--file', file, '--data', join(directory, 'data'), '--port', '0', '--brokers', '3'];
  const server = new Server(bench, process.execPath, args, { LOGTOPIC_LOG_LEVEL: 'error' });
  bench.defer(() => server.stop());
  const { input } = await server.printed(/ready at /);
  await delay(bench.size({ full: IDLE_MS, quick: 1000, smoke: 0 }));
  const pids = [...input.matchAll(/ pid (\d+) /g)].map(([, pid]) => Number(pid));
  if (pids.length !== 3) throw new Error(`Expected three brokers:\n${input}`);
  return { mib: residentMiB(pids) };
}

export const scenario: Scenario = {
  title: 'Many topics',
  async run(bench) {
    const guests = bench.size({ full: 100, quick: 100, smoke: 3 });
    const { one, many } = await bench.compare({
      one: () => idleMemory(bench, 0),
      many: () => idleMemory(bench, guests),
    });
    bench.figure('Idle memory of three brokers with one topic', 'MiB', one.mib);
    bench.figure(`Idle memory of three brokers with ${guests} guests`, 'MiB', many.mib);
    bench.target(`Idle memory with ${guests} guest topics, against one topic`, many.mib, one.mib, { atMost: 2 });
    bench.note('Memory is that of local brokers, with three replicas of each topic.');
    await measureReconciling(bench);
  },
};
