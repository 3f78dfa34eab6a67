import { describe, expect, test } from 'vitest';
import { MemoryBudget, REPLICAS } from '../../../broker/net/memory-budget.ts';
import type { Use } from '../../../broker/net/memory-budget.ts';
import { MIB, openWire, refusalOf, startListener } from '../listeners/harness.ts';

const newBudget = () => new MemoryBudget(128 * MIB, () => {});

/** Takes all that it can get, in accounts of one piece each. */
function flood(budget: MemoryBudget, caller: string, use: Use, piece = 16 * 1024) {
  while (budget.open(caller).take(use, piece));
}

describe('a full budget', () => {
  test('refuses a large holder first, then its caller, then other callers, and replicas last', () => {
    const budget = newBudget();
    const hog = budget.open('a');
    while (hog.take('requests', MIB));
    const filled = [budget.bytes];
    for (const [caller, use] of [
      ['a', 'requests'],
      ['a', 'connections'],
      ['b', 'requests'],
      [REPLICAS, 'requests'],
    ] as const) {
      flood(budget, caller, use);
      filled.push(budget.bytes);
    }
    expect(filled.map((bytes) => bytes / MIB)).toEqual([80, 88, 104, 112, 128]);
  });

  test('ends the largest holders of the largest caller, and no more of them than it must', async () => {
    const budget = newBudget();
    const ended: string[] = [];
    for (const [caller, mebibytes] of [
      ['good', 40],
      ['bad', 5],
      ['bad', 35],
      ['bad', 30],
      [REPLICAS, 2],
    ] as const) {
      const account = budget.open(caller);
      account.shed = () => ended.push(`${caller} ${mebibytes}`);
      account.add('unsent', mebibytes * MIB);
    }
    await Promise.resolve();
    expect(ended).toEqual(['bad 35']);
  });

  test('leaves half to others however much groups store', () => {
    const groups = newBudget().forGroups();
    groups.add(64 * MIB);
    expect(() => groups.require(1, false)).toThrow(expect.objectContaining({ code: 'OVERLOADED', retriable: true }));
    expect(() => groups.require(1, true)).not.toThrow();
  });
});

describe('work', () => {
  test('is given to callers in turn, and a small job does not wait for a large one', () => {
    const { work } = newBudget();
    const [first, second, third, other] = ['a', 'a', 'a', 'b'].map((caller) => work.reserve(caller, 1000 * MIB));
    const states = () => [first, second, third, other].map((job) => job!.state);
    expect([work.reserve('a', MIB).state, ...states()]).toEqual(['held', 'held', 'waiting', 'waiting', 'waiting']);
    first!.release();
    second!.release();
    expect(states()).toEqual(['released', 'released', 'waiting', 'held']);
  });

  test('that would not fit even alone is refused at once', async () => {
    const budget = newBudget();
    flood(budget, 'a', 'connections');
    await expect(budget.work.reserve('b', 64 * MIB).granted).rejects.toMatchObject({ code: 'OVERLOADED' });
    expect(budget.work.reserve('b', 16 * MIB).state).toBe('held');
  });
});

describe('a listener that is short of memory', () => {
  async function startShort() {
    const started = await startListener({ limits: { memoryBytes: 4 * MIB } });
    const client = await openWire(started.url);
    const { memory } = started.net;
    for (const use of ['connections', 'requests'] as const) memory.open('127.0.0.1').add(use, 1.5 * MIB);
    return { ...started, client, memory };
  }

  test('refuses a connection retryably', async () => {
    const { url } = await startShort();
    expect(await refusalOf(`${url}/v1/wire`)).toMatchObject({ status: 503, code: 'OVERLOADED', retriable: true });
  });

  test('still gives a fetch the records that are there, and refuses no write', async () => {
    const { client, seen } = await startShort();
    client.request({ op: 'fetch', topic: 't', partition: 0, offset: 0, maxBytes: 10, waitMs: 60_000 });
    for (let count = 0; count < 20; count++) client.produce(100);
    const answered = () => (seen.unanswered.splice(0).forEach((answer) => answer()), client.replies.length);
    await expect.poll(answered).toBe(21);
    expect(client.replies.filter(({ header }) => 'code' in header)).toEqual([]);
    expect(client.replies[0]!.payload).toHaveLength(10);
  });

  test('counts a write until it has settled, though its sender has left', async () => {
    const { url, seen, net } = await startListener();
    const { memory } = net;
    const client = await openWire(url);
    client.produce(MIB);
    await expect.poll(() => seen.unanswered.length).toBe(1);
    client.socket.terminate();
    await expect.poll(() => memory.usage).toMatchObject({ connections: 0, unanswered: MIB });
    seen.unanswered[0]!();
    await expect.poll(() => memory.bytes).toBe(0);
  });
});

test('garbage is collected between two large jobs, and not for small ones', async () => {
  const seen: string[] = [];
  const { work } = new MemoryBudget(
    128 * MIB,
    () => {},
    () => seen.push(next.state),
  );
  const [first, next] = [work.reserve('a', 90 * MIB), work.reserve('a', 90 * MIB)];
  for (let count = 0; count < 100; count++) work.reserve('b', MIB).release();
  first.release();
  await next.granted;
  expect(seen).toEqual(['waiting']);
});
