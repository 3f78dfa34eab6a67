import { randomUUID } from 'node:crypto';
import type { ClassicFault } from '../../../../protocol/messages/kafka.ts';
import { MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS } from '../../../../protocol/messages/group.ts';
import { assignedPartitions, CONSUMER, subscribedTopics } from '../codec/consumer-protocol.ts';
import { Code, GROUP_ERRORS, translate } from '../codec/errors.ts';
import type { KafkaHandlers } from '../peer.ts';

const MAX_CLIENT_ID_LENGTH = 200;

export const codeOf = (fault: ClassicFault | null | undefined): number => (fault ? Code[fault] : Code.NONE);
export const fromBase64 = (text: string): Uint8Array => Buffer.from(text, 'base64');
const toBase64 = (bytes: Uint8Array): string =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('base64');

/** It becomes part of a member's id, which reaches terminals and logs. */
export function tidy(clientId: string): string {
  return clientId.slice(0, MAX_CLIENT_ID_LENGTH).replace(/[\p{Cc}\p{Cs}]/gu, '?');
}

/** How members of Kafka's classic protocol join, stay and leave. The coordinator makes every decision. */
export const membershipHandlers: KafkaHandlers<'joinGroup' | 'syncGroup' | 'heartbeat' | 'leaveGroup'> = {
  async joinGroup(request, header, peer) {
    const { group, member, instance, sessionTimeoutMs, rebalanceTimeoutMs, protocolType, protocols } = request;
    if (group === '') return { error: Code.INVALID_GROUP_ID, member };
    if (sessionTimeoutMs < MIN_SESSION_TIMEOUT_MS || sessionTimeoutMs > MAX_SESSION_TIMEOUT_MS) {
      return { error: Code.INVALID_SESSION_TIMEOUT, member };
    }
    const clientId = tidy(header.clientId);
    const topics = protocolType === CONSUMER ? subscribedTopics(protocols.map(({ metadata }) => metadata)) : [];
    try {
      const { fault, joined, ...reply } = await peer.ask('classicJoin', {
        group,
        member,
        instance: instance ?? undefined,
        newMember: `${instance ?? clientId}-${randomUUID()}`,
        confirmId: header.version >= 4,
        maySkipAssignment: header.version >= 9,
        clientId,
        host: peer.host,
        sessionTimeoutMs,
        rebalanceTimeoutMs: rebalanceTimeoutMs < 0 ? sessionTimeoutMs : rebalanceTimeoutMs,
        protocolType,
        protocols: protocols.map(({ name, metadata }) => ({ name, metadata: toBase64(metadata) })),
        topics,
      });
      const members = joined?.members.map((each) => ({ ...each, metadata: fromBase64(each.metadata) }));
      return { ...joined, members, member: reply.member, error: codeOf(fault) };
    } catch (cause) {
      return { error: translate(cause, GROUP_ERRORS), member };
    }
  },

  async syncGroup({ group, member, instance, generation, protocolType, protocol, assignments }, _header, peer) {
    const mayBeConsumers = (protocolType ?? CONSUMER) === CONSUMER;
    const owns = mayBeConsumers ? assignedPartitions(assignments.map(({ assignment }) => assignment)) : [];
    try {
      const { fault, synced } = await peer.ask('classicSync', {
        group,
        member,
        instance: instance ?? undefined,
        generation,
        protocolType: protocolType ?? undefined,
        protocol: protocol ?? undefined,
        assignments: assignments.map((each, index) => ({
          member: each.member,
          assignment: toBase64(each.assignment),
          owns: owns[index] ?? [],
        })),
      });
      return { ...synced, assignment: fromBase64(synced?.assignment ?? ''), error: codeOf(fault) };
    } catch (cause) {
      return { error: translate(cause, GROUP_ERRORS) };
    }
  },

  async heartbeat({ group, member, instance, generation }, _header, peer) {
    try {
      const who = { group, member, instance: instance ?? undefined, generation };
      const { fault } = await peer.ask('classicHeartbeat', who);
      return { error: codeOf(fault) };
    } catch (cause) {
      const error = translate(cause, GROUP_ERRORS);
      // Clients do not expect that of a heartbeat. Like Kafka, let the member wait: its session starts afresh.
      return { error: error === Code.COORDINATOR_LOAD_IN_PROGRESS ? Code.NONE : error };
    }
  },

  async leaveGroup(request, { version }, peer) {
    const leaving = version < 3 ? [{ member: request.member, instance: null }] : request.members;
    try {
      const members = leaving.map(({ member, instance }) => ({ member, instance: instance ?? undefined }));
      const { faults } = await peer.ask('classicLeave', { group: request.group, members });
      if (version < 3) return { error: codeOf(faults[0]) };
      return { members: leaving.map((each, index) => ({ ...each, error: codeOf(faults[index]) })) };
    } catch (cause) {
      return { error: translate(cause, GROUP_ERRORS) };
    }
  },
};
