/** The rules whose races are too narrow for the simulation to meet in a few seeds. */
import { expect, test } from 'vitest';
import { Contents } from '../../../broker/archive/format/contents.ts';
import { floorByRetention, obsolete } from '../../../broker/archive/format/deleting.ts';
import { parseHead } from '../../../broker/archive/format/keys.ts';
import { claimNeeded, nextSegment, removableOffset, wantedStatus } from '../../../broker/archive/write/rules.ts';
import { range } from '../../../util/collections.ts';
import { specOf } from '../../support/partitions.ts';

const HISTORY = [{ epoch: 1, startOffset: 0 }];

function object(kind: string, baseOffset: number, endOffset: number, storedAt = 0) {
  const id = `${kind}${baseOffset}`;
  return {
    kind,
    baseOffset,
    endOffset,
    term: 1,
    leaderEpoch: 1,
    epoch: 1,
    id,
    size: endOffset - baseOffset,
    maxTimestamp: 0,
    storedAt,
  };
}

const head = (...more: string[]) => parseHead(['format.1', 'owner.1.0.us', 'floor.1.0', ...more]);
const idsOf = (objects: readonly { id: string }[]) => objects.map(({ id }) => id);

const rewritten = () =>
  new Contents(
    head('generation.1.1.1.old.10.1', 'generation.1.1.2.new.25.1'),
    [object('old', 0, 10), object('s', 10, 20), object('s', 20, 30), object('new', 0, 15), object('new', 15, 25)],
    HISTORY,
  );

test('a reader takes one generation, and only the uploads after it', () => {
  const pieces = rewritten().segments.map(({ from, to, object: { id } }) => `${id}: ${from}-${to}`);
  expect(pieces).toEqual(['new0: 0-15', 'new15: 15-25', 's20: 25-30']);
});

test('a generation replaces nothing until the status names it', () => {
  for (const confirmed of [undefined, 'old']) expect(obsolete(rewritten(), confirmed, 0)).toEqual([]);
  expect(idsOf(obsolete(rewritten(), 'new', 0))).toEqual(['old0', 's10']);
});

test('a generation without a manifest is not read, and goes only once it is old', () => {
  const contents = new Contents(head(), [object('s', 0, 10), object('unfinished', 0, 5, 100)], HISTORY);
  expect(idsOf(contents.segments.map((piece) => piece.object))).toEqual(['s0']);
  expect([100, 101].map((before) => idsOf(obsolete(contents, undefined, before)))).toEqual([[], ['unfinished0']]);
});

test('a tail stays until segments hold all of it', () => {
  const contents = new Contents(head(), [object('t', 0, 4), object('t', 4, 12), object('s', 0, 10)], HISTORY);
  expect(idsOf(obsolete(contents, undefined, 0))).toEqual(['t0']);
});

test('an expired object stays while it alone says that others were given up', () => {
  const later = { ...object('s', 10, 15), id: 'later', epoch: 2, leaderEpoch: 2 };
  const history = [...HISTORY, { epoch: 2, startOffset: 10 }];
  const expired = (...objects: (typeof later)[]) =>
    idsOf(obsolete(new Contents(head('floor.1.15'), objects, history), undefined, 0));
  expect(expired(object('s', 0, 10), later)).toEqual(['s0', 'later']);
  expect(expired(object('s', 0, 10), object('s', 10, 30), later)).toEqual(['s0']);
});

test('an upload ends where a leader epoch does', () => {
  const contents = new Contents(head(), [], [...HISTORY, { epoch: 2, startOffset: 7 }]);
  const log = { startOffset: 0, stableOffset: 20, format: 1, closedEnd: () => 10 };
  expect(nextSegment({ log, contents, lost: [] })).toEqual({ from: 0, to: 7 });
});

const url = 's3://here';
const settingsOf = (more: object) =>
  specOf({ settings: { archive: { url, everyMs: 1, keepLocalMs: 1 }, ...more } }).settings;
/** Ten segments of ten bytes, stored at the times 0 to 9. */
const tenSegments = () => range(10).map((at) => object('s', 10 * at, 10 * at + 10, at));
const logFrom = (startOffset: number) => ({ startOffset, stableOffset: 200, format: 2, closedEnd: () => undefined });

test.each([
  { retention: { retentionMs: 5 }, floor: 60 },
  { retention: { retentionBytes: 25 }, floor: 70 },
  { retention: { retentionMs: 5, retentionBytes: 35 }, floor: 60 },
  { retention: { retentionMs: 5, retentionBytes: 25 }, floor: 70 },
  { retention: { retentionBytes: 1 }, floor: 90 },
])('retention of $retention takes only what one of its limits allows', ({ retention, floor }) => {
  const twice = [object('t', 90, 95), object('t', 95, 100), object('s', 85, 100, 9)];
  for (const more of [[], twice]) {
    const contents = new Contents(head(), [...tenSegments(), ...more], HISTORY);
    expect([contents.sizeBytes, floorByRetention(contents, settingsOf(retention), 10)]).toEqual([100, floor]);
  }
});

test.each([
  { archive: 'was used before a mistaken url', objects: 10, stored: { floor: 100, tiered: true }, floor: 0 },
  { archive: 'is half copied', objects: 5, stored: { floor: 0, tiered: true }, floor: 0 },
  { archive: 'is empty', objects: 0, stored: { floor: 0, tiered: true }, floor: 150 },
  { archive: 'has only what has expired since', objects: 10, stored: { floor: 150 }, floor: 150 },
])('a new url whose archive $archive gets the floor $floor', ({ objects, stored, floor }) => {
  const contents = new Contents(head(), tenSegments().slice(0, objects), HISTORY);
  const wishes = { settings: settingsOf({}), least: 0, expiredOffset: 150, now: 10, drops: false };
  const wanted = wantedStatus({ log: logFrom(150), contents, lost: [] }, { url: 's3://there', ...stored }, wishes);
  expect(wanted).toEqual({ url, floor, ...(floor === 0 && { tiered: true }) });
});

test('a topic that becomes compacted stays tiered only while the archive has more than the volumes', () => {
  const contents = new Contents(head(), tenSegments(), HISTORY);
  const wishes = {
    settings: settingsOf({ cleanup: 'compact-and-delete' }),
    least: 0,
    expiredOffset: 0,
    now: 10,
    drops: false,
  };
  const tiered = (start: number) =>
    wantedStatus({ log: logFrom(start), contents, lost: [] }, { url, floor: 0, tiered: true }, wishes).tiered;
  expect([tiered(0), tiered(10)]).toEqual([undefined, true]);
});

test('a segment with damage that was not archived stays until a volume is short of room', () => {
  const contents = new Contents(head(), tenSegments().toSpliced(3, 1), HISTORY);
  const standing = { log: logFrom(0), contents, lost: [{ from: 30, to: 40 }] };
  const removable = (wantsRoom: boolean) =>
    removableOffset(standing, { url, floor: 0, tiered: true }, settingsOf({}), wantsRoom);
  expect([removable(false), removable(true)]).toEqual([30, 100]);
});

test('an empty store is not taken for the archive that has the only copy of some records', () => {
  const claim = (onlyCopy: boolean) =>
    claimNeeded(new Contents(parseHead([]), [], HISTORY), {
      owner: 'us',
      epoch: 1,
      takeOverFrom: undefined,
      startOffset: 50,
      onlyCopy,
      place: url,
    });
  expect(claim(false)).toMatchObject({ term: 1 });
  expect(() => claim(true)).toThrow('is empty, though records were archived there');
});
