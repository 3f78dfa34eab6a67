import type { HeaderInput, RecordData } from '../../protocol/records/batch-builder.ts';
import type { Timer } from '../../util/clock.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { partitionForKey } from '../../protocol/records/murmur2.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { OutgoingBatch } from './outgoing-batch.ts';
import type { RecordCallback } from './outgoing-batch.ts';
import { PartitionSender, reasonOf, undelivered } from './partition-sender.ts';
import type { Acks } from './partition-sender.ts';
import { randomProducerId, Sequencer } from './sequencer.ts';
import type { ProducerId } from './sequencer.ts';
import type { TopicView } from '../cluster/topic-view.ts';

export interface AccumulatorOptions {
  readonly acks: Acks;
  readonly idempotent: boolean;
  readonly codec: Codec;
  readonly batchBytes: number;
  readonly bufferBytes: number;
  readonly lingerMs: number;
  readonly deliveryTimeoutMs: number;
  readonly diskFullTimeoutMs: number;
  /** A batch has been acknowledged, or has failed for good. */
  readonly onSettled: (batch: OutgoingBatch, error: LogtopicError | undefined) => void;
}

interface PartitionQueue {
  readonly partition: number;
  readonly sender: PartitionSender;
  /** The batch that takes records. */
  open: OutgoingBatch | undefined;
  /** Whether the open batch has lingered enough. It still grows until the sender has room for it. */
  ripe: boolean;
  lastBatchBytes: number;
}

/** Picks each record's partition, and gathers records into batches for that partition's sender. */
export class Accumulator {
  readonly view: TopicView;
  /** Of all that is not yet settled, before compression. */
  bufferedBytes = 0;
  readonly #cluster: Cluster;
  readonly #options: AccumulatorOptions;
  readonly #id: ProducerId;
  readonly #lanes: (PartitionQueue | undefined)[] = [];
  readonly #unsettled = new Set<OutgoingBatch>();
  #lingering: PartitionQueue[] = [];
  #linger: Timer | undefined;
  /** Where records without a key go, until that batch leaves. */
  #sticky: PartitionQueue | undefined;
  #stickyTurn: number;

  constructor(cluster: Cluster, view: TopicView, options: AccumulatorOptions) {
    this.view = view;
    this.#cluster = cluster;
    this.#options = options;
    this.#id = randomProducerId(cluster.environment.random);
    this.#stickyTurn = Math.floor(cluster.environment.random() * view.partitions.length);
  }

  /** Oldest first. */
  get unsettled(): ReadonlySet<OutgoingBatch> {
    return this.#unsettled;
  }

  /** Copies the record in, or throws having changed nothing. */
  append(
    partition: number | undefined,
    key: RecordData,
    value: RecordData,
    headers: readonly HeaderInput[] | undefined,
    timestamp: number,
    callback: RecordCallback | undefined,
  ): void {
    if (key === null && this.view.compacted) throw keyRequired(this.view.topic);
    const expectOffset = callback?.expectOffset;
    if (expectOffset !== undefined && (partition ?? key) === null && this.view.partitions.length > 1) {
      const message = `expectOffset is about one partition, and ${this.view.topic} has several. Give the record a key or a partition.`;
      throw new LogtopicError('INVALID_ARGUMENT', message);
    }
    let lane = this.#laneFor(partition, key);
    if (expectOffset !== undefined && lane.open) this.#seal(lane);
    while (lane.open) {
      const batch = lane.open;
      if (batch.builder.append(key, value, headers, timestamp)) {
        this.bufferedBytes += batch.added(timestamp, callback);
        return;
      }
      this.#seal(lane);
      lane = this.#laneFor(partition, key);
    }

    const { codec, deliveryTimeoutMs } = this.#options;
    const maxBytes = this.#batchLimit();
    const initialBytes = Math.max(256, Math.ceil(lane.lastBatchBytes * 1.125));
    const batch = new OutgoingBatch({ maxBytes, initialBytes }, this.#cluster.clock.elapsed() + deliveryTimeoutMs);
    batch.builder.append(key, value, headers, timestamp);
    const sizeBytes = batch.added(timestamp, callback);
    if (sizeBytes > maxBytes) this.#checkSize(codec === 'none' ? sizeBytes : batch.encode(codec).length);
    this.bufferedBytes += sizeBytes;
    this.#unsettled.add(batch);
    lane.open = batch;
    batch.expectOffset = expectOffset;
    if (sizeBytes > maxBytes || expectOffset !== undefined) return this.#seal(lane);
    this.#lingering.push(lane);
    this.#linger ??= this.#cluster.clock.after(this.#options.lingerMs, () => this.ripen());
  }

  /** Ends the lingering of every open batch. */
  ripen(): void {
    const lanes = this.#lingering;
    this.#linger?.cancel();
    this.#linger = undefined;
    this.#lingering = [];
    for (const lane of lanes) {
      lane.ripe = lane.open !== undefined;
      this.#offer(lane);
    }
  }

  /**
   * Sends a batch that is not full, if it is ripe. Once the brokers are behind, it waits for those before it: the
   * buffer is then best spent on few large batches, not on five small ones for each partition.
   */
  #offer(lane: PartitionQueue): void {
    if (!lane.ripe || !lane.sender.hungry) return;
    if (lane.sender.idle || this.bufferedBytes < this.#options.bufferBytes / 4) this.#seal(lane);
  }

  abort(error: LogtopicError): void {
    for (const lane of this.#lanes) if (lane) this.#abortLane(lane, error);
    this.ripen();
  }

  #abortLane(lane: PartitionQueue, error: LogtopicError): void {
    const { open } = lane;
    lane.open = undefined;
    lane.ripe = false;
    lane.sender.abort(error);
    if (open) this.#settle(open, undelivered(error, false));
  }

  #batchLimit(): number {
    const { batchBytes, codec } = this.#options;
    const { maxBatchBytes } = this.view;
    // Data that does not compress grows a little; snappy's bound of one sixth is the worst.
    return Math.min(batchBytes, codec === 'none' ? maxBatchBytes : Math.floor(maxBatchBytes * 0.85) - 128);
  }

  #checkSize(sizeBytes: number): void {
    const { topic, maxBatchBytes } = this.view;
    if (sizeBytes <= maxBatchBytes) return;
    this.#cluster.use(this.view);
    throw new LogtopicError(
      'TOO_LARGE',
      `The record takes ${sizeBytes} bytes, but topic ${topic} accepts batches of at most ${maxBatchBytes}. ` +
        `Split or compress it, or raise the topic's maxBatchSize.`,
      { details: { topic, sizeBytes, maxBatchBytes } },
    );
  }

  #laneFor(partition: number | undefined, key: RecordData): PartitionQueue {
    if (partition !== undefined) return this.#lanes[partition] ?? this.#addLane(partition);
    if (key === null) return (this.#sticky ??= this.#nextSticky());
    const count = this.view.partitions.length;
    const hashed = count === 1 ? 0 : partitionForKey(key, count);
    return this.#lanes[hashed] ?? this.#addLane(hashed);
  }

  /** The next partition in turn, passing over those that have no leader or are backed up, if there are others. */
  #nextSticky(): PartitionQueue {
    const { partitions } = this.view;
    for (let tries = 1; ; tries++) {
      const partition = this.#stickyTurn++ % partitions.length;
      const lane = this.#lanes[partition];
      const healthy = partitions[partition]!.leader !== null && (!lane || lane.sender.hungry);
      if (healthy || tries > partitions.length) return lane ?? this.#addLane(partition);
    }
  }

  #addLane(partition: number): PartitionQueue {
    const { view } = this;
    const cluster = this.#cluster;
    if (!Number.isInteger(partition) || !view.partitions[partition]) {
      cluster.use(view);
      throw view.noSuchPartition(partition);
    }
    const { acks, codec, deliveryTimeoutMs, diskFullTimeoutMs, idempotent } = this.#options;
    const sender = new PartitionSender({
      cluster,
      view,
      partition,
      acks,
      codec,
      deliveryTimeoutMs,
      diskFullTimeoutMs,
      sequencer: idempotent ? new Sequencer(this.#id, cluster.environment.random) : undefined,
      onHungry: () => this.#offer(lane),
      onSettled: (batch, outcome) => this.#settled(lane, batch, outcome),
    });
    const lane: PartitionQueue = { partition, sender, open: undefined, ripe: false, lastBatchBytes: 0 };
    return (this.#lanes[partition] = lane);
  }

  #seal(lane: PartitionQueue): void {
    const batch = lane.open!;
    lane.open = undefined;
    lane.ripe = false;
    lane.lastBatchBytes = batch.sizeBytes;
    if (this.#sticky === lane) this.#sticky = undefined;
    lane.sender.push(batch);
  }

  #settled(lane: PartitionQueue, batch: OutgoingBatch, outcome: Reply<'produce'> | LogtopicError): void {
    if (outcome instanceof LogtopicError) {
      this.#settle(batch, outcome);
      // Nobody can be told which records are missing, so none may be stored after the hole.
      if (batch.unattended) this.#abortLane(lane, reasonOf(outcome));
    } else {
      batch.resolve(lane.partition, outcome);
      this.#settle(batch, undefined);
    }
  }

  #settle(batch: OutgoingBatch, error: LogtopicError | undefined): void {
    if (error) batch.reject(error);
    this.bufferedBytes -= batch.sizeBytes;
    this.#unsettled.delete(batch);
    this.#options.onSettled(batch, error);
  }
}

function keyRequired(topic: string): LogtopicError {
  const message = `Topic ${topic} is compacted: it keeps the newest record of each key, so every record needs a key.`;
  return new LogtopicError('KEY_REQUIRED', message, { details: { topic } });
}
