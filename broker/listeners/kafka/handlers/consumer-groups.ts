import { randomUUID } from 'node:crypto';
import { hasCode } from '../../../../protocol/errors.ts';
import type { KafkaResponse } from '../codec/apis.ts';
import { Code, explain, GROUP_ERRORS } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';
import { tidy } from './membership.ts';

type Described = NonNullable<KafkaResponse<'consumerGroupDescribe'>['groups']>[number];

/** Groups with `group.protocol=consumer`. The coordinator makes every decision. */
export const consumerGroupHandlers: KafkaHandlers<'consumerGroupHeartbeat' | 'consumerGroupDescribe'> = {
  async consumerGroupHeartbeat(request, { clientId, version }, peer) {
    const { group, epoch, rebalanceTimeoutMs, topics } = request;
    // From version 1 on, members make up their own ids.
    const member = request.member === '' && version === 0 && epoch === 0 ? randomUUID() : request.member;
    if (member === '' || (epoch === 0 && (rebalanceTimeoutMs < 0 || (topics === null && request.regex === null)))) {
      return {
        error: Code.INVALID_REQUEST,
        message: 'A member joins with its id, its rebalance timeout and what it subscribes to.',
      };
    }
    try {
      const { fault, assignment, ...reply } = await peer.ask('consumerHeartbeat', {
        ...{ group, member, epoch, clientId: tidy(clientId), host: peer.host },
        instance: request.instance ?? undefined,
        rack: request.rack ?? undefined,
        rebalanceTimeoutMs: rebalanceTimeoutMs < 0 ? undefined : rebalanceTimeoutMs,
        topics: topics ?? undefined,
        regex: request.regex ?? undefined,
        assignor: request.assignor ?? undefined,
        owned: request.owned ?? undefined,
      });
      return fault
        ? { error: Code[fault], message: reply.message }
        : { ...reply, member, assignment: assignment && { topics: assignment } };
    } catch (cause) {
      const onTopic = hasCode(cause, 'FORBIDDEN') && topics?.includes(String(cause.details.topic));
      return { ...explain(cause, GROUP_ERRORS), ...(onTopic && { error: Code.TOPIC_AUTHORIZATION_FAILED }) };
    }
  },

  consumerGroupDescribe: async ({ groups }, _header, peer) => ({
    groups: await inTurn([...new Set(groups)], async (group) => ({
      group,
      ...(await describe(peer, group).catch((cause: unknown) => explain(cause, GROUP_ERRORS))),
    })),
  }),
};

async function describe(peer: Peer, group: string): Promise<Described> {
  const { members, ...summary } = await peer.ask('consumerDescribe', { group });
  return {
    ...summary,
    assignmentEpoch: summary.epoch,
    members: members.map(({ assignment, target, ...member }) => ({
      ...member,
      assignment: { topics: assignment },
      target: { topics: target },
    })),
  };
}
