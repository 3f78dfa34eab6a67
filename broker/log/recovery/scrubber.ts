import { pacer } from '../../../util/pacer.ts';
import type { Uses } from '../context.ts';
import type { Given } from '../parts.ts';

/** What opening a segment and its indexes counts for, so that many tiny ones are paced too. */
const SEGMENT_COST_BYTES = 4096;

type Needs = Given<
  'clock' | 'identity' | 'name' | 'settings' | 'tunables',
  {
    access: 'checkSuspects' | 'hasSuspects' | 'reread' | 'scrub';
    lifecycle: 'stopped';
    progress: 'forgetFrom';
    segments: 'all' | 'at' | 'bytesAfter' | 'firstDamaged';
  }
>;

/** Looks for one log's damage. When due, it checks segments whose reads failed, and sees if the disk has recovered. */
export class Scrubber {
  readonly #needs: Needs;
  #rereadAt = 0;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  /** Reads every segment once, slowly, so that damage is found while another replica is still good. */
  static async round(
    { clock, logger, meter, random, tunables }: Uses<'clock' | 'logger' | 'meter' | 'random' | 'tunables'>,
    scrubbers: readonly Scrubber[],
    signal: AbortSignal,
  ): Promise<void> {
    const pace = pacer(clock, tunables.scrubBytesPerSecond, signal);
    const count = (bytes: number): Promise<void> => {
      meter.scrubbed(bytes);
      return pace(bytes);
    };
    const logs = scrubbers.map((scrubber) => scrubber.#needs);
    const all = logs.flatMap((log) => log.segments.all.map(({ baseOffset }) => ({ log, baseOffset })));
    // From a random one, or a broker that restarts often would only ever check the same first part.
    const first = Math.floor(random() * all.length);
    for (const { log, baseOffset } of [...all.slice(first), ...all.slice(0, first)]) {
      const segment = log.segments.at(baseOffset);
      if (log.lifecycle.stopped || segment.baseOffset !== baseOffset || segment.writtenBytes === 0) continue;
      try {
        await log.access.scrub(segment, log.segments.bytesAfter(segment) > log.settings().cacheBytes, count);
        await pace(SEGMENT_COST_BYTES);
      } catch (error) {
        if (signal.aborted) return;
        meter.storageFailed(log.identity.topic);
        logger.error({ log: log.name, segment: baseOffset, err: error }, 'The scrub cannot read a segment');
      }
    }
  }

  isDue(): boolean {
    return !this.#needs.lifecycle.stopped && (this.#needs.access.hasSuspects || this.#rereadIsDue());
  }

  async run(): Promise<void> {
    const { access, clock, progress, segments, tunables } = this.#needs;
    await access.checkSuspects();
    if (!this.#rereadIsDue()) return;
    this.#rereadAt = clock.elapsed() + tunables.rereadMs;
    for (const segment of segments.all.filter(({ damage }) => damage.length > 0)) {
      // Compaction has passed it over, so it may hold values that later records supersede.
      await access.reread(segment, () => progress.forgetFrom(segment.baseOffset));
    }
  }

  #rereadIsDue(): boolean {
    return this.#needs.segments.firstDamaged !== undefined && this.#needs.clock.elapsed() >= this.#rereadAt;
  }
}
