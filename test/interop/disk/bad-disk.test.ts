import { execFileSync } from 'node:child_process';
import {
  appendFileSync,
  copyFileSync,
  readFileSync,
  renameSync,
  rmSync,
  statfsSync,
  statSync,
  truncateSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { segmentName, withFile } from '../../../broker/log/directory/layout.ts';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { loopVolume } from '../../support/loop-volume.ts';
import { readTopic } from '../../support/read-topic.ts';
import { post } from '../../support/routes.ts';

const BLOCK_BYTES = 4096;

/** The first and the last device block of a file. */
function spanOf(file: string) {
  const listing = execFileSync('filefrag', ['-s', '-e', `-b${BLOCK_BYTES}`, file], { encoding: 'utf8' });
  const extents = [...listing.matchAll(/^ *\d+: +\d+\.\. *\d+: +(\d+)\.\. *(\d+):/gm)];
  const blocks = extents.flatMap(([, from, to]) => [Number(from), Number(to)]);
  return { file, first: Math.min(...blocks), last: Math.max(...blocks) };
}

/** Fills the volume with copies of the file, and puts the one furthest back in its place. Gives its first block. */
function moveToTheEnd(file: string, volume: string) {
  const copies = [];
  for (let space; (space = statfsSync(volume)).bavail * space.bsize > 2 * statSync(file).size;) {
    const copy: string = join(volume, `copy.${copies.length}`);
    copyFileSync(file, copy);
    copies.push(spanOf(copy));
  }
  const [last, ...others] = copies.sort((a, b) => b.first - a.first);
  renameSync(last!.file, file);
  for (const other of others) if (other.last < last!.first) rmSync(other.file);
  execFileSync('sync', ['--file-system', volume]);
  return last!.first;
}

test.for(['on', 'off'])(
  'with sendfile %s, a segment that the device fails to read is named, and served again when it reads',
  async (sendfile, context) => {
    const volume = loopVolume(context, 32);
    const options = { dataDir: volume.path, topics: [{ name: 'orders', segment: { size: '1Mi' } }] };
    let set = await startBrokerSet(options);
    onTestFinished(() => set.stop().then(() => {}));
    const values = ['a', 'b', 'c'].map((letter) => letter.repeat(400_000));
    for (const value of values) await post(set.url, 'orders', { value });
    await set.stop();

    const segment = join(volume.path, 'orders-0', segmentName(0, 'log'));
    const cutAt = moveToTheEnd(segment, volume.path) * BLOCK_BYTES;
    set = await startBrokerSet({ ...options, env: { LOGTOPIC_SENDFILE: sendfile } });

    const named = set.nextLine(/unreadableAt/);
    // The device ends before the segment, so the kernel fails each read of it.
    const beyond = readFileSync(volume.image).subarray(cutAt);
    truncateSync(volume.image, cutAt);
    volume.resize();
    await withFile(nodeDisk.open(segment, 'read'), (file) => file.dropCache(0, 0));
    await expect(readTopic(set.url, 'orders')).rejects.toMatchObject({
      code: 'DATA_DAMAGED',
      details: { from: 0, to: 2 },
    });

    expect(await named).toContain(segmentName(0, 'log'));

    const recovered = set.nextLine(/reads a segment again/);
    appendFileSync(volume.image, beyond);
    volume.resize();
    await recovered;
    expect((await readTopic(set.url, 'orders')).map(({ value }) => values.indexOf(value))).toEqual([0, 1, 2]);
  },
);

test('of small writes that fill the volume together, each is whole or fails with ENOSPC', async (context) => {
  const volume = loopVolume(context, 32);
  const bytes = Buffer.alloc(50_001, 'abcdefg');
  const fillers = [0, 1, 2, 3, 4, 5].map((index) => join(volume.path, `${index}`));
  const files = await Promise.all(fillers.map((path) => nodeDisk.open(path, 'create')));
  const outcomes = await Promise.all(
    files.map(async (file) => {
      let count = 0;
      try {
        for (; ; count++) await file.write([bytes], count * bytes.length);
      } catch (error) {
        await file.close();
        return { count, error };
      }
    }),
  );
  for (const [index, { count, error }] of outcomes.entries()) {
    expect(error).toMatchObject({ code: 'ENOSPC' });
    expect(count).toBeGreaterThan(10);
    const wanted = Buffer.alloc(count * bytes.length, bytes);
    expect(readFileSync(fillers[index]!).subarray(0, wanted.length).equals(wanted)).toBe(true);
  }
});
