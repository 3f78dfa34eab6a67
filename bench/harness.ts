import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { settle } from './machine.ts';

export type Mode = 'full' | 'quick' | 'smoke';

export const SYSTEMS = ['logtopic', 'Kafka', 'NATS'] as const;
export type SystemName = (typeof SYSTEMS)[number];

export interface Settings {
  readonly mode: Mode;
  /** A directory on the disk under test. */
  readonly root: string;
  readonly systems: readonly SystemName[];
  readonly replicas: readonly number[];
  readonly recordSizes: readonly number[];
  readonly rounds: number | undefined;
  /** Records a second, for the latency scenario. */
  readonly rate: number | undefined;
  /** For Node in each broker process. */
  readonly nodeFlags: readonly string[];
}

/** What each module in `scenarios/` exports as `scenario`. Its file's name is the name that `--only` takes. */
export interface Scenario {
  readonly title: string;
  run(bench: Bench): Promise<void>;
}

export interface Figure {
  readonly label: string;
  readonly unit: string;
  /** One for each round. */
  readonly samples: readonly number[];
}

export type Goal = { readonly atLeast: number } | { readonly atMost: number };

export interface Target {
  readonly label: string;
  /** Of the two medians. */
  readonly ratio: number;
  /** One for each round. */
  readonly ratios: readonly number[];
  readonly goal: Goal;
  readonly met: boolean;
}

export interface Results {
  readonly figures: Figure[];
  readonly targets: Target[];
  readonly notes: string[];
}

type Samples<Sides extends Record<string, () => unknown>> = {
  [Side in keyof Sides]: Record<keyof Awaited<ReturnType<Sides[Side]>>, number[]>;
};

const ROUNDS: Record<Mode, number> = { full: 5, quick: 2, smoke: 1 };
const SETTLE_MS: Record<Mode, number> = { full: 1500, quick: 400, smoke: 0 };

export function percentile(samples: ArrayLike<number>, share: number): number {
  const sorted = Float64Array.from(samples).sort();
  const rank = share * (sorted.length - 1);
  const [below, above] = [sorted[Math.floor(rank)]!, sorted[Math.ceil(rank)]!];
  return below + (above - below) * (rank % 1);
}

export const median = (samples: ArrayLike<number>): number => percentile(samples, 0.5);

/** In seconds. */
export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

export async function until(what: string, condition: () => boolean | Promise<boolean>, everyMs = 20): Promise<void> {
  for (const deadline = performance.now() + 120_000; !(await condition()); await delay(everyMs)) {
    if (performance.now() > deadline) throw new Error(`Two minutes were not enough for ${what}`);
  }
}

/** What a scenario measures with and reports to. */
export class Bench {
  readonly mode: Mode;
  readonly results: Results = { figures: [], targets: [], notes: [] };
  readonly settings: Settings;
  readonly #shared: Bench;
  readonly #kept = new Map<string, Promise<unknown>>();
  readonly #cleanups: (() => unknown)[] = [];

  /** `shared` outlasts this one, and holds what `keep` makes. */
  constructor(settings: Settings, shared?: Bench) {
    this.mode = settings.mode;
    this.settings = settings;
    this.#shared = shared ?? this;
  }

  /** Makes a thing once for all scenarios. What must last with it is deferred on the bench that `make` is given. */
  keep<T>(name: string, make: (shared: Bench) => Promise<T>): Promise<T> {
    const kept = this.#shared.#kept;
    if (!kept.has(name)) kept.set(name, make(this.#shared));
    return kept.get(name) as Promise<T>;
  }

  size<T>(sizes: Record<Mode, T>): T {
    return sizes[this.mode];
  }

  /** Runs when the side of `compare` that asked for it ends, or else when the scenario does; the latest first. */
  defer(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  /** A new directory on the disk under test, removed as `defer` says. */
  async directory(): Promise<string> {
    const path = await mkdtemp(join(this.settings.root, 'data-'));
    this.defer(() => rm(path, { recursive: true, force: true, maxRetries: 5 }));
    return path;
  }

  /** Runs `work`, and then whatever it deferred. */
  async scope<T>(work: () => Promise<T>): Promise<T> {
    const outer = this.#cleanups.length;
    try {
      return await work();
    } finally {
      // A cleanup that fails must neither hide the error that caused it nor leave a process running.
      for (const cleanup of this.#cleanups.splice(outer).reverse()) {
        await Promise.resolve().then(cleanup).catch(console.error);
      }
    }
  }

  /**
   * Runs every side once a round, in an order that reverses each round, so that a machine that drifts favours none.
   * A side gives its measurements by name; the result has each one's samples, as `result[side][name]`.
   */
  async compare<Sides extends Record<string, () => Promise<Record<string, number>>>>(
    sides: Sides,
    rounds = this.settings.rounds ?? ROUNDS[this.mode],
  ): Promise<Samples<Sides>> {
    const order = Object.entries(sides);
    const samples: Record<string, Record<string, number[]>> = {};
    for (let round = 0; round < rounds; round++, order.reverse()) {
      for (const [side, measure] of order) {
        if (this.mode !== 'smoke') await settle(this.settings.root, SETTLE_MS[this.mode]);
        const measured = Object.entries(await this.scope(measure));
        for (const [name, value] of measured) ((samples[side] ??= {})[name] ??= []).push(value);
      }
    }
    return samples as Samples<Sides>;
  }

  /** Rounds that are not counted, so that every side's code is compiled before it is measured. */
  async warmUp(sides: Record<string, () => Promise<unknown>>, rounds = 1): Promise<void> {
    if (this.mode === 'smoke') return;
    for (let round = 0; round < rounds; round++) for (const side of Object.values(sides)) await this.scope(side);
  }

  figure(label: string, unit: string, samples: readonly number[]): void {
    this.results.figures.push({ label, unit, samples });
  }

  /** Holds the ratio of two medians against a goal. */
  target(label: string, samples: readonly number[], baseline: readonly number[], goal: Goal): void {
    const ratio = median(samples) / median(baseline);
    const met = Number.isFinite(ratio) && ('atLeast' in goal ? ratio >= goal.atLeast : ratio <= goal.atMost);
    this.results.targets.push({ label, ratio, ratios: samples.map((sample, i) => sample / baseline[i]!), goal, met });
  }

  /** What a reader must know to judge the figures: sizes, durability, versions. */
  note(text: string): void {
    this.results.notes.push(text);
  }
}
