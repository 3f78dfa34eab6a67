import fs from 'node:fs';
import { release } from 'node:os';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { BoundedMap } from '../../util/bounded-map.ts';
import type { Disk, File } from './disk.ts';
import { unless } from './errno.ts';
import { writeSome } from './grouped-writes.ts';
import { descriptorLimit, dropPages, hasLinuxCalls, syncFileSystem, tryLock } from './libc.ts';
import { coldLimiter, syncLimiter } from './thread-pool.ts';

// Plain descriptors rather than FileHandles: they cost less per call, and `sendfile` needs them anyway.
const open = promisify(fs.open);
const close = promisify(fs.close);
const read = promisify(fs.read);
const fstat = promisify(fs.fstat);
const ftruncate = promisify(fs.ftruncate);
// On macOS, libuv turns both into F_FULLFSYNC, which also flushes the drive's own cache.
const fdatasync = promisify(fs.fdatasync);
const fsync = promisify(fs.fsync);

const FLAGS = { read: 'r', write: 'r+', create: 'w+' } as const;

class NodeFile implements File {
  readonly #descriptor: number;
  readonly #local: boolean;
  #calls = 0;
  #idle: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  constructor(descriptor: number, local = false) {
    this.#descriptor = descriptor;
    this.#local = local;
  }

  /** Absent once closed, since the number may by then name another file. */
  get descriptor(): number | undefined {
    return this.#closing ? undefined : this.#descriptor;
  }

  read(into: Uint8Array, position: number): Promise<number> {
    return this.#use(async (descriptor) => {
      let filled = 0;
      while (filled < into.length) {
        const { bytesRead } = await read(descriptor, into, filled, into.length - filled, position + filled);
        if (bytesRead === 0) break;
        filled += bytesRead;
      }
      return filled;
    });
  }

  write(parts: readonly Uint8Array[], position: number): Promise<void> {
    return this.#use(async (descriptor) => {
      for (let left = skip(parts, 0); left.length > 0;) {
        const bytesWritten = await writeSome(descriptor, left, position, this.#local);
        position += bytesWritten;
        left = skip(left, bytesWritten);
      }
    });
  }

  sync(): Promise<void> {
    return this.#use((descriptor) => syncLimiter.run(() => fdatasync(descriptor)));
  }

  size(): Promise<number> {
    return this.#use(async (descriptor) => (await fstat(descriptor)).size);
  }

  truncate(size: number): Promise<void> {
    return this.#use((descriptor) => ftruncate(descriptor, size));
  }

  dropCache(position: number, length: number): Promise<void> {
    return this.#use(async (descriptor) => {
      if (hasLinuxCalls) await coldLimiter.run(() => dropPages(descriptor, position, length));
    });
  }

  close(): Promise<void> {
    this.#closing ??= new Promise<void>((resolve) => {
      if (this.#calls === 0) resolve();
      else this.#idle = resolve;
    }).then(() => close(this.#descriptor));
    return this.#closing;
  }

  async #use<T>(call: (descriptor: number) => Promise<T>): Promise<T> {
    if (this.#closing) throw Object.assign(new Error('EBADF: the file is closed'), { code: 'EBADF' });
    this.#calls++;
    try {
      return await call(this.#descriptor);
    } finally {
      if (--this.#calls === 0) this.#idle?.();
    }
  }
}

/** What is left of `parts` after their first `count` bytes. */
function skip(parts: readonly Uint8Array[], count: number): Uint8Array[] {
  let index = 0;
  while (index < parts.length && parts[index]!.length <= count) count -= parts[index++]!.length;
  const left = parts.slice(index);
  if (count > 0) left[0] = left[0]!.subarray(count);
  return left;
}

/**
 * ext4 and XFS. On others, FUSE among them, `syncfs` may succeed without asking the storage for anything, and each write
 * may wait for a server, so that a group of them would take the sum.
 */
const LOCAL_TYPES = [0xef53, 0x58465342];
const localDirectories = new BoundedMap<string, boolean>(16_384);

async function isLocal(directory: string): Promise<boolean> {
  const local = localDirectories.get(directory) ?? LOCAL_TYPES.includes((await fs.promises.statfs(directory)).type);
  localDirectories.set(directory, local);
  return local;
}

/** Before Linux 5.17, `syncfs` kept some failures to itself. */
function reportsVolumeFailures(): boolean {
  const [major = 0, minor = 0] = release()
    .split('.')
    .map((part) => Number.parseInt(part, 10));
  return hasLinuxCalls && (major > 5 || (major === 5 && minor >= 17));
}

export const nodeDisk: Disk = {
  descriptorLimit,
  async open(path, mode) {
    // If the directory is at fault, the open says how.
    const local = mode !== 'read' && (await isLocal(dirname(path)).catch(() => false));
    return new NodeFile(await open(path, FLAGS[mode]), local);
  },

  readFile: (path) => unless('ENOENT', fs.promises.readFile(path)),
  size: async (path) => (await unless('ENOENT', fs.promises.stat(path)))?.size,
  list: async (directory) => (await fs.promises.readdir(directory)).sort(),
  makeDirectory: (path) => unless('EEXIST', fs.promises.mkdir(path)),
  rename: (from, to) => fs.promises.rename(from, to),
  remove: (path) => unless('ENOENT', fs.promises.unlink(path)),
  removeDirectory: (path) => fs.promises.rmdir(path),

  async syncDirectory(path) {
    const descriptor = await open(path, 'r');
    try {
      await syncLimiter.run(() => fsync(descriptor));
    } finally {
      await close(descriptor);
    }
  },

  async openVolume(path) {
    if (!reportsVolumeFailures() || !LOCAL_TYPES.includes((await fs.promises.statfs(path)).type)) return undefined;
    const descriptor = await open(path, 'r');
    return { sync: () => syncFileSystem(descriptor), close: () => close(descriptor) };
  },

  async space(path) {
    const { bsize, blocks, bavail } = await fs.promises.statfs(path);
    return { totalBytes: blocks * bsize, freeBytes: bavail * bsize };
  },

  async lock(path) {
    const descriptor = await open(path, 'a');
    const file = new NodeFile(descriptor);
    let held = false;
    try {
      held = tryLock(descriptor);
    } finally {
      if (!held) await file.close();
    }
    return held ? { release: () => file.close() } : undefined;
  },
};
