import { expect, test } from 'vitest';
import { Throttle } from '../../../access/throttle.ts';
import { inProcessScanThread, ScanScheduler } from '../../../broker/log/scan/scan-scheduler.ts';
import type { ScanAsker } from '../../../broker/log/scan/scan-scheduler.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { codecOf, Field, stampCrc } from '../../../protocol/records/batch.ts';
import { writeInt32 } from '../../../protocol/bytes.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { SimClock } from '../../sim/fakes/clock.ts';
import { inflatingTo } from '../../support/odd-batches.ts';
import { range } from './support.ts';

const [LIGHT, HEAVY] = [inflatingTo(500), inflatingTo(10_000)];
const PLAIN = buildBatch([{ value: new Uint8Array(10_000) }]);

/** Its thread takes 100 ms for a batch. With `inlineScanMs` 0, the event loop inflates one batch in each turn. */
function setUp(inlineScanMs = 5) {
  const clock = new SimClock();
  const scans = new ScanScheduler(
    clock,
    { inlineScanBytes: 1000, inlineScanMs },
    inProcessScanThread(clock, () => 100),
  );
  const done: string[] = [];
  const check = (bytes: Uint8Array, asker: ScanAsker) => scans.run({ kind: 'produced', bytes }, asker);
  const track = async (name: string, bytes: Uint8Array, asker: ScanAsker) => {
    await check(bytes, asker);
    done.push(name);
    return clock.elapsed();
  };
  return { clock, scans, done, check, track };
}

test.for([
  { name: 'the thread', bytes: HEAVY, inlineScanMs: 5 },
  { name: 'the event loop', bytes: LIGHT, inlineScanMs: 0 },
])('clients take turns at $name', async ({ bytes, inlineScanMs }) => {
  const { clock, done, track } = setUp(inlineScanMs);
  const [greedy, modest] = [{ client: {} }, { client: {} }];
  const all = [...range(0, 5).map((n) => track(`greedy ${n}`, bytes, greedy)), track('modest', bytes, modest)];
  await clock.run(Promise.all(all), 10_000);
  expect(done).toEqual(['greedy 0', 'greedy 1', 'modest', 'greedy 2', 'greedy 3', 'greedy 4']);
});

test('plain and light batches are checked at once while the thread is busy', () => {
  const { check } = setUp();
  const waits = [HEAVY, PLAIN, LIGHT].map((bytes) => check(bytes, { client: {} }) instanceof Promise);
  expect(waits).toEqual([true, false, false]);
});

test('a client pays for what its batches inflate to, refused ones too, before it gets more work', async () => {
  const { clock, done, track } = setUp();
  const client = new Throttle(clock);
  client.limit(1000);
  const startedAt = clock.elapsed();
  const cutOff = buildBatch([{ value: new Uint8Array(10_000) }, {}], { codec: 'zstd' });
  writeInt32(cutOff, Field.recordCount, 1);
  writeInt32(cutOff, Field.lastOffsetDelta, 0);
  stampCrc(cutOff);
  const all = [
    track('refused', cutOff, { client }),
    track('second', HEAVY, { client }),
    track('other', HEAVY, { client: {} }),
  ];
  const [, second] = await clock.run(Promise.all(all), 60_000);
  expect(done).toEqual(['refused', 'other', 'second']);
  expect(second! - startedAt).toBeGreaterThan(9000);
});

test('a scan that is cancelled leaves the queue', async () => {
  const { clock, check } = setUp();
  const cancellation: NonNullable<ScanAsker['cancellation']> = { cancelled: false };
  const [running, waiting] = [check(HEAVY, { client: {} }), check(HEAVY, { client: {}, cancellation })];
  cancellation.onCancel!();
  await expect(waiting).rejects.toMatchObject({ code: 'CONNECTION_LOST' });
  expect(await clock.run(Promise.resolve(running), 1000)).toMatchObject({ value: { recordCount: 1 } });
});

test("one reader's waiting batches are bounded, and leave room for another's", async () => {
  const { clock, scans } = setUp();
  const [greedy, modest] = [{ client: {} }, { client: {} }];
  const inflate = (asker: ScanAsker) => scans.read({ kind: 'inflate', bytes: HEAVY }, asker);
  const flood = Promise.allSettled(range(0, 2100).map(() => inflate(greedy)));
  await expect(inflate(greedy)).rejects.toMatchObject({ code: 'OVERLOADED' });
  const plain = await clock.run(inflate(modest), 1000);
  expect([codecOf(plain), decodeRecords(plain)[0]!.value!.length]).toEqual(['none', 10_000]);
  await scans.close();
  await clock.run(flood, 1000);
});
