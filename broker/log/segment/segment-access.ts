import type { ReadableFile } from '../../system/disk.ts';
import { hasErrno } from '../../system/errno.ts';
import type { Uses } from '../context.ts';
import type { Lease } from './file-pool.ts';
import { inspectAsCompacted, inspectSalvaging } from '../recovery/inspection.ts';
import { isUnreadable, segmentName, unlessUnreadable } from '../directory/layout.ts';
import { watchReads } from '../recovery/salvage.ts';
import type { ScanPlan } from '../recovery/scanner.ts';
import { SegmentIndex } from './segment-index.ts';
import type { SegmentList } from './segment-list.ts';
import type { SegmentSource } from './segment-source.ts';
import type { Damage, Segment, SegmentSummary } from './segment.ts';

/** Thrown when what was known of a segment has just changed, so that the work should start over. */
export class Outdated extends Error {}

interface CheckOptions {
  readonly cold?: boolean;
  readonly pace?: ScanPlan['pace'];
  /** If given, what was unreadable is tried again. */
  readonly clearing?: () => void;
}

interface Needs extends Uses<'clock' | 'identity' | 'indexes' | 'logger' | 'meter' | 'name' | 'tunables'> {
  readonly segments: Pick<SegmentList, 'active' | 'all' | 'replace' | 'setDamage'>;
  readonly source: Pick<SegmentSource, 'isSparse' | 'loadIndex' | 'open'>;
  readonly writer: { readonly writtenOffset: number };
  onChange(): void;
}

const wasUnreadable = (damage: Damage): boolean => damage.unreadableAt !== undefined;

/** Opens a live log's segments and indexes, and checks them when there is cause. */
export class SegmentAccess {
  readonly #needs: Needs;
  /** Segments that the disk has failed to read, and that are still to be checked. */
  readonly #suspects = new Set<Segment>();
  readonly #watched = new WeakMap<ReadableFile, ReadableFile>();
  readonly #checks = new Map<Segment, Promise<void>>();

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  get hasSuspects(): boolean {
    return this.#suspects.size > 0;
  }

  /** May throw `Outdated`. A start does not look at closed segments, so each one's size is checked on first use. */
  async open(segment: Segment): Promise<Lease> {
    const lease = await this.#watchedLease(segment);
    if (segment.measured) return lease;
    try {
      const size = await lease.file.size();
      const last = segment.damage.at(-1);
      const least = last && last.resume >= segment.size ? last.position : segment.size;
      segment.measured = size >= least && size <= segment.size;
      if (segment.measured) return lease;
      await this.check(segment);
      segment.measured = true;
    } catch (error) {
      lease.release();
      throw error;
    }
    lease.release();
    throw new Outdated();
  }

  /** May throw `Outdated`. */
  async index(segment: Segment): Promise<SegmentIndex> {
    const { indexes, segments, source } = this.#needs;
    const index = segment.index ?? (await source.loadIndex(segment));
    if (segment.retired) throw new Outdated();
    if (!index) {
      await this.check(segment);
      throw new Outdated();
    }
    segment.index ??= index;
    if (segment !== segments.active) indexes.touch(segment);
    return segment.index;
  }

  /** Reads the whole segment, records its damage, and rebuilds its index if need be. Callers share one check. */
  check(segment: Segment): Promise<void> {
    let check = this.#checks.get(segment);
    if (!check) this.#checks.set(segment, (check = this.#check(segment).finally(() => this.#checks.delete(segment))));
    return check;
  }

  async checkSuspects(): Promise<void> {
    for (const segment of [...this.#suspects]) await this.check(segment).finally(() => this.#suspects.delete(segment));
  }

  /** As `check`, slowly. With `cold` it leaves nothing in the page cache. */
  scrub(segment: Segment, cold: boolean, pace: NonNullable<ScanPlan['pace']>): Promise<void> {
    return this.#check(segment, { cold, pace });
  }

  /** If the disk reads again where it failed, checks the segment afresh. `clearing` hears first that damage goes. */
  async reread(segment: Segment, clearing: () => void): Promise<void> {
    for (const { unreadableAt } of segment.damage) {
      if (unreadableAt === undefined) continue;
      const reading = this.#using(segment, (file) => file.read(new Uint8Array(1), unreadableAt));
      if ((await reading.catch(unlessUnreadable)) !== undefined) return this.#check(segment, { clearing });
    }
  }

  async #check(segment: Segment, { cold, pace, clearing }: CheckOptions = {}): Promise<void> {
    const closed = segment !== this.#needs.segments.active && segment.writtenBytes === segment.size;
    const summary = this.#written(segment);
    if (summary.size === 0) return void (segment.index ??= new SegmentIndex(segment.baseOffset));
    const retried = clearing ? segment.damage.filter(wasUnreadable) : [];
    summary.damage &&= summary.damage.filter((damage) => !retried.includes(damage));
    // A lease for each read, so that a file that cannot even be opened counts as unreadable too.
    const read = (into: Uint8Array, position: number): Promise<number> =>
      this.#using(segment, async (file) => {
        const count = await file.read(into, position);
        if (cold) await file.dropCache(0, position + count);
        return count;
      });
    try {
      const found = await inspectSalvaging({ read }, summary, this.#needs, pace);
      const newDamage = found.damage.length > segment.damage.length || found.damage[0]?.resume === summary.size;
      const mayBeStale = closed && newDamage && !found.damage.some(wasUnreadable);
      if (mayBeStale && (await this.#using(segment, (file) => this.#replaceIfCompacted(segment, file)))) return;
      if (closed) await this.#adoptIndex(segment, found);
      if (clearing && !segment.retired) {
        clearing();
        this.#clear(segment, retried, closed ? found : undefined);
      }
      this.#record(segment, found.damage, summary.size);
    } catch (error) {
      if (!(error instanceof Outdated) && !segment.retired) throw error;
    }
  }

  /** Takes the index of `found`, since one that was rebuilt meanwhile lacks the bytes that could not be read. */
  #clear(segment: Segment, cleared: readonly Damage[], found: Segment | undefined): void {
    const { logger, name, segments } = this.#needs;
    const left = segment.damage.filter((damage) => !cleared.includes(damage));
    found?.indexTime();
    segment.index = found?.index ?? segment.index;
    segments.setDamage(segment, left);
    logger.info({ log: name, segment: segment.baseOffset }, 'The disk reads a segment again where it had failed to');
  }

  async #using<T>(segment: Segment, use: (file: ReadableFile) => Promise<T>): Promise<T> {
    const { file, release } = await this.#lease(segment);
    try {
      return await use(file);
    } finally {
      release();
    }
  }

  /** Whoever is given the file, a listener included, makes its segment a suspect by failing to read it. */
  async #watchedLease(segment: Segment): Promise<Lease> {
    try {
      const { file, release } = await this.#lease(segment);
      let watched = this.#watched.get(file);
      if (!watched) this.#watched.set(file, (watched = watchReads(file, () => this.#suspects.add(segment))));
      return { file: watched, release };
    } catch (error) {
      if (isUnreadable(error)) this.#suspects.add(segment);
      throw error;
    }
  }

  async #replaceIfCompacted(segment: Segment, file: ReadableFile): Promise<boolean> {
    const { segments, source, tunables } = this.#needs;
    if (!(await source.isSparse(segment)) || (await file.size()) === segment.size) return false;
    const actual = await inspectAsCompacted(file, segment.summary, segment.endOffset, tunables.indexIntervalBytes);
    if (actual && !segment.retired) segments.replace(segments.all.indexOf(segment), 1, [actual]);
    return actual !== undefined;
  }

  async #adoptIndex(segment: Segment, found: Segment): Promise<void> {
    const { logger, name, source } = this.#needs;
    const unsaved = (): boolean => segment.index?.saved === false;
    if (unsaved() || (await source.loadIndex(segment)) || unsaved() || segment.retired) return;
    logger.warn({ log: name, segment: segment.baseOffset }, 'Rebuilt an index that did not match its segment');
    found.indexTime();
    segment.index = found.index;
    this.#needs.onChange();
  }

  /** `damage` is all that there is below `size`. */
  #record(segment: Segment, damage: readonly Damage[], size: number): void {
    const within = (inner: Damage, outer: Damage): boolean =>
      inner.position >= outer.position && inner.resume <= outer.resume && inner.to <= outer.to;
    const fresh = damage.filter((each) => !segment.damage.some((known) => within(each, known)));
    if (fresh.length === 0 || segment.retired) return;
    const { identity, logger, meter, name, segments } = this.#needs;
    const where = { log: name, segment: segment.baseOffset, file: segmentName(segment.baseOffset, 'log') };
    for (const { from, to, position, resume, unreadableAt } of fresh) {
      const fields = { ...where, from, to, position, bytes: resume - position, size, unreadableAt };
      logger.error(fields, 'Stored records are damaged; the file is kept, and the rest is served');
      if (unreadableAt !== undefined) meter.storageFailed(identity.topic);
    }
    const kept = segment.damage.filter((known) => !fresh.some((each) => within(known, each)));
    const all = [...kept, ...fresh].sort((a, b) => a.position - b.position || a.from - b.from);
    segments.setDamage(segment, all);
  }

  /** The segment as far as it is written. */
  #written({ summary, writtenBytes: size }: Segment): SegmentSummary {
    if (size === summary.size) return { ...summary };
    const endOffset = Math.max(summary.baseOffset, this.#needs.writer.writtenOffset);
    return { ...summary, size, endOffset, digest: undefined };
  }

  async #lease(segment: Segment): Promise<Lease> {
    if (segment.arriving) await segment.arriving;
    try {
      const lease = await this.#needs.source.open(segment);
      if (!segment.retired) return lease;
      lease.release();
    } catch (error) {
      if (!segment.retired && !hasErrno(error, 'ENOENT')) throw error;
      const { baseOffset: from, endOffset: to, size } = this.#written(segment);
      this.#record(segment, [{ from, to, position: 0, resume: size }], size);
    }
    throw new Outdated();
  }
}
