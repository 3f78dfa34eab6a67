import type { Client } from '#built/client/index.js';
import { startBroker } from '../../broker.ts';
import { replicasText } from '../../contest.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { applyTopic } from '../../systems/kubernetes.ts';

const hostOf = (count: number): object => ({
  createdTopics: { names: ['made-*'], maxTopics: count, maxPartitions: count },
});

/** Creates topics one after another, and compares the first twenty with the last. */
async function create(bench: Bench, client: Client, count: number, where: string): Promise<number[]> {
  // Or the 10th would pay for compiling the code, and make the last look cheap.
  for (let turn = 0; turn < count / 20; turn++) {
    await client.admin.createTopic('made-to-warm-up');
    await client.admin.deleteTopic('made-to-warm-up');
  }
  const ms: number[] = [];
  for (let index = 0; index < count; index++)
    ms.push(1000 * (await timed(() => client.admin.createTopic(`made-${index}`))));
  const [early, late] = [ms.slice(0, 20), ms.slice(-20)];
  await client.send(`made-${count - 1}`, { value: 'it takes records' });
  bench.figure(`Creating the 10th topic, ${where}`, 'ms', early);
  bench.figure(`Creating the ${count}th topic, ${where}`, 'ms', late);
  bench.target(`Time to create the ${count}th topic against the 10th, ${where}`, late, early, { atMost: 1.2 });
  return ms;
}

async function locally(bench: Bench, count: number, brokers: number): Promise<void> {
  const { client } = await startBroker(bench, { topics: { host: hostOf(count) }, brokers });
  await create(bench, client, count, `locally, ${replicasText(brokers)}`);
}

async function onKubernetes(bench: Bench, count: number): Promise<void> {
  const { client, get } = await applyTopic(bench, 'host', hostOf(count));
  const containers = (): Promise<unknown[]> =>
    Promise.all(
      [0, 1, 2].map(async (n) => (await get('Pod', `host-${n}`)).status?.containerStatuses?.[0]?.containerID),
    );
  const before = String(await containers());
  const ms = await create(bench, client, count, 'on Kubernetes');
  if (String(await containers()) !== before) throw new Error('A broker was restarted while topics were created');
  bench.figure(`Creating each of ${count} topics, on Kubernetes`, 'ms', ms);
  const second = ms.map(() => 1000);
  bench.target('Time to create a topic on Kubernetes, against a second', ms, second, { atMost: 1 });
}

export const scenario: Scenario = {
  title: 'A thousand topics that a program creates',
  async run(bench) {
    const count = bench.size({ full: 1000, quick: 1000, smoke: 3 });
    for (const brokers of bench.settings.replicas) await bench.scope(() => locally(bench, count, brokers));
    bench.note(
      'Each topic has one partition, and a creation is timed until every broker knows it and it takes writes.',
    );
    if (process.env.KUBECONFIG) await onKubernetes(bench, count);
    else bench.note('Kubernetes was SKIPPED: it needs KUBECONFIG, and the chart installed.');
  },
};
