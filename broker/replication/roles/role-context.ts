import type { Standing } from '../../../protocol/messages/peer.ts';
import type { PartitionSpec, PartitionStatus } from '../../store/store.ts';
import type { Context } from '../context.ts';
import type { Entry } from '../replica/entry.ts';
import type { LocalCopy } from '../replica/local-copy.ts';
import type { EpochNotes } from './resume.ts';

/** What a leader, a follower and an elector need of the replica that they act for. */
export interface RoleContext {
  readonly context: Context;
  readonly entry: Entry;
  readonly copy: LocalCopy;
  readonly notes: EpochNotes;
  /** The broker is stopping, so this replica takes on nothing new. */
  retiring(): boolean;
  /** Stores and acts on a status, if it is news. Resolves when that is done. */
  adopt(status: PartitionStatus): Promise<void>;
  /** Leads again in the epoch that the pod's last process led, if that is safe given the peers' answers. */
  resume(answers: readonly Standing[]): Promise<void>;
}

/** How a request to a peer names the partition and the asker. */
export function placeOf(
  { topic, topicId, partition }: PartitionSpec,
  from: number,
): { topic: string; topicId: string; partition: number; from: number } {
  return { topic, topicId, partition, from };
}
