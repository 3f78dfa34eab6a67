import { readBack, startBroker } from '../../broker.ts';
import { report, workOf } from '../../contest.ts';
import type { BySystem } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { javaDriver } from '../../systems/driver.ts';
import { launchKafka } from '../../systems/kafka.ts';
import type { Work } from '../../systems/system.ts';

const topic = 'bench';

async function logtopic(bench: Bench, { values }: Work): Promise<{ ms: number }> {
  const start = performance.now();
  const { client } = await startBroker(bench, { topics: { [topic]: {} } });
  await client.producer({ topic }).send(values.at(0));
  const ms = performance.now() - start;
  await readBack(client, { topic, to: 1 }, values);
  return { ms };
}

async function kafka(bench: Bench, work: Work): Promise<{ ms: number }> {
  const driver = await javaDriver(bench);
  const { bootstrap, startedAt } = await launchKafka(bench, 1);
  const launchedAt = Date.now() - (performance.now() - startedAt);
  const args = { ...(await driver.argumentsFor(work)), bootstrap, topic };
  await driver.ask('create', { ...args, replicas: 1, leader: 0, durability: 'replicated' });
  const [acknowledgedAt] = await driver.ask('first', args);
  await driver.ask('survey', { ...args, count: 1 });
  return { ms: acknowledgedAt! - launchedAt };
}

export const scenario: Scenario = {
  title: 'From the start to the first acknowledged record',
  async run(bench) {
    const work = workOf(bench, 100, { tuning: { batchBytes: 16 * 1024, lingerMs: 0 } });
    const sides: BySystem<() => Promise<{ ms: number }>> = { logtopic: () => logtopic(bench, work) };
    if (bench.settings.systems.includes('Kafka')) sides.Kafka = () => kafka(bench, work);
    const label = 'Start to first acknowledged record';
    report(bench, await bench.compare(sides), 'ms', { label, unit: 'ms', goals: { Kafka: { atMost: 0.15 } } });
    bench.note(
      'One broker with no data, from launching its process, with making the topic, to a client that is already ' +
        "running. Formatting Kafka's storage comes before, and is not counted. Each has its default durability.",
    );
  },
};
