import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { expect, onTestFailed, onTestFinished, vi } from 'vitest';
import { KubeApi, statusOf } from '../../../kube/api.ts';
import { entriesOf } from '../../../kube/fields.ts';
import { pathOf } from '../../../kube/kinds.ts';
import type { Kind, Objects } from '../../../kube/kinds.ts';
import { signInByFileOrPod } from '../../../kube/kubeconfig/sign-in.ts';

const { KUBECONFIG, LOGTOPIC_E2E_IMAGE } = process.env;
if (!KUBECONFIG || !LOGTOPIC_E2E_IMAGE) throw new Error('Run the cluster tests with: npm run test:e2e');

export const IMAGE = LOGTOPIC_E2E_IMAGE;
export const OPERATOR_NAMESPACE = 'logtopic-e2e';
export const api = new KubeApi(signInByFileOrPod(KUBECONFIG));

/** Gives standard output. */
export function run(program: string, args: string[], input?: string) {
  return new Promise<string>((resolve, reject) => {
    const child = execFile(program, args, { maxBuffer: 64 * 1024 * 1024 }, (error, stdout) => {
      if (error) reject(new Error(`${error.message}${stdout}`));
      else resolve(stdout);
    });
    child.stdin?.on('error', () => {}).end(input);
  });
}

export function eventually<T>(read: () => T | Promise<T>, timeout = 180_000) {
  return expect.poll(read, { timeout, interval: 400 });
}

export async function list<K extends Kind>(kind: K, namespace?: string) {
  return (await api.call<{ items: Objects[K][] }>('GET', pathOf(kind, namespace))).items;
}

/** A namespace in which only pods of the `restricted` Pod Security level can run. */
async function makeNamespace(name: string) {
  const body = { metadata: { name, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } } };
  await api.call('POST', '/api/v1/namespaces', { body }).catch((error: unknown) => {
    if (statusOf(error) !== 409) throw error;
  });
}

export const operator = {
  kubectl: (...args: string[]) => run('kubectl', ['-n', OPERATOR_NAMESPACE, ...args]),
  pods: () => list('Pod', OPERATOR_NAMESPACE),

  install: (image = IMAGE, ...values: string[]) => operator.installChart('charts/logtopic', image, ...values),

  async installChart(chart: string, image: string, ...values: string[]) {
    await makeNamespace(OPERATOR_NAMESPACE);
    const [, repository, tag] = /^(.*):([^:/]+)$/.exec(image)!;
    const settings = [`image.repository=${repository}`, `image.tag=${tag}`, ...values].flatMap((one) => ['--set', one]);
    await run('helm', ['upgrade', '--install', 'logtopic', chart, '-n', OPERATOR_NAMESPACE, '--wait', ...settings]);
    // An operator on its way out could still make the next test's topic, from its own settings.
    await operator.kubectl('rollout', 'status', 'deploy/logtopic-operator', '--timeout=3m');
    const noneLeaving = async () => (await operator.pods()).every((pod) => !pod.metadata?.deletionTimestamp);
    await vi.waitUntil(noneLeaving, { timeout: 180_000, interval: 400 });
  },

  uninstall: () => run('helm', ['uninstall', 'logtopic', '-n', OPERATOR_NAMESPACE, '--wait']),

  /** Those of the pod that holds the lease. */
  async metrics() {
    const holder = await operator.kubectl('get', 'lease', 'logtopic-operator', '-o', 'jsonpath={.spec.holderIdentity}');
    return scrape(OPERATOR_NAMESPACE, holder.split('_')[0]!);
  },
};

export async function scrape(namespace: string, pod: string) {
  const script = "fetch('http://127.0.0.1:9481/metrics').then((r) => r.text()).then((t) => process.stdout.write(t))";
  return run('kubectl', ['-n', namespace, 'exec', pod, '--', 'node', '-e', script]);
}

/** The sum of a metric's series. */
export function total(metrics: string, name: string) {
  const series = metrics.split('\n').filter((line) => line.split(/[{ ]/)[0] === name);
  return series.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

/** A namespace for the running test. If the test fails, its state and logs are printed. */
export class Namespace {
  readonly name: string;

  private constructor(name: string) {
    this.name = name;
  }

  static async make(name = `logtopic-e2e-${randomBytes(3).toString('hex')}`) {
    const namespace = new Namespace(name);
    await makeNamespace(namespace.name);
    let state = '';
    onTestFailed(() => console.log(state));
    onTestFinished(async ({ task }) => {
      if (task.result?.state === 'fail') state = await namespace.#describe();
      await api.call('DELETE', pathOf('LogTopic', namespace.name));
      await api.call('DELETE', `/api/v1/namespaces/${namespace.name}`).catch((error: unknown) => {
        if (statusOf(error) !== 404) throw error;
      });
    });
    return namespace;
  }

  kubectl(...args: string[]) {
    return run('kubectl', ['-n', this.name, ...args]);
  }

  apply(name: string, spec: object) {
    const manifest = { apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name }, spec };
    return run('kubectl', ['-n', this.name, 'apply', '-f', '-'], JSON.stringify(manifest));
  }

  edit(name: string, spec: object) {
    return api.call('PATCH', pathOf('LogTopic', this.name, name), { body: { spec } });
  }

  get<K extends Kind>(kind: K, name: string) {
    return api.call<Objects[K]>('GET', pathOf(kind, this.name, name));
  }

  async secret(name: string) {
    return entriesOf(await this.get('Secret', name));
  }

  list<K extends Kind>(kind: K) {
    return list(kind, this.name);
  }

  async names(kind: Kind) {
    return (await this.list(kind)).map(({ metadata }) => metadata?.name);
  }

  async uids(kind: Kind) {
    return (await this.list(kind)).map(({ metadata }) => metadata?.uid);
  }

  /** Only one that is about the current spec. */
  async condition(name: string, type: string) {
    const { metadata, status } = await this.get('LogTopic', name);
    return status?.conditions?.find((one) => one.type === type && one.observedGeneration === metadata.generation);
  }

  /** Until the topic is Ready and the operator has nothing left to do for it. */
  async settled(name: string) {
    await eventually(() => this.condition(name, 'Progressing')).toMatchObject({ reason: 'UpToDate' });
    await eventually(() => this.condition(name, 'Ready')).toMatchObject({ status: 'True' });
  }

  /** Judged without the operator: every pod is ready, and every in-sync set is whole. */
  async inSync(brokers: number) {
    const state = async () => ({
      ready: (await this.list('Pod')).filter(
        ({ metadata, status }) => !metadata?.deletionTimestamp && status?.containerStatuses?.[0]?.ready,
      ).length,
      short: (await this.list('LogPartition')).filter(
        ({ spec, status }) => status?.inSync.length !== spec.replicas.length,
      ),
    });
    await eventually(state).toEqual({ ready: brokers, short: [] });
  }

  async #describe() {
    const pods = (await this.names('Pod')).map((pod) =>
      this.kubectl('logs', `${pod}`, '--tail=40', '--request-timeout=5s'),
    );
    const views = [
      this.kubectl('get', 'logpartitions,pods,pvc', '-o', 'wide'),
      this.kubectl('describe', 'logtopics'),
      operator.kubectl('logs', 'deploy/logtopic-operator', '--tail=30', '--request-timeout=5s'),
    ];
    return (await Promise.all([...views, ...pods].map((view) => view.catch(String)))).join('\n');
  }
}

/** Runs the shell command in an environment variable, with the node's name as one more argument. */
export async function fault(variable: string, node: string) {
  await run('sh', ['-c', `${process.env[variable]} "$1"`, 'sh', node]);
}

export async function workerNodes() {
  const nodes = (await list('Node')).filter(
    ({ spec }) => !spec?.taints?.some(({ key }) => key.includes('control-plane')),
  );
  return nodes.map(({ metadata }) => metadata!.name!);
}

export async function storageClass(expands: boolean) {
  const found = (await list('StorageClass')).find((one) => (one.allowVolumeExpansion ?? false) === expands);
  return found?.metadata?.name;
}
