import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { ConsumedBatch } from '../consumer/consumed-batch.ts';
import { FINISHED } from '../consumer/consumer.ts';
import { Fetcher } from '../consumer/fetcher.ts';
import type { MakeReadings, Readings } from '../consumer/fetcher.ts';
import { Committer, type CommitterOptions } from './committer.ts';
import { Assignment } from './assignment.ts';
import { checkMembership } from './options.ts';
import type { GroupConsumeOptions } from './options.ts';
import { GroupSession } from './session.ts';
import type { GroupPartition, OwnedPartition } from './owned-partition.ts';
import { checkTime } from '../mistakes.ts';
import { choice, wholeNumber } from '../options.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import { onAbort } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';
import { Notifier } from '../../util/notifier.ts';
import type { Deferred } from '../../util/deferred.ts';

/** The life of one member, from joining to leaving, and the loop that hands its batches over. */
export class GroupMember {
  readonly session: GroupSession;
  readonly committer: Committer;
  readonly assignment: Assignment;
  readonly #cluster: Cluster;
  readonly #options: GroupConsumeOptions;
  readonly #onLeft: () => void;
  readonly #automatic: boolean;
  readonly #fetcher: Readings;
  readonly #views = new Map<string, TopicView>();
  readonly #awaited = new Set<string>();
  readonly #news = new Notifier();
  /** No more batches are handed over. Commits go on until `#left`. */
  readonly #stopped = new AbortController();
  readonly #left = new AbortController();
  readonly #forget: (() => void)[] = [];
  #hand: OwnedPartition | undefined;
  /** Partitions on their way to this member; undefined while it is not known to be in the group. */
  #incoming: number | undefined;
  #started = false;
  #ready: Deferred<void> | undefined;
  #leaving: Promise<void> | undefined;
  #failure: { error: unknown } | undefined;

  constructor(
    cluster: Cluster,
    options: GroupConsumeOptions,
    onLeft: () => void,
    makeReadings?: MakeReadings,
    commit?: CommitterOptions['commit'],
  ) {
    const onError = (error: unknown): void => this.fail(error);
    const onNews = (): void => this.#hear();
    this.#cluster = cluster;
    this.#options = options;
    if (options.from instanceof Date) checkTime(cluster.warn, 'from', options.from.getTime());
    this.#onLeft = onLeft;
    this.#automatic = choice('commit', options.commit ?? 'auto', ['auto', 'manual']) === 'auto';
    this.#fetcher =
      makeReadings?.({ onNews, trustedUntil: () => this.session.trustedUntil }) ??
      new Fetcher(cluster, options, onNews);
    this.session = new GroupSession(cluster, checkMembership(options));
    this.committer = new Committer({
      clock: cluster.clock,
      session: this.session,
      intervalMs: wholeNumber('commitIntervalMs', options.commitIntervalMs ?? 250, 0),
      signal: this.#left.signal,
      commit,
      collect: () => this.#collect(),
      onFenced: (partitions) => this.#onFenced(partitions),
      onError,
    });
    this.assignment = new Assignment({
      cluster,
      fetcher: this.#fetcher,
      committer: this.committer,
      views: this.#views,
      awaited: this.#awaited,
      callbacks: options,
      untilEnd: options.untilEnd ?? false,
      onNews,
      onError,
    });
  }

  /** Whether it has been closed, and waits for the loop's body to finish with its batch. */
  get finishingBatch(): boolean {
    return this.#stopped.signal.aborted && !this.#leaving;
  }

  describeAssignment(): GroupPartition[] {
    return this.assignment.all.filter(({ announced }) => announced).map((owned) => owned.describe());
  }

  async ready(): Promise<void> {
    this.#start();
    this.#stopped.signal.throwIfAborted();
    const { promise } = (this.#ready ??= deferred());
    this.#hear();
    await promise;
  }

  /** Resuming after `yield` is the only sign that the body has finished: `break` and `throw` skip it. */
  async *batches(): AsyncGenerator<ConsumedBatch, void> {
    const { signal } = this.#stopped;
    this.#start();
    try {
      while (!signal.aborted) {
        const batch = this.session.trusted ? this.#fetcher.poll() : undefined;
        if (batch) {
          const owned = (this.#hand = this.assignment.get(batch.topic, batch.partition)!);
          owned.hand(batch);
          yield batch;
          this.#finishBatch(owned);
        } else if (this.#options.untilEnd && this.#everyPartition(({ reader }) => reader?.finished)) {
          this.stop(FINISHED);
        } else {
          await this.#news.wait();
        }
      }
    } catch (error) {
      this.fail(error);
    }
    // Whatever ended the loop explains more than a last commit that failed because of it.
    await this.leave().catch((error: unknown) => {
      if (signal.reason === FINISHED) throw error;
    });
    if (signal.reason !== FINISHED) throw signal.reason;
  }

  /** Hands over nothing more, and leaves as soon as the loop's body has finished with its batch. */
  stop(reason: unknown): void {
    this.#stopped.abort(reason);
    this.#ready?.reject(this.#stopped.signal.reason);
    this.#news.notify();
    // A loop reports the outcome; without one there is nobody to tell.
    if (!this.#hand) this.leave().catch(() => undefined);
  }

  leave(): Promise<void> {
    if (!this.#leaving) {
      this.#leaving = Promise.resolve().then(() => this.#leave());
      this.stop(FINISHED);
    }
    return this.#leaving;
  }

  #start(): void {
    if (this.#started || this.#stopped.signal.aborted) return;
    this.#started = true;
    const { signal } = this.#options;
    this.#forget.push(onAbort(signal, () => this.stop(signal?.reason)));
    this.#forget.push(onAbort(this.#cluster.closing, () => this.stop(FINISHED)));
    this.#run().catch((error: unknown) => {
      if (hasCode(error, 'MEMBER_FENCED')) this.assignment.lose(this.assignment.all);
      if (error !== this.#stopped.signal.reason) this.fail(error);
    });
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    const create = !this.#options.untilEnd;
    // Together, so that each missing topic is seen to be missing while another is waited for.
    const lookUps = this.session.membership.topics.map(async (topic) => {
      const onAwait = (): void => void this.#awaited.add(topic);
      this.#views.set(topic, await this.#cluster.topic(topic, { create, onAwait, signal }));
    });
    await Promise.all(lookUps);
    signal.throwIfAborted();
    await this.session.run((reply) => this.#onHeartbeat(reply));
  }

  #onHeartbeat({ grants, incoming }: Reply<'groupHeartbeat'>): void {
    if (this.#stopped.signal.aborted) {
      if (grants && this.#fetcher.release) this.assignment.loseAllBut(grants);
      return;
    }
    // A member that has been dropped is told that it owns nothing. Its next heartbeat joins again, and learns its share.
    const mayBeDropped = !this.session.trusted || (grants?.length === 0 && this.assignment.all.some(isKept));
    this.#incoming = undefined;
    if (grants) this.assignment.reconcile(grants);
    if (!mayBeDropped) this.#incoming = incoming;
    this.#hear();
  }

  #onFenced(partitions: readonly OwnedPartition[]): void {
    if (partitions.some(isKept)) this.#incoming = undefined;
    this.assignment.lose(partitions);
  }

  #hear(): void {
    this.#news.notify();
    if (this.#automatic) this.committer.nudge();
    if (!this.#ready || !this.#everyPartition(({ reader }) => reader?.located || reader?.error !== undefined)) return;
    this.#ready.resolve();
    this.#ready = undefined;
  }

  /** False while the member is still to get some. */
  #everyPartition(test: (owned: OwnedPartition) => boolean | undefined): boolean {
    return this.#incoming === 0 && this.assignment.all.every((owned) => owned.state === 'held' && test(owned));
  }

  #finishBatch(owned: OwnedPartition): void {
    this.#hand = undefined;
    // The last commit may be under way, and the batch was not finished when the member chose to leave.
    if (this.#leaving) return;
    owned.inHand = false;
    if (owned.state === 'revoking') this.assignment.release([owned]);
    if (this.#automatic) this.committer.nudge();
  }

  #collect(): void {
    if (!this.#automatic) return;
    for (const owned of this.assignment.all) {
      const { finished, collected } = owned;
      if (finished !== null && finished !== collected) this.committer.queue(owned, finished);
    }
  }

  fail(error: unknown): void {
    if (this.#left.signal.aborted || (this.#cluster.closing.aborted && hasCode(error, 'CLOSED'))) return;
    this.#failure ??= { error };
    this.stop(error);
  }

  async #leave(): Promise<void> {
    const { group, sessionTimeoutMs } = this.session.membership;
    await this.assignment.finish();
    const timer = this.#cluster.clock.after(sessionTimeoutMs, () => {
      const message =
        `The last offsets of group ${JSON.stringify(group)} could not be committed within ${sessionTimeoutMs} ms, ` +
        'so some records that were handled may come again. Check that the brokers are up.';
      this.#left.abort(new LogtopicError('TIMEOUT', message, { details: { group } }));
    });
    try {
      await this.committer.flush();
      await this.assignment.told();
    } finally {
      await this.session.leave(this.#left.signal);
      timer.cancel();
      this.#left.abort(FINISHED);
      this.assignment.clear();
      for (const forget of this.#forget) forget();
      this.#onLeft();
    }
    // A callback that failed while the member was leaving has no other way to be seen.
    if (this.#failure && this.#failure.error !== this.#stopped.signal.reason) throw this.#failure.error;
  }
}

/** Whether the member has yet to let go of the partition, so that losing it is news. */
function isKept({ state }: OwnedPartition): boolean {
  return state === 'held' || state === 'revoking';
}
