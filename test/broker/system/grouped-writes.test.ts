import { closeSync, fstatSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { collectGarbage } from '../../../broker/system/collect-garbage.ts';
import { writeSome } from '../../../broker/system/grouped-writes.ts';
import { MOST_PARTS, MOST_WRITES, WriteRing } from '../../../broker/system/write-ring.ts';
import { range } from '../../../util/collections.ts';
import { Random } from '../../support/random.ts';
import { tempDir } from '../../support/temp.ts';

function files(count: number, flagsOf: (index: number) => string = () => 'r+') {
  const directory = tempDir();
  return range(count).map((index) => {
    const path = join(directory, `${index}`);
    writeFileSync(path, '');
    const descriptor = openSync(path, flagsOf(index));
    onTestFinished(() => closeSync(descriptor));
    return { descriptor, read: () => readFileSync(path) };
  });
}

test('each of many writes lands in its own file and place, whatever memory its parts lie in', async () => {
  const random = new Random(1);
  const upTo = (most: number) => random.int(0, most);
  const kinds = [
    () => new Uint8Array(upTo(40)),
    () => new Uint8Array(9000).subarray(upTo(100), 100 + upTo(8000)),
    () => new Uint8Array(new SharedArrayBuffer(300), upTo(100), upTo(200)),
    () => Buffer.allocUnsafe(upTo(100)),
  ];
  const all = files(5 * MOST_WRITES + 1).map((file) => ({ ...file, wanted: Buffer.alloc(upTo(5000)) }));
  for (let round = 0; round < 3; round++) {
    const writing = all.map(async (file) => {
      const parts = [Uint8Array.of(1), ...range(upTo(MOST_PARTS)).map(() => kinds[upTo(3)]!().fill(upTo(255)))];
      const position = file.wanted.length;
      file.wanted = Buffer.concat([file.wanted, ...parts]);
      expect(await writeSome(file.descriptor, parts, position, true)).toBe(file.wanted.length - position);
    });
    await new Promise((resolve) => setImmediate(resolve));
    collectGarbage();
    await Promise.all(writing);
  }
  expect(all.filter(({ read, wanted }) => !read().equals(wanted))).toEqual([]);
  if (process.platform === 'linux') expect(readFileSync('/proc/self/maps', 'utf8')).toContain('[aio]');
});

test.for([0, 2, 4])('a write that is refused, at place %i of five, fails alone', async (bad) => {
  const all = files(5, (index) => (index === bad ? 'r' : 'r+'));
  const outcomes = await Promise.all(
    all.map(({ descriptor }) =>
      writeSome(descriptor, [Buffer.from('abc')], 0, true).catch(({ code }) => code as string),
    ),
  );
  expect(outcomes).toEqual(range(5).map((index) => (index === bad ? 'EBADF' : 3)));
  expect(all.map(({ read }) => String(read()))).toEqual(range(5).map((index) => (index === bad ? '' : 'abc')));
});

test.runIf(process.platform === 'linux')('a ring takes its most writes and parts, also beyond 4 GiB', async () => {
  const [far, ...near] = files(MOST_WRITES);
  const parts = range(MOST_PARTS).map((index) => Uint8Array.of(index));
  const writes = [far!, ...near].map(({ descriptor }, index) => ({ descriptor, parts, position: index ? 0 : 2 ** 33 }));
  expect(await WriteRing.open()!.submit(writes)).toEqual(writes.map(() => MOST_PARTS));
  expect(fstatSync(far!.descriptor).size).toBe(2 ** 33 + MOST_PARTS);
  expect(near.at(-1)!.read()).toEqual(Buffer.concat(parts));
});
