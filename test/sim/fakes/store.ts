import { MemoryStore } from '../../support/memory-store.ts';
import type { PartitionStatus, Store, StoredPartition } from '../../../broker/store/store.ts';
import type { Clock } from '../../../util/clock.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Random } from '../../support/random.ts';
import type { SimClock } from './clock.ts';

/** What becomes of a swap: answered, dropped, applied with its answer dropped, or applied long after the timeout. */
export type Fate = 'normal' | 'lost' | 'unanswered' | 'late';

/** The in-memory store behind a network like the Kubernetes API's: slow, sometimes away, and with lagging watches. */
export class SimStore {
  /** The truth, which tests may write to as the operator would. */
  readonly memory = new MemoryStore();
  /** Hosts that cannot reach it. */
  readonly isolated = new Set<string>();
  /** Every status that each partition has had, oldest first. */
  readonly history = new Map<string, PartitionStatus[]>();
  readonly current = new Map<string, StoredPartition>();
  fate: (host: string, status: PartitionStatus) => Fate = () => 'normal';
  onChange: (name: string) => void = () => {};
  watchLagMs = 10;
  lateMs = 3_000;
  readonly #clock: SimClock;
  readonly #random: Random;
  readonly #timeoutMs: number;

  constructor(clock: SimClock, random: Random, timeoutMs: number) {
    this.#clock = clock;
    this.#random = random;
    this.#timeoutMs = timeoutMs;
    this.memory.watch({
      changed: (stored) => {
        const name = `${stored.spec.topic}-${stored.spec.partition}`;
        const statuses = this.history.get(name) ?? [];
        if (stored.status && stored.status !== statuses.at(-1)) this.history.set(name, [...statuses, stored.status]);
        this.current.set(name, stored);
        this.onChange(name);
      },
      removed: (name) => this.current.delete(name),
      listed: () => {},
    });
  }

  /** As a restore does: an old status, or none. */
  async rewind(name: string, status: PartitionStatus | undefined) {
    await this.memory.swap(this.current.get(name)!, status!);
  }

  connect(host: string, clock: Clock): Store {
    const call = <T>(fate: Fate, work: () => Promise<T>) =>
      new Promise<T>((resolve, reject) => {
        const error = () => new LogtopicError('STORE_UNAVAILABLE', 'The store did not answer in time.');
        const timer = clock.after(this.#timeoutMs, () => reject(error()));
        if (fate === 'lost' || this.isolated.has(host)) return;
        const delayMs = fate === 'late' ? this.#timeoutMs + this.#random.next() * this.lateMs : this.#latency();
        this.#clock.after(delayMs, () => {
          void work().then((result) => {
            if (fate !== 'normal' || this.isolated.has(host)) return;
            clock.after(this.#latency(), () => {
              timer.cancel();
              resolve(result);
            });
          });
        });
      });
    return {
      read: (name) => call('normal', () => this.memory.read(name)),
      swap: (seen, status) => call(this.fate(host, status), () => this.memory.swap(seen, status)),
      watch: (watcher) => {
        const events: (() => void)[] = [];
        let stopped = false;
        const deliver = () => {
          if (this.isolated.has(host)) return void (stopped || clock.after(this.#timeoutMs / 2, deliver));
          while (!stopped && events.length > 0) events.shift()!();
        };
        const queue = (event: () => void) => {
          if (events.push(event) === 1) clock.after(this.#random.next() * this.watchLagMs, deliver);
        };
        const stop = this.memory.watch({
          changed: (stored) => queue(() => watcher.changed(stored)),
          removed: (name) => queue(() => watcher.removed(name)),
          listed: () => queue(() => watcher.listed()),
        });
        return () => {
          stopped = true;
          stop();
        };
      },
    };
  }

  #latency() {
    return 0.5 + this.#random.next() * 5;
  }
}
