import { describe, expect, test } from 'vitest';
import { MapLoader } from '../../../../broker/coordination/replicated-map/loader.ts';
import { ReplicatedMap } from '../../../../broker/coordination/replicated-map/replicated-map.ts';
import type { MapMemory } from '../../../../broker/coordination/replicated-map/replicated-map.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { endOffset } from '../../../../protocol/records/batch.ts';
import { decodeRecords } from '../../../../protocol/records/records.ts';
import { Random } from '../../../support/random.ts';
import { MemoryLog, turn } from '../memory-log.ts';

type Stock = {
  item: { key: [shop: string, id: number]; value: { count: number } };
  items: { key: [shop: string]; value: { note: string } };
};

const wanted = () => ({ cancelled: false, onCancel: undefined as (() => void) | undefined });
const counts = (map: ReplicatedMap<Stock>) =>
  new Map([...map.entries('item')].map(([[, id], { count }]) => [id, count]));
const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString();
const recordsOf = (batch: Uint8Array) => decodeRecords(batch).map(({ key, value }) => [text(key), text(value)]);

function open(log: MemoryLog, { unaware = false, memory = undefined as MapMemory | undefined } = {}) {
  const leadership = log.elect({ unaware });
  return ReplicatedMap.open<Stock>({ ...log, contents: 'stock', leadership, ended: leadership.ended, memory });
}

function store(map: ReplicatedMap<Stock>, id: number, count: number) {
  return map.decide(wanted(), () => map.set('item', ['a', id], { count }));
}

describe('a replicated map', () => {
  test('writes version 1: the last value of each key that one decision changed, then a checkpoint', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    await map.decide(wanted(), () => {
      map.set('item', ['a', 1], { count: 1 });
      map.set('items', ['a'], null);
      map.set('item', ['a', 1], { count: 2 });
    });
    const checkpoint = ['["checkpoint"]', '{"version":1,"from":0}'];
    expect(log.batches.map(recordsOf)).toEqual([
      [checkpoint],
      [['["item","a",1]', '{"count":2}'], ['["items","a"]', null], checkpoint],
    ]);
  });

  test('gives the next leader the entries of each kind, and a new opening offset', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    map.set('items', ['a'], { note: 'n' });
    await store(map, 1, 5);
    const next = await open(log);
    expect([...next.entries('item')]).toEqual([[['a', 1], { count: 5 }]]);
    expect([...next.entries('items')]).toEqual([[['a'], { note: 'n' }]]);
    expect(next.size).toBe(2);
    expect(next.openedAt).toBeGreaterThan(map.openedAt);
  });

  test('equals a plain map through random changes and leaders, and bounds what a load reads', async () => {
    const [log, random, model] = [new MemoryLog(), new Random(7), new Map<number, number>()];
    let map = await open(log);
    for (let round = 1; round <= 400; round++) {
      for (let change = 0; change < 20; change++) {
        const id = random.int(0, round < 20 ? 300 : 30);
        const keeps = random.chance(0.9);
        map.set('item', ['a', id], keeps ? { count: round } : null);
        if (keeps) model.set(id, round);
        else model.delete(id);
      }
      await map.confirm(wanted(), undefined);
      if (round % 23 !== 0) continue;
      log.bytesRead = 0;
      map = await open(log);
      expect(counts(map)).toEqual(model);
    }
    expect(log.bytesRead).toBeLessThan(Buffer.concat(log.batches).length / 3);
  });

  test('moves its checkpoint only in the last batch of a round that is split', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    const note = (length: number) => {
      for (const shop of 'ab') map.set('items', [shop], { note: 'x'.repeat(length) });
    };
    await map.decide(wanted(), () => note(1));
    // Just enough for a snapshot to be due in the next round.
    for (let count = 0; count < 252; count++) await store(map, 1, count);
    const before = log.batches.length;
    await map.decide(wanted(), () => note(300_000));
    const starts = log.batches.slice(before).map((batch) => JSON.parse(recordsOf(batch).at(-1)![1]!).from);
    expect(starts).toEqual([0, 0, endOffset(log.batches[before - 1]!)]);
  });

  test('confirms nothing once another leads, not even a refusal', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    await open(log, { unaware: true });
    const refusal = map.decide(wanted(), () => {
      throw new Error('refused');
    });
    expect(await Promise.race([refusal, map.confirm(wanted(), 'reply'), turn()])).toBeUndefined();
  });

  test('rejects those who wait when its leadership ends, or when they cancel', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    const cancellation = wanted();
    const waits = Promise.allSettled([map.confirm(cancellation, 1), map.confirm(wanted(), 2)]);
    cancellation.onCancel!();
    log.elect();
    expect(await waits).toMatchObject([{ reason: { code: 'CLOSED' } }, { reason: { code: 'NOT_LEADER' } }]);
    await expect(store(map, 1, 1)).rejects.toMatchObject({ code: 'NOT_LEADER' });
    expect(map.size).toBe(0);
  });

  test('repeats a round that the log refused, before any later one', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    log.refusal = () => new LogtopicError('NOT_ENOUGH_REPLICAS', 'Too few.');
    await expect(store(map, 1, 1)).rejects.toMatchObject({ message: 'Cannot store stock. Too few.', retriable: true });
    log.refusal = undefined;
    await Promise.all([store(map, 1, 2), log.clock.advance(200)]);
    expect(log.batches.slice(1).map((batch) => recordsOf(batch)[0]![1])).toEqual(['{"count":1}', '{"count":2}']);
  });

  test('takes older values where the log is damaged, and writes them again', async () => {
    const log = new MemoryLog();
    const map = await open(log);
    await store(map, 1, 1);
    await store(map, 1, 2);
    log.damaged.add(2);
    await (await open(log)).confirm(wanted(), undefined);
    expect(counts(await open(log))).toEqual(new Map([[1, 1]]));
    expect(log.errors).toEqual([expect.stringContaining('the log of stock is damaged')]);
  });

  test.each([
    { key: '["checkpoint"]', value: '{"version":3,"from":0}', problem: 'has format version 3' },
    { key: '["item"]', value: '{', problem: 'is not JSON' },
    { key: '["item"]', value: '1', problem: 'is not an entry' },
    { key: 'item', value: '{}', problem: 'is not an entry' },
  ])('refuses a log that ends in $key with $value, and writes nothing', async ({ key, value, problem }) => {
    const log = new MemoryLog();
    log.batches.push(buildBatch([{ key, value }]));
    await expect(open(log)).rejects.toMatchObject({ code: 'DATA_MISMATCH', message: expect.stringContaining(problem) });
    expect(log.batches).toHaveLength(1);
  });

  test('counts its memory, and gives all of it back when its leadership ends', async () => {
    const log = new MemoryLog();
    await store(await open(log), 1, 1);
    let bytes = 0;
    const map = await open(log, { memory: { add: (more) => (bytes += more), require() {} } });
    const one = bytes;
    await store(map, 1, 2);
    await store(map, 2, 2);
    expect([one > 0, bytes]).toEqual([true, 2 * one]);
    log.elect();
    expect(bytes).toBe(0);
  });
});

describe('a loader', () => {
  function start(log: MemoryLog) {
    let leadership = log.elect();
    let established;
    const partitions = { leadership: () => leadership, onEstablished: (listener) => (established = listener) };
    const loader = new MapLoader({ ...log, partitions, topic: 'stock', contents: 'stock', build: (map) => map });
    return { loader, elect: (topic = 'stock') => established(topic, 0, (leadership = log.elect())) };
  }

  test('builds anew for each leadership of its own partition, and ends what it built before', async () => {
    const { loader, elect } = start(new MemoryLog());
    elect();
    expect(() => loader.require(wanted())).toThrow('The coordinator is loading stock.');
    await turn();
    const first = loader.require(wanted());
    elect('other');
    await turn();
    expect([first.ended.aborted, loader.current]).toEqual([true, undefined]);
    elect();
    await turn();
    expect(loader.current?.epoch).toBe(first.epoch + 2);
  });

  test('says why it cannot load, and tries again', async () => {
    const log = new MemoryLog();
    const { loader, elect } = start(log);
    log.refusal = () => new LogtopicError('NOT_ENOUGH_REPLICAS', 'Too few.');
    elect();
    await turn();
    expect(() => loader.require(wanted())).toThrow('The coordinator cannot load stock yet. Too few.');
    log.refusal = undefined;
    await log.clock.advance(1_000);
    expect(loader.current).toBeDefined();
  });

  test('builds nothing once it has been stopped', async () => {
    const { loader, elect } = start(new MemoryLog());
    elect();
    loader.stop();
    elect();
    await turn();
    expect(loader.current).toBeUndefined();
    expect(() => loader.require(wanted())).toThrow(expect.objectContaining({ code: 'SHUTTING_DOWN' }));
  });
});
