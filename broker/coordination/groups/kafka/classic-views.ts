import type { Reply } from '../../../../protocol/messages/operations.ts';
import { groupBy } from '../../../../util/collections.ts';
import type { Group } from '../group.ts';
import { hasConsumers, stateOf } from './consumer-views.ts';

type Description = Reply<'classicDescribe'>;

export function listGroups(groups: Iterable<Group>): Reply<'classicList'> {
  return { groups: Array.from(groups, (group) => ({ group: group.name, ...listingOf(group) })) };
}

export function describeGroup(group: Group): Description {
  return { ...summarize(group), members: [...nativeMembers(group), ...classicMembers(group)] };
}

function listingOf(group: Group): Omit<Reply<'classicList'>['groups'][number], 'group'> {
  if (!hasConsumers(group)) return { ...summarize(group), type: 'classic' };
  return { type: 'consumer', state: stateOf(group), protocolType: 'consumer' };
}

/** How Kafka's tools see a group of either kind. */
function summarize({ native, classic, record }: Group): Omit<Description, 'members'> {
  if (native.members.size > 0) return { state: 'Stable', protocolType: 'consumer', protocol: 'logtopic' };
  const { state = 'Empty', protocol = '', protocolType = '' } = classic?.record ?? {};
  return {
    state,
    protocolType: record.kind === 'kafka' && !record.consumer ? protocolType : 'consumer',
    protocol: state === 'Stable' ? protocol : '',
  };
}

function nativeMembers({ native }: Group): Description['members'] {
  return [...native.members].map(([member, { record }]) => {
    const byTopic = groupBy(native.grants(member), ({ topic }) => topic);
    const owns = [...byTopic].map(([topic, grants]) => ({ topic, partitions: grants.map((grant) => grant.partition) }));
    const { clientId = 'logtopic', host = '' } = record.consumer ?? {};
    return { member, instance: record.name, clientId, host, topics: record.topics, owns };
  });
}

/** Assignments mean something only while the group is stable. */
export function classicMembers({ classic }: Group): Description['members'] {
  const stable = classic?.record.state === 'Stable';
  return [...(classic?.members ?? [])].map(([member, { record }]) => {
    const { instance, clientId, host, topics, protocols, assigned } = record;
    const metadata = protocols.find(({ name }) => stable && name === classic.record.protocol)?.metadata ?? '';
    const { assignment = '', owns = [] } = (stable && assigned) || {};
    return { member, instance, clientId, host, topics, owns, metadata, assignment };
  });
}
