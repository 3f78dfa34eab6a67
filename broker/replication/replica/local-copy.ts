import type { Log, LogEvents } from '../../log/log.ts';
import { partitionName } from '../../store/store.ts';
import type { Durability, PartitionSpec } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { matchedEpoch } from '../rules/epochs.ts';
import { doubtAtRestart, firstState, newIncarnation, parseState } from '../rules/replica-state.ts';
import type { ReplicaState } from '../rules/replica-state.ts';
import { holders } from '../rules/statuses.ts';
import type { ReplicaId } from '../rules/statuses.ts';

/** An open log together with the replication state stored beside it. */
export class LocalCopy {
  readonly log: Log;
  appendedBytes = 0;
  readonly #context: Context;
  readonly #name: string;
  readonly #failed: (error: unknown) => void;
  #state: ReplicaState;
  #queue: Promise<unknown> = Promise.resolve();
  #unmarking = false;
  #tasks = 0;
  #taskStartedAt: number | undefined;

  private constructor(context: Context, name: string, log: Log, state: ReplicaState, failed: (error: unknown) => void) {
    this.log = log;
    this.#context = context;
    this.#name = name;
    this.#state = state;
    this.#failed = failed;
  }

  static async open(
    context: Context,
    spec: PartitionSpec,
    events: LogEvents & { failed(error: unknown): void },
    afterFailure: boolean,
  ): Promise<LocalCopy> {
    const { directory, volumeId, system } = context;
    const { topic, topicId, partition, settings } = spec;
    const log = await directory.open({ topic, topicId, partition }, settings, events);
    try {
      const saved = parseState(log.replicaState);
      const state = saved ?? firstState(newIncarnation(system.random), volumeId, await log.scanEpochs());
      const copy = new LocalCopy(context, partitionName(topic, partition), log, state, (error) => events.failed(error));
      const hasPeers = holders(spec).length > 1;
      const doubt = doubtAtRestart(state, { volumeId, bootId: system.bootId, tail: log.tail, hasPeers, afterFailure });
      if (doubt)
        await copy.renew(doubt.reason, {
          volumeId,
          lossy: state.lossy || doubt.lossy,
          unsyncedInBoot: undefined,
          rolledBack: state.rolledBack || state.volumeId !== volumeId,
        });
      else if (!saved || log.tail !== 'whole') await copy.save({});
      return copy;
    } catch (error) {
      await log.close().catch(() => undefined);
      throw error;
    }
  }

  get state(): ReplicaState {
    return this.#state;
  }

  get id(): ReplicaId {
    return { broker: this.#context.broker, incarnation: this.#state.incarnation };
  }

  get matchedEpoch(): number {
    return matchedEpoch(this.#state.history, this.log.endOffset);
  }

  /** Only once it is stored that a power cut would take confirmed records with it. */
  get mayConfirmUnsynced(): boolean {
    return !this.#unmarking && this.#state.unsyncedInBoot === this.#context.system.bootId;
  }

  get busy(): boolean {
    return this.#tasks > 0;
  }

  get taskStartedAt(): number | undefined {
    return this.#taskStartedAt;
  }

  /** Runs tasks one at a time, in order. Whatever saves the state or cuts the log goes through here. */
  exclusive<T>(task: () => Promise<T>): Promise<T> {
    this.#tasks++;
    const result = this.#queue.then(async () => {
      this.#taskStartedAt = this.#context.system.clock.elapsed();
      try {
        return await task();
      } finally {
        this.#taskStartedAt = undefined;
        this.#tasks--;
      }
    });
    this.#queue = result.catch(() => undefined);
    return result;
  }

  /** `state` shows the change only once it is durable. */
  async save(change: Partial<ReplicaState>): Promise<void> {
    const state = { ...this.#state, ...change };
    try {
      await this.log.saveReplicaState(JSON.stringify(state));
    } catch (error) {
      // Either text may be on the disk now; only opening the log again can tell.
      this.#failed(error);
      throw error;
    }
    this.#state = state;
  }

  /** Becomes a new copy, which no in-sync set holds, and keeps its log. */
  async renew(reason: string, change: Partial<ReplicaState>): Promise<void> {
    const { random, logger } = this.#context.system;
    await this.save({ ...change, incarnation: newIncarnation(random) });
    logger.warn({ partition: this.#name, reason }, 'this copy may lack records it confirmed, so it counts as new');
  }

  /** For a member that turns out to lack committed records. */
  renewAsRolledBack(): Promise<void> {
    return this.renew('it lacks committed records', { lossy: true, rolledBack: true });
  }

  /** Stores whether it may confirm records before they are synced, as the topic now asks. */
  setDurability(wanted: () => Durability): Promise<void> {
    return this.exclusive(async () => {
      const lazy = wanted() === 'replicated';
      if (lazy === this.mayConfirmUnsynced) return;
      if (!lazy) return this.#syncAndUnmark();
      await this.save({ unsyncedInBoot: this.#context.system.bootId });
    });
  }

  async #syncAndUnmark(): Promise<void> {
    this.#unmarking = true;
    await this.log.sync();
    await this.save({ unsyncedInBoot: undefined });
    this.#unmarking = false;
  }

  /** With `clean`, leaves the mark that lets a copy that confirms before syncing stay in sync across a reboot. */
  close(clean: boolean): Promise<void> {
    return this.exclusive(async () => {
      try {
        if (clean && this.#state.unsyncedInBoot !== undefined) await this.#syncAndUnmark();
      } finally {
        await this.log.close();
      }
    });
  }
}
