import { sleep } from '../../../util/clock.ts';
import { hasCode, messageOf } from '../../../protocol/errors.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import type { StoredPartition } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { Entry } from './entry.ts';
import { LocalCopy } from './local-copy.ts';
import { refusals } from '../../partition/refusals.ts';
import { Replica } from './replica.ts';
import { EpochNotes } from '../roles/resume.ts';
import { holders } from '../rules/statuses.ts';

export type ReplicaReport = Reply<'inspect'>['replicas'][number];

const LONGEST_RETRY_MS = 30_000;
/** A copy that worked for this long starts its next retries from the shortest wait again. */
const HEALTHY_MS = 60_000;

/** A failure of the log has already been reported through its `failed` event. */
const reported = (): void => {};

/** A partition assigned to this broker. It keeps a replica open, and opens it anew from the disk after a failure. */
export class Hosted {
  readonly entry: Entry;
  /** Resolves once it has been stopped and its log is closed. */
  readonly done: Promise<void>;
  readonly #context: Context;
  readonly #notes: EpochNotes;
  readonly #stopped = new AbortController();
  #replica: Replica | undefined;
  #problem = 'Its log is being opened.';

  /** It opens nothing until `after`, by when any earlier user of the directory has left it. */
  constructor(context: Context, stored: StoredPartition, after: Promise<void>) {
    this.#context = context;
    this.entry = new Entry(context.store, stored, (status) => void this.#replica?.adopt(status).catch(reported));
    this.#notes = new EpochNotes(context.restartCache, this.entry.name);
    this.done = after.then(() => this.#run());
  }

  get replica(): Replica | undefined {
    return this.#replica;
  }

  get problem(): string | undefined {
    return this.#replica ? this.#replica.problem : this.#problem;
  }

  update(stored: StoredPartition): void {
    this.entry.watched(stored);
    this.#replica?.configure().catch(reported);
  }

  stop(): Promise<void> {
    this.#stopped.abort();
    return this.done;
  }

  report(): ReplicaReport {
    const { topic, topicId, partition } = this.entry.spec;
    const replica = this.#replica;
    const log = replica?.copy.log;
    const noRoom = replica?.leader?.noRoom;
    return {
      topic,
      topicId,
      partition,
      role: replica?.role ?? 'offline',
      inSync: replica?.inSync ?? false,
      epoch: replica?.copy.state.status?.epoch ?? 0,
      startOffset: log?.startOffset ?? 0,
      endOffset: log?.endOffset ?? 0,
      highWatermark: log?.highWatermark ?? 0,
      sizeBytes: log?.sizeBytes ?? 0,
      appendedBytes: replica?.copy.appendedBytes ?? 0,
      damaged: log?.damaged.slice(0, 100) ?? [],
      copies: this.entry.spec.replicas.filter(({ state }) => state !== 'leaving' && state !== 'delete').length,
      inSyncCopies: replica?.leader && replica.copy.state.status?.inSync.length,
      writable: replica?.leader && replica.writable && !noRoom,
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
        const problem = `Its copy is offline. ${messageOf(error)}`;
        if (problem !== this.#problem)
          logger.error({ partition: this.entry.name, error: messageOf(error) }, 'copy offline');
        this.#problem = problem;
        failures = clock.elapsed() - startedAt > HEALTHY_MS ? 1 : failures + 1;
        // With peers, stay away long enough for one with a better disk to take the lead.
        const { spec } = this.entry;
        const firstMs = spec.settings.failoverTimeoutMs * (holders(spec).length > 1 ? 1.5 : 0.1);
        const waitMs = hasCode(error, 'DATA_MISMATCH') ? LONGEST_RETRY_MS : firstMs * 2 ** (failures - 1);
        await sleep(clock, Math.min(waitMs, LONGEST_RETRY_MS), signal).catch(() => undefined);
      }
    }
  }

  /** Resolves when stopped, and rejects when the log fails. */
  async #serve(afterFailure: boolean): Promise<void> {
    const context = this.#context;
    const { entry } = this;
    const { signal } = this.#stopped;
    let replica: Replica | undefined;
    let failure: { error: unknown } | undefined;
    let wake: (() => void) | undefined;
    const end = (): void => {
      const why = failure && `Its copy is offline. ${messageOf(failure.error)}`;
      replica?.end(refusals.notLeader(entry.name, context.broker, why));
      if (this.#replica === replica) this.#replica = undefined;
      wake?.();
    };
    const events = {
      progressed: () => replica?.leader?.progressed(),
      replaceable: () => afterFailure && this.#isLedElsewhere(),
      failed: (error: unknown) => {
        failure ??= { error };
        end();
        this.#notes.withdraw();
      },
    };
    const copy = await context.opening.run(async () =>
      signal.aborted ? undefined : LocalCopy.open(context, entry.spec, events, afterFailure),
    );
    if (!copy) return;
    if (!failure && !signal.aborted) {
      replica = this.#replica = new Replica(context, entry, copy, this.#notes);
      signal.addEventListener('abort', end);
      await new Promise<void>((resolve) => {
        wake = resolve;
        this.#start().catch(reported);
      });
      signal.removeEventListener('abort', end);
    }
    await copy.close(!failure).catch((error: unknown) => (failure ??= { error }));
    if (failure) throw failure.error;
  }

  /** Whether another broker has lately vouched for the partition as its leader. */
  #isLedElsewhere(): boolean {
    const { broker, peers, system } = this.#context;
    const { name, spec, stored } = this.entry;
    if (!stored.status || stored.status.leader === broker) return false;
    const vouchedAt = peers.get(stored.status.leader).vouchedAt(name, stored.status.epoch);
    return system.clock.elapsed() - vouchedAt < spec.settings.failoverTimeoutMs;
  }

  async #start(): Promise<void> {
    const replica = this.#replica!;
    await replica.configure();
    for (const status of [this.entry.stored.status, replica.copy.state.status]) if (status) await replica.adopt(status);
    replica.tick(this.#context.system.clock.elapsed());
  }
}
