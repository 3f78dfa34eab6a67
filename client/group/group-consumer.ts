import { LogtopicError } from '../../protocol/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { ConsumedBatch, ConsumedRecord } from '../consumer/consumed-batch.ts';
import { FINISHED } from '../consumer/consumer.ts';
import type { MakeReadings } from '../consumer/fetcher.ts';
import { GroupMember } from './member.ts';
import type { GroupConsumeOptions } from './options.ts';
import { fenced } from './owned-partition.ts';
import type { GroupPartition, OwnedPartition } from './owned-partition.ts';
import { invalid, wholeNumber } from '../options.ts';
import { checkPosition } from '../consumer/position.ts';
import type { Position } from '../consumer/position.ts';

/** `topic` may be left out, and the number stand alone, where the consumer reads one topic. */
export type PartitionRef = number | { readonly topic?: string | undefined; readonly partition: number };

/** A batch or a record counts as handled, with all before it. An `offset` is that of the next record to handle. */
export type Committable =
  | ConsumedBatch
  | ConsumedRecord
  | { readonly topic?: string | undefined; readonly partition: number; readonly offset: number | null };

export let isFinishingBatch: (consumer: GroupConsumer) => boolean;

/**
 * A member of a group, as an async iterable of batches. It joins when it is iterated, or `ready` is called.
 *
 * A batch counts as finished when the loop asks for the next. So leaving the body by `break`, `return` or `throw`
 * commits every batch but the one in hand; to count that one too, call `close` or `commit` instead.
 */
export class GroupConsumer implements AsyncIterable<ConsumedBatch> {
  readonly #member: GroupMember;
  #iterated = false;

  static {
    isFinishingBatch = (consumer) => consumer.#member.finishingBatch;
  }

  constructor(
    cluster: Cluster,
    options: GroupConsumeOptions,
    onLeft: () => void = () => {},
    makeReadings?: MakeReadings,
  ) {
    this.#member = new GroupMember(cluster, options, onLeft, makeReadings);
  }

  /** The id that `groups describe` shows. */
  get member(): string {
    return this.#member.session.member;
  }

  /** Resolves once the member has joined, has its share of the partitions, and knows where each starts. */
  ready(): Promise<void> {
    return this.#member.ready();
  }

  /** The partitions that the member has now, each with how far the loop has got. `commit` takes the list. */
  assignment(): GroupPartition[] {
    return this.#member.describeAssignment();
  }

  /**
   * Resolves once the offsets are stored. Rejects with MEMBER_FENCED if a partition is no longer this member's;
   * the others are committed all the same.
   */
  async commit(what: Committable | readonly Committable[]): Promise<void> {
    const { committer, assignment, session } = this.#member;
    const accepted = new Map<OwnedPartition, number>();
    let refused: { topic: string; partition: number } | undefined;
    for (const item of [what].flat()) {
      if (typeof item !== 'object' || item === null) {
        throw invalid('What to commit', item, 'a batch, a record, a { topic, partition, offset } or a list of them');
      }
      const named = this.#resolve(item);
      const offset = offsetOf(item);
      if (offset === null) continue;
      const owned = assignment.get(named.topic, named.partition);
      if (owned && owned.state !== 'releasing' && owned.covers(offset)) accepted.set(owned, offset);
      else if (owned && owned.state !== 'releasing' && !assignment.hadBefore(named.topic, named.partition))
        throw notReached(named, offset);
      else refused ??= named;
    }
    for (const [owned, offset] of accepted) committer.queue(owned, offset);
    const lost = accepted.size > 0 ? await committer.flush() : undefined;
    refused ??= [...accepted.keys()].find((owned) => lost?.has(owned))?.grant;
    if (refused) throw fenced(session.membership.group, refused);
  }

  /** The next batch of that partition, or of each that the member has now, starts at the position. */
  seek(position: Position, partition?: PartitionRef): void {
    checkPosition('position', position);
    const chosen = partition === undefined ? this.#member.assignment.all : this.#owned([partition]);
    for (const owned of chosen) {
      owned.sought = position;
      owned.reader?.seek?.(position);
    }
    this.#member.committer.nudge();
  }

  /** Hands over nothing more of these partitions, or of any, until they are resumed. The member keeps them. */
  pause(partitions?: readonly PartitionRef[]): void {
    this.#setPaused(partitions, true);
  }

  resume(partitions?: readonly PartitionRef[]): void {
    this.#setPaused(partitions, false);
  }

  /** Ends the loop without an error, once the body has finished with its batch and that is committed. */
  close(): void {
    this.#member.stop(FINISHED);
  }

  /**
   * Commits what the loop has finished with and leaves now, without waiting for the body. Leaving the loop in any
   * way does this too. Rejects if that commit fails. A callback must not await it, since it waits for them.
   */
  leave(): Promise<void> {
    return this.#member.leave();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.leave();
  }

  [Symbol.asyncIterator](): AsyncIterator<ConsumedBatch, void> {
    if (this.#iterated) {
      const message =
        'This group consumer already has a reader, or had one. Call consumeGroup again for another member.';
      throw new LogtopicError('INVALID_ARGUMENT', message);
    }
    this.#iterated = true;
    const batches = this.#member.batches();
    return { next: () => batches.next(), return: () => this.leave().then(() => batches.return()) };
  }

  #setPaused(partitions: readonly PartitionRef[] | undefined, paused: boolean): void {
    const { assignment } = this.#member;
    if (!partitions) assignment.allPaused = paused;
    for (const owned of partitions ? this.#owned(partitions) : assignment.all) {
      owned.paused = partitions ? paused : undefined;
      assignment.applyPause(owned);
    }
  }

  /** A partition can go at any moment, so naming one that has gone is no mistake. */
  #owned(partitions: readonly PartitionRef[]): OwnedPartition[] {
    const { assignment } = this.#member;
    return partitions.flatMap((ref) => {
      const named = this.#resolve(ref);
      const owned = assignment.get(named.topic, named.partition);
      if (owned || assignment.hadBefore(named.topic, named.partition)) return owned ?? [];
      const message = `This member does not have ${named.topic}-${named.partition}. onAssigned tells it what it has.`;
      throw new LogtopicError('INVALID_ARGUMENT', message, { details: named });
    });
  }

  #resolve(ref: PartitionRef): { topic: string; partition: number } {
    const { topics } = this.#member.session.membership;
    const { topic = topics.length === 1 ? topics[0] : undefined, partition } =
      typeof ref === 'object' ? ref : { topic: undefined, partition: ref };
    if (topic === undefined || !topics.includes(topic)) throw invalid('topic', topic, `one of ${topics.join(', ')}`);
    return { topic, partition: wholeNumber('partition', partition, 0) };
  }
}

function offsetOf(item: Committable): number | null {
  if (item instanceof ConsumedBatch) return item.nextOffset;
  if (item instanceof ConsumedRecord) return item.offset + 1;
  return item.offset === null ? null : wholeNumber('offset', item.offset, 0);
}

function notReached(named: { topic: string; partition: number }, offset: number): LogtopicError {
  return new LogtopicError(
    'INVALID_ARGUMENT',
    `Cannot commit offset ${offset} of ${named.topic}-${named.partition}: this member has not been there. ` +
      'Commit the offset after the last record handled; to move the group, seek or use "logtopic groups reset".',
    { details: { ...named, offset } },
  );
}
