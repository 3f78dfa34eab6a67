import { report } from '../../contest.ts';
import type { BySystem } from '../../contest.ts';
import { until } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { preparePauses } from '../../pause.ts';
import type { Fault } from '../../pause.ts';
import { Values } from '../../records.ts';
import { javaDriver } from '../../systems/driver.ts';
import { createTopic, sharedKafka } from '../../systems/kafka.ts';

/** As many as the driver's `pause` writes. */
const RECORDS = 40;
const FAULTS = { killed: 'SIGKILL', frozen: 'SIGSTOP' } as const;

async function kafkaPause(bench: Bench, signal: Fault): Promise<{ pauseMs: number }> {
  const [driver, kafka] = [await javaDriver(bench), await sharedKafka(bench, 3)];
  const [controller] = await driver.ask('controller', { bootstrap: kafka.bootstrap });
  const leader = (controller! + 1) % 3;
  const topic = await createTopic(bench, kafka, { partitions: 1, durability: 'replicated', leader });
  const args = { ...topic, values: await driver.fileOf(new Values(100, RECORDS)) };
  const [pauseMs] = await driver.ask('pause', { ...args, signal: signal.slice(3), pid: kafka.brokers[leader]!.pid });
  if (signal === 'SIGSTOP') process.kill(kafka.brokers[leader]!.pid, 'SIGCONT');
  else await kafka.restart(leader);
  await until("Kafka's replicas to be in sync", async () => (await driver.ask('inSync', topic))[0] === 3, 200);
  await driver.ask('consume', { ...args, count: RECORDS, seconds: 1e-6 });
  return { pauseMs: pauseMs! };
}

export const scenario: Scenario = {
  title: 'The pause in writes after the leader is lost, beside Kafka',
  async run(bench) {
    const pauseAfter = await preparePauses(bench, 1);
    for (const [fate, signal] of Object.entries(FAULTS)) {
      // Kafka's client waits half a minute for a frozen broker.
      if (bench.mode === 'smoke' && signal === 'SIGSTOP') continue;
      const sides: BySystem<() => Promise<{ pauseMs: number }>> = { logtopic: () => pauseAfter(signal) };
      if (bench.settings.systems.includes('Kafka')) sides.Kafka = () => kafkaPause(bench, signal);
      const standings = await bench.compare(sides, bench.mode === 'quick' ? 1 : undefined);
      const label = `Pause in writes, leader ${fate}`;
      report(bench, standings, 'pauseMs', { label, unit: 'ms', goals: { Kafka: { atMost: 0.33 } } });
    }
    bench.note(
      'One partition with 3 replicas gets a record every 10 ms, and the figure is the longest wait for an ' +
        "acknowledgement. Brokers and clients have their default timeouts, which decide this figure, and Kafka's can " +
        'be set lower. Its lost leader is never its active controller. The broker stays away until writes go on, and ' +
        "every record is read back. logtopic's brokers elect through files here, and through the API server on a cluster.",
    );
  },
};
