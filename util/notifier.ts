import { onAbort } from './abort.ts';
import type { Clock } from './clock.ts';

/** Lets one task sleep until another has news for it. News that comes while nobody waits is lost, so check before waiting. */
export class Notifier {
  #wake: (() => void) | undefined;

  readonly notify = (): void => this.#wake?.();

  /** Resolves at the next `notify`, or after the limit. Rejects with the signal's reason. */
  wait(signal?: AbortSignal, limit?: { clock: Clock; ms: number }): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const wake = (): void => {
        if (this.#wake === wake) this.#wake = undefined;
        timer?.cancel();
        forget();
        if (signal?.aborted) reject(signal.reason as Error);
        else resolve();
      };
      const timer = limit?.clock.after(limit.ms, wake);
      const forget = onAbort(signal, wake);
      this.#wake = wake;
    });
  }
}
