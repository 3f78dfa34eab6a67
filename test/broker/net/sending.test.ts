import { readdirSync, renameSync, truncateSync, unlinkSync, writeFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import * as libc from '../../../broker/system/libc.ts';
import { Random } from '../../support/random.ts';
import { MIB, openWire, patternFile, startListener } from '../listeners/harness.ts';

vi.mock('../../../broker/system/libc.ts', { spy: true });

const { hasLinuxCalls } = libc;
const PATHS = [
  { name: 'sendfile from the cache', sendfile: true, cached: true, metric: 'sendfile cache' },
  { name: 'sendfile from the disk', sendfile: true, cached: false, metric: 'sendfile disk' },
  { name: 'reading and writing', sendfile: false, cached: true, metric: hasLinuxCalls ? 'copy cache' : 'copy unknown' },
].filter(({ sendfile }) => hasLinuxCalls || !sendfile);

/** Pins the choice of path, which otherwise depends on the file system that holds the temporary directory. */
function pretendCached(cached: boolean) {
  vi.mocked(libc.isCached).mockReturnValue(cached);
  onTestFinished(() => void vi.mocked(libc.isCached).mockReset());
}

describe.each(PATHS)('$name', ({ sendfile, cached, metric }) => {
  test('a slow reader gets every byte, with replies and pongs only between frames', async () => {
    pretendCached(cached);
    const { file, bytes } = await patternFile(12 * MIB);
    const { url, seen } = await startListener({ file, sendfile });
    const client = await openWire(url);
    let pongs = 0;
    client.socket.on('pong', () => pongs++);
    const random = new Random(1);
    const sizes = [12 * MIB, 1, 100, 126, 65_500, 65_536, ...Array.from({ length: 10 }, () => random.int(1, 2 * MIB))];
    const ranges = sizes.map((size) => [random.int(0, bytes.length - size), size] as const);

    client.socket.pause();
    for (const [index, range] of ranges.entries()) {
      client.fetch(...range);
      client.ping();
      client.socket.ping();
      await expect.poll(() => seen.fetches, { interval: 1 }).toBe(index + 1);
    }
    expect(seen.slices).toBeGreaterThan(0);
    client.socket.resume();

    await expect.poll(() => [client.replies.length, pongs]).toEqual([2 * ranges.length, ranges.length]);
    const payloads = client.replies.filter(({ id }) => id % 2 === 1).map(({ payload }) => payload);
    expect(ranges.filter(([at, size], index) => !bytes.subarray(at, at + size).equals(payloads[index]!))).toEqual([]);
    await expect.poll(() => seen.slices).toBe(0);
    expect(seen.sent).toEqual({ [metric]: sizes.reduce((sum, size) => sum + size) });
  });

  async function startSending() {
    pretendCached(cached);
    const { file, bytes, path } = await patternFile(24 * MIB);
    const { url, seen } = await startListener({ file, sendfile });
    const client = await openWire(url);
    client.socket.pause();
    client.fetch(0, bytes.length);
    await expect.poll(() => seen.fetches).toBe(1);
    return { bytes, path, seen, client };
  }

  test('a segment that is swapped and deleted while it is sent still arrives whole', async () => {
    const { bytes, path, client } = await startSending();
    writeFileSync(`${path}.new`, 'other bytes');
    renameSync(`${path}.new`, path);
    unlinkSync(path);
    client.socket.resume();
    await expect.poll(() => client.replies.length).toBe(1);
    expect(bytes.equals(client.replies[0]!.payload)).toBe(true);
  });

  test('a segment that is truncated while it is sent ends the connection, and no message arrives', async () => {
    const { bytes, path, seen, client } = await startSending();
    client.ping();
    truncateSync(path, bytes.length - 1000);
    client.socket.resume();
    expect(await client.closed).toBe(1006);
    expect(client.replies).toEqual([]);
    expect(seen).toMatchObject({ dropped: ['storage'], slices: 0 });
  });

  test('a reader that leaves in the middle frees its session and every slice', async () => {
    const { seen, client } = await startSending();
    client.fetch(0, MIB);
    await expect.poll(() => seen.slices).toBe(2);
    client.socket.terminate();
    await expect.poll(() => seen).toMatchObject({ slices: 0, sessions: 0 });
  });
});

describe.runIf(hasLinuxCalls)('on Linux', () => {
  test('a socket that closes while another thread sends to it leaks no byte to the next user of its descriptor', async () => {
    pretendCached(false);
    const { file } = await patternFile(MIB);
    const { url, seen } = await startListener({ file });
    const real = await vi.importActual<typeof libc>('../../../broker/system/libc.ts');
    let proceed: (() => void) | undefined;
    vi.mocked(libc.sendFileLater).mockImplementationOnce(async (...args) => {
      await new Promise<void>((resolve) => (proceed = resolve));
      return real.sendFileLater(...args);
    });
    const leaving = await openWire(url);
    leaving.fetch(0, MIB);
    await expect.poll(() => proceed).toBeDefined();
    leaving.reset();
    await expect.poll(() => seen.sessions).toBe(0);

    // Descriptors are given out lowest first, so these take over every number that has been freed.
    const heirs = await Promise.all(Array.from({ length: 4 }, () => openWire(url)));
    proceed!();
    await expect.poll(() => seen.slices).toBe(0);
    for (const heir of heirs) heir.ping();
    await expect.poll(() => heirs.map(({ replies }) => replies.length)).toEqual([1, 1, 1, 1]);
    expect(seen.dropped).toEqual([]);
  });

  test('sending from the disk leaves no descriptor open', async () => {
    pretendCached(false);
    const { file } = await patternFile(MIB);
    const client = await openWire((await startListener({ file })).url);
    const before = readdirSync('/proc/self/fd').length;
    for (let count = 0; count < 50; count++) client.fetch(count, 100_000);
    await expect.poll(() => client.replies.length).toBe(50);
    await expect.poll(() => readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(before);
  });

  test('old data is read from the disk and leaves the cache again; recent data stays', async ({ skip }) => {
    const { file, bytes } = await patternFile(32 * MIB);
    const cached = () => libc.isCached(file.descriptor!, 0, 4096);
    await file.dropCache(0, 0);
    skip(cached(), 'This file system keeps files in memory.');
    for (const old of [true, false]) {
      const { url, seen } = await startListener({ file, old });
      const client = await openWire(url);
      for (let at = 0; at < bytes.length; at += 4 * MIB) {
        client.fetch(at, 4 * MIB);
        await expect.poll(() => [client.replies.splice(0).length, seen.fetches]).toEqual([1, at / 4 / MIB + 1]);
      }
      await expect.poll(() => seen.slices).toBe(0);
      expect(seen.sent['sendfile disk']).toBeGreaterThan(0);
      expect(cached()).toBe(!old);
    }
  });
});
