import { LogtopicError } from '../../protocol/errors.ts';
import type { Reply } from '../../protocol/messages/operations.ts';

type TopicMetadata = Reply<'metadata'>['topics'][number];
type PartitionMetadata = TopicMetadata['partitions'][number];

/** The newest that any broker has said of one topic. It never changes its id: a topic made again is another view. */
export class TopicView {
  readonly topic: string;
  readonly topicId: string;
  maxBatchBytes: number;
  compacted: boolean;
  /** Set once the name is known to belong to another topic. */
  replaced: LogtopicError | undefined;
  readonly #partitions: PartitionMetadata[] = [];
  readonly #witnesses = new Set<number>();
  readonly #onMove = new Map<number, Set<() => void>>();
  readonly #onGrow = new Set<() => void>();

  constructor({ topic, topicId, maxBatchBytes, compacted }: TopicMetadata) {
    this.topic = topic;
    this.topicId = topicId;
    this.maxBatchBytes = maxBatchBytes;
    this.compacted = compacted;
  }

  /** By partition number. */
  get partitions(): readonly PartitionMetadata[] {
    return this.#partitions;
  }

  /** Whether anyone is waiting on one of its leaders. */
  get awaited(): boolean {
    return [...this.#onMove.values()].some((callbacks) => callbacks.size > 0);
  }

  /** Takes in one broker's answer, and returns the brokers that have become leaders. */
  merge(metadata: TopicMetadata, from: number): number[] {
    if (metadata.topicId !== this.topicId) {
      // Ids have no order, and a broker that lags may still name an earlier topic. One that knew ours does not lag.
      if (this.#witnesses.has(from)) this.#replace(metadata.topicId);
      return [];
    }
    this.#witnesses.add(from);
    this.maxBatchBytes = metadata.maxBatchBytes;
    this.compacted = metadata.compacted;

    const countBefore = this.#partitions.length;
    const moved: PartitionMetadata[] = [];
    for (const told of metadata.partitions) {
      // Partitions are numbered without gaps, but a broker may hear of them in any order.
      for (let partition = this.#partitions.length; partition <= told.partition; partition++) {
        this.#partitions.push({ partition, leader: null, epoch: 0, replicas: [], inSync: [] });
      }
      const known = this.#partitions[told.partition]!;
      if (told.epoch < known.epoch || (told.epoch === known.epoch && told.leader === null && known.leader !== null)) {
        continue;
      }
      this.#partitions[told.partition] = told;
      if (told.leader !== known.leader) moved.push(told);
    }
    for (const { partition } of moved) notify(this.#onMove.get(partition));
    if (this.#partitions.length > countBefore) notify(this.#onGrow);
    return moved.flatMap(({ leader }) => leader ?? []);
  }

  /** Calls back whenever the partition gets another leader, or the topic is replaced. Returns how to stop. */
  onMove(partition: number, callback: () => void): () => void {
    let callbacks = this.#onMove.get(partition);
    if (!callbacks) this.#onMove.set(partition, (callbacks = new Set()));
    callbacks.add(callback);
    return () => callbacks.delete(callback);
  }

  /** Calls back whenever partitions are added. Returns how to stop. */
  onGrow(callback: () => void): () => void {
    this.#onGrow.add(callback);
    return () => this.#onGrow.delete(callback);
  }

  /** Why a call that is open at the broker is given up, once `onMove` has called back. */
  movedFrom(broker: number, partition: number): LogtopicError {
    const message = `Broker ${broker} no longer leads ${this.topic}-${partition}.`;
    return this.replaced ?? new LogtopicError('NOT_LEADER', message);
  }

  noSuchPartition(partition: number): LogtopicError {
    const count = this.#partitions.length;
    const has = count === 1 ? 'only partition 0' : `partitions 0 to ${count - 1}`;
    return new LogtopicError('UNKNOWN_PARTITION', `Topic ${this.topic} has no partition ${partition}: it has ${has}.`, {
      details: { topic: this.topic, partition, partitions: count },
    });
  }

  #replace(newId: string): void {
    if (this.replaced) return;
    this.replaced = topicReplaced(this.topic, this.topicId, newId);
    for (const callbacks of this.#onMove.values()) notify(callbacks);
  }
}

export function topicReplaced(topic: string, oldId: string, newId: string): LogtopicError {
  return new LogtopicError(
    'TOPIC_REPLACED',
    `Topic ${topic} was deleted and made again (its id was ${oldId} and is now ${newId}), so its old offsets mean ` +
      `nothing. Start a new producer or consumer to use the new topic.`,
    { details: { topic, topicId: newId } },
  );
}

function notify(callbacks: ReadonlySet<() => void> | undefined): void {
  // A callback may add another, which is not for this change.
  for (const callback of [...(callbacks ?? [])]) callback();
}
