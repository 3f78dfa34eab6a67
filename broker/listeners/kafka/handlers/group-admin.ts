import { hasCode, messageOf } from '../../../../protocol/errors.ts';
import type { KafkaResponse } from '../codec/apis.ts';
import { encodeAssignment, encodeSubscription } from '../codec/consumer-protocol.ts';
import { Code, GROUP_ERRORS, translate } from '../codec/errors.ts';
import { fromBase64 } from './membership.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

type Described = NonNullable<KafkaResponse<'describeGroups'>['groups']>[number];

const passes = (filter: readonly string[], value: string): boolean =>
  filter.length === 0 || filter.some((wanted) => wanted.toLowerCase() === value.toLowerCase());

/** Groups of either kind, for Kafka's tools. */
export const groupAdminHandlers: KafkaHandlers<'listGroups' | 'describeGroups' | 'deleteGroups'> = {
  async listGroups({ states, types }, _header, peer) {
    try {
      const { groups } = await peer.ask('classicList', {});
      const few = (filter: readonly string[]): string[] => [...new Set(filter)].slice(0, 100);
      const [inStates, ofTypes] = [few(states), few(types)];
      return { groups: groups.filter(({ state, type }) => passes(inStates, state) && passes(ofTypes, type)) };
    } catch (cause) {
      // Tools ask every broker for the groups that it coordinates, and that they may see.
      return hasCode(cause, 'NOT_LEADER', 'FORBIDDEN') ? {} : { error: translate(cause, GROUP_ERRORS) };
    }
  },

  describeGroups: async ({ groups }, { version }, peer) => ({
    groups: await inTurn([...new Set(groups)], async (group) => ({ group, ...(await describe(peer, group, version)) })),
  }),

  deleteGroups: async ({ groups }, _header, peer) => ({
    results: await inTurn([...new Set(groups)], async (group) => ({
      group,
      error: await peer.ask('groupDelete', { group }).then(
        () => Code.NONE,
        (cause: unknown) => translate(cause, GROUP_ERRORS),
      ),
    })),
  }),
};

async function describe(peer: Peer, group: string, version: number): Promise<Described> {
  try {
    const { members, ...summary } = await peer.ask('classicDescribe', { group });
    return {
      ...summary,
      members: members.map(({ metadata, assignment, topics, owns, ...member }) => ({
        ...member,
        metadata: metadata === undefined ? encodeSubscription(topics) : fromBase64(metadata),
        assignment: assignment === undefined ? encodeAssignment(owns) : fromBase64(assignment),
      })),
    };
  } catch (cause) {
    const failure = { error: translate(cause, GROUP_ERRORS), message: messageOf(cause) };
    if (!hasCode(cause, 'UNKNOWN_GROUP')) return failure;
    return { ...(version >= 6 && failure), state: 'Dead' };
  }
}
