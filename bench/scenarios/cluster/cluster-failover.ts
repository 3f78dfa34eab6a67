import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { parseKeyRing } from '#built/access/keys.js';
import { createToken } from '#built/access/tokens.js';
import { connect } from '#built/client/index.js';
import type { Client } from '#built/client/index.js';
import { KEYS_ENTRY, keysSecretName, RIGHTS } from '../../../crds/access.ts';
import { KubeApi } from '../../../kube/api.ts';
import { KubeClient } from '../../../kube/client.ts';
import { entriesOf } from '../../../kube/fields.ts';
import { pathOf } from '../../../kube/kinds.ts';
import type { Kind, Objects } from '../../../kube/kinds.ts';
import { signInByFileOrPod } from '../../../kube/kubeconfig/sign-in.ts';
import { until } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { checkAll, SteadyWriter, topic } from '../../pause.ts';

/** Shell commands that take a node's name, as the cluster tests have them. */
const NEEDS = ['KUBECONFIG', ...['KILL', 'START', 'CUT', 'HEAL'].map((verb) => `LOGTOPIC_E2E_${verb}_NODE`)];

type Get = <K extends Kind>(kind: K, name: string) => Promise<Objects[K]>;
type Step = (pod: string, node: string) => Promise<unknown>;

const onNode =
  (verb: string): Step =>
  (_pod, node) =>
    promisify(execFile)('sh', ['-c', `${process.env[`LOGTOPIC_E2E_${verb}_NODE`]} "$1"`, 'sh', node]);

async function clientOf(bench: Bench, get: Get): Promise<Client> {
  const { endpoint } = (await get('LogTopic', topic)).status!;
  const ring = parseKeyRing(entriesOf(await get('Secret', keysSecretName(topic)))[KEYS_ENTRY]!, 'the Secret');
  const client = connect({ url: endpoint, token: await createToken(ring, { name: 'bench', can: RIGHTS }) });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  return client;
}

export const scenario: Scenario = {
  title: 'The pause in writes after the leader is lost, on Kubernetes',
  async run(bench) {
    if (!NEEDS.every((name) => process.env[name])) return bench.note(`SKIPPED: it needs ${NEEDS.join(', ')}.`);
    const api = new KubeApi(signInByFileOrPod(process.env.KUBECONFIG));
    bench.defer(() => api.close());
    const namespace = `logtopic-bench-${randomBytes(3).toString('hex')}`;
    const get: Get = (kind, name) => api.call('GET', pathOf(kind, namespace, name));
    await api.call('POST', '/api/v1/namespaces', { body: { metadata: { name: namespace } } });
    bench.defer(() => api.call('DELETE', `/api/v1/namespaces/${namespace}`));
    bench.defer(() => api.call('DELETE', pathOf('LogTopic', namespace)));
    const manifest = { apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name: topic }, spec: {} };
    await new KubeClient(api, namespace).create('LogTopic', manifest);
    const isReady = async (): Promise<boolean> =>
      (await get('LogTopic', topic)).status?.conditions?.some((one) => one.type === 'Ready' && one.status === 'True') ??
      false;
    await until('the topic to be ready', isReady, 200);
    const client = await clientOf(bench, get);
    const counts = [0];

    const isSettled = async (): Promise<boolean> => {
      const { spec, status } = await get('LogPartition', `${topic}-0`);
      return status?.inSync.length === 3 && status.leader === spec.replicas[0]!.broker && isReady();
    };
    const pauseAfter = (harm: Step, mend?: Step) => async () => {
      await until('the first replica to lead a whole ISR', isSettled, 200);
      const { leader, epoch } = (await get('LogPartition', `${topic}-0`)).status!;
      const pod = `${topic}-${leader}`;
      const node = (await get('Pod', pod)).spec!.nodeName!;
      const writer = new SteadyWriter(client, counts);
      await writer.advance();
      writer.longestMs = 0;
      bench.defer(() => mend?.(pod, node));
      await harm(pod, node);
      await until('a new epoch', async () => (await get('LogPartition', `${topic}-0`)).status!.epoch > epoch, 100);
      await writer.advance();
      writer.running = false;
      await writer.done;
      await checkAll(client, counts);
      return { ms: writer.longestMs };
    };
    const sides = {
      "the leader's pod is deleted": pauseAfter((pod) => api.call('DELETE', pathOf('Pod', namespace, pod))),
      'its node is cut off': pauseAfter(onNode('CUT'), onNode('HEAL')),
      'its node is killed': pauseAfter(onNode('KILL'), onNode('START')),
    };
    const results = await bench.compare(sides, bench.size({ full: 3, quick: 1, smoke: 1 }));
    for (const [what, { ms }] of Object.entries(results)) bench.figure(`Pause in writes, ${what}`, 'ms', ms);
    bench.note(
      'A LogTopic with default settings, whose brokers elect through the API server. It gets a record every 10 ms, ' +
        'and the figure is the longest wait for an acknowledgement. Every record is read back.',
    );
  },
};
