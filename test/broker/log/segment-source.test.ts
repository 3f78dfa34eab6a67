import { expect, test } from 'vitest';
import { Reader } from '../../../broker/log/read/reader.ts';
import { IndexCache } from '../../../broker/log/segment/index-cache.ts';
import { SegmentAccess } from '../../../broker/log/segment/segment-access.ts';
import { SegmentList } from '../../../broker/log/segment/segment-list.ts';
import type { SegmentSource } from '../../../broker/log/segment/segment-source.ts';
import { Segment } from '../../../broker/log/segment/segment.ts';
import { DEFAULT_TUNABLES } from '../../../broker/log/tunables.ts';
import { noMeter } from '../../support/meter.ts';
import { concat } from '../../../protocol/bytes.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { stampBaseOffset } from '../../../protocol/records/batch.ts';
import { bytesOf, numbered, ORDERS, range, recordsIn, SETTINGS } from './support.ts';

/** A reader of ten batches of 100 bytes, with no disk behind it. */
function readerInMemory() {
  const batches = range(0, 10).map((offset) => buildBatch([numbered(offset)], { timestamp: 1 }));
  const built = Segment.empty(0, 0);
  batches.forEach((bytes, offset) => (stampBaseOffset(bytes, 0, offset), built.add(bytes, 200)));
  const stored = concat(batches);
  const file = {
    descriptor: undefined,
    size: () => Promise.resolve(stored.length),
    dropCache: () => Promise.resolve(),
    read(into: Uint8Array, position: number) {
      const part = stored.subarray(position, position + into.length);
      into.set(part);
      return Promise.resolve(part.length);
    },
  };
  const source: SegmentSource = {
    open: () => Promise.resolve({ file, release() {} }),
    loadIndex: () => Promise.resolve(built.index),
    isSparse: () => Promise.resolve(false),
    requireRoomFor() {},
    forget() {},
  };
  const shared = {
    identity: ORDERS,
    name: 'orders-0',
    path: 'memory',
    tunables: DEFAULT_TUNABLES,
    settings: () => SETTINGS,
    clock: undefined as never,
    scans: undefined as never,
    logger: { debug() {}, info() {}, warn() {}, error() {} },
    meter: noMeter,
    indexes: new IndexCache(0),
    lifecycle: { assertUsable() {} },
    offsets: { startOffset: 0 },
    writer: { writtenOffset: 10 },
    source,
    onChange() {},
  };
  const segments = new SegmentList([new Segment({ ...built.summary }), Segment.empty(10, 0)], shared);
  return { stored, reader: new Reader({ ...shared, segments, access: new SegmentAccess({ ...shared, segments }) }) };
}

test('a read finds its batches in whatever the source gives', async () => {
  const read = await readerInMemory().reader.read(5, 8, 1e6);
  expect(recordsIn(await bytesOf(read!)).map(({ offset }) => offset)).toEqual([5, 6, 7]);
});

test('bad bytes from any source are named as damage', async () => {
  const { reader, stored } = readerInMemory();
  stored[590]! ^= 1;
  await expect(reader.read(5, 8, 1e6)).rejects.toMatchObject({ code: 'DATA_DAMAGED', details: { from: 5, to: 6 } });
});
