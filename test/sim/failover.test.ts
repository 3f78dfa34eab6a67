import { describe, expect, test } from 'vitest';
import { NAME, PARTITION, scenario, thrice } from './scenario.ts';

describe('a leader that goes away and returns', () => {
  test.each(['killed', 'frozen', 'cut off'])('%s: loses nothing acknowledged, and drops its own tail', async (how) => {
    const { cluster, brokers, write, offer, untilLeader, contents, log } = await scenario();
    await write('a');
    cluster.network.partition('broker-0', 'broker-1', 'broker-2');
    cluster.store.isolated.add('broker-0');
    const orphan = offer(0, 'orphan');
    await cluster.until('the leader has it', () => log(0).syncedOffset === 2);
    if (how === 'killed') brokers[0]!.kill();
    if (how === 'frozen') brokers[0]!.clock!.pause();
    await untilLeader((broker) => broker !== 0);
    await write('b', 'c');

    cluster.network.heal();
    cluster.store.isolated.clear();
    brokers[0]!.clock?.resume();
    brokers[0]!.start();
    expect(await contents()).toEqual(thrice('a b c'));
    expect(orphan.outcome).toBeTypeOf('string');
  });

  test('gets the leadership back once it has kept up for a while', async () => {
    const { brokers, write, untilLeader, contents, status } = await scenario();
    brokers[0]!.kill();
    await write('a');
    brokers[0]!.start();
    await untilLeader((broker) => broker === 0);
    await write('b');
    expect(await contents()).toEqual(thrice('a b'));
    expect(status()).toMatchObject({ leader: 0, inSyncBrokers: '0,1,2' });
  });

  test('without its unsynced tail never takes the same epoch again', async () => {
    const { cluster, brokers, write, offer, contents, log, status } = await scenario();
    await write('a');
    const { epoch } = status();
    brokers[0]!.volume.syncLatencyMs = [500, 500];
    offer(0, 'copied');
    await cluster.until('followers have it', () => log(1).syncedOffset === 2 && log(2).syncedOffset === 2);
    expect(log(0).syncedOffset).toBe(1);
    brokers[0]!.powerCut();
    brokers[0]!.volume.syncLatencyMs = [1, 1];
    brokers[0]!.start();
    await write('b');
    const [first, ...others] = await contents();
    expect(first).toMatch(/^a (copied )?b$/);
    expect(others).toEqual([first, first]);
    expect(status().epoch).toBeGreaterThan(epoch);
  });
});

test('logs end identical after two quick changes of leader, and no follower cuts to its high watermark', async () => {
  const { cluster, brokers, write, untilLeader, contents, log, status } = await scenario();
  await write('a', 'b');
  expect(log(2).highWatermark).toBeLessThan(2);
  brokers[0]!.kill();
  await cluster.clock.runUntil(() => status().leader === 1);
  brokers[1]!.kill();
  await untilLeader((broker) => broker === 2);
  expect(log(2).endOffset).toBe(2);
  brokers[0]!.start();
  brokers[1]!.start();
  await write('c');
  expect(await contents()).toEqual(thrice('a b c'));
});

test('a stopping broker hands over and leaves the ISR without anyone waiting for a timeout', async () => {
  const { cluster, brokers, write, status, timeoutMs, settle } = await scenario();
  for (const stopping of [0, 2]) {
    await write('before');
    const startedAt = cluster.clock.elapsed();
    await cluster.run(brokers[stopping]!.stop());
    expect(status().inSync.map(({ broker }) => broker)).not.toContain(stopping);
    await write('after');
    expect(cluster.clock.elapsed() - startedAt).toBeLessThan(timeoutMs / 4);
    brokers[stopping]!.start();
    await settle();
  }
});

test('while a swap that adds a replica is in doubt, nothing commits without that replica', async () => {
  const { cluster, brokers, write, offer, untilIsr, contents, timeoutMs } = await scenario();
  brokers[2]!.kill();
  await untilIsr('0,1');
  await write('a');
  let swaps = 0;
  cluster.store.lateMs = 0;
  cluster.store.fate = () => (swaps++ === 0 ? 'late' : 'lost');
  brokers[2]!.start();
  await cluster.until('the swap is sent', () => swaps > 0);
  brokers[2]!.clock!.pause();
  const doubtful = offer(0, 'b');
  await untilIsr('0,1,2');
  await cluster.advance(3 * timeoutMs);
  expect(doubtful.outcome).not.toBeTypeOf('number');
  expect(swaps).toBeGreaterThan(1);

  cluster.store.fate = () => 'normal';
  await write('c');
  brokers[2]!.clock!.resume();
  expect(await contents()).toEqual(thrice('a b c'));
});

test('with too few replicas, writes get a retryable error, reads go on, and the ISR keeps its minimum', async () => {
  const { cluster, brokers, write, offer, call, untilIsr, contents, timeoutMs, status } = await scenario();
  await write('a');
  brokers[2]!.kill();
  await untilIsr('0,1');
  brokers[1]!.kill();
  await cluster.advance(3 * timeoutMs);
  const refused = offer(0, 'refused');
  const { payload } = await cluster.run(call(0, 'fetch', { ...PARTITION, offset: 0, maxBytes: 1000, waitMs: 0 }));
  await cluster.until('it is answered', () => refused.outcome !== undefined);
  expect(refused.error).toMatchObject({
    code: 'NOT_ENOUGH_REPLICAS',
    retriable: true,
    details: { inSync: 1, minInSync: 2 },
  });
  expect(payload.length).toBeGreaterThan(0);
  expect(status().inSyncBrokers).toBe('0,1');

  brokers[2]!.start();
  await write('b');
  expect(status().inSyncBrokers).toBe('0,2');
  brokers[1]!.start();
  expect(await contents()).toEqual(thrice('a b'));
});

test('a leader that cannot reach the store gives way when a replica it proposed dies', async () => {
  const { cluster, brokers, write, untilIsr, timeoutMs, status } = await scenario();
  brokers[2]!.kill();
  await untilIsr('0,1');
  cluster.store.isolated.add('broker-0');
  brokers[2]!.start();
  await cluster.advance(timeoutMs / 4);
  brokers[2]!.kill();
  await write('a');
  expect(status()).toMatchObject({ leader: 1, inSyncBrokers: '0,1' });
});

test('a new reader gets earlier records when the leader is the replica that is missing', async () => {
  const { cluster, brokers, client, write, untilLeader, log } = await scenario({ minInSync: 3 });
  await write('a', 'b', 'c');
  brokers[0]!.kill();
  await untilLeader((broker) => broker === 1);
  expect(log(1).highWatermark).toBeLessThan(3);
  const first = await cluster.run(client.consume({ topic: 'orders' })[Symbol.asyncIterator]().next());
  expect(first.value?.records[0]?.text()).toBe('a');
});

test('a restarted broker is not ready while its peers cannot dial it', async () => {
  const { cluster, brokers, untilIsr, timeoutMs } = await scenario();
  brokers[2]!.kill();
  await untilIsr('0,1');
  cluster.network.unresolved.add('broker-2');
  brokers[2]!.start();
  await untilIsr('0,1,2');
  await cluster.advance(5 * timeoutMs);
  expect(brokers[2]!.service!.replicas.ready).toBe(false);
  cluster.network.unresolved.clear();
  await cluster.until('it is ready', () => brokers[2]!.service!.replicas.ready);
});

test('a follower joins, and its broker is ready, only once it has all that is committed', async () => {
  const { cluster, brokers, write, untilIsr, log, status } = await scenario({ segmentBytes: 1024 });
  brokers[2]!.kill();
  await untilIsr('0,1');
  await write(...Array.from({ length: 60 }, (_, i) => `r${i}`));
  brokers[2]!.start();
  await cluster.clock.runUntil(() => log(2)?.endOffset > 0);
  expect([log(2).endOffset < 60, status().inSyncBrokers, brokers[2]!.service!.replicas.ready]).toEqual([
    true,
    '0,1',
    false,
  ]);
  await cluster.clock.runUntil(() => status().inSyncBrokers === '0,1,2');
  expect(log(2).syncedOffset).toBe(60);
  await cluster.until('it is ready', () => brokers[2]!.service!.replicas.ready);
});

test('with the store down a healthy set serves, and a death stalls writes until the store is back', async () => {
  const { cluster, brokers, producer, write, contents, timeoutMs } = await scenario();
  for (const { host } of brokers) cluster.store.isolated.add(host);
  await cluster.advance(5 * timeoutMs);
  await write('a');
  brokers[2]!.kill();
  const sent = producer.send({ key: 'b', value: 'b' });
  await cluster.advance(10 * timeoutMs);
  expect(producer.acknowledged).toBe(1);
  cluster.store.isolated.clear();
  expect(await cluster.run(sent)).toMatchObject({ offset: 1 });
  brokers[2]!.start();
  expect(await contents()).toEqual(thrice('a b'));
});

test('a steady set writes nothing to the store', async () => {
  const { cluster, write, status, timeoutMs } = await scenario();
  const { revision } = status();
  await write('a', 'b');
  await cluster.advance(60 * timeoutMs);
  expect(status().revision).toBe(revision);
});

test.each([
  { from: ['broker-0'], name: 'the leader' },
  { from: ['broker-0', 'broker-2'], name: 'both others' },
])('a follower cut off from $name unseats nobody', async ({ from }) => {
  const { cluster, write, status, timeoutMs } = await scenario();
  const { epoch } = status();
  cluster.network.partition('broker-1', ...from);
  for (let i = 0; i < 30; i++) {
    await write(`r${i}`);
    await cluster.advance(timeoutMs);
  }
  expect(status()).toMatchObject({ epoch, leader: 0, inSyncBrokers: '0,2' });
});

test('a leader whose disk hangs gives up the leadership', async () => {
  const { brokers, write, status, contents } = await scenario();
  brokers[0]!.volume.hang();
  await write('a');
  expect(status().inSyncBrokers).toBe('1,2');
  brokers[0]!.volume.unhang();
  expect(await contents()).toEqual(thrice('a'));
});

test('a leader whose sync fails acknowledges nothing more, and comes back from its disk', async () => {
  const { brokers, write, status, contents } = await scenario();
  brokers[0]!.volume.failNext('sync', { path: /\.log$/ });
  await write('a');
  expect(status().leader).not.toBe(0);
  expect(await contents()).toEqual(thrice('a'));
});

test('until a new leader knows what is committed, it states no end offset and lets readers wait', async () => {
  const { cluster, brokers, write, call, untilLeader, log } = await scenario();
  await write('a', 'b');
  cluster.network.partition('broker-1', 'broker-2');
  brokers[2]!.clock!.pause();
  brokers[0]!.kill();
  await untilLeader((broker) => broker === 1);
  expect(log(1).highWatermark).toBeLessThan(2);
  await expect(cluster.run(call(1, 'offsets', PARTITION))).rejects.toMatchObject({
    code: 'LEADER_NOT_READY',
    retriable: true,
  });
  const fetched = call(1, 'fetch', { ...PARTITION, offset: 2, maxBytes: 1000, waitMs: 60_000 });

  cluster.network.heal();
  brokers[2]!.clock!.resume();
  await write('c');
  expect((await cluster.run(fetched)).reply.highWatermark).toBe(3);
});

test('acks=leader is answered without the followers', async () => {
  const { cluster, offer, timeoutMs } = await scenario();
  cluster.network.partition('broker-0', 'broker-1', 'broker-2');
  const [one, all] = [offer(0, 'a', 'leader'), offer(0, 'b')];
  await cluster.advance(timeoutMs / 2);
  expect([typeof one.outcome, all.outcome]).toEqual(['number', undefined]);
});

test('a replica moves to another broker under load, and the old replica goes only when told', async () => {
  const { cluster, brokers, write, contents, status } = await scenario({}, 4);
  await write('a');
  brokers[0]!.volume.failNext('remove', { path: /orders-0/ });
  cluster.move(NAME, 0, 3);
  for (const value of 'bcdef') await write(value);
  expect(await contents()).toEqual(thrice('a b c d e f'));
  expect(status().inSyncBrokers).toBe('1,2,3');
  const filesOn = (broker: number) => brokers[broker]!.volume.files().filter((path) => path.includes(NAME));
  await cluster.until('the old replica is gone', () => filesOn(0).length === 0);

  await cluster.store.memory.remove(NAME);
  await cluster.until('it is no longer served', () => brokers.every((broker) => !broker.report(NAME)));
  expect(filesOn(1)).not.toEqual([]);
});
