import { sleep } from '../../util/clock.ts';
import { Limiter } from '../../util/limiter.ts';
import { hasCode } from '../../protocol/errors.ts';
import type { GroupGrant } from '../../protocol/messages/group.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { partitionKey } from '../consumer/fetcher.ts';
import type { Readings } from '../consumer/fetcher.ts';
import { toPosition } from './admin.ts';
import type { Committer } from './committer.ts';
import { OwnedPartition } from './owned-partition.ts';
import type { GroupPartition } from './owned-partition.ts';
import { NO_LONGER_READ } from '../consumer/partition-reader.ts';
import { locate } from '../consumer/position.ts';
import type { Position } from '../consumer/position.ts';
import { topicReplaced } from '../cluster/topic-view.ts';
import type { TopicView } from '../cluster/topic-view.ts';

type Callback = ((partitions: readonly GroupPartition[]) => unknown) | undefined;

/** They are awaited, one at a time, and may run while the loop's body is busy. One that throws ends the loop. */
export interface GroupCallbacks {
  /** Runs before any of these partitions is read, so it may seek or pause them. */
  onAssigned?: Callback;
  /** Runs once the loop has finished with these partitions, and before they are handed on, so it may commit them. */
  onRevoked?: Callback;
  /** These partitions may already have another owner, and can no longer be committed. */
  onLost?: Callback;
}

export interface AssignmentOptions {
  readonly cluster: Cluster;
  readonly fetcher: Readings;
  readonly committer: Committer;
  readonly views: ReadonlyMap<string, TopicView>;
  /** Topics that were made while the member waited for them. All of such a topic is later than the member's start. */
  readonly awaited: ReadonlySet<string>;
  readonly callbacks: GroupCallbacks;
  readonly untilEnd: boolean;
  readonly onNews: () => void;
  readonly onError: (error: unknown) => void;
}

const LOOK_AGAIN_MS = 200;

/** The partitions that a member owns: starts them, gives them up in order, and tells the application. */
export class Assignment {
  /** For partitions that have no setting of their own, those still to come included. */
  allPaused = false;
  readonly #options: AssignmentOptions;
  readonly #partitions = new Map<string, OwnedPartition>();
  readonly #former = new Set<string>();
  readonly #lookUps = new Map<string, Promise<unknown>>();
  readonly #callbacks = new Limiter(1);

  constructor(options: AssignmentOptions) {
    this.#options = options;
  }

  get all(): OwnedPartition[] {
    return [...this.#partitions.values()];
  }

  get(topic: string, partition: number): OwnedPartition | undefined {
    return this.#partitions.get(partitionKey(topic, partition));
  }

  /** Whether the member has owned this partition before, and let it go or lost it. */
  hadBefore(topic: string, partition: number): boolean {
    return this.#former.has(partitionKey(topic, partition));
  }

  /** Brings the assignment in line with all that the coordinator says the member owns. */
  reconcile(grants: readonly GroupGrant[]): void {
    this.loseAllBut(grants);
    const gained: OwnedPartition[] = [];
    const revoked: OwnedPartition[] = [];
    for (const grant of grants) {
      const { topic, topicId } = this.#options.views.get(grant.topic) ?? grant;
      if (topicId !== grant.topicId) throw topicReplaced(topic, topicId, grant.topicId);
      let owned = this.get(grant.topic, grant.partition);
      if (!owned) {
        gained.push((owned = new OwnedPartition(grant)));
        this.#partitions.set(owned.key, owned);
      }
      if (grant.revoking && owned.state === 'held') revoked.push(owned);
    }
    for (const owned of revoked) this.#stopReading(owned, 'revoking');
    this.#inTurn(gained, () => this.#announce(gained));
    // Each goes as soon as it can, and outside the callbacks' turns, so that a slow one holds up no other.
    if (!this.#options.fetcher.drained) this.release(revoked.filter(({ inHand }) => !inHand));
    else for (const owned of revoked) void this.#drained(owned).then(() => this.release([owned]));
  }

  loseAllBut(grants: readonly GroupGrant[]): void {
    const generations = new Set(grants.map(({ generation }) => generation));
    this.lose(this.all.filter(({ grant }) => !generations.has(grant.generation)));
  }

  lose(partitions: readonly OwnedPartition[]): void {
    const lost = partitions.filter(({ state }) => state !== 'gone');
    for (const owned of lost) this.#end(owned);
    this.#inTurn(lost, () => this.#announceEnd(lost, this.#options.callbacks.onLost));
  }

  /** Hands on revoked partitions that the loop has finished with. */
  release(partitions: readonly OwnedPartition[]): void {
    const { committer, callbacks, onError } = this.#options;
    const ours = (): OwnedPartition[] => partitions.filter(({ state }) => state === 'revoking');
    this.#inTurn(partitions, async () => {
      await this.#announceEnd(ours(), callbacks.onRevoked);
      const released = ours();
      for (const owned of released) {
        owned.state = 'releasing';
        committer.queueRelease(owned);
      }
      committer.flush().then(() => released.forEach((owned) => this.#end(owned)), onError);
    });
  }

  /** Stops all reading and runs the last callbacks. The partitions stay the member's, for a last commit. */
  async finish(): Promise<void> {
    const held = this.all.filter(({ state }) => state !== 'releasing');
    for (const owned of held) this.#stopReading(owned, 'revoking');
    if (this.#options.fetcher.drained) await Promise.all(held.map((owned) => this.#drained(owned)));
    const ours = (): OwnedPartition[] => held.filter(({ state }) => state === 'revoking');
    this.#inTurn(held, () => this.#announceEnd(ours(), this.#options.callbacks.onRevoked));
    await this.told();
  }

  /** The member has left. */
  clear(): void {
    for (const owned of this.all) this.#end(owned);
  }

  /** Resolves once the callbacks that are due have run. */
  told(): Promise<void> {
    return this.#callbacks.idle();
  }

  applyPause(owned: OwnedPartition): void {
    owned.reader?.setPaused?.(owned.paused ?? this.allPaused);
  }

  async #drained({ grant }: OwnedPartition): Promise<void> {
    await this.#options.fetcher.drained?.(grant.topic, grant.partition);
  }

  #inTurn(partitions: readonly OwnedPartition[], task: () => Promise<void>): void {
    if (partitions.length > 0) this.#callbacks.run(task).catch(this.#options.onError);
  }

  async #announce(gained: readonly OwnedPartition[]): Promise<void> {
    const held = gained.filter(({ state }) => state === 'held');
    if (held.length === 0) return;
    for (const owned of held) owned.announced = true;
    await this.#options.callbacks.onAssigned?.(held.map((owned) => owned.describe()));
    // Each starts by itself, so that one without a leader holds up no other.
    for (const owned of held) {
      this.#start(owned).catch((error: unknown) => {
        if (owned.state === 'held') this.#options.onError(error);
      });
    }
  }

  async #announceEnd(partitions: readonly OwnedPartition[], callback: Callback): Promise<void> {
    const announced = partitions.filter((owned) => owned.announced);
    for (const owned of announced) owned.announced = false;
    try {
      if (announced.length > 0) await callback?.(announced.map((owned) => owned.describe()));
    } catch (error) {
      // Its commit came too late, which can happen to any member and costs only repeats.
      if (!hasCode(error, 'MEMBER_FENCED')) throw error;
    }
  }

  async #start(owned: OwnedPartition): Promise<void> {
    const { cluster, fetcher, views, untilEnd, onNews } = this.#options;
    const { topic, partition, offset } = owned.grant;
    const { signal } = owned.reading;
    const view = views.get(topic)!;
    while (!view.partitions[partition]) {
      await this.#lookUp(topic);
      if (view.replaced) throw view.replaced;
      if (!view.partitions[partition]) await sleep(cluster.clock, LOOK_AGAIN_MS, signal);
    }
    const from = offset ?? (await this.#commitStart(owned, view));
    signal.throwIfAborted();
    owned.reader = fetcher.add(view, partition, owned.sought ?? from, { untilEnd });
    this.applyPause(owned);
    onNews();
  }

  /** Partitions that were added together share one question. */
  #lookUp(topic: string): Promise<unknown> {
    if (!this.#lookUps.has(topic)) {
      const asking = this.#options.cluster.topic(topic).finally(() => this.#lookUps.delete(topic));
      this.#lookUps.set(topic, asking);
    }
    return this.#lookUps.get(topic)!;
  }

  /** Without this commit, the next owner would find a later `latest`, and skip what came in between. */
  async #commitStart(owned: OwnedPartition, view: TopicView): Promise<Position> {
    const { cluster, committer, awaited } = this.#options;
    const { signal } = owned.reading;
    const wanted = toPosition(owned.grant.start ?? { kind: 'earliest' });
    const start = wanted === 'latest' && awaited.has(view.topic) ? 'earliest' : wanted;
    const found = await locate(cluster, view, owned.grant.partition, start, { signal });
    signal.throwIfAborted();
    const offset = Math.min(Math.max(found.offset, found.startOffset), found.highWatermark);
    owned.finishAt(offset);
    committer.queue(owned, offset);
    await committer.flush();
    return start === 'earliest' ? start : offset;
  }

  #stopReading(owned: OwnedPartition, state: 'revoking' | 'gone'): void {
    if (owned.state === 'held' && owned.reader) this.#options.fetcher.remove(owned.grant.topic, owned.grant.partition);
    owned.state = state;
    owned.reading.abort(NO_LONGER_READ);
  }

  #end(owned: OwnedPartition): void {
    if (owned.state === 'gone') return;
    this.#stopReading(owned, 'gone');
    this.#options.fetcher.release?.(owned.grant.topic, owned.grant.partition);
    this.#partitions.delete(owned.key);
    this.#former.add(owned.key);
    this.#options.onNews();
  }
}
