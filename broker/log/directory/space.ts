import { LogtopicError } from '../../../protocol/errors.ts';
import type { System } from '../../system/system.ts';
import { isOutOfSpace, RESERVE_FILE, withFile } from './layout.ts';
import { Limiter } from '../../../util/limiter.ts';
import { isInternal, planSpace } from './space-plan.ts';
import type { LogUsage, SpacePlan } from './space-plan.ts';
import type { LogTunables } from '../tunables.ts';

const MIB = 1024 * 1024;

/** The watch on a volume's free space. Between measurements it counts down by what it admits. */
export class Space {
  totalBytes = 0;
  freeBytes = 0;
  full = false;
  readonly #system: System;
  readonly #path: string;
  readonly #tunables: LogTunables;
  readonly #reserveChanges = new Limiter(1);
  /** Topics that have reached their limits. */
  readonly #refused = new Set<string>();
  #plan: SpacePlan = { compactionBytes: 0, dirtyBytes: 0, earlyBytes: new Map() };
  #scratchBytes = 0;
  #hasReserve: boolean | undefined;
  /** Running totals. */
  #admitted = 0;
  #settled = 0;
  /** How much had been written when the last measurement began. */
  #counted = 0;

  constructor(system: System, path: string, tunables: LogTunables) {
    this.#system = system;
    this.#path = path;
    this.#tunables = tunables;
  }

  /** Free, less what is on its way to the disk. */
  get leftBytes(): number {
    return this.freeBytes - (this.#admitted - this.#counted);
  }

  get minFreeBytes(): number {
    const { totalBytes } = this;
    return this.#tunables.minFreeBytes ?? Math.min(Math.max(totalBytes / 50, 4 * MIB), 1024 * MIB, totalBytes / 8);
  }

  /** Whether compaction should not wait for its usual turn: what it has yet to see outweighs the room that is left. */
  get pressed(): boolean {
    return this.full || this.#plan.dirtyBytes >= this.leftBytes - this.#fullBelow;
  }

  /** A little beyond what the sizing lets a volume fill. */
  get wantsRoom(): boolean {
    return this.full || this.#refused.size > 0 || this.leftBytes < 0.18 * this.totalBytes;
  }

  get refusedTopics(): string[] {
    return [...this.#plan.earlyBytes.keys()].filter((topic) => this.refuses(topic)).sort();
  }

  refuses(topic: string): boolean {
    return this.#refused.has(topic) || (this.full && !isInternal(topic));
  }

  takesNoMore(topic: string): boolean {
    return this.refuses(topic) || (this.#plan.overShare?.topics.has(topic) ?? false);
  }

  /** Only producers are held to it: a replica that could not catch up would leave the records less safe. */
  requireShare(topic: string): void {
    const { overShare } = this.#plan;
    if (!overShare?.topics.has(topic)) return;
    const message =
      `The created topics hold more than the ${overShare.limit} bytes that they may on this broker, so they take no ` +
      'records. Raise createdTopics.size of their host, or trim or delete some.';
    throw new LogtopicError('DISK_FULL', message, { details: { limit: overShare.limit } });
  }

  /**
   * Throws DISK_FULL, or counts the bytes as used; they must then be settled. `owed` ones are taken a little beyond
   * the topic's limit, so that what a leader has appended can still commit when its followers fill up with it. A `marker`
   * is taken for longest, since nothing beyond an open transaction can be deleted.
   */
  admit(topic: string, bytes: number, owed: boolean | 'marker'): void {
    const left = this.leftBytes;
    const limit = this.#limitOf(topic);
    const margin = this.minFreeBytes / (isInternal(topic) ? 8 : 2);
    const floor = owed === 'marker' ? this.minFreeBytes / 16 : limit - margin;
    if ((!owed && this.refuses(topic)) || left - bytes < floor) throw this.#refusal(topic);
    this.#admitted += bytes;
    if (left - bytes < this.#fullBelow) this.#setFull(true);
    if (left - bytes < limit) this.#setRefused(topic, true);
  }

  /** Admitted bytes were written, or never will be. */
  settle(bytes: number): void {
    this.#settled += bytes;
  }

  /** `scratchBytes` gives what the compaction under way has used of the room that is kept for it. */
  async measure(scratchBytes?: () => Promise<number>): Promise<void> {
    await this.#reserveChanges.run(async () => {
      await this.#read(scratchBytes);
      if (await this.#keepReserve()) await this.#read(scratchBytes);
    });
    this.#judge();
  }

  /** Takes note of the open logs. */
  plan(logs: readonly LogUsage[]): void {
    this.#plan = planSpace(logs, this.totalBytes, this.#tunables.compactionMemoryBytes);
    for (const topic of this.#refused) if (!this.#plan.earlyBytes.has(topic)) this.#refused.delete(topic);
  }

  /** If the job runs out of space, gives up the reserve and runs it once more. */
  async withReserve<T>(job: () => Promise<T>): Promise<T> {
    try {
      return await job();
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      this.#setFull(true);
      await this.#reserveChanges.run(() => this.#dropReserve());
      return job();
    }
  }

  get #fullBelow(): number {
    return this.minFreeBytes + Math.max(0, this.#plan.compactionBytes - this.#scratchBytes);
  }

  /** The free space below which the topic is refused. */
  #limitOf(topic: string): number {
    return isInternal(topic) ? this.minFreeBytes / 4 : this.#fullBelow + (this.#plan.earlyBytes.get(topic) ?? 0);
  }

  #judge(): void {
    // Some slack, so that a volume at the limit does not flap.
    const below = (limit: number, was: boolean): boolean => this.leftBytes < limit + (was ? this.minFreeBytes / 8 : 0);
    this.#setFull(below(this.#fullBelow, this.full));
    for (const topic of this.#plan.earlyBytes.keys()) {
      this.#setRefused(topic, below(this.#limitOf(topic), this.#refused.has(topic)));
    }
  }

  #refusal(topic: string): LogtopicError {
    const details = { freeBytes: Math.max(0, this.leftBytes), totalBytes: this.totalBytes };
    const keptBytes = isInternal(topic) ? 0 : Math.ceil(this.#fullBelow - this.minFreeBytes);
    const kept = keptBytes > 0 ? `, and ${keptBytes} are kept for compaction` : '';
    const early = !this.full && (this.#plan.earlyBytes.get(topic) ?? 0) > 0;
    const which = early ? ` for ${topic}, which holds more than was planned for it` : '';
    return new LogtopicError(
      'DISK_FULL',
      `The broker's volume is nearly full (${details.freeBytes} of ${details.totalBytes} bytes free${kept}), so it ` +
        `takes no records${which}. Reads go on, and writes resume by themselves once there is room: grow the volume, ` +
        'or shorten retention.',
      { details },
    );
  }

  async #read(scratchBytes: (() => Promise<number>) | undefined): Promise<void> {
    const settled = this.#settled;
    const { totalBytes, freeBytes } = await this.#system.disk.space(this.#path);
    // Asked second, since a scratch file that is swapped in meanwhile must not count twice; and only near a limit.
    const near = freeBytes < this.#plan.compactionBytes + totalBytes / 4;
    this.#scratchBytes = near && scratchBytes ? await scratchBytes() : 0;
    this.totalBytes = totalBytes;
    this.freeBytes = freeBytes;
    this.#counted = settled;
  }

  /** Gives whether it made the file. */
  async #keepReserve(): Promise<boolean> {
    const { disk } = this.#system;
    const path = `${this.#path}/${RESERVE_FILE}`;
    const bytes = Math.floor(Math.min(this.#tunables.reserveBytes, this.totalBytes / 16));
    this.#hasReserve ??= ((await disk.size(path)) ?? 0) >= bytes;
    if (this.#hasReserve || this.leftBytes < bytes + this.minFreeBytes * 1.125) return false;
    try {
      await withFile(disk.open(path, 'create'), (file) => file.write([new Uint8Array(bytes)], 0));
      this.#hasReserve = true;
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      await this.#dropReserve();
    }
    return this.#hasReserve;
  }

  async #dropReserve(): Promise<void> {
    this.#hasReserve = false;
    await this.#system.disk.remove(`${this.#path}/${RESERVE_FILE}`);
  }

  #setRefused(topic: string, refused: boolean): void {
    if (refused === this.#refused.has(topic)) return;
    if (!refused) return void this.#refused.delete(topic);
    this.#refused.add(topic);
    if (this.full) return;
    const fields = { path: this.#path, topic, freeBytes: this.leftBytes, totalBytes: this.totalBytes };
    this.#system.logger.error(fields, 'The volume is nearly full; refusing a topic that is above its planned disk');
  }

  #setFull(full: boolean): void {
    if (full === this.full) return;
    this.full = full;
    const fields = { path: this.#path, freeBytes: this.leftBytes, totalBytes: this.totalBytes };
    if (full) this.#system.logger.error(fields, 'The volume is nearly full; refusing writes until there is room');
    else this.#system.logger.info(fields, 'The volume has room again; taking writes');
  }
}
