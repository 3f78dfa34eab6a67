import { LogtopicError } from '../../protocol/errors.ts';
import type { GroupGrant } from '../../protocol/messages/group.ts';
import { partitionKey } from '../consumer/fetcher.ts';
import type { Reading } from '../consumer/fetcher.ts';
import type { Position } from '../consumer/position.ts';

export interface GroupPartition {
  readonly topic: string;
  readonly partition: number;
  /** The offset after all that the loop has finished with. Null while the group has no offset in the partition. */
  readonly offset: number | null;
}

/** One spell of owning one partition. */
export class OwnedPartition {
  readonly grant: GroupGrant;
  readonly key: string;
  /** Aborts when reading must stop. */
  readonly reading = new AbortController();
  /** `revoking` waits for the loop's body and the callback; `releasing` for the coordinator. */
  state: 'held' | 'revoking' | 'releasing' | 'gone' = 'held';
  /** Whether the application has heard that it got the partition, and not yet that it went. */
  announced = false;
  reader: Reading | undefined;
  /** A seek that came before the reader. */
  sought: Position | undefined;
  paused: boolean | undefined;
  /** Whether the loop's body has one of its batches, or was left in the middle of one. */
  inHand = false;
  /** `finished`, as automatic commits last saw it. They leave a manual commit alone until that moves. */
  collected: number | null;
  #finished: number | null;
  #lowest: number;
  #highest: number;

  constructor(grant: GroupGrant) {
    this.grant = grant;
    this.key = partitionKey(grant.topic, grant.partition);
    this.collected = this.#finished = grant.offset;
    this.#lowest = grant.offset ?? Infinity;
    this.#highest = grant.offset ?? -Infinity;
  }

  /** The offset after all that the loop has finished with, or has sought past. */
  get finished(): number | null {
    const position = this.inHand ? undefined : this.reader?.position;
    if (position !== undefined) this.finishAt(position);
    return this.#finished;
  }

  finishAt(offset: number): void {
    this.#finished = offset;
    this.#reach(offset);
  }

  hand({ firstOffset, nextOffset }: { firstOffset: number; nextOffset: number }): void {
    this.inHand = true;
    this.finishAt(firstOffset);
    this.#reach(nextOffset);
  }

  /** Whether the application has been at this offset since the member got the partition. */
  covers(offset: number): boolean {
    return offset === this.finished || (offset >= this.#lowest && offset <= this.#highest);
  }

  describe(): GroupPartition {
    return { topic: this.grant.topic, partition: this.grant.partition, offset: this.finished };
  }

  #reach(offset: number): void {
    this.#lowest = Math.min(this.#lowest, offset);
    this.#highest = Math.max(this.#highest, offset);
  }
}

export function fenced(group: string, { topic, partition }: { topic: string; partition: number }): LogtopicError {
  return new LogtopicError(
    'MEMBER_FENCED',
    `Cannot commit ${topic}-${partition}: group ${JSON.stringify(group)} has taken it from this member, and will read ` +
      'it again from the last commit. It is safe to carry on. If this happens often, raise sessionTimeoutMs.',
    { details: { group, topic, partition } },
  );
}
