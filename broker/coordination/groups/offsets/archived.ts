/** The groups' side of an archive: their offsets go into it, and come back with a restore. */
import { isRestoring } from '../../../../crds/partition.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import type { Partitions } from '../../../partition/leadership.ts';
import type { GroupContext } from '../context.ts';
import type { Registry } from '../registry.ts';

export function offsetsIn({ groups }: Registry, { topicId }: Request<'groupOffsets'>): Reply<'groupOffsets'> {
  const offsets = [...groups].flatMap(([group, { positions }]) =>
    [...positions].flatMap(({ partition, record: { offset }, ...at }) =>
      at.topicId === topicId && offset !== null ? [{ group, partition, offset }] : [],
    ),
  );
  return { offsets };
}

export function restoreOffsets(
  map: GroupContext['map'],
  registry: Registry,
  { offsets, topic, topicId, partition }: Request<'groupRestore'>,
): Reply<'groupRestore'> {
  const at = { topic, topicId, partition };
  const wanted = offsets.filter(
    ({ group }) => (registry.groups.get(group)?.positions.get(at)?.record.offset ?? null) === null,
  );
  map.requireRoom(2 * wanted.length, false);
  for (const { group, offset } of wanted) registry.revive(group).positions.move(at, offset);
  return {};
}

/** A member that joined now would find no offset, and start the topic over or skip it. */
export function requireRestored(partitions: Partitions, topics: readonly string[] = []): void {
  const topic = topics.find((name) => isRestoring(partitions.topic(name) ?? []));
  if (topic === undefined) return;
  throw new LogtopicError('LEADER_NOT_READY', `${topic} is being restored. Its groups can join once it is whole.`);
}
