/** Collects the changes of topics that a set's brokers hold, and carries them out without waiting for the next pass. */
import type { V1Pod } from '@kubernetes/client-node';
import { isDeleted } from '../../crds/partition.ts';
import type { Channel } from '../../protocol/channel.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { toRefusal } from '../../protocol/messages/topics.ts';
import type { TopicChange } from '../../protocol/messages/topics.ts';
import { onAbort } from '../../util/abort.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { Limiter } from '../../util/limiter.ts';
import { topicOf } from '../names.ts';
import type { BrokerCredentials } from '../plan/access/access.ts';
import { planChange, planTopicAlone } from '../plan/created.ts';
import type { Step } from '../plan/steps.ts';
import type { Snapshot } from '../snapshot.ts';
import { askablePods, dial, probe } from './probe.ts';
import type { ObjectWriter, ObjectWriterOptions } from './writer.ts';

const POLL_MS = 10_000;
const REDIAL_MS = 500;
const ROUND_MS = 20;
/** What is not done by then is left to the passes over the whole set. */
const PATIENCE_MS = 3_000;
/** A broker has given up on a change by then, and its caller may have asked for something else since. */
const STALE_MS = 60_000;
const MAX_WAITING = 1_000;

export interface TopicChangesOptions extends Pick<ObjectWriterOptions, 'logger' | 'signal'> {
  readonly writer: ObjectWriter;
  /** The set's objects as they are now, with nothing from its brokers. */
  readonly observe: () => Snapshot;
}

export class TopicChanges {
  readonly #options: TopicChangesOptions;
  /** By the UID and the address of each pod. */
  readonly #listening = new Map<string, AbortController>();
  /** One change at a time, or two could each take the last of the allowance. */
  readonly #turns = new Limiter(1);
  #credentials: BrokerCredentials = { ring: undefined, tls: undefined };
  #waiting = 0;

  constructor(options: TopicChangesOptions) {
    this.#options = options;
  }

  /** Listens to the pods that there are now. */
  follow(seen: Pick<Snapshot, 'objects' | 'nodes'>, credentials: BrokerCredentials): void {
    this.#credentials = credentials;
    const pods = new Map(askablePods(seen).map((pod) => [`${pod.metadata?.uid}/${pod.status?.podIP}`, pod]));
    for (const [key, stop] of this.#listening) if (!pods.has(key) && this.#listening.delete(key)) stop.abort();
    for (const [key, pod] of pods) {
      if (this.#listening.has(key)) continue;
      const stop = new AbortController();
      this.#listening.set(key, stop);
      const forget = onAbort(this.#options.signal, () => stop.abort());
      // It ends only by being stopped.
      this.#listen(pod, stop.signal).catch(forget);
    }
  }

  stop(): void {
    for (const stop of this.#listening.values()) stop.abort();
    this.#listening.clear();
  }

  async #listen(pod: V1Pod, signal: AbortSignal): Promise<never> {
    for (;;) {
      let channel: Channel | undefined;
      const forget = onAbort(signal, () => channel?.close());
      try {
        channel = await dial(pod, this.#credentials);
        while (!signal.aborted) {
          const { reply } = await channel.call(
            'heldChanges',
            { waitMs: POLL_MS },
            { signal: AbortSignal.timeout(1.5 * POLL_MS) },
          );
          for (const { id, change } of reply.changes) void this.#answer(channel, id, change);
        }
      } catch (error) {
        this.#options.logger.debug({ pod: pod.metadata?.name, error: messageOf(error) }, 'cannot ask for changes');
      }
      forget();
      channel?.close();
      await sleep(systemClock, REDIAL_MS, signal);
    }
  }

  async #answer(channel: Channel, id: string, change: TopicChange): Promise<void> {
    const refusal = await this.#carryOut(change, channel).then(() => undefined, toRefusal);
    // A broker that does not hear of it gives the change out again.
    await channel.call('settleChange', { id, refusal }).catch(() => {});
  }

  async #carryOut(change: TopicChange, channel: Channel): Promise<void> {
    const { action, topic } = change;
    if (this.#waiting >= MAX_WAITING)
      throw new LogtopicError('OVERLOADED', 'The operator has too many changes to make.');
    const givenAt = performance.now();
    this.#waiting++;
    try {
      // Before its turn, so that a broker that hangs holds up each change once, and not once for each before it.
      const reports = action === 'delete' ? new Map() : await this.#ask(this.#options.observe(), topic);
      await this.#turns.run(async () => {
        if (channel.closed || performance.now() - givenAt > STALE_MS)
          throw new LogtopicError('TIMEOUT', 'Its turn came too late.');
        const observe = (): Snapshot => ({ ...this.#options.observe(), reports });
        const written = await this.#write(observe, (snapshot) =>
          [planChange(snapshot, change) ?? []].flat().map((step) => [step]),
        );
        if (!written)
          throw new LogtopicError('TIMEOUT', 'Its LogTopic keeps changing, or the Kubernetes API is behind.');
        if (action !== 'delete')
          await this.#write(observe, (snapshot) => planTopicAlone(snapshot, topic).stages).catch(() => {});
      });
    } finally {
      this.#waiting--;
    }
    if (action === 'delete') await this.#remove(topic).catch(() => {});
  }

  /** Gives whether the steps were taken. Rejects if the API server refuses one. */
  async #write(observe: () => Snapshot, plan: (snapshot: Snapshot) => Step[][]): Promise<boolean> {
    const { writer, signal } = this.#options;
    for (const deadline = performance.now() + PATIENCE_MS; performance.now() < deadline;) {
      const snapshot = observe();
      const outcome = await writer.apply(snapshot, plan(snapshot));
      if (outcome === 'done') return true;
      if (outcome !== 'stale')
        throw new LogtopicError(outcome.reason === 'NameConflict' ? 'POLICY_VIOLATION' : 'TIMEOUT', outcome.message);
      await sleep(systemClock, ROUND_MS, signal);
    }
    return false;
  }

  /** Until the name is free again, so that the caller can create it at once. */
  async #remove(topic: string): Promise<void> {
    const { observe, writer, signal } = this.#options;
    for (const deadline = performance.now() + PATIENCE_MS; performance.now() < deadline;) {
      const seen = observe();
      const { LogTopic, LogPartition } = seen.objects;
      const left = [...LogPartition.values()].filter(({ spec }) => spec.topic === topic);
      if (left.length === 0 && ![...LogTopic.values()].some((one) => topicOf(one) === topic)) return;
      // Objects first, answers second: a broker's "I hold nothing of it" must be no older than the order to delete.
      const snapshot = left.some(({ spec }) => isDeleted(spec))
        ? { ...seen, reports: await this.#ask(seen, topic) }
        : seen;
      await writer.apply(snapshot, [planTopicAlone(snapshot, topic).departures]);
      await sleep(systemClock, ROUND_MS, signal);
    }
  }

  async #ask(seen: Snapshot, topic: string): Promise<Snapshot['reports']> {
    return (await probe(seen, this.#credentials, { topic }, () => {})).reports;
  }
}
