import { setTimeout as delay } from 'node:timers/promises';
import { connect } from '#built/client/index.js';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { startBrokerSet } from '../../../test/support/broker-set.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';

const GROUPS = 50;
const PARTITIONS = 12;

async function takeOver(bench: Bench, commitsPerGroup: number): Promise<Record<'totalMs' | 'loadMs', number>> {
  const topics = [{ name: 'bench', partitions: PARTITIONS, replicas: 3 }];
  const env = { LOGTOPIC_LOG_LEVEL: 'info' };
  const set = await startBrokerSet({ brokers: 3, topics, env, dataDir: await bench.directory() });
  bench.defer(() => set.stop());
  const client = connect({ url: set.brokers.map((broker) => broker.url) });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  const producer = client.producer({ topic: 'bench' });
  await Promise.all(Array.from({ length: PARTITIONS }, (_, partition) => producer.send({ partition, value: 'x' })));

  const commitAll = async (_: unknown, index: number): Promise<void> => {
    const member = client.consumeGroup({ group: `group-${index}`, topic: 'bench', from: 'latest', commit: 'manual' });
    await member.ready();
    for (let left = commitsPerGroup; left > 0; left--) await member.commit(member.assignment());
    await member.leave();
  };
  await Promise.all(Array.from({ length: GROUPS }, commitAll));
  let offsets = (await client.describe(OFFSETS_TOPIC)).partitions[0]!;
  for (let tries = 0; offsets.inSync.length < 3; tries++) {
    if (tries === 600) throw new Error('The offsets topic did not get in sync within a minute');
    await delay(100);
    offsets = (await client.describe(OFFSETS_TOPIC)).partitions[0]!;
  }
  if (offsets.endOffset! < GROUPS * PARTITIONS * commitsPerGroup) throw new Error('Some commits were not written');

  const loaded = set.nextLine(/coordinating groups/);
  process.kill(set.brokers[offsets.leader!]!.pid, 'SIGKILL');
  const seconds = await timed(() => client.groups.list());
  const { partitions } = await client.groups.describe(`group-${GROUPS - 1}`);
  if (partitions.some(({ offset }) => offset !== 1)) throw new Error('The new coordinator has the wrong offsets');
  return { totalMs: seconds * 1000, loadMs: (JSON.parse(await loaded) as { loadMs: number }).loadMs };
}

export const scenario: Scenario = {
  title: "A coordinator's take-over, after few commits and many",
  async run(bench) {
    const commits = bench.size({ full: 60, quick: 30, smoke: 2 });
    const { few, many } = await bench.compare(
      {
        few: () => takeOver(bench, commits),
        many: () => takeOver(bench, 10 * commits),
      },
      bench.size({ full: 3, quick: 1, smoke: 1 }),
    );
    const offsets = GROUPS * PARTITIONS * commits;
    bench.figure(`From the kill to the first answer, after ${offsets} offsets`, 'ms', few.totalMs);
    bench.figure(`From the kill to the first answer, after ${10 * offsets} offsets`, 'ms', many.totalMs);
    bench.figure(`Of that, loading, after ${offsets} offsets`, 'ms', few.loadMs);
    bench.figure(`Of that, loading, after ${10 * offsets} offsets`, 'ms', many.loadMs);
    bench.target('Take-over after 10× the commits / after 1×', many.totalMs, few.totalMs, { atMost: 2 });
    bench.note(
      `Three broker processes with default settings. ${GROUPS} groups commit ${PARTITIONS} partitions each, over and ` +
        'over; then the coordinator gets SIGKILL. Loading is as the new coordinator logs it, and includes its first write.',
    );
  },
};
