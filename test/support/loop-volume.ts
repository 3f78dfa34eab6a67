import { execFileSync } from 'node:child_process';
import { closeSync, existsSync, mkdirSync, openSync, renameSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import koffi from 'koffi';
import { onTestFinished } from 'vitest';
import type { TestContext } from 'vitest';
import { tempDir } from './temp.ts';

const EXT4_IOC_SHUTDOWN = 0x8004587d;
/** Writes out neither the journal nor any data. */
const NO_LOG_FLUSH = 2;

const run = (command: string, ...args: string[]) => execFileSync(command, args, { encoding: 'utf8' }).trim();

/**
 * A new ext4 file system on a loop device of its own, gone when the running test ends. Where there can be none, the
 * test is skipped.
 */
export function loopVolume({ skip }: Pick<TestContext, 'skip'>, mebibytes: number, place = '.') {
  if (process.platform !== 'linux' || process.getuid?.() !== 0 || !existsSync('/dev/loop-control')) {
    skip('It mounts a loop device, which takes root on Linux.');
  }
  const scratch = tempDir();
  const image = join(scratch, 'image');
  const root = join(scratch, 'root');
  const path = join(root, place);
  mkdirSync(path, { recursive: true });
  writeFileSync(image, '');
  truncateSync(image, mebibytes * 2 ** 20);
  run('mkfs.ext4', '-q', '-b', '4096', '-m', '0', '-N', '2048', image);
  // The device goes with its mount.
  const mount = () => run('mount', '-o', 'loop', image, path);
  mount();
  onTestFinished(() => void run('umount', '--lazy', path));
  return {
    image,
    /** The directory that `place` is relative to. */
    root,
    path,
    /** Makes the device take the image's size. */
    resize: () => run('losetup', '--set-capacity', run('findmnt', '--noheadings', '--output', 'SOURCE', path)),
    /** Drops all that has not reached the device, and mounts what has. No process may be using it. */
    cutPower() {
      const ioctl = koffi.load(null).func('int ioctl(int fd, unsigned long request, const void *argument)');
      const descriptor = openSync(path, 'r');
      const failed = ioctl(descriptor, EXT4_IOC_SHUTDOWN, Uint32Array.of(NO_LOG_FLUSH)) !== 0 && koffi.errno();
      closeSync(descriptor);
      if (failed) throw new Error(`Could not shut the file system down: errno ${failed}.`);
      run('umount', path);
      // A new file, since another mount namespace may have picked the dead file system up, and would keep its device.
      run('cp', '--sparse=always', image, `${image}.new`);
      renameSync(`${image}.new`, image);
      mount();
    },
  };
}
