import type { Clock } from '../../util/clock.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Metadata, Pool } from '../transport/pool.ts';
import { TopicView } from './topic-view.ts';

/** A topic that has had no call for this long is no longer asked about. */
const FORGET_MS = 120_000;

/** What is known of the topics in use, and the asking that keeps it new. Nobody waits for an answer: views tell them. */
export class MetadataCache {
  readonly #clock: Clock;
  readonly #pool: Pool;
  readonly #maxAgeMs: number;
  readonly #usedAt = new Map<TopicView, number>();
  readonly #asking = new Set<number>();
  /** The id of the set's offsets topic, which stands for the set itself. */
  #setId: string | undefined;
  #askedAt: number;
  #turn = 0;

  constructor(clock: Clock, pool: Pool, maxAgeMs: number) {
    this.#clock = clock;
    this.#pool = pool;
    this.#maxAgeMs = maxAgeMs;
    this.#askedAt = clock.elapsed();
  }

  /** The names to ask about. */
  topics(): string[] {
    const now = this.#clock.elapsed();
    const names = new Set([COORDINATOR_TOPIC]);
    for (const [view, usedAt] of this.#usedAt) {
      if (view.replaced || (now - usedAt > FORGET_MS && !view.awaited)) this.#usedAt.delete(view);
      else names.add(view.topic);
    }
    return [...names];
  }

  /** Topic ids are what tells one broker set from another. */
  isOurs({ topics }: Metadata): boolean {
    const ids = new Set(topics.map(({ topicId }) => topicId));
    const known = [this.#setId, ...[...this.#usedAt.keys()].map(({ topicId }) => topicId)];
    return known.some((id) => id !== undefined && ids.has(id));
  }

  merge(metadata: Metadata): void {
    this.#pool.learn(metadata);
    const told = new Map(metadata.topics.map((topic) => [topic.topic, topic]));
    this.#setId = told.get(COORDINATOR_TOPIC)?.topicId ?? this.#setId;
    for (const view of [...this.#usedAt.keys()]) {
      const topic = told.get(view.topic);
      if (topic) for (const leader of view.merge(topic, metadata.broker)) this.#pool.forgive(leader);
    }
  }

  /** Merges the answer, and gives the view of the topic that it knows by this name. */
  viewFrom(metadata: Metadata, name: string): TopicView | undefined {
    const topic = metadata.topics.find(({ topic, partitions }) => topic === name && partitions.length > 0);
    const view = topic && (this.#find(name, topic.topicId) ?? new TopicView(topic));
    if (view) this.#usedAt.set(view, this.#clock.elapsed());
    this.merge(metadata);
    return view;
  }

  /** Notes that the view is in use. Age is checked here rather than by a timer, so an idle client asks nothing. */
  use(view: TopicView): void {
    this.#usedAt.set(view, this.#clock.elapsed());
    this.freshen();
  }

  /** Asks two brokers, since one may be a deposed leader that does not know it. */
  freshen(): void {
    if (this.#mayAsk(this.#maxAgeMs)) this.#askAll(this.#pool.connectedFirst(this.#candidates()).slice(0, 2));
  }

  /** Something has failed or is late. All who notice within `gapMs` share one round of asking. */
  refresh(gapMs: number, except?: number): void {
    if (!this.#mayAsk(gapMs)) return;
    const candidates = this.#candidates().filter((broker) => broker !== except);
    // The next in turn is asked too, in case all that we are connected to are cut off together.
    this.#askAll([...new Set([...this.#pool.connectedFirst(candidates).slice(0, 2), ...candidates.slice(0, 1)])]);
  }

  #find(name: string, topicId: string): TopicView | undefined {
    return [...this.#usedAt.keys()].find((view) => view.topic === name && view.topicId === topicId && !view.replaced);
  }

  #mayAsk(gapMs: number): boolean {
    const now = this.#clock.elapsed();
    if (now - this.#askedAt < gapMs) return false;
    this.#askedAt = now;
    return true;
  }

  #candidates(): number[] {
    const brokers = this.#pool.brokers.filter((broker) => !this.#asking.has(broker));
    const first = this.#turn++ % Math.max(1, brokers.length);
    return [...brokers.slice(first), ...brokers.slice(0, first)];
  }

  #askAll(brokers: number[]): void {
    for (const broker of brokers) {
      this.#asking.add(broker);
      // Whoever needs this broker finds out for itself that it is away.
      const done = (): void => void this.#asking.delete(broker);
      this.#ask(broker).then(done, done);
    }
  }

  async #ask(broker: number): Promise<void> {
    const connection = this.#pool.get(broker);
    // A new connection asks for metadata by itself.
    if (!connection) await this.#pool.connect(broker);
    else this.merge((await connection.send('metadata', { topics: this.topics() }).answer).reply);
  }
}
