/** Which of a partition's objects count, and for which offsets. No I/O. */
import { sum } from '../../../util/collections.ts';
import type { OffsetRange } from '../../log/log.ts';
import { firstWhere } from '../../log/segment/segment-index.ts';
import type { History } from './documents.ts';
import { SEGMENT, TAIL } from './keys.ts';
import type { ArchiveObject, Generation, Head, ObjectName } from './keys.ts';

/** The offsets for which an object is read. */
export interface Piece extends OffsetRange {
  readonly object: ArchiveObject;
}

/**
 * Two logs that have the same epoch at an offset are equal up to there, so an object counts for as long as its epoch
 * lasted in `history`. That of a compacted log has one generation, and then the uploads that follow it.
 */
export class Contents {
  readonly history: History;
  readonly head: Head;
  readonly generation: Generation | undefined;
  #objects: ArchiveObject[];
  /** Each in order and without overlaps. A tail is read only where there is no segment. */
  #segments: Piece[] = [];
  #tails: Piece[] = [];
  #sizeBytes: number | undefined;

  constructor(head: Head, objects: ArchiveObject[], history: History) {
    this.head = head;
    this.history = history;
    this.generation = head.generations.findLast((one) => this.#reach(one) >= one.endOffset);
    this.#objects = objects;
    this.#arrange();
  }

  get objects(): readonly ArchiveObject[] {
    return this.#objects;
  }

  /** Those that stay until retention takes them. */
  get segments(): readonly Piece[] {
    return this.#segments;
  }

  get term(): number {
    return this.head.claims.at(-1)?.term ?? 0;
  }

  /** All below it has been given up. */
  get floor(): number {
    return this.head.floors.at(-1)?.offset ?? this.pieceFrom(0)?.from ?? 0;
  }

  get endOffset(): number {
    const ends = [this.#segments, this.#tails].map((pieces) => pieces.at(-1)?.to ?? 0);
    return Math.max(this.floor, this.generation?.endOffset ?? 0, ...ends);
  }

  /** Of the records that count. Those that several objects hold count once. */
  get sizeBytes(): number {
    const beyondSegments = (tail: Piece): number =>
      sizeOf({ ...tail, from: Math.min(tail.to, this.endOfRun(tail.from, 'segments')) });
    return (this.#sizeBytes ??= sum(this.#segments, sizeOf) + sum(this.#tails, beyondSegments));
  }

  /** The piece that holds the offset, or else the next. */
  pieceFrom(offset: number): Piece | undefined {
    const [segment, tail] = [pieceFrom(this.#segments, offset), pieceFrom(this.#tails, offset)];
    return !tail || (segment && segment.from <= Math.max(offset, tail.from)) ? segment : tail;
  }

  /** Where the unbroken run from this offset ends. It goes on across the `lost` ranges, which nobody has. */
  endOfRun(offset: number, kinds: 'all' | 'segments', lost: readonly OffsetRange[] = []): number {
    for (;;) {
      const piece = kinds === 'all' ? this.pieceFrom(offset) : pieceFrom(this.#segments, offset);
      const next = [piece, ...lost].find((range) => range && range.from <= offset && offset < range.to);
      if (!next) return offset;
      offset = next.to;
    }
  }

  /** The offsets between these that no object holds. */
  holes(from: number, to: number): OffsetRange[] {
    const holes: OffsetRange[] = [];
    while ((from = this.endOfRun(from, 'all')) < to) {
      holes.push({ from, to: (from = Math.min(to, this.pieceFrom(from)?.from ?? to)) });
    }
    return holes;
  }

  add(object: ArchiveObject): void {
    this.#objects.push(object);
    const piece = this.#pieceOf(object);
    const pieces = object.kind === TAIL ? this.#tails : this.#segments;
    this.#sizeBytes = undefined;
    if (piece && piece.from >= (pieces.at(-1)?.to ?? 0)) pieces.push(piece);
    else if (piece) this.#arrange();
  }

  remove(objects: readonly ArchiveObject[]): void {
    const gone = new Set(objects);
    const stays = ({ object }: Piece): boolean => !gone.has(object);
    this.#objects = this.#objects.filter((object) => !gone.has(object));
    [this.#segments, this.#tails] = [this.#segments.filter(stays), this.#tails.filter(stays)];
    this.#sizeBytes = undefined;
  }

  /** Whether some of its records were given up when offsets were reused. A person may still want those. */
  isDisowned(object: ArchiveObject): boolean {
    return (object.kind === SEGMENT || object.kind === TAIL) && this.#reach(object) < object.endOffset;
  }

  /** Whether segments of its own epoch and term hold all of a tail, so that they count wherever it could. */
  isReplaced({ kind, baseOffset, endOffset, epoch, term }: ArchiveObject): boolean {
    if (kind !== TAIL) return false;
    for (let offset = Math.max(baseOffset, this.floor); offset < endOffset;) {
      const piece = pieceFrom(this.#segments, offset);
      if (!piece || piece.from > offset) return false;
      if (piece.object.kind !== SEGMENT || piece.object.epoch !== epoch || piece.object.term !== term) return false;
      offset = piece.to;
    }
    return true;
  }

  #arrange(): void {
    const pieces = this.#objects.flatMap((object) => this.#pieceOf(object) ?? []);
    pieces.sort((a, b) => a.from - b.from || b.to - a.to);
    this.#segments = withoutOverlaps(pieces.filter(({ object }) => object.kind !== TAIL));
    this.#tails = withoutOverlaps(pieces.filter(({ object }) => object.kind === TAIL));
  }

  #pieceOf(object: ArchiveObject): Piece | undefined {
    const { kind, baseOffset, endOffset } = object;
    if (kind === this.generation?.id) return { from: baseOffset, to: endOffset, object };
    if (kind !== SEGMENT && kind !== TAIL) return undefined;
    const from = Math.max(baseOffset, this.generation?.endOffset ?? 0);
    const to = Math.min(endOffset, this.#reach(object));
    return from < to ? { from, to, object } : undefined;
  }

  /** The offset from which a later epoch, or a later owner, has written other records. */
  #reach({ epoch, term }: Pick<ObjectName, 'epoch' | 'term'>): number {
    const { history, head } = this;
    const index = firstWhere(history.length, (at) => history[at]!.epoch >= epoch);
    // An epoch from before the history is merely unknown. One that it passes over was given up.
    const next = history[index]?.epoch === epoch ? index + 1 : index === 0 ? 0 : undefined;
    let reach = next === undefined ? 0 : (history[next]?.startOffset ?? Infinity);
    for (const claim of head.claims) if (claim.term > term) reach = Math.min(reach, claim.offset);
    return reach;
  }
}

/** Its share of the object, going by offsets. */
export function sizeOf({ from, to, object }: Piece): number {
  return Math.floor(object.size * ((to - from) / Math.max(1, object.endOffset - object.baseOffset)));
}

function pieceFrom(pieces: readonly Piece[], offset: number): Piece | undefined {
  return pieces[firstWhere(pieces.length, (index) => pieces[index]!.to > offset)];
}

function withoutOverlaps(sorted: readonly Piece[]): Piece[] {
  const pieces: Piece[] = [];
  for (const piece of sorted) {
    const reached = pieces.at(-1)?.to ?? 0;
    if (piece.to > reached) pieces.push(piece.from < reached ? { ...piece, from: reached } : piece);
  }
  return pieces;
}

/** A replica's history, with what an archived one knows of earlier epochs. */
export function wholeHistory(own: History, archived: History): History {
  const [first] = own;
  if (!first) return archived;
  const earlier = archived.filter(({ epoch, startOffset }) => epoch <= first.epoch && startOffset < first.startOffset);
  return [...earlier, ...(earlier.at(-1)?.epoch === first.epoch ? own.slice(1) : own)];
}
