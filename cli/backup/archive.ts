/** A backup's directory, open for writing. */
import { LOCK_FILE, parseSegmentName } from '../../broker/log/directory/layout.ts';
import { addToDigest } from '../../broker/log/segment/segment.ts';
import { Limiter } from '../../util/limiter.ts';
import type { Disk, File } from '../../broker/system/disk.ts';
import * as batch from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { usageError } from '../terminal/messages.ts';
import { MANIFEST_FILE, NEW_MANIFEST_FILE, partitionPath, readManifest } from './manifest.ts';
import { savedSegmentPath, writeManifest } from './manifest.ts';
import type { Manifest, SavedPartition, SavedSegment } from './manifest.ts';

const UNFINISHED_FILE = 'unfinished';
const NO_BACKUP_YET = [LOCK_FILE, NEW_MANIFEST_FILE, 'lost+found'];
const NO_BATCHES = { endOffset: 0, size: 0, records: 0, largestBatch: 0, digest: 0 };

export class Archive {
  readonly disk: Disk;
  readonly directory: string;
  readonly #lock: { release(): Promise<void> };
  readonly #saves = new Limiter(1);
  #manifest: Manifest;
  #saved: Manifest | undefined;

  private constructor(disk: Disk, directory: string, lock: { release(): Promise<void> }, manifest: Manifest) {
    this.disk = disk;
    this.directory = directory;
    this.#lock = lock;
    this.#manifest = manifest;
  }

  /** Locks the directory, which must exist. If it holds no backup yet, it starts from `blank`. */
  static async open(disk: Disk, directory: string, blank: Manifest): Promise<Archive> {
    const names = await disk.list(directory);
    if (!names.includes(MANIFEST_FILE) && names.some((name) => !NO_BACKUP_YET.includes(name))) {
      const message = `${directory} is not empty, and has no ${MANIFEST_FILE}. Give each topic a new directory of its own.`;
      throw usageError(message);
    }
    const lock = await disk.lock(`${directory}/${LOCK_FILE}`);
    if (!lock) throw new LogtopicError('DATA_LOCKED', `Another backup is writing to ${directory}. Wait for it to end.`);
    try {
      return new Archive(disk, directory, lock, (await readManifest(disk, directory)) ?? blank);
    } catch (error) {
      await lock.release();
      throw error;
    }
  }

  get manifest(): Manifest {
    return this.#manifest;
  }

  /** Durable when it resolves. Changes that are made while one is being written share the next write. */
  save(change: Partial<Manifest>): Promise<void> {
    this.#manifest = { ...this.#manifest, ...change };
    return this.#saves.run(async () => {
      const manifest = this.#manifest;
      if (manifest !== this.#saved) await writeManifest(this.disk, this.directory, manifest);
      this.#saved = manifest;
    });
  }

  savePartition(number: number, partition: SavedPartition): Promise<void> {
    return this.save({ partitions: this.#manifest.partitions.with(number, partition) });
  }

  /** Throws unless every listed file is there at its size, and removes what an interrupted run left. */
  async prepare(number: number): Promise<void> {
    const { disk, directory } = this;
    const path = partitionPath(directory, number);
    const { segments } = this.#manifest.partitions[number]!;
    await disk.makeDirectory(path);
    for (const { baseOffset, size } of segments) {
      const file = savedSegmentPath(directory, number, baseOffset);
      const found = await disk.size(file);
      if (found === size) continue;
      const what = found === undefined ? 'is missing' : `has ${found} bytes, not ${size}`;
      throw new LogtopicError('DATA_DAMAGED', `${file} ${what}. Put it back, or back up to a new directory.`);
    }
    const listed = new Set(segments.map(({ baseOffset }) => baseOffset));
    const unlisted = (await disk.list(path)).filter((name) => {
      const parsed = parseSegmentName(name);
      return parsed?.kind === 'log' && !listed.has(parsed.baseOffset);
    });
    // A crash leaves at most one. More may be the only copy of records that have since expired.
    if (unlisted.length > 1) {
      const message = `${path} has ${unlisted.length} segments that ${MANIFEST_FILE} does not list. Put back its latest version, or back up to a new directory.`;
      throw new LogtopicError('DATA_MISMATCH', message);
    }
    for (const name of [...unlisted, UNFINISHED_FILE]) await disk.remove(`${path}/${name}`);
  }

  async close(): Promise<void> {
    await this.#saves.idle();
    await this.#lock.release();
  }
}

/** One new segment file. It gets its name only once it is whole. */
export class SegmentWriter {
  readonly #archive: Archive;
  readonly #partition: number;
  readonly #path: string;
  #file: File | undefined;
  #segment: SavedSegment | undefined;

  constructor(archive: Archive, partition: number) {
    this.#archive = archive;
    this.#partition = partition;
    this.#path = partitionPath(archive.directory, partition);
  }

  get size(): number {
    return this.#segment?.size ?? 0;
  }

  /** `bytes` are checked batches. If it rejects, the segment is as it was. */
  async add(bytes: Uint8Array): Promise<void> {
    const next = { ...(this.#segment ?? { baseOffset: batch.baseOffset(bytes), ...NO_BATCHES }) };
    for (let at = 0; at < bytes.length; at += batch.batchSize(bytes, at)) {
      next.endOffset = batch.endOffset(bytes, at);
      next.records += batch.recordCount(bytes, at);
      next.largestBatch = Math.max(next.largestBatch, batch.batchSize(bytes, at));
      next.digest = addToDigest(next.digest, batch.baseOffset(bytes, at));
    }
    this.#file ??= await this.#archive.disk.open(`${this.#path}/${UNFINISHED_FILE}`, 'create');
    await this.#file.write([bytes], next.size);
    this.#segment = { ...next, size: next.size + bytes.length };
  }

  /** Makes what was added durable, and starts afresh. Gives no segment if nothing was. */
  async finish(): Promise<SavedSegment[]> {
    const { disk, directory } = this.#archive;
    const [file, segment] = [this.#file, this.#segment];
    this.#file = this.#segment = undefined;
    if (!file) return [];
    try {
      // A write that failed may have left a part of itself.
      await file.truncate(segment?.size ?? 0);
      await file.sync();
    } finally {
      await file.close();
    }
    if (!segment) return [];
    const path = savedSegmentPath(directory, this.#partition, segment.baseOffset);
    await disk.rename(`${this.#path}/${UNFINISHED_FILE}`, path);
    await disk.syncDirectory(this.#path);
    await disk.syncDirectory(directory);
    return [segment];
  }
}
