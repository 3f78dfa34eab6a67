import type { Clock } from '../../util/clock.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { SUSPECT_MS } from '../transport/connection.ts';
import type { Retry } from './retry.ts';
import type { TopicView } from './topic-view.ts';
import { Notifier } from '../../util/notifier.ts';

export interface Lookup {
  readonly clock: Clock;
  readonly retry: Retry;
  /** Gives `undefined` if the broker knows no such topic. */
  readonly ask: (broker: number) => Promise<TopicView | undefined>;
  readonly wait: (notifier: Notifier, ms: number) => Promise<void>;
  readonly onFailure: (error: LogtopicError) => void;
}

/** Once one broker has denied a topic, how long the others have to know better. */
const SECOND_OPINION_MS = 1_000;

/** Asks one broker after another, moving on from a slow one without giving up on it. */
export async function lookUp(brokers: readonly number[], lookup: Lookup): Promise<TopicView | undefined> {
  const { clock, retry, wait } = lookup;
  const notifier = new Notifier();
  const asking = new Set<number>();
  const denied = new Set<number>();
  let deniedAt = Infinity;
  let outcome: TopicView | LogtopicError | undefined;

  const ask = async (broker: number): Promise<void> => {
    asking.add(broker);
    try {
      outcome = (await lookup.ask(broker)) ?? outcome;
      denied.add(broker);
      deniedAt = Math.min(deniedAt, clock.elapsed());
    } catch (error) {
      if (retry.allows(error)) lookup.onFailure(error);
      else outcome ??= toLogtopicError(error);
    }
    asking.delete(broker);
    notifier.notify();
  };
  const over = (): boolean =>
    outcome !== undefined || denied.size === brokers.length || clock.elapsed() - deniedAt >= SECOND_OPINION_MS;

  while (!over()) {
    for (const broker of brokers) {
      if (over() || asking.has(broker) || denied.has(broker)) continue;
      void ask(broker);
      await wait(notifier, SUSPECT_MS);
    }
    if (!over()) await wait(notifier, retry.nextDelayMs());
  }
  if (outcome instanceof LogtopicError) throw outcome;
  return outcome;
}
