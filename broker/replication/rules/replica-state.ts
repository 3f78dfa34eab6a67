import { historyShape, statusShape } from '../../../protocol/messages/peer.ts';
import { boolean, integer, matches, object, optional, text } from '../../../protocol/messages/shape.ts';
import type { Infer } from '../../../protocol/messages/shape.ts';
import { randomId } from '../../../util/random-id.ts';
import type { Log } from '../../log/log.ts';
import type { PartitionStatus } from '../../store/store.ts';
import type { History } from './epochs.ts';
import { inIsr } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

const stateShape = object({
  incarnation: text(64),
  /** The claim that the directory was on. A volume restored from a snapshot has another. */
  volumeId: text(1_000),
  /** Set while it may have confirmed records that are only in this boot's page cache. A clean stop clears it. */
  unsyncedInBoot: optional(text(1_000)),
  promisedEpoch: integer(),
  /** The last status that it acted on. */
  status: optional(statusShape),
  history: historyShape,
  /** These two are as in a survey's answer, and end when the replica is next in sync. */
  blank: boolean,
  lossy: boolean,
  /** It may be from an earlier time, and so may hold values whose tombstones the others have since dropped. */
  rolledBack: optional(boolean),
  /** Absent if it was made by release 0.1.0, which removed records on the word of its own clock. */
  expiresByMajority: optional(boolean),
  /** Set once records have been trimmed. A follower keeps its leader's. */
  trimmedOffset: optional(integer()),
});

/** What a replica stores beside its log, as JSON, before it acts on it. */
export type ReplicaState = Infer<typeof stateShape>;

export function parseState(stored: string | undefined): ReplicaState | undefined {
  try {
    const state: unknown = JSON.parse(stored ?? '');
    return matches(stateShape, state) ? state : undefined;
  } catch {
    return undefined;
  }
}

export const newIncarnation = randomId;

/** For a new directory, or one whose state is lost; `history` then comes from its batches. */
export function firstState(incarnation: string, volumeId: string, history: History): ReplicaState {
  const promisedEpoch = history.at(-1)?.epoch ?? 0;
  const blank = history.length === 0;
  return { incarnation, volumeId, promisedEpoch, history, blank, lossy: !blank, expiresByMajority: true };
}

interface Restart {
  readonly volumeId: string;
  readonly bootId: string;
  readonly tail: Log['tail'];
  readonly hasPeers: boolean;
  /** The log is being opened again after a failed write or sync. */
  readonly afterFailure: boolean;
}

/** Why the replica may lack something that it confirmed, if it may, and what it stores with its new incarnation. */
export function doubtAtRestart(
  state: ReplicaState,
  { volumeId, bootId, tail, hasPeers, afterFailure }: Restart,
): { reason: string; change: Partial<ReplicaState> } | undefined {
  const moved = state.volumeId !== volumeId;
  const change = { volumeId, lossy: true, unsyncedInBoot: undefined, rolledBack: state.rolledBack || moved };
  if (moved) return { reason: 'it is on another volume', change };
  if (tail === 'damaged') return { reason: 'synced records are missing from its end', change };
  if (state.unsyncedInBoot !== undefined && (state.unsyncedInBoot !== bootId || afterFailure)) {
    return { reason: 'records that were not yet synced may be gone', change };
  }
  // A torn write looks the same as damage to the last synced batches, so let a peer settle it.
  if (tail === 'cut' && hasPeers) return { reason: 'its end was truncated', change: { ...change, lossy: state.lossy } };
  return undefined;
}

/** A replica that is in the ISR again has all that is committed, whatever it lacked before. */
export function afterAdopting(status: PartitionStatus, self: ReplicaId): Partial<ReplicaState> {
  const cleared = inIsr(status, self) && { blank: false, lossy: false, rolledBack: undefined };
  return { status, promisedEpoch: status.epoch, ...cleared };
}
