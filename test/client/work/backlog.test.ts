import { expect, test } from 'vitest';
import type { ConsumedRecord } from '../../../client/consumer/consumed-batch.ts';
import { Backlog } from '../../../client/work/backlog.ts';
import type { Order, Task } from '../../../client/work/backlog.ts';

/** One record for each letter, which is its key; a dash has none, and ! cannot be decoded. */
function backlogOf(keys: string, options: { order?: Order; records?: number; bytes?: number } = {}) {
  const { order = 'key', records = 100, bytes = Infinity } = options;
  const backlog = new Backlog(order, { records, bytes: () => bytes });
  const recordOf = (key: string, offset: number) =>
    ({
      offset,
      key: key === '-' ? null : Uint8Array.of(key.charCodeAt(0)),
      value: new Uint8Array(10),
    }) as ConsumedRecord;
  const supply = [...keys].map(recordOf);
  const next = () => {
    if (keys[keys.length - supply.length] === '!') throw new Error('not a record');
    return supply.shift();
  };
  backlog.add({ next }, 0);
  const tasks = new Map<number, Task>();
  const begin = (task: Task | undefined) => {
    if (!task || !backlog.begin(task)) return undefined;
    tasks.set(task.record.offset, task);
    return task.record.offset;
  };
  return {
    backlog,
    startAll() {
      const started: number[] = [];
      for (let offset; (offset = begin(backlog.take())) !== undefined;) started.push(offset);
      return started;
    },
    /** Gives the offset that starts in its place. */
    finish: (offset: number) => begin(backlog.finish(tasks.get(offset)!)),
  };
}

test.each([
  { order: 'key', want: [0, 1, 3, 4, 6] },
  { order: 'partition', want: [0] },
  { order: 'none', want: [0, 1, 2, 3, 4, 5, 6] },
] as const)('in order of $order, these start together: $want', ({ order, want }) => {
  expect(backlogOf('aba--bc', { order }).startAll()).toEqual(want);
});

test("a key's records start one at a time, in order", () => {
  const { startAll, finish } = backlogOf('abaa');
  startAll();
  expect([finish(1), finish(0), finish(2), finish(3)]).toEqual([undefined, 2, 3, undefined]);
});

test('the oldest unfinished record holds the commit back, whatever finishes after it', () => {
  const { backlog, startAll, finish } = backlogOf('abcd');
  expect(backlog.unfinished).toBe(0);
  startAll();
  expect([1, 3, 0, 2].map((offset) => (finish(offset), backlog.unfinished))).toEqual([0, 0, 2, undefined]);
});

test.each([{ records: 2 }, { bytes: 15 }])('a slow key stops the intake at the limit of %j', (limit) => {
  const { startAll, finish } = backlogOf('aaab', limit);
  expect(startAll()).toEqual([0]);
  expect(finish(0)).toBe(1);
  expect(startAll()).toEqual([3]);
});

test('a drain finishes what is older than the newest that began, and nothing more', () => {
  const { backlog, startAll, finish } = backlogOf('aaba');
  expect(startAll()).toEqual([0, 2]);
  backlog.drain();
  expect([finish(2), finish(0), finish(1)]).toEqual([undefined, 1, undefined]);
  expect(backlog.unfinished).toBe(3);
});

test('the commit stays below a record that cannot be decoded, and nothing more begins', () => {
  const { backlog, startAll, finish } = backlogOf('ab!d');
  expect(startAll).toThrow('not a record');
  finish(0);
  expect([startAll(), backlog.unfinished]).toEqual([[], 1]);
});

test('a task passes on to the next record only if it has been alone, and not beyond a drain', () => {
  const { backlog } = backlogOf('aab');
  const task = backlog.take()!;
  backlog.begin(task);
  expect([backlog.passOn(task), task.record.offset, task.attempts, backlog.unfinished]).toEqual([true, 1, 1, 1]);
  backlog.drain();
  expect(backlog.passOn(task)).toBe(false);

  const crowded = backlogOf('aabc').backlog;
  const [first, other] = [crowded.take()!, crowded.take()!];
  expect([crowded.passOn(first), crowded.passOn(other)]).toEqual([false, false]);
});
