import { Client } from '../../client/client.ts';
import { Cluster } from './cluster.ts';
import { Faults } from './faults.ts';
import { type Only, plan } from './plan.ts';

/** One run: faults under load, then healing, then the checks. The same seed always gives the same run. */
export async function simulate(seed: number, trace?: (line: string) => void, only?: Only) {
  const { start, brokers, specs, otherSettings, tuning, strikes, calm } = plan(seed, only);
  const cluster = new Cluster({ seed, brokers, specs, otherSettings, tuning, trace });
  cluster.note('plan', `${brokers} brokers`, specs[0]);
  if (seed % 3 === 0) for (const { volume } of cluster.brokers) volume.volumeSyncLatencyMs = [1, 20];
  for (const broker of cluster.brokers) broker.start();
  await cluster.until('the new topic is in sync', () => cluster.settled());

  const workload = start(cluster);
  const faults = new Faults(cluster);
  for (let left = strikes; left > 0; left--) {
    await cluster.advance(cluster.random.next() * calm * cluster.timeoutMs);
    faults.strike();
    if (otherSettings.length > 0 && cluster.random.chance(0.3))
      cluster.configure(cluster.random.pick(cluster.settings));
  }
  await cluster.advance(cluster.random.next() * 3 * cluster.timeoutMs);
  faults.heal();
  cluster.note('FAULT', 'all healed');

  const orphaned = () => cluster.names.find((name) => faults.mayNeedRecovery && lostItsWholeIsr(cluster, name));
  for (;;) {
    await cluster.until(
      'the cluster has healed',
      () => (cluster.settled() && faults.over()) || orphaned() !== undefined,
    );
    const name = orphaned();
    if (name === undefined) break;
    await recover(cluster, name);
  }
  await workload.finish();
  return { events: cluster.clock.events, elapsedMs: cluster.clock.elapsed() };
}

/** Just after an election among all replicas, the winner is the whole ISR. If it is lost then, a person must decide. */
function lostItsWholeIsr(cluster: Cluster, name: string) {
  const known = cluster.brokers.map((broker) => broker.state(name)?.status);
  const last = [cluster.status(name), ...known].toSorted((a, b) => (b?.revision ?? 0) - (a?.revision ?? 0))[0];
  const asksForIt = cluster.brokers.some((broker) => broker.report(name)?.problem?.startsWith('Every in-sync replica'));
  return asksForIt && last?.inSync.length === 1;
}

/** The other replicas still have every committed record, so the checks afterwards allow no loss. */
async function recover(cluster: Cluster, name: string) {
  const { topic, partition } = cluster.spec(name);
  const client = new Client(cluster.environment('admin'), { url: cluster.urls });
  const planned = await cluster.run(client.recover(topic, partition));
  await cluster.run(client.recover(topic, partition, { confirm: planned }));
  await cluster.run(client.close());
  await cluster.advance(cluster.timeoutMs);
}

/** Runs a seed, and says how to replay it if it fails. */
export async function checkSeed(seed: number, only?: Only) {
  try {
    return await simulate(seed, undefined, only);
  } catch (cause) {
    const message = cause instanceof Error ? cause.message : String(cause);
    throw new Error(
      `Seed ${seed} failed. Replay it with: npm run sim -- --seed ${seed}${only ? ` --${only}` : ''}\n${message}`,
      { cause },
    );
  }
}
