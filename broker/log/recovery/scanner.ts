import * as batch from '../../../protocol/records/batch.ts';
import { view } from '../../../protocol/bytes.ts';
import { MAX_BATCH_BYTES } from '../../../protocol/frame.ts';
import { MAX_SEGMENT_SPAN } from '../directory/layout.ts';
import type { Readable } from './salvage.ts';
import type { Damage, EpochStart } from '../segment/segment.ts';

const HEADER = batch.BATCH_HEADER_BYTES;
const CHUNK_BYTES = 256 * 1024;

export interface ScanPlan {
  /** A batch boundary, and the offset that the batch there starts at (or, if `sparse`, beyond). */
  readonly position: number;
  readonly offset: number;
  /** Where to stop. If the file ends first, what is missing is damage. */
  readonly size: number;
  /** No batch goes beyond it. Absent if the end is not known. */
  readonly endOffset?: number | undefined;
  readonly sparse: boolean;
  /** Given instead of an exact `offset` when the scan starts at an index entry: where the first batch ends. */
  readonly firstEndOffset?: number | undefined;
  /** The epochs that the batches must have. */
  readonly epochs?: readonly EpochStart[] | undefined;
  /** Known already, and passed on without a look. */
  readonly damage?: readonly Damage[] | undefined;
  /** Ends at the first new damage, without looking for what follows it. */
  readonly stopAtDamage?: boolean;
  readonly chunkBytes?: number;
  /** Awaited after each read, to slow the scan down or end it by throwing. */
  readonly pace?: ((bytes: number) => Promise<void>) | undefined;
}

export interface ScannedBatch {
  readonly kind: 'batch';
  readonly position: number;
  /** The whole batch. Good only until the scan goes on. */
  readonly bytes: Uint8Array;
}

/** With no good batch after it and no known end, `to` equals `from`. */
export interface ScannedDamage extends Damage {
  readonly kind: 'damage';
  readonly reason: string;
}

/** A buffer that moves along a file. */
class Window {
  readonly #file: Readable;
  readonly #plan: ScanPlan;
  #bytes = new Uint8Array(0);
  #position = 0;
  #filled = 0;

  constructor(file: Readable, plan: ScanPlan) {
    this.#file = file;
    this.#plan = plan;
  }

  /** Without I/O, or `undefined`. */
  held(position: number, length: number): Uint8Array | undefined {
    const at = position - this.#position;
    length = Math.min(length, this.#plan.size - position);
    return at >= 0 && at + length <= this.#filled ? view(this.#bytes, at, length) : undefined;
  }

  /** Fewer than `length` only at the end. */
  async load(position: number, length: number): Promise<Uint8Array> {
    const { size, chunkBytes = CHUNK_BYTES, pace } = this.#plan;
    const wanted = Math.min(Math.max(length, chunkBytes), size - position);
    const at = position - this.#position;
    const kept = this.#bytes.subarray(at < 0 ? this.#filled : at, this.#filled).subarray(0, wanted);
    if (wanted > this.#bytes.length) this.#bytes = new Uint8Array(wanted);
    this.#bytes.set(kept);
    const read = await this.#file.read(this.#bytes.subarray(kept.length, wanted), position + kept.length);
    this.#position = position;
    this.#filled = kept.length + read;
    await pace?.(read);
    return view(this.#bytes, 0, Math.min(length, this.#filled));
  }

  async get(position: number, length: number): Promise<Uint8Array> {
    return this.held(position, length) ?? this.load(position, length);
  }
}

/** How much to look at for the batch with this header: all of it, and the next header. */
function extent(header: Uint8Array): number {
  const size = batch.headerProblem(header) === undefined ? batch.batchSize(header) : 0;
  return HEADER + (size <= MAX_BATCH_BYTES ? size : 0);
}

/** Every batch that is whole and in its place, and the damage between them, in order. */
export async function* scan(file: Readable, plan: ScanPlan): AsyncGenerator<ScannedBatch | ScannedDamage, void> {
  const window = new Window(file, plan);
  const known = plan.damage?.filter((damage) => damage.position >= plan.position) ?? [];
  let { position, offset, firstEndOffset } = plan;
  while (position < plan.size || known[0]?.position === position) {
    let damage = known[0]?.position === position ? known.shift() : undefined;
    const wasKnown = damage !== undefined;
    let reason = 'it was found damaged earlier';
    if (!damage) {
      const length = extent(window.held(position, HEADER) ?? (await window.load(position, HEADER)));
      const bytes = window.held(position, length) ?? (await window.load(position, length));
      const problem = batch.batchProblem(bytes) ?? orderProblem(bytes, offset, plan, firstEndOffset);
      firstEndOffset = undefined;
      if (problem === undefined) {
        const size = batch.batchSize(bytes);
        offset = batch.endOffset(bytes);
        yield { kind: 'batch', position, bytes: view(bytes, 0, size) };
        position += size;
        continue;
      }
      reason = problem;
      const bound = { position: known[0]?.position ?? plan.size, offset: known[0]?.from ?? plan.endOffset };
      const next = plan.stopAtDamage ? undefined : await nextGood(window, plan, { position, offset }, bound);
      const to = next?.offset ?? bound.offset ?? offset;
      damage = { from: offset, to, position, resume: next?.position ?? bound.position };
    }
    yield { kind: 'damage', ...damage, reason };
    if (plan.stopAtDamage && !wasKnown) return;
    ({ resume: position, to: offset } = damage);
  }
}

/** What the CRC does not cover. `bytes` holds a whole batch, and then the next header if there is one. */
function orderProblem(bytes: Uint8Array, offset: number, plan: ScanPlan, firstEndOffset?: number): string | undefined {
  const baseOffset = batch.baseOffset(bytes);
  const endOffset = batch.endOffset(bytes);
  const gapAllowed = firstEndOffset === undefined ? plan.sparse : endOffset === firstEndOffset;
  if (baseOffset < offset || (baseOffset > offset && !gapAllowed)) {
    return `it starts at offset ${baseOffset}, where ${offset} was expected`;
  }
  if (endOffset > (plan.endOffset ?? offset + MAX_SEGMENT_SPAN + 1)) {
    return `it ends at offset ${endOffset}, beyond its segment`;
  }
  const size = batch.batchSize(bytes);
  if (baseOffset > offset && firstEndOffset === undefined && batch.headerProblem(bytes, size) === undefined) {
    // If it would fit before the next batch but overlaps it, its own offset is the likelier to be wrong.
    const next = batch.baseOffset(bytes, size);
    if (next < endOffset && next - offset >= endOffset - baseOffset) return `it overlaps the batch at offset ${next}`;
  }
  const epoch = plan.epochs?.findLast(([, startOffset]) => startOffset <= baseOffset)?.[0];
  if (epoch !== undefined && epoch !== batch.leaderEpoch(bytes)) {
    return `it has leader epoch ${batch.leaderEpoch(bytes)}, but was stored with ${epoch}`;
  }
  return undefined;
}

interface Boundary {
  readonly position: number;
  readonly offset: number;
}

/** The first good batch after a bad one, and before the bound. */
async function nextGood(
  window: Window,
  plan: ScanPlan,
  bad: Boundary,
  bound: { position: number; offset: number | undefined },
): Promise<Boundary | undefined> {
  const check = async (position: number, guessed: boolean): Promise<Boundary | undefined> => {
    const bytes = await window.get(position, extent(await window.get(position, HEADER)));
    if (batch.extentProblem(bytes) !== undefined) return undefined;
    const size = batch.batchSize(bytes);
    if (position + size > bound.position) return undefined;
    const rules = { ...plan, sparse: true, endOffset: bound.offset };
    if (orderProblem(bytes, bad.offset, rules) !== undefined || !batch.hasValidCrc(bytes)) return undefined;
    // A record's value may itself be a batch, but then no header comes straight after it.
    const last = position + size === bound.position || bytes.length === size;
    const followed = !last && batch.headerProblem(bytes, size) === undefined;
    if (guessed && !last && !followed) return undefined;
    // The damage may reach into this batch's own offset, so what follows must bear it out where it can.
    const offset = batch.baseOffset(bytes);
    const after = followed
      ? batch.baseOffset(bytes, size)
      : position + size === bound.position
        ? bound.offset
        : undefined;
    const fits = after === batch.endOffset(bytes);
    const plausible = offset > bad.offset && (plan.sparse || after === undefined);
    return fits || plausible ? { position, offset } : undefined;
  };

  // Most damage spares the length.
  const header = await window.get(bad.position, HEADER);
  const claimed = header.length === HEADER ? bad.position + batch.batchSize(header) : 0;
  if (claimed === bound.position) return undefined;
  const next = claimed >= bad.position + HEADER && claimed < bound.position ? await check(claimed, false) : undefined;
  if (next) return next;

  for (let position = bad.position + 1; position + HEADER <= bound.position;) {
    const bytes = await window.get(position, 64 * 1024);
    if (bytes.length < HEADER) break;
    const at = headerIn(bytes);
    const found = at === undefined ? undefined : await check(position + at, true);
    if (found) return found;
    position += 1 + (at ?? bytes.length - HEADER);
  }
  return undefined;
}

function headerIn(bytes: Uint8Array): number | undefined {
  const { magic } = batch.Field;
  for (let at = bytes.indexOf(batch.MAGIC, magic); at >= 0; at = bytes.indexOf(batch.MAGIC, at + 1)) {
    if (batch.headerProblem(bytes, at - magic) === undefined) return at - magic;
  }
  return undefined;
}
