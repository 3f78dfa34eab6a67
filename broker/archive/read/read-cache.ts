import { LogtopicError } from '../../../protocol/errors.ts';
import { giveBack } from '../../../util/buffer-pool.ts';
import type { LogTunables } from '../../log/tunables.ts';

/** Then the reader is taken to have gone. */
const AHEAD_KEPT_MS = 10_000;
const MOST_AHEAD = 256;

interface Entry {
  readonly loading: Promise<unknown>;
  bytes: number;
  /** Once it is loaded, if it is bytes. */
  buffer?: Uint8Array;
  /** Its load, and each reader that holds it. */
  users: number;
}

export interface Held<T> {
  readonly loading: Promise<T | undefined>;
  /** Call it exactly once, after which the bytes may be reused. */
  readonly release: () => void;
}

/** What has been read from buckets, within a budget that also covers what is being loaded or sent. */
export class ReadCache {
  /** That of an upload's parts. Stores serve ranges that match those at a third of the cost of others. */
  readonly partBytes: number;
  readonly #limit: number;
  /** The last used last. */
  readonly #entries = new Map<string, Entry>();
  /** What is held for readers that have yet to get there. */
  readonly #ahead = new Map<string, Held<Uint8Array> & { askedAt: number }>();
  #bytes = 0;
  #usedBytes = 0;

  constructor({ archiveCacheBytes, archiveChunkBytes }: LogTunables) {
    this.#limit = archiveCacheBytes;
    this.partBytes = 4 * archiveChunkBytes;
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  /** Loads it, and keeps it until it is `passed`. Gives false if that would leave no room for those who wait. */
  readAhead(key: string, bytes: number, load: () => Promise<Uint8Array | undefined>, now: number): boolean {
    if (this.#ahead.has(key)) this.#ahead.get(key)!.askedAt = now;
    for (const [other, { askedAt, release }] of this.#ahead)
      if (now - askedAt > AHEAD_KEPT_MS && this.#ahead.delete(other)) release();
    if (this.has(key)) return true;
    if (this.#usedBytes + bytes > (2 * this.#limit) / 3 || this.#ahead.size >= MOST_AHEAD) return false;
    this.passed(key);
    this.#ahead.set(key, { ...this.hold(key, bytes, load), askedAt: now });
    return true;
  }

  passed(key: string): void {
    this.#ahead.get(key)?.release();
    if (this.#ahead.delete(key)) this.#evict(key);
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
    if (entry?.users !== 0) return;
    this.#entries.delete(key);
    this.#bytes -= entry.bytes;
    if (entry.buffer) giveBack(entry.buffer);
  }

  #start<T>(key: string, bytes: number, load: () => Promise<T | undefined>, sizeOf?: (value: T) => number): Entry {
    if (this.#usedBytes > 0 && this.#usedBytes + bytes > this.#limit)
      throw new LogtopicError('OVERLOADED', 'Too many are reading from the archive at once. Try again shortly.');
    for (const other of this.#entries.keys()) {
      // What has been read is seldom read again.
      if (this.#bytes + bytes <= Math.min(this.#limit, this.#usedBytes + this.#limit / 3)) break;
      this.#evict(other);
    }
    const loading = load();
    const entry: Entry = { loading, bytes, users: 0 };
    const settle = (value: T | undefined): void => {
      const taken = value instanceof Uint8Array ? value.buffer.byteLength : bytes;
      const change = (value === undefined ? 0 : (sizeOf?.(value) ?? taken)) - bytes;
      entry.bytes += change;
      this.#bytes += change;
      this.#usedBytes += change;
      if (value === undefined) this.#entries.delete(key);
      if (value instanceof Uint8Array) entry.buffer = value;
      this.#use(entry, -1);
    };
    loading.then(settle, () => settle(undefined));
    this.#bytes += bytes;
    this.#use(entry, 1);
    return entry;
  }

  #use(entry: Entry, change: 1 | -1): void {
    if (entry.users === 0 || entry.users + change === 0) this.#usedBytes += change * entry.bytes;
    entry.users += change;
  }
}
