/** What befalls an archived topic once the ordinary faults are over. */
import type { Client } from '../../../../client/client.ts';
import type { Random } from '../../../support/random.ts';
import type { Cluster } from '../../cluster.ts';
import type { Watch } from './watch.ts';

/** The ISR is cut off from all but the bucket and the clients, and a person recovers from a replica that is behind. */
export async function recoverFromStale(cluster: Cluster, watches: readonly Watch[], admin: Client, random: Random) {
  const { network, store, timeoutMs } = cluster;
  const stale = random.pick(cluster.brokers);
  const others = cluster.brokers.filter((broker) => broker !== stale);
  const isOut = (name: string) => cluster.status(name)!.inSync.every(({ broker }) => broker !== stale.id);
  stale.kill();
  await cluster.until('it has left the ISRs', () => cluster.names.every(isOut));
  await cluster.advance(random.next() * 2 * timeoutMs);
  if (random.chance(0.3)) stale.replaceVolume();
  const heals = others.map(({ host }) => network.partition(host, stale.host));
  for (const { host } of others) store.isolated.add(host);
  heals.push(...others.map(({ host }) => network.partition(host, 'admin')));
  stale.start();
  await cluster.until('its replicas are open', () =>
    watches.every(({ name }) => /wait|follow/.test(stale.report(name)?.role ?? '')),
  );

  const lost = new Map<Watch, number>();
  for (const watch of watches) {
    const { topic, partition } = cluster.spec(watch.name);
    const { endOffset: archived } = watch.contents;
    const epoch = cluster.status(watch.name)!.epoch + 1_000;
    cluster.forgive(watch.name);
    // The archive may grow, or fail, between the plan and its confirmation.
    for (let attempt = 0; attempt < 4 && cluster.status(watch.name)!.epoch < epoch; attempt++) {
      const planned = await cluster.run(admin.recover(topic, partition).catch(() => undefined));
      if (!planned) continue;
      if (planned.endOffset < archived)
        throw new Error(`recover gives up offsets below the archive's end, ${archived}.`);
      cluster.note('FAULT', 'recover', { name: watch.name, ...planned });
      watch.losses.push({ offset: planned.endOffset, epoch });
      await cluster.run(admin.recover(topic, partition, { confirm: planned }).catch(() => undefined));
      if (cluster.status(watch.name)!.epoch >= epoch) lost.set(watch, planned.endOffset);
      else watch.losses.pop();
    }
    if (lost.has(watch)) watch.ledger.lose(lost.get(watch)!);
  }
  return async (whileCutOff: () => void) => {
    // The deposed leader goes on acknowledging, and uploading.
    for (let left = random.int(1, 30); left > 0; left--) {
      whileCutOff();
      await cluster.advance(timeoutMs / 10);
    }
    if (random.chance(0.3)) {
      stale.kill();
      stale.start();
    }
    for (const heal of heals) heal();
    store.isolated.clear();
    return lost;
  };
}

/** Adds the topic `restored`, and kills brokers until it is whole. Gives false if its source was rewritten meanwhile. */
export async function restore(cluster: Cluster, watches: readonly Watch[], random: Random) {
  const names = watches.map((_, partition) => `restored-${partition}`);
  const keeps = random.chance(0.5);
  for (const { name } of watches) {
    const spec = cluster.spec(name);
    const { retentionMs: _ms, retentionBytes: _bytes, archive, ...settings } = spec.settings;
    const restoreFrom = { url: archive!.url, topic: 'orders' };
    const restored = { ...spec, topic: 'restored', topicId: 'restored' };
    void cluster.store.memory.apply({ ...restored, settings: { ...settings, restoreFrom, ...(keeps && { archive }) } });
  }
  for (let left = random.int(0, 3); left > 0; left--) {
    await cluster.advance(random.next() * 2 * cluster.timeoutMs);
    const broker = random.pick(cluster.brokers);
    broker.kill();
    broker.start();
  }
  const rewritten = () =>
    cluster.brokers.some((one) => names.some((name) => one.report(name)?.restore?.reason === 'SourceRewritten'));
  await cluster.until(
    'it is restored',
    () => rewritten() || names.every((name) => cluster.status(name)?.restore?.done),
  );
  return !rewritten();
}
