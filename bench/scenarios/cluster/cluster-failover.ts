import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { pathOf } from '../../../kube/kinds.ts';
import { until } from '../../harness.ts';
import type { Scenario } from '../../harness.ts';
import { applyTopic } from '../../systems/kubernetes.ts';
import { checkAll, SteadyWriter, topic } from '../../pause.ts';

/** Shell commands that take a node's name, as the cluster tests have them. */
const NEEDS = ['KUBECONFIG', ...['KILL', 'START', 'CUT', 'HEAL'].map((verb) => `LOGTOPIC_E2E_${verb}_NODE`)];

type Step = (pod: string, node: string) => Promise<unknown>;

const onNode =
  (verb: string): Step =>
  (_pod, node) =>
    promisify(execFile)('sh', ['-c', `${process.env[`LOGTOPIC_E2E_${verb}_NODE`]} "$1"`, 'sh', node]);

export const scenario: Scenario = {
  title: 'The pause in writes after the leader is lost, on Kubernetes',
  async run(bench) {
    if (!NEEDS.every((name) => process.env[name])) return bench.note(`SKIPPED: it needs ${NEEDS.join(', ')}.`);
    const { api, namespace, client, get, isReady } = await applyTopic(bench, topic, {});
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
