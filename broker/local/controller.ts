import { randomUUID } from 'node:crypto';
import type { CreationPolicy } from '../../crds/access.ts';
import { partitionSpecs } from '../../crds/placement.ts';
import { judgeChange, knownFrom } from '../../crds/created/topic-changes.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { TopicChange } from '../../protocol/messages/topics.ts';
import { sleep, systemClock, within } from '../../util/clock.ts';
import { groupBy, range } from '../../util/collections.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { Limiter } from '../../util/limiter.ts';
import { listLogs } from '../log/directory/offline.ts';
import { isDeleted, partitionName } from '../store/store.ts';
import type { PartitionSpec, WritableStore } from '../store/store.ts';
import { nodeDisk } from '../system/node-disk.ts';
import { brokerDirectory } from './layout.ts';
import { createdTopic, creationPolicy, type LocalPolicy, planTopics } from './topics.ts';
import type { Found, PlanInput } from './topics.ts';

const WRITES_AT_ONCE = 16;
/** A deletion is answered once the name is free again, unless a broker takes longer than this to remove its logs. */
const REMOVAL_WAIT_MS = 5_000;
const REMOVAL_POLL_MS = 10;

/** What the operator is to a cluster: the one writer of a local set's partition specs, one change at a time. */
export class Controller {
  readonly #store: WritableStore;
  readonly #root: string;
  readonly #brokers: number;
  readonly #turns = new Limiter(1);
  readonly #stopped = new AbortController();
  readonly #removals = new Set<Promise<void>>();
  #topics = new Map<string, PartitionSpec[]>();
  #policy: LocalPolicy | undefined;

  constructor(store: WritableStore, root: string, brokers: number) {
    this.#store = store;
    this.#root = root;
    this.#brokers = brokers;
  }

  /** Plans, then writes. A plan that fails writes nothing. */
  declare(
    declared: PlanInput['declared'],
    found: readonly Found[],
  ): Promise<{ notes: readonly string[]; policy: CreationPolicy | undefined }> {
    return this.#turns.run(async () => {
      const stored = (await this.#store.list()).map(({ spec }) => spec);
      const { specs, notes } = planTopics({ brokers: this.#brokers, declared, found, stored, newId: randomUUID });
      // The first write of a topic fixes its id, so after a crash here the next start carries on under the same one.
      await forEachLimited(specs, (spec) => this.#store.apply(spec), WRITES_AT_ONCE);
      const planned = groupBy(specs, ({ topic }) => topic);
      this.#topics = new Map([...groupBy(stored, ({ topic }) => topic), ...planned]);
      this.#policy = creationPolicy(declared, this.#brokers);
      return { notes, policy: this.#policy };
    });
  }

  async change(change: TopicChange): Promise<void> {
    await this.#turns.run(() => this.#carryOut(change));
    if (change.action === 'delete') await within(systemClock, REMOVAL_WAIT_MS, this.#remove(change.topic));
  }

  /** Those that the last run was stopped in the middle of. */
  finishDeletions(): void {
    for (const [topic, specs] of this.#topics) if (specs.some(isDeleted)) void this.#remove(topic);
  }

  async stop(): Promise<void> {
    this.#stopped.abort(new LogtopicError('SHUTTING_DOWN', 'The brokers are stopping.'));
    await Promise.all([...this.#removals, this.#turns.idle()]);
  }

  async #carryOut(change: TopicChange): Promise<void> {
    this.#stopped.signal.throwIfAborted();
    const { action, topic } = change;
    // A broker of release 0.1.0 writes a topic itself, on first use.
    const stored = this.#topics.has(topic)
      ? undefined
      : await this.#store.read(partitionName(topic, 0)).catch(() => undefined);
    const existing = this.#topics.get(topic) ?? (stored ? [stored.spec] : []);
    const current = existing[0] && knownFrom(existing.find(isDeleted) ?? existing[0]);
    const created = [...this.#topics.values()].flatMap(([spec]) =>
      spec!.creation === undefined || isDeleted(spec!) ? [] : spec!.partitions,
    );
    const spec = judgeChange(change, { policy: this.#policy, current, created });
    if (action === 'delete') return this.#write(topic, existing.map(markDeleted));
    const resolved = createdTopic(topic, spec, current ? current.creation : change.creation, this.#policy!);
    const topicId = current?.topicId ?? randomUUID();
    await this.#write(topic, partitionSpecs(resolved, { brokers: this.#brokers, topicId, existing }));
  }

  async #write(topic: string, specs: PartitionSpec[]): Promise<void> {
    // The first decides: from it, a repeat or the next start writes the others.
    await this.#store.apply(specs[0]!);
    this.#topics.set(topic, specs);
    await forEachLimited(specs.slice(1), (spec) => this.#store.apply(spec), WRITES_AT_ONCE);
  }

  /** Takes a deleted topic out of the store once no broker has a log of it. It never rejects. */
  #remove(topic: string): Promise<void> {
    const removal = this.#tryToRemove(topic)
      .catch(() => {})
      .finally(() => this.#removals.delete(removal));
    this.#removals.add(removal);
    return removal;
  }

  async #tryToRemove(topic: string): Promise<void> {
    const specs = this.#topics.get(topic)!.map(markDeleted);
    const directories = range(this.#brokers).map((broker) => brokerDirectory(this.#root, this.#brokers, broker));
    for (let waitMs = REMOVAL_POLL_MS; ; waitMs = Math.min(1_000, waitMs * 1.2)) {
      try {
        await forEachLimited(specs, (spec) => this.#store.apply(spec), WRITES_AT_ONCE);
        const logs = await Promise.all(directories.map((directory) => listLogs(nodeDisk, directory, { topic })));
        if (logs.flat().every(({ topicId }) => topicId !== specs[0]!.topicId)) break;
      } catch {
        // The volume may be full for a while.
      }
      await sleep(systemClock, waitMs, this.#stopped.signal);
    }
    await this.#turns.run(async () => {
      await forEachLimited(
        specs,
        ({ partition }) => this.#store.remove(partitionName(topic, partition)),
        WRITES_AT_ONCE,
      );
      this.#topics.delete(topic);
    });
  }
}

function markDeleted(spec: PartitionSpec): PartitionSpec {
  return { ...spec, replicas: spec.replicas.map(({ broker }) => ({ broker, state: 'delete' })) };
}
