/**
 * The time by which a broker ages data. It is the wall clock for as long as that can be believed, and otherwise goes
 * on by monotonic time. No I/O and no clock.
 */
import type { LogTunables } from '../tunables.ts';

const MAX_LEAPS = 32;

/** The age time leapt forward to `until`. What was stamped from `from` on may have come just before that. */
export interface Leap {
  readonly from: number;
  readonly until: number;
}

export interface Doubt {
  /** The age time at which it began. */
  readonly from: number;
  /** How far ahead of the age time the wall clock has been, and since when, by monotonic time. */
  readonly leadMs: number;
  readonly since: number;
}

export interface AgeTime {
  /** The age time is this plus monotonic time. */
  readonly base: number;
  /** Set while the wall clock is not believed. */
  readonly doubt?: Doubt | undefined;
  readonly leaps: readonly Leap[];
  /** The last time that it was set back, in case that turns out to have been the mistake. */
  readonly setBack?: { readonly to: number; readonly byMs: number } | undefined;
}

/** What a broker stores of its age time, so that a restart does not make a wrong clock believable. */
export interface StoredAgeTime extends Pick<AgeTime, 'leaps' | 'setBack'> {
  readonly time: number;
  readonly doubtedFrom?: number | undefined;
  /** How far the wall clock had been seen to jump. */
  readonly skewMs?: number | undefined;
}

export interface ClockReading {
  readonly wall: number;
  readonly elapsed: number;
  /** How far this wall clock is ahead of that of each peer that was heard lately. */
  readonly skews: readonly number[];
}

export type ClockLimits = Pick<LogTunables, 'clockToleranceMs' | 'clockDoubtMs' | 'clockSaveMs'>;

export function resumeAgeTime(stored: StoredAgeTime | undefined, reading: ClockReading, limits: ClockLimits): AgeTime {
  const { wall, elapsed } = reading;
  if (!stored) return { base: wall - elapsed, leaps: [] };
  const { time, doubtedFrom, leaps, setBack } = stored;
  const leadMs = wall - time;
  const plausible = doubtedFrom === undefined && leadMs >= -limits.clockToleranceMs && leadMs <= 2 * limits.clockSaveMs;
  if (plausible) return { base: wall - elapsed, leaps, setBack };
  return { base: time + 1 - elapsed, doubt: { from: doubtedFrom ?? time + 1, leadMs, since: elapsed }, leaps, setBack };
}

/** How much of the wall clock's lead at a start cannot be downtime. */
export function skewAtStart(leadMs: number, storedSkewMs = 0): number {
  if (leadMs < 0) return leadMs;
  return storedSkewMs > 0 && storedSkewMs <= leadMs + 1_000 ? storedSkewMs : 0;
}

export function nextAgeTime(state: AgeTime, { wall, elapsed, skews }: ClockReading, limits: ClockLimits): AgeTime {
  const agrees = (differenceMs: number): boolean => Math.abs(differenceMs) <= limits.clockToleranceMs;
  const time = Math.floor(state.base + elapsed);
  const leadMs = wall - time;
  const confirmed = skews.some(agrees);
  const alone = skews.length === 0;
  if (agrees(leadMs) && (confirmed || alone)) {
    return state.doubt || Math.abs(leadMs) > 1 ? { ...state, base: wall - elapsed, doubt: undefined } : state;
  }
  // The extra millisecond tells what is stamped from here on from what was stamped before.
  const base = state.doubt ? state.base : state.base + 1;
  const from = state.doubt?.from ?? time + 1;
  const doubt = state.doubt && agrees(leadMs - state.doubt.leadMs) ? state.doubt : { from, leadMs, since: elapsed };
  if (confirmed || (alone && elapsed - doubt.since >= limits.clockDoubtMs)) {
    return { ...believe(state, from, wall, leadMs), base: wall - elapsed };
  }
  return doubt === state.doubt ? state : { ...state, base, doubt };
}

function believe({ leaps, setBack }: AgeTime, from: number, wall: number, leadMs: number): Omit<AgeTime, 'base'> {
  if (leadMs < 0) return { leaps, setBack: { to: wall, byMs: -leadMs } };
  const undoes = setBack !== undefined && leadMs >= setBack.byMs / 2;
  const leap = { from: undoes ? Math.min(from, setBack.to) : from, until: wall };
  return { leaps: addLeap(leaps, leap), setBack: undoes ? undefined : setBack };
}

/** Joining two leaps only makes what came between them wait longer. */
function addLeap(leaps: readonly Leap[], added: Leap): Leap[] {
  const all = [...leaps, added];
  if (all.length <= MAX_LEAPS) return all;
  const joined = leaps.map((leap, index) => {
    const next = all[index + 1]!;
    return { from: Math.min(leap.from, next.from), until: Math.max(leap.until, next.until) };
  });
  const spans = joined.map(({ from, until }) => until - from);
  const shortest = spans.indexOf(Math.min(...spans));
  return all.toSpliced(shortest, 2, joined[shortest]!);
}

/** The latest that something with this stamp can have come, by today's age time. */
export function latestReceipt(leaps: readonly Leap[], stamp: number): number {
  return leaps.findLast(({ from, until }) => from <= stamp && stamp < until)?.until ?? stamp;
}

/** How far a clock is from the middle one of its peers'. Of two in the middle, the nearer counts. */
export function skewAmong(skews: readonly number[]): number | undefined {
  const sorted = skews.toSorted((a, b) => a - b);
  const [low, high] = [sorted[(sorted.length - 1) >> 1], sorted[sorted.length >> 1]];
  if (low === undefined || high === undefined) return undefined;
  return Math.abs(low) <= Math.abs(high) ? low : high;
}
