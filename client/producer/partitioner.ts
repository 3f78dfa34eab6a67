import { LogtopicError } from '../../protocol/errors.ts';
import type { RecordData } from '../../protocol/records/batch-builder.ts';
import { partitionForKey } from '../../protocol/records/murmur2.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import { PartitionSender } from './partition-sender.ts';
import type { SenderContext } from './partition-sender.ts';
import { keyRequired } from './record.ts';

/** Says which partition a record goes to: the one it names, the one its key hashes to, or else each in turn. */
export class Partitioner {
  readonly view: TopicView;
  /** By partition, once it has been used. */
  readonly senders: (PartitionSender | undefined)[] = [];
  readonly #context: SenderContext;
  /** Where records without a key go, until that sender has sealed another batch. */
  #sticky: PartitionSender | undefined;
  #stickySealed = 0;
  #turn: number;

  constructor(context: SenderContext) {
    this.view = context.view;
    this.#context = context;
    this.#turn = Math.floor(context.cluster.environment.random() * this.view.partitions.length);
  }

  /** Throws if the record lacks a key or a partition that it needs. */
  check(partition: number | undefined, key: RecordData, expectOffset: number | undefined): void {
    if (key !== null) return;
    const { topic, compacted, partitions } = this.view;
    if (compacted) throw keyRequired(topic);
    if (expectOffset !== undefined && (partition ?? key) === null && partitions.length > 1) {
      const message = `expectOffset is about one partition, and ${topic} has several. Give the record a key or a partition.`;
      throw new LogtopicError('INVALID_ARGUMENT', message);
    }
  }

  senderFor(partition: number | undefined, key: RecordData): PartitionSender {
    if (partition !== undefined) return this.senders[partition] ?? this.#add(partition);
    if (key === null) return this.#sticky?.sealed === this.#stickySealed ? this.#sticky : this.#nextSticky();
    const count = this.view.partitions.length;
    const hashed = count === 1 ? 0 : partitionForKey(key, count);
    return this.senders[hashed] ?? this.#add(hashed);
  }

  /** The next partition in turn, passing over those that have no leader or are backed up, if there are others. */
  #nextSticky(): PartitionSender {
    const { partitions } = this.view;
    for (let tries = 1; ; tries++) {
      const partition = this.#turn++ % partitions.length;
      const sender = this.senders[partition];
      const healthy = partitions[partition]!.leader !== null && (!sender || sender.hasRoom);
      if (!healthy && tries <= partitions.length) continue;
      this.#sticky = sender ?? this.#add(partition);
      this.#stickySealed = this.#sticky.sealed;
      return this.#sticky;
    }
  }

  #add(partition: number): PartitionSender {
    if (!Number.isInteger(partition) || !this.view.partitions[partition]) {
      this.#context.cluster.use(this.view);
      throw this.view.noSuchPartition(partition);
    }
    return (this.senders[partition] = new PartitionSender(this.#context, partition));
  }
}
