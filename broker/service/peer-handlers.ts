import type { peerMessages } from '../../protocol/messages/peer.ts';
import type { Leader } from '../replication/roles/leader.ts';
import { refusals } from '../partition/refusals.ts';
import type { Replicas } from '../replication/replicas.ts';
import { partitionName } from '../store/store.ts';
import type { Request } from '../../protocol/messages/operations.ts';
import type { Handlers } from './handlers.ts';

/** What the other brokers of the set may ask. */
export function peerHandlers(replicas: Replicas, broker: number): Handlers<keyof typeof peerMessages> {
  /** A follower's log is matched to one epoch's leader, so no other epoch will do. */
  const leaderFor = (request: Request<'follow'>): Leader => {
    const leader = replicas.leadership(request);
    if (leader.epoch === request.epoch) return leader;
    throw refusals.notLeader(
      partitionName(request.topic, request.partition),
      broker,
      `It is past epoch ${request.epoch}.`,
    );
  };
  return {
    heartbeat: (request) => ({ reply: replicas.heartbeat(request) }),
    follow: (request) => ({ reply: leaderFor(request).follow() }),
    async replicate(request, { cancellation }) {
      const { reply, read } = await leaderFor(request).replicate(request, cancellation);
      return { reply, payload: read?.slice };
    },
    producers: (request) => leaderFor(request).exportProducers(request),
    async leave(request) {
      await leaderFor(request).letLeave(request.from);
      return { reply: {} };
    },
    takeOver: async (request) => ({ reply: await replicas.replica(request).takeOver(request) }),
    survey: async (request) => ({ reply: await replicas.replica(request).standing(request.promise) }),
  };
}
