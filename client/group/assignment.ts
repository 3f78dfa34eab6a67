import { sleep } from '../../util/clock.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { GroupGrant } from '../../protocol/messages/group.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { Readings } from '../consumer/fetcher.ts';
import { toPosition } from './admin.ts';
import type { Committer } from './committer.ts';
import { placeKey, OwnedPartition } from './owned-partition.ts';
import type { GroupPartition } from './owned-partition.ts';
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
const NOT_OURS = new LogtopicError('CLOSED', 'The partition is no longer being read.');

/** The partitions that a member owns: starts them, gives them up in order, and tells the application. */
export class Assignment {
  /** For partitions that have no setting of their own, those still to come included. */
  allPaused = false;
  readonly #options: AssignmentOptions;
  readonly #tenures = new Map<string, OwnedPartition>();
  readonly #former = new Set<string>();
  readonly #lookUps = new Map<string, Promise<unknown>>();
  #callbacks: Promise<void> = Promise.resolve();

  constructor(options: AssignmentOptions) {
    this.#options = options;
  }

  get all(): OwnedPartition[] {
    return [...this.#tenures.values()];
  }

  get(place: { topic: string; partition: number }): OwnedPartition | undefined {
    return this.#tenures.get(placeKey(place));
  }

  /** Whether an earlier tenure of this partition has ended. */
  hadBefore(place: { topic: string; partition: number }): boolean {
    return this.#former.has(placeKey(place));
  }

  /** Brings the holdings in line with all that the coordinator says the member owns. */
  reconcile(grants: readonly GroupGrant[]): void {
    this.loseAllBut(grants);
    const gained: OwnedPartition[] = [];
    const revoked: OwnedPartition[] = [];
    for (const grant of grants) {
      const { topic, topicId } = this.#options.views.get(grant.topic) ?? grant;
      if (topicId !== grant.topicId) throw topicReplaced(topic, topicId, grant.topicId);
      let tenure = this.get(grant);
      if (!tenure) {
        this.#tenures.set(placeKey(grant), (tenure = new OwnedPartition(grant)));
        gained.push(tenure);
      }
      if (grant.revoking && tenure.state === 'held') revoked.push(tenure);
    }
    for (const tenure of revoked) this.#stopReading(tenure, 'revoking');
    this.#inTurn(gained, () => this.#announce(gained));
    // Each goes as soon as it can, and outside the callbacks' turns, so that a slow one holds up no other.
    if (!this.#options.fetcher.drained) this.release(revoked.filter(({ inHand }) => !inHand));
    else for (const tenure of revoked) void this.#drained(tenure).then(() => this.release([tenure]));
  }

  loseAllBut(grants: readonly GroupGrant[]): void {
    const generations = new Set(grants.map(({ generation }) => generation));
    this.lose(this.all.filter(({ grant }) => !generations.has(grant.generation)));
  }

  lose(tenures: readonly OwnedPartition[]): void {
    const lost = tenures.filter(({ state }) => state !== 'gone');
    for (const tenure of lost) this.#end(tenure);
    this.#inTurn(lost, () => this.#farewell(lost, this.#options.callbacks.onLost));
  }

  /** Hands on revoked partitions that the loop has finished with. */
  release(tenures: readonly OwnedPartition[]): void {
    const { committer, callbacks, onError } = this.#options;
    const ours = (): OwnedPartition[] => tenures.filter(({ state }) => state === 'revoking');
    this.#inTurn(tenures, async () => {
      await this.#farewell(ours(), callbacks.onRevoked);
      const released = ours();
      for (const tenure of released) {
        tenure.state = 'releasing';
        committer.queueRelease(tenure);
      }
      committer.flush().then(() => released.forEach((tenure) => this.#end(tenure)), onError);
    });
  }

  /** Stops all reading and runs the last callbacks. The partitions stay the member's, for a last commit. */
  async finish(): Promise<void> {
    const held = this.all.filter(({ state }) => state !== 'releasing');
    for (const tenure of held) this.#stopReading(tenure, 'revoking');
    if (this.#options.fetcher.drained) await Promise.all(held.map((tenure) => this.#drained(tenure)));
    const ours = (): OwnedPartition[] => held.filter(({ state }) => state === 'revoking');
    this.#inTurn(held, () => this.#farewell(ours(), this.#options.callbacks.onRevoked));
    await this.told();
  }

  /** The member has left. */
  clear(): void {
    for (const tenure of this.all) this.#end(tenure);
  }

  /** Resolves once the callbacks that are due have run. */
  told(): Promise<void> {
    return this.#callbacks;
  }

  applyPause(tenure: OwnedPartition): void {
    tenure.reader?.setPaused?.(tenure.paused ?? this.allPaused);
  }

  async #drained({ grant }: OwnedPartition): Promise<void> {
    await this.#options.fetcher.drained?.(grant.topic, grant.partition);
  }

  #inTurn(tenures: readonly OwnedPartition[], task: () => Promise<void>): void {
    if (tenures.length > 0) this.#callbacks = this.#callbacks.then(task).catch(this.#options.onError);
  }

  async #announce(gained: readonly OwnedPartition[]): Promise<void> {
    const held = gained.filter(({ state }) => state === 'held');
    if (held.length === 0) return;
    for (const tenure of held) tenure.announced = true;
    await this.#options.callbacks.onAssigned?.(held.map((tenure) => tenure.describe()));
    // Each starts by itself, so that one without a leader holds up no other.
    for (const tenure of held) {
      this.#start(tenure).catch((error: unknown) => {
        if (tenure.state === 'held') this.#options.onError(error);
      });
    }
  }

  async #farewell(tenures: readonly OwnedPartition[], callback: Callback): Promise<void> {
    const announced = tenures.filter((tenure) => tenure.announced);
    for (const tenure of announced) tenure.announced = false;
    try {
      if (announced.length > 0) await callback?.(announced.map((tenure) => tenure.describe()));
    } catch (error) {
      // Its commit came too late, which can happen to any member and costs only repeats.
      if (!hasCode(error, 'MEMBER_FENCED')) throw error;
    }
  }

  async #start(tenure: OwnedPartition): Promise<void> {
    const { cluster, fetcher, views, untilEnd, onNews } = this.#options;
    const { topic, partition, offset } = tenure.grant;
    const { signal } = tenure.reading;
    const view = views.get(topic)!;
    while (!view.partitions[partition]) {
      await this.#lookUp(topic);
      if (view.replaced) throw view.replaced;
      if (!view.partitions[partition]) await sleep(cluster.clock, LOOK_AGAIN_MS, signal);
    }
    const from = offset ?? (await this.#commitStart(tenure, view));
    signal.throwIfAborted();
    tenure.reader = fetcher.add(view, partition, tenure.sought ?? from, { untilEnd });
    this.applyPause(tenure);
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
  async #commitStart(tenure: OwnedPartition, view: TopicView): Promise<Position> {
    const { cluster, committer, awaited } = this.#options;
    const { signal } = tenure.reading;
    const wanted = toPosition(tenure.grant.start ?? { kind: 'earliest' });
    const start = wanted === 'latest' && awaited.has(view.topic) ? 'earliest' : wanted;
    const found = await locate(cluster, view, tenure.grant.partition, start, { signal });
    signal.throwIfAborted();
    const offset = Math.min(Math.max(found.offset, found.startOffset), found.endOffset);
    tenure.finishAt(offset);
    committer.queue(tenure, offset);
    await committer.flush();
    return start === 'earliest' ? start : offset;
  }

  #stopReading(tenure: OwnedPartition, state: 'revoking' | 'gone'): void {
    if (tenure.state === 'held' && tenure.reader)
      this.#options.fetcher.remove(tenure.grant.topic, tenure.grant.partition);
    tenure.state = state;
    tenure.reading.abort(NOT_OURS);
  }

  #end(tenure: OwnedPartition): void {
    if (tenure.state === 'gone') return;
    this.#stopReading(tenure, 'gone');
    this.#options.fetcher.release?.(tenure.grant.topic, tenure.grant.partition);
    this.#tenures.delete(placeKey(tenure.grant));
    this.#former.add(placeKey(tenure.grant));
    this.#options.onNews();
  }
}
