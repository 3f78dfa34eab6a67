import type { Random } from '../../support/random.ts';

/** A growable run of bytes. Everything past `size` is zero. */
class Bytes {
  #buffer: Uint8Array;
  size: number;

  constructor(initial?: Uint8Array) {
    this.#buffer = new Uint8Array(initial ?? []);
    this.size = this.#buffer.length;
  }

  get view() {
    return this.#buffer.subarray(0, this.size);
  }

  resize(size: number) {
    if (size < this.size) this.#buffer.fill(0, size, this.size);
    if (size > this.#buffer.length) {
      const grown = new Uint8Array(Math.max(size, 2 * this.#buffer.length));
      grown.set(this.#buffer);
      this.#buffer = grown;
    }
    this.size = size;
  }

  apply({ position, end, bytes, truncates }: Edit) {
    if (truncates || end > this.size) this.resize(end);
    if (bytes) this.#buffer.set(bytes, position);
  }
}

/** A write, a truncation to `end`, or (with neither) a write whose bytes were lost but which still grew the file. */
interface Edit {
  readonly position: number;
  readonly end: number;
  bytes?: Uint8Array | undefined;
  readonly truncates?: boolean;
}

/** A simulated file: what readers see, what the device holds, and the edits that lie between the two. */
export class Inode {
  handles = 0;
  linked = true;
  /** How many edits have been made. A sync covers those made before it was called. */
  edits = 0;
  /** Its pages could not be written while the whole volume was synced. Its own next sync says so. */
  unreportedFailure = false;
  #cached: Bytes;
  readonly #stored: Bytes;
  #unsynced: Edit[] = [];

  constructor(content?: Uint8Array) {
    this.#cached = new Bytes(content);
    this.#stored = new Bytes(content);
  }

  get size() {
    return this.#cached.size;
  }

  get content() {
    return this.#cached.view;
  }

  get dirty() {
    return this.#unsynced.length > 0;
  }

  /** Keeps `bytes`. */
  write(bytes: Uint8Array, position: number) {
    if (bytes.length > 0) this.#edit({ position, end: position + bytes.length, bytes });
  }

  truncate(size: number) {
    if (size !== this.size) this.#edit({ position: size, end: size, truncates: true });
  }

  sync(edits: number) {
    for (const edit of this.#unsynced.splice(0, this.#unsyncedAmong(edits))) this.#stored.apply(edit);
  }

  /** As on Linux: the pages count as clean, stay readable, and no later sync writes them. */
  failSync(edits: number) {
    for (const edit of this.#unsynced.slice(0, this.#unsyncedAmong(edits))) edit.bytes = undefined;
  }

  dropCache(position: number, length: number) {
    const fresh = new Bytes(this.#stored.view);
    for (const edit of this.#unsynced) fresh.apply(edit);
    const range = fresh.view.subarray(position, length === 0 ? undefined : position + length);
    if (range.length > 0) this.#cached.view.set(range, position);
  }

  flipBit(position: number, bit: number) {
    for (const { view } of [this.#cached, this.#stored]) if (position < view.length) view[position]! ^= 1 << bit;
  }

  /** Leaves nothing, everything, a prefix that may end in zeros, or a scattering of sectors of what was unsynced. */
  losePower(random: Random, sectorBytes: number) {
    const unsynced = this.#unsynced;
    const fate = unsynced.length === 0 ? 'none' : random.pick(['none', 'all', 'torn', 'zeros', 'scattered'] as const);
    const cutAt = fate === 'torn' || fate === 'zeros' ? random.int(0, unsynced.length - 1) : 0;
    for (const [index, edit] of unsynced.entries()) {
      if (fate === 'all' || index < cutAt) this.#stored.apply(edit);
      else if (fate === 'scattered') this.#scatter(edit, random, sectorBytes);
      else if (fate !== 'none' && !edit.truncates) {
        const bytes = index === cutAt ? edit.bytes?.subarray(0, random.int(0, edit.bytes.length)) : undefined;
        if (fate === 'zeros') this.#stored.apply({ ...edit, bytes });
        else if (bytes?.length) this.#stored.apply({ ...edit, bytes, end: edit.position + bytes.length });
      }
    }
    this.#unsynced = [];
    this.unreportedFailure = false;
    this.#cached = new Bytes(this.#stored.view);
  }

  #scatter(edit: Edit, random: Random, sectorBytes: number) {
    if (!edit.bytes) {
      if (random.chance(0.5)) this.#stored.apply(edit);
      return;
    }
    for (let position = edit.position, end; position < edit.end; position = end) {
      end = Math.min(edit.end, position - (position % sectorBytes) + sectorBytes);
      const bytes = edit.bytes.subarray(position - edit.position, end - edit.position);
      if (random.chance(0.6)) this.#stored.apply({ position, end, bytes });
    }
  }

  #unsyncedAmong(edits: number) {
    return Math.max(0, this.#unsynced.length - (this.edits - edits));
  }

  #edit(edit: Edit) {
    this.#cached.apply(edit);
    this.#unsynced.push(edit);
    this.edits++;
  }
}
