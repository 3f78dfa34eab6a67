import { describe, expect, test } from 'vitest';
import { NAME, scenario, thrice } from './scenario.ts';

const numbered = (count: number, prefix = 'r') => Array.from({ length: count }, (_, i) => `${prefix}${i}`);

describe('a replica that returns under its old name', () => {
  test.each(['an empty', 'an older'])('with %s volume is not electable', async (kind) => {
    const { cluster, brokers, write, untilIsr, contents, timeoutMs, status } = await scenario();
    await write('a');
    const snapshot = brokers[1]!.volume.snapshot();
    brokers[2]!.kill();
    await untilIsr('0,1');
    await write('b');
    brokers[0]!.kill();
    brokers[1]!.replaceVolume(kind === 'an older' ? snapshot : undefined);
    brokers[1]!.start();
    brokers[2]!.start();
    await cluster.advance(20 * timeoutMs);
    expect(status().leader).toBe(0);
    expect(brokers[1]!.report(NAME)).toMatchObject({ inSync: false, problem: expect.stringContaining('broker 0') });

    brokers[0]!.start();
    expect(await contents()).toEqual(thrice('a b'));
  });

  test.each([0, 1])('rolled back in place is caught by a replica that is up to date (broker %i)', async (broker) => {
    const { cluster, brokers, write, contents, timeoutMs } = await scenario();
    await write('a');
    const snapshot = brokers[broker]!.volume.snapshot();
    await write('b');
    await cluster.advance(timeoutMs);
    const before = brokers[broker]!.state(NAME)!.incarnation;
    // With the store away nobody drops it, so only the catch keeps it from counting.
    for (const { host } of brokers) if (host !== `broker-${broker}`) cluster.store.isolated.add(host);
    cluster.forgive(NAME);
    brokers[broker]!.rollBackInPlace(snapshot);
    brokers[broker]!.start();
    await cluster.until('it counts as new', () => (brokers[broker]!.state(NAME)?.incarnation ?? before) !== before);
    cluster.store.isolated.clear();
    await write('c');
    expect(await contents()).toEqual(thrice('a b c'));
  });
});

describe('when the store goes back in time', () => {
  test.each(['an old status', 'no status'])(
    'to %s, the most advanced replica leads once all have answered',
    async (kind) => {
      const { cluster, brokers, write, untilIsr, contents, timeoutMs, status } = await scenario();
      await write('a');
      const old = cluster.store.history.get(NAME)!.length - 1;
      brokers[0]!.kill();
      await untilIsr('1,2');
      await write('b');
      const { epoch, revision } = status();
      brokers[1]!.kill();
      brokers[2]!.kill();
      await cluster.rewindStore(NAME, kind === 'no status' ? undefined : old);

      // The stale replica builds on the stale store until its numbers have passed the real ones.
      for (let restarts = 0; restarts < 4; restarts++) {
        brokers[0]!.kill();
        brokers[0]!.start();
        await cluster.advance(2 * timeoutMs);
      }
      brokers[1]!.start();
      await cluster.advance(10 * timeoutMs);
      expect(brokers[1]!.report(NAME)).toMatchObject({
        endOffset: 2,
        problem: expect.stringContaining('broker 2 answers'),
      });

      brokers[2]!.start();
      await write('c');
      expect(await contents()).toEqual(thrice('a b c'));
      expect(status().epoch).toBeGreaterThan(epoch);
      expect(status().revision).toBeGreaterThan(revision);
    },
  );
});

describe('recover', () => {
  test('is the only way on when every in-sync replica is gone, and says what is left', async () => {
    const { cluster, brokers, client, write, untilIsr, contents, timeoutMs, status } = await scenario();
    await write('a');
    brokers[2]!.kill();
    await untilIsr('0,1');
    await write('lost');
    cluster.forgive(NAME);
    brokers[0]!.replaceVolume();
    brokers[1]!.replaceVolume();
    for (const broker of brokers) broker.start();
    await cluster.advance(30 * timeoutMs);
    expect(brokers.map((broker) => broker.report(NAME)?.role)).not.toContain('leader');
    expect(brokers[2]!.report(NAME)?.problem).toContain('logtopic recover orders --partition 0');

    const plan = await cluster.run(client.recover('orders', 0));
    expect(plan).toMatchObject({ leader: 2, endOffset: 1, silent: [] });
    const stale = { confirm: { ...plan, endOffset: 2 } };
    await expect(cluster.run(client.recover('orders', 0, stale))).rejects.toThrow('has changed since the plan');
    expect(status().possibleLoss).toBeUndefined();
    await cluster.run(client.recover('orders', 0, { confirm: plan }));
    // The producer whose acknowledged record was lost is told so, and can then go on.
    await expect(write('refused')).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE' });
    await write('b');
    expect(await contents()).toEqual(thrice('a b'));
    expect(status().possibleLoss).toMatchObject({ offset: 1, cause: 'recover' });
  });

  test('goes on without brokers that never answer, which give way if they return', async () => {
    const { cluster, brokers, client, write, untilIsr, contents, timeoutMs } = await scenario();
    await write('a');
    brokers[2]!.kill();
    await untilIsr('0,1');
    await write('lost');
    await cluster.advance(timeoutMs);
    cluster.forgive(NAME);
    brokers[0]!.kill();
    brokers[1]!.kill();
    brokers[2]!.start();
    await cluster.advance(5 * timeoutMs);
    const plan = await cluster.run(client.recover('orders', 0));
    expect(plan).toMatchObject({ leader: 2, silent: [0, 1] });
    await cluster.run(client.recover('orders', 0, { confirm: plan }));
    for (const broker of brokers) broker.start();
    await cluster.run(client.producer({ topic: 'orders' }).send('b'));
    expect(await contents()).toEqual(thrice('a b'));
  });

  test('is refused while an in-sync replica answers', async () => {
    const { cluster, client } = await scenario();
    await expect(cluster.run(client.recover('orders', 0))).rejects.toMatchObject({ code: 'RECOVERY_REFUSED' });
  });
});

test('a follower that is behind the first offset starts afresh there, and still knows the producers', async () => {
  const { cluster, brokers, write, offer, untilIsr, untilLeader, settle, log } = await scenario({
    segmentBytes: 1024,
    retentionBytes: 1024,
  });
  brokers[1]!.kill();
  await untilIsr('0,2');
  await write('first');
  for (const value of numbered(60)) {
    const sent = offer(0, value);
    await cluster.until('it is stored', () => sent.outcome !== undefined);
  }
  await cluster.until('retention has run', () => log(0).startOffset > 20);
  brokers[1]!.start();
  await settle();
  expect(log(1)).toMatchObject({ startOffset: log(0).startOffset, endOffset: 61 });
  expect(log(1).exportProducers(61)).toEqual(log(0).exportProducers(61));
  expect(log(1).exportProducers(61)).not.toEqual(log(1).exportProducers(0));
  brokers[0]!.kill();
  await untilLeader((broker) => broker === 1);
  await write('second');
  expect(log(1).endOffset).toBe(62);
});

describe('under durability: replicated', () => {
  test('a host that lost power counts as new, and one that stopped cleanly first does not', async () => {
    const { cluster, brokers, write, contents, settle } = await scenario({ durability: 'replicated' });
    await write('a');
    const incarnations = () => brokers.map((broker) => broker.state(NAME)!.incarnation);
    const before = incarnations();
    await cluster.run(brokers[1]!.stop());
    for (const broker of [1, 2]) {
      brokers[broker]!.powerCut();
      brokers[broker]!.start();
      await settle();
    }
    expect(await contents()).toEqual(thrice('a'));
    expect(incarnations().map((incarnation, broker) => incarnation === before[broker])).toEqual([true, true, false]);
  });

  test('a change to fsync makes a later power cut harmless', async () => {
    const { cluster, brokers, write, contents, timeoutMs, status } = await scenario({ durability: 'replicated' });
    await write('a');
    const spec = cluster.spec(NAME);
    cluster.forgive(NAME);
    await cluster.store.memory.apply({ ...spec, settings: { ...spec.settings, durability: 'fsync' } });
    await cluster.advance(timeoutMs);
    for (const broker of brokers) broker.powerCut();
    for (const broker of brokers.slice(1)) broker.start();
    await write('b');
    brokers[0]!.start();
    expect(await contents()).toEqual(thrice('a b'));
    expect(status().possibleLoss).toBeUndefined();
  });

  test('if all hosts lose power, the topic comes back by itself and reports the possible loss', async () => {
    const { cluster, brokers, write, offer, contents, settle, status } = await scenario({ durability: 'replicated' });
    await write(...numbered(5));
    cluster.forgive(NAME);
    for (const broker of brokers) broker.powerCut();
    for (const broker of brokers) broker.start();
    await settle();
    const { offset, cause } = status().possibleLoss!;
    const next = offer(status().leader, 'next');
    expect(await contents()).toEqual(thrice([...numbered(offset), 'next'].join(' ')));
    expect([cause, next.outcome]).toEqual(['restart', offset]);
  });
});

test('under fsync, all hosts losing power loses nothing and reports no loss', async () => {
  const { brokers, write, contents, status } = await scenario();
  await write('a', 'b');
  for (const broker of brokers) broker.powerCut();
  for (const broker of brokers) broker.start();
  await write('c');
  expect(await contents()).toEqual(thrice('a b c'));
  expect(status().possibleLoss).toBeUndefined();
});

test.each([
  { role: 'leader', broker: 0 },
  { role: 'follower', broker: 1 },
])('a $role with a flipped bit leaves the ISR and copies again, and readers see no error', async ({ broker }) => {
  const { cluster, brokers, client, write, contents } = await scenario();
  const values = numbered(20);
  await write(...values);
  const { volume } = brokers[broker]!;
  const before = brokers[broker]!.state(NAME)!.incarnation;
  const path = volume.files().find((file) => file.endsWith('.log'))!;
  volume.flipBit(path, Buffer.from(volume.peek(path)!).indexOf('r7'));

  const read: (string | null)[] = [];
  const reading = async () => {
    for await (const { records } of client.consume({ topic: 'orders', untilEnd: true })) {
      read.push(...records.map((record) => record.text()));
    }
  };
  await cluster.run(reading());
  expect(read).toEqual(values);
  await cluster.until('it counts as new', () => brokers[broker]!.state(NAME)?.incarnation !== before);
  expect(await contents()).toEqual(thrice(values.join(' ')));
});

test('a tombstone stays until a replica that was away has compacted past it', async () => {
  const settings = {
    cleanup: 'compact',
    segmentBytes: 1024,
    maxCompactionLagMs: 1_000,
    tombstoneRetentionMs: 1_000,
  } as const;
  const { cluster, brokers, producer, write, untilIsr, settle, log, timeoutMs } = await scenario(settings);
  const valuesOf = async (broker: number) => {
    const records = await cluster.run(cluster.records(brokers[broker]!, NAME));
    return records.filter(({ key }) => key === 'doomed').map(({ value }) => value);
  };
  await write('doomed');
  brokers[2]!.kill();
  await untilIsr('0,1');
  await cluster.run(producer.send({ key: 'doomed', value: null }));
  await write(...numbered(30));
  await cluster.until('it is compacted', () => log(0).cleanedOffset > 2);
  await cluster.advance(100 * timeoutMs);
  expect(await valuesOf(0)).toEqual([null]);

  brokers[2]!.start();
  await settle();
  await cluster.advance(200 * timeoutMs);
  expect([await valuesOf(0), await valuesOf(1), await valuesOf(2)]).toEqual([[], [], []]);
});

test('a volume restored from before a tombstone that has since been dropped does not bring the key back', async () => {
  const settings = {
    cleanup: 'compact',
    segmentBytes: 1024,
    maxCompactionLagMs: 1_000,
    tombstoneRetentionMs: 1_000,
  } as const;
  const { cluster, brokers, producer, write, contents, timeoutMs } = await scenario(settings);
  await write('doomed');
  const snapshot = brokers[2]!.volume.snapshot();
  await cluster.run(producer.send({ key: 'doomed', value: null }));
  await write(...numbered(30));
  await cluster.advance(100 * timeoutMs);
  const compacted = thrice(numbered(30).join(' '));
  expect(await contents()).toEqual(compacted);
  brokers[2]!.replaceVolume(snapshot);
  brokers[2]!.start();
  expect(await contents()).toEqual(compacted);
});

test('a producer whose acknowledgement was lost gets the original offset from the next leader', async () => {
  const { cluster, brokers, producer, write, contents, log } = await scenario();
  await write('a');
  cluster.network.partitionOneWay('broker-0', 'app');
  const sent = producer.send({ key: 'b', value: 'b' });
  await cluster.until('it is committed', () => log(0).highWatermark === 2);
  brokers[0]!.kill();
  expect(await cluster.run(sent)).toMatchObject({ offset: 1 });
  cluster.network.heal();
  brokers[0]!.start();
  await write('c');
  expect(await contents()).toEqual(thrice('a b c'));
});
