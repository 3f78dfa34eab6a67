import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { SimVolume } from '../../sim/fakes/disk.ts';
import { Random } from '../../support/random.ts';
import { tempDir } from '../../support/temp.ts';

const text = (bytes: Uint8Array | undefined) => bytes && Buffer.from(bytes).toString();

describe.each([
  { name: 'the real disk', make: () => ({ disk: nodeDisk, root: tempDir() }) },
  {
    name: 'the simulated disk',
    make: () => ({ disk: new SimVolume({ random: new Random(1) }).attach(), root: '/data' }),
  },
])('$name', ({ make }) => {
  test('writes more parts than one system call takes, and reads up to the end', async () => {
    const { disk, root } = make();
    const file = await disk.open(join(root, 'a'), 'create');
    await file.write([new Uint8Array(0), ...Array.from({ length: 3000 }, (_, index) => Uint8Array.of(index))], 2);
    await file.truncate(2000);
    await file.sync();
    const into = new Uint8Array(10);
    expect([await file.size(), await file.read(into, 1997)]).toEqual([2000, 3]);
    expect(into.subarray(0, 3)).toEqual(Uint8Array.of(1995, 1996, 1997));
    await file.close();
  });

  test('keeps an open file through a rename over it, and finishes calls before it closes', async () => {
    const { disk, root } = make();
    const [a, b] = [join(root, 'a'), join(root, 'b')];
    const [old, fresh] = [await disk.open(a, 'create'), await disk.open(b, 'create')];
    await old.write([Buffer.from('old')], 0);
    await Promise.all([fresh.write([Buffer.from('new')], 0), fresh.close()]);
    await expect(fresh.size()).rejects.toMatchObject({ code: 'EBADF' });
    await disk.rename(b, a);
    await disk.syncDirectory(root);
    const into = new Uint8Array(3);
    await old.read(into, 0);
    expect([text(into), text(await disk.readFile(a)), await disk.list(root)]).toEqual(['old', 'new', ['a']]);
    await old.close();
  });

  test('treats missing and existing names as the contract says', async () => {
    const { disk, root } = make();
    const [directory, path] = [join(root, 'd'), join(root, 'd', 'a')];
    await expect(disk.open(path, 'create')).rejects.toMatchObject({ code: 'ENOENT' });
    await disk.makeDirectory(directory);
    await disk.makeDirectory(directory);
    await disk.remove(path);
    expect([await disk.size(path), await disk.readFile(path)]).toEqual([undefined, undefined]);
    await expect(disk.open(path, 'write')).rejects.toMatchObject({ code: 'ENOENT' });
    await (await disk.open(path, 'create')).close();
    await expect(disk.removeDirectory(directory)).rejects.toMatchObject({ code: 'ENOTEMPTY' });
  });

  test('gives a lock to one holder at a time', async () => {
    const { disk, root } = make();
    const held = await disk.lock(join(root, 'lock'));
    expect(await disk.lock(join(root, 'lock'))).toBeUndefined();
    await held!.release();
    await (await disk.lock(join(root, 'lock')))!.release();
  });
});
