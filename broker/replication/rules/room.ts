/** What a leader decides from which replicas' volumes take the partition's records. */
import type { Successor } from '../../partition/leadership.ts';

/**
 * The in-sync replicas that a full leader should hand over to. There are none unless writes could go on without the
 * full ones, so leadership stays where it is when all are full.
 */
export function successorsWithRoom(successors: readonly Successor[], minInSync: number): Successor[] {
  if (successors.filter(({ full }) => full !== true).length < minInSync) return [];
  return successors.filter(({ full, intact }) => full === false && intact);
}

/** Whether a write could not commit for want of room on followers. It is then refused before it is appended. */
export function followersLackRoom(full: readonly number[], working: readonly number[], minInSync: number): boolean {
  return full.length > 0 && working.filter((broker) => !full.includes(broker)).length < minInSync;
}
