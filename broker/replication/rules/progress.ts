import type { Request } from '../../../protocol/messages/operations.ts';
import type { PartitionStatus } from '../../store/store.ts';
import type { EpochNote } from './election/resume.ts';
import { inIsr } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

/** What is known of another broker's health. Times are by `Clock.elapsed`. */
export interface Liveness {
  /** When anything last came from it, on either side's connection. */
  readonly heardAt: number;
  /** When the attempt began that its host refused, unless one has succeeded since. */
  readonly refusedAt: number | undefined;
}

/** The leader's own position at one moment, against which its followers are judged. */
export interface LeaderView {
  readonly now: number;
  readonly status: PartitionStatus;
  /** A change of the ISR that was sent, and whose fate is not known yet. */
  readonly proposed: PartitionStatus | undefined;
  /** Who else must be waited for in an epoch that an earlier process opened. */
  readonly resumed: Pick<EpochNote, 'voters' | 'followers'> | undefined;
  readonly open: boolean;
  /** Whether records count only once they are synced. */
  readonly sync: boolean;
  readonly epochStart: number;
  readonly writtenOffset: number;
  /** How far the leader's own log counts. */
  readonly confirmedOffset: number;
  readonly highWatermark: number;
  /** Absent unless records have been trimmed. */
  readonly trimmedOffset?: number | undefined;
  readonly timeoutMs: number;
  readonly peers: { get(broker: number): Liveness };
}

interface Due {
  readonly offset: number;
  readonly revision: number;
}

interface FollowerProgress extends ReplicaId {
  last: Request<'replicate'>;
  /** When it last asked, or was last answered. */
  activeAt: number;
  /** Its requests that are waiting here. */
  polls: number;
  /** The leader's end when it was last answered. */
  offeredOffset: number;
  /** What it has had to confirm since when. */
  owes: (Due & { readonly since: number }) | undefined;
  /** Until then, commits wait for it although it is not in the ISR, so that steady writes cannot keep it out. */
  awaitedUntil: number;
  left: boolean;
}

/** What a leader knows of its followers: how far each has come, and which have stopped. */
export class Progress {
  readonly #followers = new Map<number, FollowerProgress>();
  readonly followers: ReadonlyMap<number, Readonly<FollowerProgress>> = this.#followers;
  readonly #since: number;

  constructor(now: number) {
    this.#since = now;
  }

  asked(request: Request<'replicate'>, view: LeaderView): void {
    const { from: broker, incarnation } = request;
    let follower = this.#followers.get(broker);
    if (follower?.incarnation !== incarnation) {
      const unknown = { activeAt: view.now, offeredOffset: Infinity, owes: undefined, awaitedUntil: 0, left: false };
      follower = { broker, incarnation, last: request, polls: follower?.polls ?? 0, ...unknown };
      this.#followers.set(broker, follower);
    }
    follower.last = request;
    follower.activeAt = view.now;
    follower.polls++;
    if (request.joinable) follower.left = false;
    if (request.joinable && request.offset >= follower.offeredOffset && !inIsr(view.status, follower)) {
      follower.awaitedUntil = view.now + view.timeoutMs / 10;
    }
    if (follower.owes && hasConfirmed(follower, follower.owes, view)) follower.owes = undefined;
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
  tick(view: LeaderView): void {
    const due = { offset: view.writtenOffset, revision: view.status.revision, since: view.now };
    for (const follower of this.#followers.values()) {
      if (!follower.owes && !hasConfirmed(follower, due, view)) follower.owes = due;
    }
  }

  /** Whether the broker is in the ISR, and waits here for more, having confirmed and been told all that there is. */
  isWaiting(broker: number, view: LeaderView): boolean {
    const follower = this.#followers.get(broker);
    if (!follower || follower.polls === 0 || follower.owes || !inIsr(view.status, follower)) return false;
    return follower.last.highWatermark === view.writtenOffset && !follower.last.full && !follower.last.damaged;
  }

  /** Gives `undefined` unless this very incarnation has asked. */
  of({ broker, incarnation }: ReplicaId): FollowerProgress | undefined {
    const follower = this.#followers.get(broker);
    return follower?.incarnation === incarnation ? follower : undefined;
  }

  lastRequest(broker: number): Request<'replicate'> | undefined {
    return this.#followers.get(broker)?.last;
  }

  /** Whether the replica has stopped confirming, or is gone. The leader never lags. */
  lags({ broker, incarnation }: ReplicaId, { now, status, timeoutMs, peers }: LeaderView): boolean {
    if (broker === status.leader) return false;
    const peer = peers.get(broker);
    const follower = this.#followers.get(broker);
    if (!follower) return peer.refusedAt !== undefined || now - this.#since > timeoutMs;
    if (follower.incarnation !== incarnation || follower.left) return true;
    if (follower.polls === 0 && peer.refusedAt !== undefined) return true;
    const heardAt = follower.polls > 0 ? Math.max(peer.heardAt, follower.activeAt) : follower.activeAt;
    return now - Math.min(heardAt, follower.owes?.since ?? now) > timeoutMs;
  }
}

export function confirmedOffset({ last }: FollowerProgress, view: LeaderView): number {
  return view.sync ? last.syncedOffset : last.offset;
}

export function hasConfirmed(follower: FollowerProgress, due: Due, view: LeaderView): boolean {
  const { matched, revision } = follower.last;
  return (matched || !view.open) && revision >= due.revision && confirmedOffset(follower, view) >= due.offset;
}

/** One of release 0.1.0 does not say, and is not waited for. */
export function knowsTrim({ trimmedOffset }: Request<'replicate'>, leaders = 0): boolean {
  return (trimmedOffset ?? leaders) === leaders;
}
