/** The rules whose races are too narrow for the simulation to meet in a few seeds. */
import { expect, test } from 'vitest';
import { Contents } from '../../../broker/archive/format/contents.ts';
import { obsolete } from '../../../broker/archive/format/deleting.ts';
import { parseHead } from '../../../broker/archive/format/keys.ts';
import { nextSegment } from '../../../broker/archive/write/rules.ts';

const HISTORY = [{ epoch: 1, startOffset: 0 }];

function object(kind: string, baseOffset: number, endOffset: number, storedAt = 0) {
  const id = `${kind}${baseOffset}`;
  return { kind, baseOffset, endOffset, term: 1, leaderEpoch: 1, epoch: 1, id, size: 1, maxTimestamp: 0, storedAt };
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

test('an upload ends where a leader epoch does', () => {
  const contents = new Contents(head(), [], [...HISTORY, { epoch: 2, startOffset: 7 }]);
  const log = { startOffset: 0, stableOffset: 20, format: 1, closedEnd: () => 10 };
  expect(nextSegment({ log, contents, lost: [] })).toEqual({ from: 0, to: 7 });
});
