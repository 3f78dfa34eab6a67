/**
 * One of Kafka's clients as a member of a native group. The group decides who owns what; this tells the member, and
 * gives up for it what it has let go of. An owner's `sequence` is the epoch in which the member was told, or 0.
 */
import type { ClassicFault } from '../../../../protocol/messages/kafka.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { groupBy } from '../../../../util/collections.ts';
import type { Group } from '../group.ts';
import type { NativeMember } from '../native/native-group.ts';
import type { Position } from '../offsets/positions.ts';

export type Assignment = NonNullable<Reply<'consumerHeartbeat'>['assignment']>;

export function ownedBy({ positions }: Group, member: string): Position[] {
  return [...positions].filter(({ record }) => record.owner?.member === member);
}

export function toAssignment(positions: readonly Position[]): Assignment {
  return Array.from(
    groupBy(positions, ({ topicId }) => topicId),
    ([topicId, all]) => ({
      topic: all[0]!.record.topic,
      topicId,
      partitions: all.map(({ partition }) => partition).sort((a, b) => a - b),
    }),
  );
}

/**
 * Takes the member one step towards its target, and gives whether it has yet to give something up. As in Kafka, it gains
 * nothing, and keeps its epoch, until it has. `owned` is what it says that it has, if it says.
 */
export function reconcile(
  group: Group,
  member: NativeMember,
  owned: Request<'consumerHeartbeat'>['owned'],
  rejoins: boolean,
): boolean {
  const held =
    owned && new Set(owned.flatMap(({ topicId, partitions }) => partitions.map((one) => `${one}/${topicId}`)));
  let [revoking, released] = [false, false];
  for (const { topicId, partition, record } of ownedBy(group, member.id)) {
    const { topic, owner } = record;
    if (!owner!.revoking) continue;
    const told = owner!.sequence > 0;
    if (told && !rejoins && (held?.has(`${partition}/${topicId}`) ?? true)) revoking = true;
    else {
      group.native.commit(member.id, owner!.sequence, {
        topic,
        topicId,
        partition,
        generation: owner!.generation,
        release: true,
      });
      released ||= told;
    }
  }
  if (revoking) return true;
  const untold = ownedBy(group, member.id).filter(({ record }) => record.owner!.sequence === 0);
  if (!rejoins && !released && untold.length === 0) return false;
  const consumer = member.record.consumer!;
  const epoch = epochOf(group) + 1;
  // First, so that no prefix of the log has a partition in an epoch that its member never had.
  group.native.amend(member, { ...member.record, consumer: { ...consumer, epoch, previousEpoch: consumer.epoch } });
  for (const position of untold)
    group.positions.update(position, { owner: { ...position.record.owner!, sequence: epoch } });
  return false;
}

export function epochOf({ native }: Group): number {
  return Math.max(0, ...[...native.members.values()].map(({ record }) => record.consumer?.epoch ?? 0));
}

/** A commit from an earlier epoch still counts for partitions that the member had by then, and still has. */
export function refuseConsumerCommit(
  group: Group,
  { member, generation, offsets }: Request<'classicCommit'>,
): ClassicFault | undefined {
  const consumer = group.native.members.get(member)?.record.consumer;
  if (!consumer) return 'UNKNOWN_MEMBER_ID';
  if (generation > consumer.epoch || consumer.away) return 'STALE_MEMBER_EPOCH';
  if (generation === consumer.epoch) return undefined;
  const had = ownedBy(group, member).filter(
    ({ record: { owner } }) => owner!.sequence > 0 && owner!.sequence <= generation,
  );
  const keys = new Set(had.map(({ partition, record }) => `${partition}/${record.topic}`));
  return offsets.every(({ topic, partition }) => keys.has(`${partition}/${topic}`)) ? undefined : 'STALE_MEMBER_EPOCH';
}
