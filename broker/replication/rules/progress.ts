import type { Request } from '../../../protocol/messages/operations.ts';
import type { PartitionStatus } from '../../store/store.ts';
import type { Liveness } from '../peers/peers.ts';
import type { EpochNote } from '../roles/resume.ts';
import { isMember } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

/** The leader's own position, against which its followers are judged. */
export interface LeaderView {
  readonly broker: number;
  readonly status: PartitionStatus;
  /** A change of the set that was sent, and whose fate is not known yet. */
  readonly proposed: PartitionStatus | undefined;
  /** Who else must be waited for in an epoch that an earlier process opened. */
  readonly resumed: Pick<EpochNote, 'voters' | 'followers'> | undefined;
  readonly open: boolean;
  /** Whether records count only once they are synced. */
  readonly sync: boolean;
  readonly epochStart: number;
  readonly writtenOffset: number;
  /** How far the leader's own copy counts. */
  readonly confirmedOffset: number;
  readonly highWatermark: number;
  readonly timeoutMs: number;
}

interface Follower {
  last: Request<'replicate'>;
  /** When it last asked, or was last answered. */
  activeAt: number;
  /** Its requests that are waiting here. */
  polls: number;
  /** The leader's end when it was last answered. */
  offeredOffset: number;
  /** What it has had to confirm since when. */
  owes: { readonly offset: number; readonly revision: number; readonly since: number } | undefined;
  /** Until then, commits wait for it although it is no member, so that steady writes cannot keep it out. */
  courtedUntil: number;
  left: boolean;
}

/** What a leader knows of its followers, and what follows from that. No I/O and no clock. */
export class Progress {
  readonly #followers = new Map<number, Follower>();
  readonly #since: number;

  constructor(now: number) {
    this.#since = now;
  }

  asked(request: Request<'replicate'>, view: LeaderView, now: number): void {
    let follower = this.#followers.get(request.from);
    if (follower?.last.incarnation !== request.incarnation) {
      const polls = follower?.polls ?? 0;
      follower = {
        last: request,
        activeAt: now,
        polls,
        offeredOffset: Infinity,
        owes: undefined,
        courtedUntil: 0,
        left: false,
      };
      this.#followers.set(request.from, follower);
    }
    follower.last = request;
    follower.activeAt = now;
    follower.polls++;
    if (request.joinable) follower.left = false;
    if (request.joinable && request.offset >= follower.offeredOffset && !isMember(view.status, copyOf(follower))) {
      follower.courtedUntil = now + view.timeoutMs / 10;
    }
    if (follower.owes && this.#has(follower, follower.owes, view)) follower.owes = undefined;
  }

  answered(broker: number, writtenOffset: number, now: number): void {
    const follower = this.#followers.get(broker)!;
    follower.polls--;
    follower.activeAt = now;
    follower.offeredOffset = writtenOffset;
  }

  leave(broker: number): void {
    const follower = this.#followers.get(broker);
    if (follower) follower.left = true;
  }

  /** Starts the clock on each follower that is behind. */
  tick(view: LeaderView, now: number): void {
    const due = { offset: view.writtenOffset, revision: view.status.revision, since: now };
    for (const follower of this.#followers.values()) {
      if (!follower.owes && !this.#has(follower, due, view)) follower.owes = due;
    }
  }

  /** Whether enough copies have stored this epoch's status that no other leader can have, or get, the epoch. */
  mayOpen(view: LeaderView): boolean {
    const answered = (member: ReplicaId): boolean => member.broker === view.broker || this.#of(member) !== undefined;
    const { inSync, minInSync } = view.status;
    const aligned = !view.resumed || this.#outsiders(view).every(answered);
    return inSync.length >= minInSync && inSync.every(answered) && aligned;
  }

  /** The offset below which everything is committed, or `undefined` while nothing can be. */
  committed(view: LeaderView, now: number): number | undefined {
    const { status } = view;
    if (!view.open || status.inSync.length < status.minInSync) return undefined;
    const voters = view.proposed || view.resumed ? [...status.inSync, ...this.#outsiders(view)] : status.inSync;
    let offset = view.confirmedOffset;
    for (const member of voters) {
      if (member.broker === view.broker) continue;
      const follower = this.#of(member);
      // Members that know the set can tell if the store later goes back to an older one.
      if (!follower?.last.matched || follower.last.revision < status.revision) return undefined;
      offset = Math.min(offset, confirmed(follower, view));
    }
    for (const follower of this.#followers.values()) {
      if (follower.courtedUntil > now) offset = Math.min(offset, confirmed(follower, view));
    }
    return offset >= view.epochStart ? offset : undefined;
  }

  /** Members that have stopped confirming, or are gone. */
  lagging(view: LeaderView, now: number, liveness: (broker: number) => Liveness): ReplicaId[] {
    return view.status.inSync.filter(
      (member) => member.broker !== view.broker && this.#lags(member, view, now, liveness(member.broker)),
    );
  }

  /** Whether commits wait for a replica that may be in the ISR, and that has stopped confirming. */
  awaitsOutsider(view: LeaderView, now: number, liveness: (broker: number) => Liveness): boolean {
    return this.#outsiders(view).some(
      (copy) => copy.broker !== view.broker && this.#lags(copy, view, now, liveness(copy.broker)),
    );
  }

  /** Followers that may join the set now. */
  caughtUp(view: LeaderView, now: number, liveness: (broker: number) => Liveness): ReplicaId[] {
    // A new leader's high watermark may be behind what its predecessor committed; the epoch's start is not.
    const due = { offset: Math.max(view.highWatermark, view.epochStart), revision: view.status.revision };
    const copies: ReplicaId[] = [];
    for (const [broker, follower] of this.#followers) {
      const copy = copyOf(follower);
      if (isMember(view.status, copy) || !follower.last.joinable || !this.#has(follower, due, view)) continue;
      if (!this.#lags(copy, view, now, liveness(broker))) copies.push(copy);
    }
    return copies;
  }

  isFollowing(copy: ReplicaId): boolean {
    return this.#of(copy) !== undefined;
  }

  isDamaged(broker: number): boolean {
    return this.#followers.get(broker)?.last.damaged ?? false;
  }

  /** Unknown for a follower that has not asked yet, or does not say. */
  isFull(broker: number): boolean | undefined {
    return this.#followers.get(broker)?.last.full;
  }

  cleanedOffset(broker: number): number {
    return this.#followers.get(broker)?.last.cleanedOffset ?? 0;
  }

  /** A write that timed out, or outlived its process, can still land, and so decide who may lead next. */
  #outsiders({ proposed, resumed, open }: LeaderView): readonly ReplicaId[] {
    if (!resumed) return proposed?.inSync ?? [];
    // Whichever incarnation a broker has now, an earlier one can no longer be elected.
    return [...resumed.voters, ...(open ? [] : resumed.followers)].map((broker) => ({
      broker,
      incarnation: this.#followers.get(broker)?.last.incarnation ?? '',
    }));
  }

  #of(copy: ReplicaId): Follower | undefined {
    const follower = this.#followers.get(copy.broker);
    return follower?.last.incarnation === copy.incarnation ? follower : undefined;
  }

  #has(follower: Follower, due: { offset: number; revision: number }, view: LeaderView): boolean {
    const { matched, revision } = follower.last;
    return (matched || !view.open) && revision >= due.revision && confirmed(follower, view) >= due.offset;
  }

  #lags(copy: ReplicaId, view: LeaderView, now: number, peer: Liveness): boolean {
    const follower = this.#followers.get(copy.broker);
    if (!follower) return peer.refusedAt !== undefined || now - this.#since > view.timeoutMs;
    if (follower.last.incarnation !== copy.incarnation || follower.left) return true;
    if (follower.polls === 0 && peer.refusedAt !== undefined) return true;
    const heardAt = follower.polls > 0 ? Math.max(peer.heardAt, follower.activeAt) : follower.activeAt;
    return now - Math.min(heardAt, follower.owes?.since ?? now) > view.timeoutMs;
  }
}

function confirmed({ last }: Follower, view: LeaderView): number {
  return view.sync ? last.syncedOffset : last.offset;
}

function copyOf({ last }: Follower): ReplicaId {
  return { broker: last.from, incarnation: last.incarnation };
}
