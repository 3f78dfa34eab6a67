import { expect, test } from 'vitest';
import { Polls } from '../../../broker/partition/waiting.ts';
import { fetchAll } from '../../../broker/service/fetch/scheduler.ts';
import { cancel, newCancellation } from '../../../broker/service/session.ts';
import { systemClock } from '../../../util/clock.ts';

const session = { context: { system: { clock: systemClock } } } as never;

/** A partition of batches with these sizes. As a log does, it gives the first whatever the limit is. */
function partitionOf(batches: number[], maxBytes = 100, fails = false) {
  let seen = 0;
  const partition = {
    polls: new Polls(),
    maxBytes,
    failed: false,
    found: undefined as { slice: { size: number } } | undefined,
    reads: 0,
    openSlices: 0,
    hasNews: () => fails || seen < batches.length,
    read(limit: number) {
      [seen, partition.failed] = [batches.length, fails];
      partition.reads++;
      if (limit === 0 || fails) return undefined;
      let size = 0;
      for (const batch of batches) {
        if (size > 0 && size + batch > limit) break;
        size += batch;
      }
      partition.openSlices++;
      return Promise.resolve({ slice: { size, release: () => partition.openSlices-- } });
    },
    append(size: number) {
      batches.push(size);
      partition.polls.check();
    },
  };
  return partition;
}

type Partitions = ReturnType<typeof partitionOf>[];
const fetch = (partitions: Partitions, limits = {}, cancellation = newCancellation(), width = 1) =>
  fetchAll(session, partitions as never, { minBytes: 1, maxBytes: 100, waitMs: 600_000, ...limits }, cancellation, {
    width,
  });
const sizes = (partitions: Partitions) => partitions.map(({ found }) => found?.slice.size ?? 0);
const watched = (partitions: Partitions) => partitions.map(({ polls }) => polls.size);

test.each([
  { name: 'takes all that fits', logs: [[10], [], [20, 30]], each: 100, want: [10, 0, 50] },
  { name: "keeps to each partition's limit", logs: [[30, 30], [30]], each: 50, want: [30, 30] },
  { name: 'gives later partitions what is left', logs: [[60], [30, 30], [30]], each: 100, want: [60, 30, 0] },
  { name: 'lets only its first batch exceed the limit', logs: [[], [500], [10]], each: 100, want: [0, 500, 0] },
  { name: "passes over a later batch beyond its partition's limit", logs: [[5], [30], [5]], each: 20, want: [5, 0, 5] },
])('a reply $name, however many reads run together', async ({ logs, each, want }) => {
  for (const width of [1, 16]) {
    const partitions = logs.map((batches) => partitionOf(batches, each));
    await fetch(partitions, {}, newCancellation(), width);
    expect(sizes(partitions)).toEqual(want);
    expect(partitions.map(({ openSlices }) => openSlices)).toEqual(want.map(Math.sign));
  }
});

test('a fetch waits for its least size, and reads only the partitions that have news', async () => {
  const partitions = [partitionOf([10]), partitionOf([10]), partitionOf([])];
  const fetched = fetch(partitions, { minBytes: 30 });
  await expect.poll(() => watched(partitions)).toEqual([1, 1, 1]);
  partitions[1]!.append(10);
  expect(await fetched).toMatchObject({ bytes: 30, failed: false });
  expect(partitions.map(({ reads, openSlices }) => [reads, openSlices])).toEqual([
    [1, 1],
    [2, 1],
    [0, 0],
  ]);
  expect(watched(partitions)).toEqual([0, 0, 0]);
});

test('a partition that fails ends the wait, and the others keep their records', async () => {
  const partitions = [partitionOf([], 100, true), partitionOf([10])];
  expect(await fetch(partitions, { minBytes: 50 })).toMatchObject({ bytes: 10, failed: true });
});

test('a wait ends when its time is up or it is cancelled, and leaves no poll behind', async () => {
  const [partitions, cancellation] = [[partitionOf([]), partitionOf([])], newCancellation()];
  const fetches = [fetch(partitions, { waitMs: 1 }), fetch(partitions, {}, cancellation)];
  expect(watched(partitions)).toEqual([2, 2]);
  cancel(cancellation);
  expect(await Promise.all(fetches)).toMatchObject([{ bytes: 0 }, { bytes: 0 }]);
  expect(watched(partitions)).toEqual([0, 0]);
});
