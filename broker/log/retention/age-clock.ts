import type { Clock, Timer } from '../../../util/clock.ts';
import type { System } from '../../system/system.ts';
import { latestReceipt, nextAgeTime, resumeAgeTime, skewAmong, skewAtStart } from './age-time.ts';
import type { AgeTime, ClockLimits, ClockReading, StoredAgeTime } from './age-time.ts';
import { CLOCK_FILE } from '../directory/layout.ts';
import { MirroredFile } from '../state/mirrored-file.ts';

/** What a peer said the time was counts for this long. */
const PEER_TIME_MS = 30_000;

export interface ClockReport {
  /** Whether data ages by the wall clock, rather than by monotonic time. */
  readonly trusted: boolean;
  /** How far the wall clock is ahead of the peers'. With none, how far it has jumped while it is not trusted. */
  readonly skewMs: number;
  /** The wall clock's last jump in this process. */
  readonly jump?: { readonly byMs: number; readonly agoMs: number } | undefined;
}

/** The clock of a data directory's logs. Its `now` is the age time, which a jump of the wall clock does not move. */
export class AgeClock implements Clock {
  readonly #system: Pick<System, 'clock' | 'logger'>;
  readonly #limits: ClockLimits;
  readonly #file: MirroredFile;
  /** By broker: its wall clock less our monotonic time, and when it was heard. */
  readonly #peers = new Map<number, { base: number; at: number }>();
  #state: AgeTime;
  /** The wall clock less monotonic time: at the last reading, and what it would be without the doubted jumps. */
  #wallBase: number;
  #trustedBase: number;
  #jump: { byMs: number; at: number } | undefined;
  #saveDueAt = -Infinity;
  /** Whether peers are heard, and all of them disagree. */
  #denied = false;

  private constructor(system: System, limits: ClockLimits, file: MirroredFile, stored: StoredAgeTime | undefined) {
    this.#system = system;
    this.#limits = limits;
    this.#file = file;
    const reading = this.#read();
    this.#wallBase = this.#trustedBase = reading.wall - reading.elapsed;
    this.#state = resumeAgeTime(stored, reading, limits);
    const { doubt } = this.#state;
    if (!doubt) return;
    this.#trustedBase -= skewAtStart(doubt.leadMs, stored?.skewMs);
    const fields = { sinceLastRunMs: doubt.leadMs };
    system.logger.info(fields, 'Data ages by running time until a peer confirms the clock, or for an hour');
  }

  static async open(system: System, path: string, limits: ClockLimits): Promise<AgeClock> {
    const [file, text] = await MirroredFile.open(system.disk, path, CLOCK_FILE);
    return new AgeClock(system, limits, file, text ? (JSON.parse(text) as StoredAgeTime) : undefined);
  }

  now(): number {
    const reading = this.#review();
    return this.#state.doubt ? Math.floor(this.#state.base + reading.elapsed) : reading.wall;
  }

  elapsed(): number {
    return this.#system.clock.elapsed();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.#system.clock.after(delayMs, callback);
  }

  /** For timestamps that readers see. */
  wall(): number {
    return this.#system.clock.now();
  }

  /** The latest that it may be, by the age time, the wall clock or the peers: one that is behind must refuse nothing. */
  latest(): number {
    const time = this.now();
    if (!this.#state.doubt) return time;
    const { wall, skews } = this.#read();
    return Math.max(time, wall, Math.round(wall - (skewAmong(skews) ?? 0)));
  }

  /** Where the age of something counts from that `now` stamped. */
  readonly receipt = (stamp: number): number => latestReceipt(this.#state.leaps, stamp);

  /** A peer gave the time of its wall clock, in answer to a question sent at `askedAt`. */
  heard(broker: number, time: number, askedAt: number): void {
    const at = this.elapsed();
    // A slow answer does not say when it was given.
    if (at - askedAt <= this.#limits.clockToleranceMs) this.#peers.set(broker, { base: time - (askedAt + at) / 2, at });
  }

  report(): ClockReport {
    const { skews, elapsed } = this.#review();
    const jump = this.#jump;
    return {
      trusted: !this.#state.doubt,
      skewMs: Math.round(skewAmong(skews) ?? this.#wallBase - this.#trustedBase),
      jump: jump && { byMs: Math.round(jump.byMs), agoMs: Math.round(elapsed - jump.at) },
    };
  }

  get saveIsDue(): boolean {
    return this.#review().elapsed >= this.#saveDueAt;
  }

  /** Calls must not overlap. */
  async save(): Promise<void> {
    const time = this.now();
    const { doubt, leaps, setBack } = this.#state;
    this.#saveDueAt = this.elapsed() + this.#limits.clockSaveMs;
    const skewMs = Math.round(this.#wallBase - this.#trustedBase);
    const stored: StoredAgeTime = { time, skewMs, doubtedFrom: doubt?.from, leaps, setBack };
    try {
      await this.#file.saveOneCopy(JSON.stringify(stored));
    } catch (error) {
      this.#saveDueAt = Math.min(this.#saveDueAt, this.elapsed() + this.#limits.clockSaveMs / 10);
      throw error;
    }
  }

  #read(): ClockReading {
    const [wall, elapsed] = [this.wall(), this.elapsed()];
    const skews: number[] = [];
    for (const { base, at } of this.#peers.values()) if (elapsed - at < PEER_TIME_MS) skews.push(wall - elapsed - base);
    return { wall, elapsed, skews };
  }

  #review(): ClockReading {
    const { logger } = this.#system;
    const reading = this.#read();
    const wallBase = reading.wall - reading.elapsed;
    const byMs = wallBase - this.#wallBase;
    this.#wallBase = wallBase;
    if (Math.abs(byMs) > this.#limits.clockToleranceMs) {
      this.#jump = { byMs, at: reading.elapsed };
      this.#saveDueAt = -Infinity;
      logger.warn({ byMs: Math.round(byMs) }, 'The wall clock has jumped');
    }
    const was = this.#state;
    const { doubt, leaps, setBack } = (this.#state = nextAgeTime(was, reading, this.#limits));
    if (!doubt) this.#trustedBase = wallBase;
    const denied = doubt !== undefined && reading.skews.length > 0;
    if (denied && !this.#denied) {
      logger.warn(
        { skewsMs: reading.skews.map(Math.round) },
        'No peer confirms the wall clock; data ages by running time',
      );
    }
    this.#denied = denied;
    if (doubt?.from === was.doubt?.from && leaps === was.leaps && setBack === was.setBack) return reading;
    this.#saveDueAt = -Infinity;
    if (!doubt) logger.info({}, 'The wall clock is trusted again');
    return reading;
  }
}
