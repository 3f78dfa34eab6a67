import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client, ConsumedBatch, GroupConsumeOptions, GroupPartition } from '../../../client/index.ts';
import { deferred } from '../../../util/deferred.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { BrokerSet, Topic } from '../../support/broker-set.ts';

const topics: Topic[] = [
  { name: 'letters', partitions: 1 },
  { name: 'wide', partitions: 4 },
  { name: 'live', partitions: 2 },
  { name: 'growing', partitions: 1 },
];
let set: BrokerSet;
let admin: Client;
let groups = 0;

/** Compressed batches are never merged, so each list of values reaches the loop as one batch. */
async function write(topic: string, partition: number, ...batches: string[][]) {
  const producer = admin.producer({ topic, partition, compression: 'gzip' });
  for (const values of batches) await producer.write(values).then(() => producer.flush());
  await producer.close();
}

beforeAll(async () => {
  set = await startBrokerSet({ topics });
  admin = connect({ url: set.url, metadataMaxAgeMs: 0 });
  await write('letters', 0, ['a', 'b'], ['c', 'd'], ['e', 'f']);
  for (const partition of [0, 1, 2, 3]) await write('wide', partition, [`${partition}a`], [`${partition}b`]);
});

afterAll(async () => {
  await admin.close();
  await set.stop();
});

const textOf = ({ records }: ConsumedBatch) => records.map((record) => record.text()).join('');
const numbers = (partitions: readonly GroupPartition[]) => partitions.map(({ partition }) => partition).sort();

/** A new group, whose members each have a client of their own. */
function newGroup(topic: string | string[]) {
  const group = `group-${groups++}`;
  const join = (options: Partial<GroupConsumeOptions> = {}) => {
    const client = connect({ url: set.url });
    onTestFinished(() => client.close().catch(() => {}));
    return Object.assign(client.consumeGroup({ group, topic, ...options }), { client });
  };
  /** Runs the loop in the background. */
  const run = (options: Partial<GroupConsumeOptions> = {}, body?: (batch: ConsumedBatch) => unknown) => {
    const consumer = join(options);
    const read: string[] = [];
    const done = (async () => {
      for await (const batch of consumer) {
        read.push(textOf(batch));
        await body?.(batch);
      }
    })();
    done.catch(() => {});
    return { consumer, read, done, has: () => numbers(consumer.assignment()) };
  };
  const offsets = async () => (await admin.groups.describe(group)).partitions.map(({ offset }) => offset);
  const rest = async () => {
    const member = run({ untilEnd: true });
    await member.done;
    return member.read.sort();
  };
  return { group, join, run, offsets, rest };
}

describe('automatic commits', () => {
  test('a group resumes where it left off, and groups do not affect each other', async () => {
    const [first, second] = [newGroup('letters'), newGroup('letters')];
    expect([await first.rest(), await first.rest(), await second.rest()]).toEqual([
      ['ab', 'cd', 'ef'],
      [],
      ['ab', 'cd', 'ef'],
    ]);
  });

  test('finished batches are committed while the body is busy with the next, and that one is not', async () => {
    const { run, offsets } = newGroup('letters');
    const gate = deferred();
    const { consumer } = run({}, (batch) => textOf(batch) === 'cd' && gate.promise);
    await consumer.ready();
    await expect.poll(offsets).toEqual([2]);
    gate.resolve();
    await expect.poll(offsets).toEqual([6]);
  });

  test.each([
    { how: 'break', rest: ['cd', 'ef'] },
    { how: 'throw', rest: ['cd', 'ef'] },
    { how: 'close', rest: ['ef'] },
    { how: 'abort', rest: ['ef'] },
    { how: 'leave', rest: ['cd', 'ef'] },
    { how: 'closing the client', rest: ['cd', 'ef'] },
    { how: 'committing one record and break', rest: ['d', 'ef'] },
  ])('after $how in the second batch, the next member gets $rest', async ({ how, rest }) => {
    const group = newGroup('letters');
    const aborter = new AbortController();
    const consumer = group.join({ signal: aborter.signal, commitIntervalMs: 60_000 });
    const loop = async () => {
      for await (const batch of consumer) {
        if (textOf(batch) === 'ab') continue;
        expect(textOf(batch)).toBe('cd');
        if (how === 'throw') throw new Error('mine');
        if (how === 'close') consumer.close();
        if (how === 'abort') aborter.abort(new Error('mine'));
        if (how === 'leave') await consumer.leave();
        if (how === 'closing the client') await consumer.client.close();
        if (how.startsWith('committing')) await consumer.commit(batch.records[0]!);
        if (how.endsWith('break')) break;
      }
    };
    const outcome = await loop().catch((error: Error) => error.message);
    expect(outcome).toBe(how === 'throw' || how === 'abort' ? 'mine' : undefined);
    expect(await group.rest()).toEqual(rest);
  });

  test('a group that starts at the end misses nothing that comes while it is away', async () => {
    const { run } = newGroup('live');
    await write('live', 0, ['old']);
    await run({ from: 'latest', untilEnd: true }).done;
    await write('live', 1, ['new']);
    const later = run({ from: 'latest', untilEnd: true });
    await later.done;
    expect(later.read).toEqual(['new']);
  });

  test('a group reads several topics', async () => {
    const { rest, offsets } = newGroup(['letters', 'wide']);
    expect(await rest()).toHaveLength(11);
    expect(await offsets()).toEqual([6, 2, 2, 2, 2]);
  });
});

describe('manual commits', () => {
  test('only what is asked for is committed', async () => {
    const { run, rest } = newGroup('letters');
    const member = run(
      { commit: 'manual', untilEnd: true },
      (batch) => textOf(batch) === 'ab' && member.consumer.commit(batch),
    );
    await member.done;
    expect(await rest()).toEqual(['cd', 'ef']);
  });

  test('an offset that the member has not reached is refused', async () => {
    const { join, offsets } = newGroup('letters');
    const consumer = join({ commit: 'manual' });
    await consumer.ready();
    await expect(consumer.commit({ partition: 0, offset: 4 })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    expect(await offsets()).toEqual([0]);
  });

  test('onRevoked can commit, and the next owner starts from there', async () => {
    const { run, offsets } = newGroup('wide');
    const first = run({ commit: 'manual', onRevoked: (partitions) => first.consumer.commit(partitions) });
    await expect.poll(() => first.read).toHaveLength(8);
    const second = run({ commit: 'manual', untilEnd: true });
    await second.done;
    expect([second.read, await offsets()]).toEqual([[], [0, 0, 2, 2]]);
  });
});

describe('sharing', () => {
  test('a join and a leave touch only the partitions that move', async () => {
    const { run } = newGroup('wide');
    const events: string[] = [];
    const told = (who: string) =>
      Object.fromEntries(
        ['onAssigned', 'onRevoked', 'onLost'].map((name) => [
          name,
          (partitions: GroupPartition[]) => events.push(`${who} ${name} ${numbers(partitions).join()}`),
        ]),
      );
    const a = run(told('a'));
    await expect.poll(() => a.read).toHaveLength(8);
    const b = run(told('b'));
    await b.consumer.ready();
    b.consumer.close();
    await expect.poll(a.has).toEqual([0, 1, 2, 3]);
    expect(events).toEqual([
      'a onAssigned 0,1,2,3',
      'a onRevoked 2,3',
      'b onAssigned 2,3',
      'b onRevoked 2,3',
      'a onAssigned 2,3',
    ]);
    expect([a.read.length, b.read]).toEqual([8, []]);
  });

  test('a partition moves only once the body has finished with it, and holds up no other', async () => {
    const { run } = newGroup('wide');
    const gate = deferred();
    const a = run({}, (batch) => textOf(batch) === '3a' && gate.promise);
    await expect.poll(() => a.read).toContain('3a');
    const b = run();
    await expect.poll(b.has).toEqual([2]);
    gate.resolve();
    await expect.poll(() => [...a.read, ...b.read].sort()).toEqual(['0a', '0b', '1a', '1b', '2a', '2b', '3a', '3b']);
    expect(b.read).toContain('3b');
  });

  test('a second member under one name takes over, and the first is told and stops', async () => {
    const { run } = newGroup('wide');
    const lost: number[] = [];
    const first = run({ name: 'pod-0', onLost: (partitions) => lost.push(...numbers(partitions)) });
    await first.consumer.ready();
    const second = run({ name: 'pod-0' });
    await expect(first.done).rejects.toMatchObject({ code: 'MEMBER_FENCED' });
    await expect.poll(second.has).toEqual([0, 1, 2, 3]);
    expect(lost.sort()).toEqual([0, 1, 2, 3]);
  });

  test('a callback that throws ends the loop with its error, before anything is read', async () => {
    const member = newGroup('letters').run({ onAssigned: () => Promise.reject(new Error('mine')) });
    await expect(member.done).rejects.toThrow('mine');
    expect(member.read).toEqual([]);
  });

  test('added partitions are found and read from their start', async () => {
    const member = newGroup('growing').run({ from: 'latest' });
    await member.consumer.ready();
    await set.setTopics(topics.map((topic) => (topic.name === 'growing' ? { ...topic, partitions: 2 } : topic)));
    await expect.poll(async () => (await admin.describe('growing')).partitions).toHaveLength(2);
    await write('growing', 1, ['first']);
    await expect.poll(() => member.read).toEqual(['first']);
  });
});

describe('steering', () => {
  test('a seek in onAssigned decides where reading starts', async () => {
    const member = newGroup('letters').run({ untilEnd: true, onAssigned: () => member.consumer.seek(3, 0) });
    await member.done;
    expect(member.read).toEqual(['d', 'ef']);
  });

  test('a seek back in the body keeps that batch from being committed', async () => {
    const { run, rest } = newGroup('letters');
    const member = run({}, (batch) => {
      if (textOf(batch) !== 'cd') return;
      member.consumer.seek(batch.firstOffset, batch);
      member.consumer.close();
    });
    await member.done;
    expect(await rest()).toEqual(['cd', 'ef']);
  });

  test('a paused partition stays with the member, and goes on when resumed', async () => {
    const { run, offsets } = newGroup('wide');
    const member = run({ onAssigned: () => member.consumer.pause([1]) });
    await member.consumer.ready();
    await expect.poll(offsets).toEqual([2, 0, 2, 2]);
    expect([member.has(), member.read.length]).toEqual([[0, 1, 2, 3], 6]);
    member.consumer.resume();
    await expect.poll(offsets).toEqual([2, 2, 2, 2]);
  });
});

test.each([
  { options: { group: '' }, says: 'group' },
  { options: { topic: [] }, says: 'topic' },
  { options: { commit: 'never' }, says: 'commit' },
  { options: { sessionTimeoutMs: 10 }, says: 'sessionTimeoutMs' },
  { options: { partitions: [0] }, says: 'partitions' },
])('a bad $says is refused at once', ({ options, says }) => {
  expect(() => admin.consumeGroup({ group: 'g', topic: 'letters', ...options } as never)).toThrow(`${says} must be`);
});

test('a missing topic ends the loop with an error, and makes no group', async () => {
  const { run, offsets } = newGroup('nothing');
  await expect(run().done).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
  await expect(offsets()).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
});
