import { unavailable } from '../../../broker/archive/bucket/bucket.ts';
import type { Bucket } from '../../../broker/archive/bucket/bucket.ts';
import { concat } from '../../../protocol/bytes.ts';
import { abortable } from '../../../util/abort.ts';
import type { Random } from '../../support/random.ts';
import type { ProcessClock, SimClock } from './clock.ts';
import type { Fate } from './store.ts';

/** An object store whose requests are slow, lost, unanswered or late, and whose listings come a few keys at a time. */
export class SimBucket {
  readonly objects = new Map<string, { bytes: Uint8Array; storedAt: number }>();
  latencyMs = 5;
  lateMs = 0;
  fate: (host: string) => Fate = () => 'normal';
  /** Called after each write, and before each removal as well. */
  onChange: (key: string, removing: boolean) => void = () => {};
  readonly #clock: SimClock;
  readonly #random: Random;

  constructor(clock: SimClock, random: Random) {
    this.#clock = clock;
    this.#random = random;
  }

  keys(prefix: string) {
    return [...this.objects.keys()].filter((key) => key.startsWith(prefix)).sort();
  }

  /** A request that has left takes effect, whatever becomes of its sender. */
  connect(host: string, clock: ProcessClock): Bucket {
    const delay = () => this.#random.next() * this.latencyMs;
    const ask = <T>(effect: () => T, signal?: AbortSignal) => {
      if (signal?.aborted) return Promise.reject(signal.reason as Error);
      const answer = new Promise<T>((resolve, reject) => {
        const fate = this.fate(host);
        const fail = () => reject(unavailable('StoreUnreachable', 'The bucket does not answer.'));
        if (fate !== 'normal') clock.after(2 * this.latencyMs, fail);
        if (fate === 'lost') return;
        this.#clock.after(fate === 'late' ? this.#random.next() * this.lateMs : delay(), () => {
          const result = effect();
          if (fate === 'normal') clock.after(delay(), () => resolve(result));
        });
      });
      return abortable(answer, signal);
    };
    return {
      put: async (key, parts, signal) => {
        const all = [];
        for await (const part of parts) all.push(new Uint8Array(part));
        const bytes = concat(all);
        return ask(() => {
          this.objects.set(key, { bytes, storedAt: this.#clock.now() });
          this.onChange(key, false);
          return this.#clock.now();
        }, signal);
      },
      get: (key, range, signal) => ask(() => this.objects.get(key)?.bytes.slice(...(range ?? [])), signal),
      list: async (prefix, visit, signal) => {
        const size = this.#random.pick([4, 12, 1_000]);
        for (let after = ''; ;) {
          const page = await ask(() => {
            const keys = this.keys(prefix).filter((key) => key > after);
            return keys.slice(0, size).map((key) => ({ key, ...this.objects.get(key)! }));
          }, signal);
          for (const { key, bytes, storedAt } of page)
            visit({ name: key.slice(prefix.length), size: bytes.length, storedAt });
          if (page.length < size) return this.#clock.now();
          after = page.at(-1)!.key;
        }
      },
      folders: (prefix, signal) =>
        ask(() => [...new Set(this.keys(prefix).map((key) => key.slice(prefix.length).split('/')[0]!))], signal),
      remove: (key, signal) =>
        ask(() => {
          if (!this.objects.has(key)) return;
          this.onChange(key, true);
          this.objects.delete(key);
          this.onChange(key, false);
        }, signal),
      abandonUploads: (_prefix, signal) => ask(() => {}, signal),
    };
  }
}
