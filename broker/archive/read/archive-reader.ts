import { LogtopicError } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import type { AbortedTransaction, OffsetRange } from '../../log/log.ts';
import { expiredError } from '../../log/read/reader.ts';
import { firstWhere } from '../../log/segment/segment-index.ts';
import { archiveMissing } from '../bucket/bucket.ts';
import type { Contents, Piece } from '../format/contents.ts';
import type { Description } from '../format/documents.ts';
import { dataKey } from '../format/keys.ts';
import type { ArchiveObject, Generation } from '../format/keys.ts';
import type { PartitionArchive } from '../partition-archive.ts';
import { Chunks } from './chunks.ts';
import type { ReadCache } from './read-cache.ts';

const PARTS_AHEAD = 3;
const DESCRIPTION_BYTES = 4096;
/** So long a reader is told of damage without another look. */
const DAMAGE_KEPT_MS = 60_000;
const MOST_DAMAGE = 100;

/** Checked batches from the cache, which must not be changed. */
export interface ArchiveRead {
  /** Empty where compaction has left nothing. */
  readonly bytes: Uint8Array;
  readonly nextOffset: number;
  readonly thinned: boolean;
  readonly aborted: readonly AbortedTransaction[] | undefined;
  /** Of the contents that they are from. */
  readonly generation: Generation | undefined;
  /** Call it exactly once. */
  readonly release: () => void;
}

/** Reads one partition's archive by offset or time. When an object fails it looks again, and only then calls it damage. */
export class ArchiveReader {
  readonly archive: PartitionArchive;
  readonly #cache: ReadCache;
  readonly #chunks: Chunks;
  #damaged: (OffsetRange & { readonly until: number })[] = [];

  constructor(archive: PartitionArchive, cache: ReadCache) {
    this.archive = archive;
    this.#cache = cache;
    this.#chunks = new Chunks(archive.place, cache);
  }

  /** What readers have lately found. */
  get damaged(): readonly OffsetRange[] {
    const now = this.archive.place.clock.elapsed();
    return (this.#damaged = this.#damaged.filter(({ until }) => until > now));
  }

  /**
   * The batches from the one that holds or follows `offset`, below `limit`, up to which the archive must reach: about
   * `maxBytes` at most. Rejects with OFFSET_EXPIRED or DATA_DAMAGED, as a log does.
   */
  async read(offset: number, limit: number, maxBytes: number): Promise<ArchiveRead> {
    const known = this.damaged.find(({ from, to }) => from <= offset && offset < to);
    if (known) throw this.#damage(known);
    let contents = this.archive.contents?.objects.length ? this.archive.contents : await this.archive.look();
    for (let failed: OffsetRange | undefined; ; contents = await this.archive.look()) {
      const { url, folder } = this.archive.place;
      if (contents.head.format === 0 && contents.objects.length === 0) throw archiveMissing(`${url}/${folder}`);
      if (offset < contents.floor) throw expiredError(url, offset, contents.floor);
      const outcome = await this.#readFrom(contents, offset, limit, maxBytes);
      if ('bytes' in outcome) return outcome;
      if (failed?.from === outcome.from && failed.to === outcome.to) {
        const until = this.archive.place.clock.elapsed() + DAMAGE_KEPT_MS;
        this.#damaged = [...this.#damaged.slice(-MOST_DAMAGE), { ...outcome, until }];
        throw this.#damage(outcome);
      }
      failed = outcome;
    }
  }

  /** The first offset from `from` on, and below `limit`, at which a chunk has a timestamp of at least `time`. */
  async seek(time: number, from: number, limit: number): Promise<number> {
    const contents = this.archive.contents ?? (await this.archive.look());
    for (let piece; (piece = contents.pieceFrom(from)) && from < limit; from = piece.to) {
      if (piece.object.maxTimestamp < time) continue;
      from = Math.max(from, piece.from);
      // Without a description, the read says why.
      const { chunks } = (await this.#describe(piece.object)) ?? {};
      const index = chunks?.findIndex(({ endOffset, maxTimestamp }) => endOffset > from && maxTimestamp >= time) ?? 0;
      const found = Math.max(from, chunks?.[index - 1]?.endOffset ?? 0);
      if (index >= 0 && found < piece.to) return Math.min(found, limit);
    }
    return limit;
  }

  /** Gives the offsets that cannot be read, if those at `offset` cannot. */
  async #readFrom(
    contents: Contents,
    offset: number,
    limit: number,
    maxBytes: number,
  ): Promise<ArchiveRead | OffsetRange> {
    const piece = contents.pieceFrom(offset);
    if (!piece || piece.from > offset) return { from: offset, to: Math.min(limit, piece?.from ?? limit) };
    const [{ object }, end] = [piece, Math.min(limit, piece.to)];
    const description = await this.#describe(object);
    if (!description) return { from: piece.from, to: end };
    const { chunks, thinned, aborted } = description;
    const common = { thinned, aborted, generation: contents.generation };
    const index = firstWhere(chunks.length, (at) => chunks[at]!.endOffset > offset);
    const chunk = chunks[index];
    if (!chunk) return { ...common, bytes: new Uint8Array(0), nextOffset: end, release: () => undefined };
    const chunkStart = Math.max(piece.from, chunks[index - 1]?.endOffset ?? 0);
    const { loading, release } = this.#chunks.hold(object, chunk);
    // One who looks up a single record does not go on.
    if (maxBytes >= chunk.size / 32) this.#readAhead(contents, piece, chunk.position + chunk.size, limit);
    const all = await loading.catch((error: unknown) => {
      release();
      throw error;
    });
    if (all) return { ...common, ...batchesBetween(all, offset, end, maxBytes), release };
    release();
    return { from: chunkStart, to: Math.min(end, chunk.endOffset) };
  }

  /** From this position in the first piece's object on. */
  #readAhead(contents: Contents, first: Piece, position: number, limit: number): void {
    let left = this.#chunks.readAhead(first.object, position, PARTS_AHEAD);
    for (
      let piece: Piece | undefined = first;
      left > 0 && (piece = contents.pieceFrom(piece.to)) && piece.from < limit;
    ) {
      // Only its description could say where a piece lies in its object.
      if (piece.from > piece.object.baseOffset) return;
      this.#describe(piece.object).catch(() => undefined);
      left = this.#chunks.readAhead(piece.object, 0, left);
    }
  }

  async #describe(object: ArchiveObject): Promise<Description | undefined> {
    const load = async (): Promise<Description | undefined> => {
      const description = await this.archive.describe(object);
      return description && { ...description, history: [], producers: '' };
    };
    const sizeOf = ({ chunks, aborted = [] }: Description): number => 1024 + 128 * (chunks.length + aborted.length);
    const key = this.archive.place.folder + dataKey(object);
    const { loading, release } = this.#cache.hold(key, DESCRIPTION_BYTES, load, sizeOf);
    return loading.finally(release);
  }

  #damage({ from, to }: OffsetRange): LogtopicError {
    const { url, folder } = this.archive.place;
    const message = `Offsets ${from} to ${to - 1} are missing or damaged in ${url}/${folder}. Put the objects back, or resume from ${to} to go on without them.`;
    return new LogtopicError('DATA_DAMAGED', message, { details: { from, to } });
  }
}

function batchesBetween(
  all: Uint8Array,
  offset: number,
  limit: number,
  maxBytes: number,
): Pick<ArchiveRead, 'bytes' | 'nextOffset'> {
  let start = 0;
  while (batch.endOffset(all, start) <= offset) start += batch.batchSize(all, start);
  let [end, nextOffset] = [start, limit];
  while (end < all.length && batch.baseOffset(all, end) < limit) {
    if (end > start && end - start + batch.batchSize(all, end) > maxBytes) break;
    nextOffset = batch.endOffset(all, end);
    end += batch.batchSize(all, end);
  }
  return { bytes: all.subarray(start, end), nextOffset };
}
