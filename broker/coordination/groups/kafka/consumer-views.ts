import type { Reply } from '../../../../protocol/messages/operations.ts';
import { groupBy } from '../../../../util/collections.ts';
import { groupError } from '../context.ts';
import type { Group } from '../group.ts';
import { epochOf, toAssignment } from './consumer-member.ts';

type Description = Reply<'consumerDescribe'>;

/** Whether Kafka's tools are to see it as a group with `group.protocol=consumer`. */
export function hasConsumers({ native, record }: Group): boolean {
  if (native.members.size === 0) return record.kind === 'kafka' && record.consumer === true;
  return [...native.members.values()].some((member) => member.record.consumer);
}

export function stateOf({ native, positions }: Group): Description['state'] {
  if (native.members.size === 0) return 'Empty';
  const moving = [...positions].some(
    ({ record: { owner } }) =>
      owner && (owner.revoking || (owner.sequence === 0 && native.members.get(owner.member)?.record.consumer)),
  );
  return moving ? 'Reconciling' : 'Stable';
}

export function describeConsumers(group: Group): Description {
  const { name, native, positions } = group;
  // Kafka's clients then ask about it as a classic group.
  if (!hasConsumers(group))
    throw groupError('UNKNOWN_GROUP', name, `Group ${JSON.stringify(name)} is not a consumer group.`);
  const owned = groupBy(positions, ({ record }) => record.owner?.member);
  const targets = groupBy(
    positions,
    ({ target, record: { owner } }) => target ?? (owner?.revoking ? undefined : owner?.member),
  );
  const members = [...native.members.values()].map(({ id, record: { name: instance, topics, consumer } }) => {
    const { epoch = 0, clientId = 'logtopic', host = '', rack, regex, named, away } = consumer ?? {};
    const [assignment, target] = [toAssignment(owned.get(id) ?? []), toAssignment(targets.get(id) ?? [])];
    return {
      member: id,
      instance,
      rack,
      epoch: away ? -2 : epoch,
      clientId,
      host,
      topics: topics.slice(0, named),
      regex,
      assignment,
      target,
    };
  });
  return { state: stateOf(group), epoch: epochOf(group), assignor: native.assignor, members };
}
