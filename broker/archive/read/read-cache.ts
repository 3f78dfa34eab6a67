import { LogtopicError } from '../../../protocol/errors.ts';

interface Entry {
  readonly loading: Promise<unknown>;
  bytes: number;
  /** Its load, and each reader that holds it. */
  users: number;
}

export interface Held<T> {
  readonly loading: Promise<T | undefined>;
  /** Call it exactly once. */
  readonly release: () => void;
}

/** What has been read from buckets, within a budget that also covers what is being loaded or sent. */
export class ReadCache {
  readonly #limit: number;
  /** The last used last. */
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;
  #usedBytes = 0;

  constructor(limitBytes: number) {
    this.#limit = limitBytes;
  }

  /** Whether reading ahead would leave room for those who wait. */
  hasRoomFor(bytes: number): boolean {
    return this.#usedBytes + bytes <= this.#limit / 2;
  }

  /** A load that fails, or gives nothing, is forgotten. Throws OVERLOADED while the whole budget is in use. */
  hold<T>(key: string, bytes: number, load: () => Promise<T | undefined>, sizeOf?: (value: T) => number): Held<T> {
    const entry = this.#entries.get(key) ?? this.#start(key, bytes, load, sizeOf);
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    this.#use(entry, 1);
    return { loading: entry.loading as Promise<T | undefined>, release: () => this.#use(entry, -1) };
  }

  #evict(key: string): void {
    const entry = this.#entries.get(key);
    if (entry?.users === 0 && this.#entries.delete(key)) this.#bytes -= entry.bytes;
  }

  #start<T>(key: string, bytes: number, load: () => Promise<T | undefined>, sizeOf?: (value: T) => number): Entry {
    if (this.#usedBytes > 0 && this.#usedBytes + bytes > this.#limit)
      throw new LogtopicError('OVERLOADED', 'Too many are reading from the archive at once. Try again shortly.');
    for (const other of this.#entries.keys()) {
      if (this.#bytes + bytes <= this.#limit) break;
      this.#evict(other);
    }
    const entry = { loading: load(), bytes, users: 0 };
    const settle = (value: T | undefined): void => {
      const change = (value === undefined ? 0 : (sizeOf?.(value) ?? bytes)) - bytes;
      entry.bytes += change;
      this.#bytes += change;
      this.#usedBytes += change;
      if (value === undefined) this.#entries.delete(key);
      this.#use(entry, -1);
    };
    entry.loading.then(settle, () => settle(undefined));
    this.#bytes += bytes;
    this.#use(entry, 1);
    return entry;
  }

  #use(entry: Entry, change: 1 | -1): void {
    if (entry.users === 0 || entry.users + change === 0) this.#usedBytes += change * entry.bytes;
    entry.users += change;
  }
}
