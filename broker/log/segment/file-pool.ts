import { LogtopicError } from '../../../protocol/errors.ts';
import { shareDescriptors } from '../../system/descriptors.ts';
import type { Disk, File, ReadableFile } from '../../system/disk.ts';
import { segmentPath } from '../directory/layout.ts';
import type { Segment } from './segment.ts';

export interface Lease<Held = ReadableFile> {
  readonly file: Held;
  /** Call exactly once. */
  readonly release: () => void;
}

interface PooledFile {
  readonly opening: Promise<File>;
  users: number;
}

/** Segment files, opened on first use. Of those that nobody is using, only the most recent stay open. */
export class FilePool {
  readonly #disk: Disk;
  readonly #maxIdle: number;
  readonly #open = new Map<Segment, PooledFile>();
  readonly #idle = new Set<Segment>();
  readonly #closing = new Set<Promise<void>>();
  #maxOpen = Infinity;

  constructor(disk: Disk, maxIdle: number) {
    this.#disk = disk;
    this.#maxIdle = maxIdle;
    this.fit();
  }

  /** Follows the descriptor limit, which can be changed while the process runs. */
  fit(): void {
    this.#maxOpen = shareDescriptors(this.#disk.descriptorLimit?.() ?? Infinity).segments;
    this.#trim();
  }

  /** Throws OVERLOADED if the segment is not open, and the files in use take all the descriptors meant for them. */
  requireRoomFor(segment: Segment): void {
    if (this.#open.size - this.#idle.size < this.#maxOpen || this.#open.has(segment)) return;
    throw new LogtopicError(
      'OVERLOADED',
      `Readers hold ${this.#maxOpen} segment files, the most that the broker's limit on open files allows. Try again shortly.`,
    );
  }

  /** How many more files may be leased only to save a reader some round trips. */
  get spareLeases(): number {
    return Math.min(this.#maxIdle, this.#maxOpen) / 2 - (this.#open.size - this.#idle.size);
  }

  /** Closes all that nobody is using. */
  shed(): Promise<void> {
    for (const segment of this.#idle) this.#close(segment);
    return this.settled();
  }

  /** If the segment is retired by the time this resolves, the file may be its successor's. */
  async lease(directory: string, segment: Segment, mode: 'write' | 'create' = 'write'): Promise<Lease<File>> {
    let pooled = this.#open.get(segment);
    if (!pooled) {
      // A burst of new files could use up a lowered limit before the next regular look.
      this.fit();
      pooled = { opening: this.#disk.open(segmentPath(directory, segment.baseOffset, 'log'), mode), users: 0 };
      this.#open.set(segment, pooled);
    }
    pooled.users++;
    this.#idle.delete(segment);
    this.#trim();
    try {
      return { file: await pooled.opening, release: () => this.#release(segment, pooled) };
    } catch (error) {
      if (this.#open.get(segment) === pooled) this.#open.delete(segment);
      throw error;
    }
  }

  /** Closes a retired segment's file, now or when its last user is done. */
  forget(segment: Segment): void {
    if (this.#idle.has(segment)) this.#close(segment);
  }

  /** Waits for the closes under way. */
  async settled(): Promise<void> {
    await Promise.all(this.#closing);
  }

  #release(segment: Segment, pooled: PooledFile): void {
    if (--pooled.users > 0) return;
    this.#idle.add(segment);
    if (segment.retired) this.#close(segment);
    else this.#trim();
  }

  #trim(): void {
    while (this.#idle.size > this.#maxIdle || (this.#idle.size > 0 && this.#open.size > this.#maxOpen)) {
      this.#close(this.#idle.values().next().value!);
    }
  }

  #close(segment: Segment): void {
    const { opening } = this.#open.get(segment)!;
    this.#open.delete(segment);
    this.#idle.delete(segment);
    const closing: Promise<void> = opening
      .then((file) => file.close())
      // A writer keeps its lease until it has synced, so a failed close loses nothing.
      .catch(() => {})
      .then(() => void this.#closing.delete(closing));
    this.#closing.add(closing);
  }
}
