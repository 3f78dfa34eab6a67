import { expect, test } from 'vitest';
import { sleep } from '../../../util/clock.ts';
import { Random } from '../../support/random.ts';
import { SimClock } from './clock.ts';
import { SimVolume } from './disk.ts';

const filled = (length: number, value: number) => new Uint8Array(length).fill(value);

async function withSyncedFile(seed: number) {
  const volume = new SimVolume({ random: new Random(seed) });
  const disk = volume.attach();
  const file = await disk.open('/data/a', 'create');
  await file.write([filled(100, 1)], 0);
  await file.sync();
  await disk.syncDirectory('/data');
  return { volume, disk, file };
}

test('a power cut keeps what was synced and mangles the rest in every way', async () => {
  const seen = new Set<string>();
  for (let seed = 0; seed < 100; seed++) {
    const { volume, disk, file } = await withSyncedFile(seed);
    await file.write([filled(300, 2)], 100);
    await (await disk.open('/data/b', 'create')).sync();
    volume.powerCut();
    const bytes = volume.peek('/data/a')!;
    expect(bytes.subarray(0, 100)).toEqual(filled(100, 1));
    const tail = bytes.subarray(100).join('');
    if (tail.includes('02')) seen.add('reordered');
    else if (tail.endsWith('0')) seen.add('zeros');
    else seen.add({ 0: 'dropped', 300: 'kept' }[tail.length] ?? 'torn');
    seen.add(volume.peek('/data/b') ? 'name kept' : 'name lost');
  }
  expect([...seen].sort()).toEqual(['dropped', 'kept', 'name kept', 'name lost', 'reordered', 'torn', 'zeros']);
});

test('a crash keeps the page cache and frees locks', async () => {
  const { volume, disk, file } = await withSyncedFile(1);
  await disk.lock('/data/lock');
  expect(await disk.lock('/data/lock')).toBeUndefined();
  await file.write([filled(5, 2)], 100);
  volume.crash();
  expect(await volume.attach().size('/data/a')).toBe(105);
  expect(await volume.attach().lock('/data/lock')).toBeDefined();
});

test('after a failed sync, pages stay readable until dropped and no later sync writes them', async () => {
  const { volume, file } = await withSyncedFile(1);
  await file.write([filled(5, 2)], 100);
  volume.failNext('sync');
  await expect(file.sync()).rejects.toMatchObject({ code: 'EIO' });
  await file.sync();
  expect(volume.peek('/data/a')!.subarray(100)).toEqual(filled(5, 2));
  await file.dropCache(0, 0);
  expect(volume.peek('/data/a')!.subarray(100)).toEqual(filled(5, 0));
});

test('a deleted file takes up space until it is closed', async () => {
  const { volume, disk, file } = await withSyncedFile(1);
  volume.capacityBytes = 120;
  await expect(file.write([filled(50, 2)], 100)).rejects.toMatchObject({ code: 'ENOSPC' });
  await disk.remove('/data/a');
  expect(volume.usedBytes).toBe(120);
  await file.close();
  expect(volume.usedBytes).toBe(0);
});

test('a cut strikes at the chosen change, and a snapshot brings the volume back', async () => {
  const { volume, disk } = await withSyncedFile(1);
  const snapshot = volume.snapshot();
  const cut = volume.cutAt(3).then(() => 'cut');
  const work = async () => {
    await disk.remove('/data/a');
    await disk.syncDirectory('/data');
    await disk.makeDirectory('/data/d');
  };
  expect(await Promise.race([work(), cut])).toBe('cut');
  expect(volume.files()).toEqual([]);
  volume.restore(snapshot);
  expect(volume.peek('/data/a')).toEqual(filled(100, 1));
});

test('a hung disk finishes nothing until it is freed', async () => {
  const clock = new SimClock();
  const volume = new SimVolume({ random: new Random(1) });
  volume.hang();
  const listing = volume.attach(clock).list('/data');
  await expect(clock.run(listing, 1000)).rejects.toThrow('still pending');
  volume.unhang();
  expect(await clock.run(listing)).toEqual([]);
});

test('the clock runs events in order with promises settled between, and holds those of a paused process', async () => {
  const clock = new SimClock();
  const [paused, killed] = [clock.process(), clock.process()];
  const seen: string[] = [];
  const chain = async () => {
    await sleep(clock, 5);
    for (let hop = 0; hop < 50; hop++) await Promise.resolve();
    seen.push('chain');
  };
  const chained = chain();
  clock.after(5, () => seen.push('second'));
  paused.after(1, () => seen.push(`resumed at ${clock.elapsed()}`));
  killed.after(1, () => seen.push('killed'));
  clock.after(2, () => seen.push('cancelled')).cancel();
  paused.pause();
  killed.kill();
  await clock.advance(10);
  paused.resume();
  await clock.advance(1);
  await chained;
  expect(seen).toEqual(['chain', 'second', 'resumed at 10']);
});
