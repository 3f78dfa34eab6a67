/** An operator that has stopped cannot say so, and its last status would pass for fresh. Its brokers say it instead. */
import { STALE } from '../../crds/names.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { statusOf } from '../../kube/api.ts';
import type { KubeClient } from '../../kube/client.ts';
import { toTimestamp } from '../../kube/fields.ts';
import { sleep } from '../../util/clock.ts';
import type { Clock } from '../../util/clock.ts';
import { messageOf } from '../../protocol/errors.ts';
import type { Logger } from '../system/system.ts';

const RETRY_MS = 15_000;

export interface OperatorWatchOptions {
  readonly kube: KubeClient;
  readonly clock: Clock;
  readonly logger: Pick<Logger, 'warn'>;
}

export class OperatorWatch {
  readonly #options: OperatorWatchOptions;
  #waiting = new AbortController();

  constructor(options: OperatorWatchOptions) {
    this.#options = options;
  }

  /** The operator has just asked how this broker is, and will again within `nextWithinMs`. */
  asked(nextWithinMs: number, topics: () => string[]): void {
    this.stop();
    this.#waiting = new AbortController();
    // It rejects only when the operator is back, or the broker stops.
    this.#markOnceOverdue(nextWithinMs, topics, this.#waiting.signal).catch(() => {});
  }

  stop(): void {
    this.#waiting.abort();
  }

  async #markOnceOverdue(waitMs: number, topics: () => string[], signal: AbortSignal): Promise<void> {
    const { kube, clock, logger } = this.#options;
    const since = toTimestamp(clock.now());
    const message =
      `No operator has looked at this topic since ${since}, so its conditions are that old. ` +
      `Its brokers go on without one. See: kubectl logtopic doctor -n ${kube.namespace}`;
    await sleep(clock, waitMs, signal);
    const left = topics().filter((name) => name !== OFFSETS_TOPIC);
    for (let failed = false; left.length > 0;) {
      const topic = left.at(-1)!;
      try {
        await this.#mark(topic, message, failed, signal);
        failed = false;
        left.pop();
      } catch (error) {
        signal.throwIfAborted();
        // The topic has been deleted, or is no longer this set's.
        if (statusOf(error) === 404 || statusOf(error) === 403) left.pop();
        else {
          if (!failed && statusOf(error) !== 409)
            logger.warn({ topic, error: messageOf(error) }, 'cannot mark the status as stale');
          failed = true;
          await sleep(clock, RETRY_MS, signal);
        }
      }
    }
  }

  async #mark(topic: string, message: string, afterFailure: boolean, signal: AbortSignal): Promise<void> {
    const { kube, clock } = this.#options;
    const object = await kube.get('LogTopic', topic, { signal });
    if (object.status?.state === STALE) return;
    // It may have been this broker that was cut off, so the operator gets time to reach it again.
    if (afterFailure) await sleep(clock, RETRY_MS, signal);
    const status = { ...object.status, state: STALE, message, observed: undefined, readyBrokers: undefined };
    await kube.updateStatus('LogTopic', topic, { ...object, status }, { signal });
  }
}
