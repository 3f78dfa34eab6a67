import type { Disk } from '../../broker/system/disk.ts';

const eio = () => Object.assign(new Error('EIO: i/o error, read'), { code: 'EIO' });

/** Ranges of files that a disk fails to read, until they are healed or the file gives them up. */
export class BadSectors {
  readonly #ranges = new Map<string, { from: number; to: number }>();

  spoil(path: string, from = 0, to = Infinity) {
    this.#ranges.set(path, { from, to });
  }

  heal() {
    this.#ranges.clear();
  }

  readonly wrap = (disk: Disk): Disk => ({
    ...disk,
    readFile: (path) => (this.#ranges.has(path) ? Promise.reject(eio()) : disk.readFile(path)),
    remove: (path) => (this.#ranges.delete(path), disk.remove(path)),
    open: async (path, mode) => {
      if (mode === 'create') this.#ranges.delete(path);
      const file = await disk.open(path, mode);
      return {
        ...file,
        truncate: (size) => {
          if (size <= (this.#ranges.get(path)?.from ?? 0)) this.#ranges.delete(path);
          return file.truncate(size);
        },
        read: async (into, position) => {
          const count = await file.read(into, position);
          const bad = this.#ranges.get(path);
          if (!bad || position >= bad.to || position + count <= bad.from) return count;
          into.fill(0);
          throw eio();
        },
      };
    },
  });
}
