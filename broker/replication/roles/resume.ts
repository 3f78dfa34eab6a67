/**
 * A restarted leader normally takes a new epoch, which needs the store. While that is away it may go on in the epoch
 * that it led, if it can show that it still has all that it ever wrote in it.
 */
import type { Standing } from '../../../protocol/messages/peer.ts';
import type { RestartCache } from '../../system/restart-cache.ts';
import type { ReplicaState } from '../rules/replica-state.ts';
import { isMember, isUsable } from '../rules/statuses.ts';

/** What a leader leaves for its next process. A failed write or sync, or the start of a hand-over, withdraws it. */
export interface EpochNote {
  readonly epoch: number;
  readonly incarnation: string;
  readonly bootId: string;
  /** Every broker that was in the ISR, or proposed for it, in this epoch. A proposal may land after its process. */
  readonly voters: readonly number[];
  /** Every broker that fetched in this epoch. Each is aligned again before the log grows. */
  readonly followers: readonly number[];
}

export interface Restarted {
  readonly broker: number;
  readonly bootId: string;
  readonly state: ReplicaState;
  readonly endOffset: number;
}

export function mayResume(note: EpochNote, self: Restarted, answers: readonly Standing[]): boolean {
  const { broker, state } = self;
  const { status, incarnation } = state;
  const sameReplica = note.bootId === self.bootId && note.incarnation === incarnation;
  const stillLeads =
    isUsable(status, state) &&
    status.epoch === note.epoch &&
    status.leader === broker &&
    isMember(status, { broker, incarnation });
  const wasOpen = state.history.at(-1)?.epoch === note.epoch;
  const knowsMore = ({ promisedEpoch, matchedEpoch, endOffset }: Standing): boolean =>
    promisedEpoch > note.epoch || (matchedEpoch === note.epoch && endOffset > self.endOffset);
  return sameReplica && stillLeads && wasOpen && !answers.some(knowsMore);
}

/** Keeps one partition's note in the restart cache. Each change is stored before the leader acts on it. */
export class EpochNotes {
  readonly #cache: RestartCache;
  readonly #name: string;
  #note: EpochNote | undefined;

  constructor(cache: RestartCache, name: string) {
    this.#cache = cache;
    this.#name = name;
    this.#note = cache.get('epochs', name) as EpochNote | undefined;
  }

  get current(): EpochNote | undefined {
    return this.#note;
  }

  begin(note: EpochNote): void {
    this.#store(note);
  }

  add(kind: 'voters' | 'followers', broker: number): void {
    const note = this.#note;
    if (note && !note[kind].includes(broker)) this.#store({ ...note, [kind]: [...note[kind], broker] });
  }

  /** A replica that a move has taken away will never answer again, and no write that names it can still land. */
  keepOnly(brokers: readonly number[]): void {
    const note = this.#note;
    const kept = (broker: number): boolean => brokers.includes(broker);
    if (!note || (note.voters.every(kept) && note.followers.every(kept))) return;
    this.#store({ ...note, voters: note.voters.filter(kept), followers: note.followers.filter(kept) });
  }

  withdraw(): void {
    if (this.#note) this.#store(undefined);
  }

  #store(note: EpochNote | undefined): void {
    this.#cache.set('epochs', this.#name, note);
    this.#note = note;
  }
}
