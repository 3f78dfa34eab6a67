import { backoffMs } from '../../../util/backoff.ts';
import { sleep, within } from '../../../util/clock.ts';
import { deferred } from '../../../util/deferred.ts';
import { hasCode, messageOf } from '../../../protocol/errors.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import { refusals } from '../../partition/refusals.ts';
import type { StoredPartition } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { Elector } from '../roles/elector.ts';
import { Follower } from '../roles/follower.ts';
import { leaderOf } from '../roles/leader.ts';
import type { Leader } from '../roles/leader.ts';
import { holders, staying } from '../rules/statuses.ts';
import type { Ticks } from '../ticks.ts';
import { EpochNotes } from './epoch-notes.ts';
import { Replica } from './replica.ts';
import type { ReplicaHost } from './replica.ts';
import { StoreEntry } from './store-entry.ts';

export type ReplicaReport = Reply<'inspect'>['replicas'][number];

const LONGEST_RETRY_MS = 30_000;
/** A replica that worked for this long starts its next retries from the shortest wait again. */
const HEALTHY_MS = 60_000;
const RETIRE_TIMEOUTS = 2;

/** A failure of the log has already been reported through its `failed` event. */
const reported = (): void => {};

interface Working {
  readonly replica: Replica;
  readonly elector: Elector;
}

/** A partition assigned to this broker. It keeps a replica open, and opens it anew from the disk after a failure. */
export class Assignment {
  readonly entry: StoreEntry;
  /** Until then, by `Clock.elapsed`, it counts as one that a program has only just created. */
  newUntil = 0;
  readonly #done: Promise<void>;
  readonly #context: Context;
  readonly #ticks: Ticks<Assignment>;
  readonly #notes: EpochNotes;
  readonly #stopped = new AbortController();
  #working: Working | undefined;
  #resting = false;
  #problem = 'Its log is being opened.';

  /** It opens nothing until `after`, by when any earlier user of the directory has left it. */
  constructor(context: Context, ticks: Ticks<Assignment>, stored: StoredPartition, after: Promise<void>) {
    this.#context = context;
    this.#ticks = ticks;
    ticks.add(this);
    this.entry = new StoreEntry(context, stored, (status) => void this.replica?.adopt(status).catch(reported));
    this.#notes = new EpochNotes(context.restartCache, this.entry.name);
    this.#done = after.then(() => this.#run());
  }

  get replica(): Replica | undefined {
    return this.#working?.replica;
  }

  get leader(): Leader | undefined {
    return leaderOf(this.replica);
  }

  /** False while it is offline, or leads and cannot take writes. */
  get writable(): boolean {
    const { leader } = this;
    return leader ? leader.open && !leader.problem : this.replica !== undefined;
  }

  get problem(): string | undefined {
    return this.#working ? (this.#working.elector.problem ?? this.replica?.role?.problem) : this.#problem;
  }

  /** Throws NOT_LEADER while the log is not open. */
  working(): Working {
    if (this.#working) return this.#working;
    throw refusals.notLeader(this.entry.name, this.#context.broker, this.#problem);
  }

  update(stored: StoredPartition): void {
    this.wake();
    this.entry.watched(stored);
    this.replica?.configure().catch(reported);
  }

  tick(now: number): void {
    this.leader?.tick(now);
    void this.leader?.handOver.tick(now);
    this.#working?.elector.tick(now);
  }

  /** Does without ticks from now on, if it has nothing to do. Says whether it does. */
  rest(now: number): boolean {
    if (!this.#working) return false;
    const { replica, elector } = this.#working;
    this.#resting = !replica.busy && !replica.retiring && elector.idle && (replica.role?.isIdle(now) ?? false);
    if (this.#resting) this.#ticks.rest(this, now);
    return this.#resting;
  }

  wake(): void {
    if (!this.#resting) return;
    this.#resting = false;
    this.#ticks.wake(this);
    this.replica?.role?.woken?.();
  }

  /** For a partition that has never had a leader. */
  hurry(now: number): void {
    this.#working?.elector.hurry(now);
  }

  /** Gets out of the way before the broker stops, so that nobody has to wait for a timeout. */
  async retire(): Promise<void> {
    const { replica } = this;
    if (!replica) return;
    const { clock } = this.#context.system;
    const { timeoutMs } = replica;
    const deadline = clock.elapsed() + RETIRE_TIMEOUTS * timeoutMs;
    replica.retiring = true;
    this.wake();
    while (leaderOf(replica)?.successors().length && clock.elapsed() < deadline) {
      await (leaderOf(replica)?.handOver.tick(clock.elapsed()) ?? sleep(clock, timeoutMs / 40));
    }
    if (replica.role instanceof Follower) await within(clock, timeoutMs, replica.role.leave()).catch(() => undefined);
  }

  /** Resolves once its log is closed. */
  stop(): Promise<void> {
    this.#ticks.delete(this);
    this.#stopped.abort();
    return this.#done;
  }

  report(): ReplicaReport {
    const { replica, leader, entry } = this;
    const { topic, topicId, partition } = entry.spec;
    const log = replica?.log;
    const [open] = log?.openTransactions() ?? [];
    const noRoom = leader?.noRoom;
    const notLeading = replica?.role ? 'follower' : replica ? 'waiting' : 'offline';
    return {
      topic,
      topicId,
      partition,
      role: leader ? 'leader' : notLeading,
      inSync: replica?.inSync ?? false,
      epoch: replica?.state.status?.epoch ?? 0,
      startOffset: replica?.firstOffset ?? 0,
      endOffset: log?.endOffset ?? 0,
      highWatermark: log?.highWatermark ?? 0,
      lastStableOffset: log && log.format > 1 ? log.stableOffset : undefined,
      openTransaction: open && {
        producerId: open.producerId,
        firstOffset: open.firstOffset,
        ageMs: Math.round(this.#context.system.clock.elapsed() - open.openedAt),
      },
      sizeBytes: log?.sizeBytes ?? 0,
      appendedBytes: replica?.appendedBytes ?? 0,
      damaged: log?.damaged.slice(0, 100) ?? [],
      copies: staying(entry.spec).length,
      inSyncCopies: leader && replica?.state.status?.inSync.length,
      writable: leader && this.writable && !noRoom && !leader.notRestored,
      ...leader?.archiving?.report(),
      created: entry.spec.creation === undefined ? undefined : true,
      problem: (noRoom?.message ?? this.problem)?.slice(0, 2_000),
    };
  }

  async #run(): Promise<void> {
    const { clock, logger } = this.#context.system;
    const { signal } = this.#stopped;
    let failures = 0;
    while (!signal.aborted) {
      const startedAt = clock.elapsed();
      try {
        await this.#serve(failures > 0);
      } catch (error) {
        this.#notes.withdraw();
        const problem = `Its replica is offline. ${messageOf(error)}`;
        if (problem !== this.#problem)
          logger.error({ partition: this.entry.name, error: messageOf(error) }, 'replica offline');
        this.#problem = problem;
        failures = clock.elapsed() - startedAt > HEALTHY_MS ? 1 : failures + 1;
        // With peers, stay away long enough for one with a better disk to lead.
        const { spec } = this.entry;
        const firstMs = spec.settings.failoverTimeoutMs * (holders(spec).length > 1 ? 1.5 : 0.1);
        const waitMs = backoffMs(failures - 1, firstMs, LONGEST_RETRY_MS);
        await sleep(clock, hasCode(error, 'DATA_MISMATCH') ? LONGEST_RETRY_MS : waitMs, signal).catch(() => undefined);
      }
    }
  }

  /** Resolves when stopped, and rejects when the log fails. */
  async #serve(afterFailure: boolean): Promise<void> {
    const context = this.#context;
    const { entry } = this;
    const { signal } = this.#stopped;
    let working: Working | undefined;
    let failure: { error: unknown } | undefined;
    const over = deferred();
    const end = (): void => {
      this.wake();
      const why = failure && `Its replica is offline. ${messageOf(failure.error)}`;
      working?.replica.end(refusals.notLeader(entry.name, context.broker, why));
      if (this.#working === working) this.#working = undefined;
      over.resolve();
    };
    const host: ReplicaHost = {
      context,
      entry,
      notes: this.#notes,
      adopted: (status) => working!.elector.assumeRole(status),
      wake: () => this.wake(),
      promised: () => working!.elector.reset(),
      progressed: () => leaderOf(working?.replica)?.progressed(),
      replaceable: () => afterFailure && this.#isLedElsewhere(),
      failed: (error) => {
        failure ??= { error };
        end();
        this.#notes.withdraw();
      },
    };
    const replica = await context.opening.run(async () =>
      signal.aborted ? undefined : Replica.open(host, afterFailure),
    );
    if (!replica) return;
    if (!failure && !signal.aborted) {
      working = this.#working = { replica, elector: new Elector(replica) };
      signal.addEventListener('abort', end);
      this.#start(replica).catch(reported);
      await over.promise;
      signal.removeEventListener('abort', end);
    }
    await replica.close(!failure).catch((error: unknown) => (failure ??= { error }));
    if (failure) throw failure.error;
  }

  async #start(replica: Replica): Promise<void> {
    await replica.configure();
    for (const status of [this.entry.stored.status, replica.state.status]) if (status) await replica.adopt(status);
    if (replica === this.replica) this.tick(this.#context.system.clock.elapsed());
  }

  /** Whether another broker has lately vouched for the partition as its leader. */
  #isLedElsewhere(): boolean {
    const { broker, peers, system } = this.#context;
    const { name, spec, stored } = this.entry;
    if (!stored.status || stored.status.leader === broker) return false;
    const vouchedAt = peers.get(stored.status.leader).vouchedAt(name, stored.status.epoch);
    return system.clock.elapsed() - vouchedAt < spec.settings.failoverTimeoutMs;
  }
}
