import { describe, expect, test } from 'vitest';
import { NAME, PARTITION, scenario, thrice } from './scenario.ts';

async function outage(...args: Parameters<typeof scenario>) {
  const scene = await scenario(...args);
  const { cluster, brokers } = scene;
  await scene.write('a');
  return {
    ...scene,
    stopStore: () => brokers.forEach(({ host }) => cluster.store.isolated.add(host)),
    restart(broker: number) {
      brokers[broker]!.kill();
      brokers[broker]!.start();
    },
    /** The leader stays without a role for as long as the store is away, and then nothing is lost. */
    async expectNoResume(want: RegExp) {
      await cluster.advance(10 * scene.timeoutMs);
      expect(brokers[0]!.report(NAME)?.role).not.toBe('leader');
      cluster.store.isolated.clear();
      await scene.write('z');
      for (const replica of await scene.contents()) expect(replica).toMatch(want);
    },
  };
}

test.each(['fsync', 'replicated'] as const)(
  'under %s, writes resume after each broker is killed in turn, twice over, with the store away',
  async (durability) => {
    const { cluster, stopStore, restart, write, contents, status } = await outage({ durability });
    const { epoch } = status();
    stopStore();
    for (const broker of [0, 1, 2, 0, 0, 2]) {
      restart(broker);
      await write(`after${broker}`);
    }
    expect(status().epoch).toBe(epoch);
    cluster.store.isolated.clear();
    await cluster.until('the leader has a new epoch', () => status().epoch > epoch);
    await write('z');
    expect(await contents()).toEqual(thrice('a after0 after1 after2 after0 after0 after2 z'));
  },
);

test('a resumed leader does not tell readers an end that lies before what was committed', async () => {
  const { cluster, brokers, stopStore, restart, write, call, untilLeader } = await outage();
  await write('b', 'c');
  stopStore();
  brokers[2]!.clock!.pause();
  restart(0);
  await cluster.advance(1);
  await untilLeader((broker) => broker === 0);
  await expect(cluster.run(call(0, 'offsets', PARTITION))).rejects.toMatchObject({ code: 'LEADER_NOT_READY' });
  brokers[2]!.clock!.resume();
  await write('d');
  expect((await cluster.run(call(0, 'offsets', PARTITION))).reply.endOffset).toBe(4);
});

test('a resumed leader commits nothing without a replica that its last process proposed', async () => {
  const { cluster, brokers, stopStore, restart, offer, untilIsr, write, contents, timeoutMs, status } = await outage();
  brokers[0]!.kill();
  brokers[2]!.kill();
  brokers[0]!.start();
  await cluster.until('an epoch began without broker 2', () => status().leader === 0 && status().inSync.length === 2);
  await write('b');
  cluster.store.lateMs = 1e6;
  let swaps = 0;
  cluster.store.fate = () => (swaps++, 'lost');
  brokers[2]!.start();
  await cluster.until('the swap is sent', () => swaps > 0);
  stopStore();
  restart(0);
  await write('c');
  brokers[2]!.clock!.pause();
  const doubtful = offer(0, 'd');
  await cluster.advance(5 * timeoutMs);
  expect(doubtful.outcome).toBe('STORE_UNAVAILABLE');

  cluster.store.fate = () => 'normal';
  cluster.store.isolated.clear();
  await write('e');
  await untilIsr('0,1');
  brokers[2]!.clock!.resume();
  expect(await contents()).toEqual(thrice('a b c d e'));
});

test('a resumed leader that cannot commit gives way to followers that reach the store', async () => {
  const { cluster, brokers, stopStore, restart, write, status } = await outage();
  stopStore();
  restart(0);
  await write('b');
  cluster.store.isolated.delete('broker-1');
  brokers[2]!.kill();
  await write('c');
  expect(status().inSyncBrokers).toBe('0,1');
});

test('a replica that a move took away is not waited for', async () => {
  const { cluster, stopStore, restart, write, settle } = await outage({}, 4);
  cluster.move(NAME, 2, 3);
  await settle();
  await cluster.advance(100);
  stopStore();
  restart(cluster.status(NAME)!.leader);
  await write('b');
  expect(cluster.status(NAME)!.inSyncBrokers).toBe('0,1,3');
});

describe('a leader does not resume', () => {
  test('in a new pod', async () => {
    const { brokers, stopStore, expectNoResume } = await outage();
    stopStore();
    brokers[0]!.kill();
    brokers[0]!.replacePod();
    brokers[0]!.start();
    await expectNoResume(/^a z$/);
  });

  test('after a failed sync', async () => {
    const { cluster, brokers, stopStore, restart, offer, expectNoResume } = await outage();
    stopStore();
    brokers[0]!.volume.failNext('sync');
    const failed = offer(0, 'b');
    await cluster.until('the write fails', () => failed.outcome !== undefined);
    restart(0);
    await expectNoResume(/^a (b )?z$/);
  });

  test('once it has begun a hand-over', async () => {
    const { cluster, brokers, stopStore, expectNoResume } = await outage();
    stopStore();
    await cluster.run(brokers[0]!.stop());
    brokers[0]!.start();
    await expectNoResume(/^a z$/);
  });

  test('with less of its epoch than a follower has', async () => {
    const { brokers, stopStore, write, expectNoResume } = await outage();
    const snapshot = brokers[0]!.volume.snapshot();
    await write('b', 'c');
    stopStore();
    brokers[0]!.rollBackInPlace(snapshot);
    brokers[0]!.start();
    await expectNoResume(/^a b c z$/);
  });
});

test('a topic that was deleted while the broker was down is dropped once the store answers', async () => {
  const { cluster, brokers, stopStore, restart } = await outage();
  stopStore();
  await cluster.store.memory.remove(NAME);
  restart(1);
  await cluster.until('it serves what it knew', () => brokers[1]!.report(NAME)?.role === 'follower');
  cluster.store.isolated.clear();
  await cluster.until('it has let go', () => brokers[1]!.report(NAME) === undefined);
});

test('leadership returns to a broker only once every follower can reach it', async () => {
  const { cluster, brokers, untilLeader, untilIsr, status, timeoutMs } = await scenario();
  brokers[0]!.kill();
  await untilLeader((broker) => broker !== 0);
  const { leader } = status();
  cluster.network.partition('broker-0', `broker-${3 - leader}`);
  brokers[0]!.start();
  await untilIsr('0,1,2');
  await cluster.advance(10 * timeoutMs);
  expect(status()).toMatchObject({ leader, inSyncBrokers: '0,1,2' });
  cluster.network.heal();
  await untilLeader((broker) => broker === 0);
});
