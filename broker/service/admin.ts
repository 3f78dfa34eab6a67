import type { Authority } from '../../access/authority.ts';
import type { AssignedReplica } from '../../crds/partition.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { sleep } from '../../util/clock.ts';
import type { Replicas } from '../replication/replicas.ts';
import { holders, staying } from '../replication/rules/statuses.ts';
import type { StoredPartition } from '../store/store.ts';
import { askerOf } from './session.ts';
import type { Call, Handlers } from './session.ts';

type Election = Reply<'electLeader'>['outcome'];

const ELECTION_POLL_MS = 50;

/** What Kafka's admin tools ask about partitions and access. */
export function adminHandlers(
  replicas: Replicas,
  authority: Authority | undefined,
): Handlers<'accessPolicy' | 'activeProducers' | 'electLeader' | 'findTimestamp' | 'reassignments'> {
  return {
    accessPolicy() {
      const { grants, quotas, createdTopics } = authority?.policy ?? {};
      return {
        reply: { policy: grants && quotas && { grants: [...grants, ...(createdTopics?.grants ?? [])], quotas } },
      };
    },
    activeProducers: (request) => ({ reply: replicas.leadership(request).activeProducers(request.most) }),
    electLeader: async (request, call) => ({ reply: { outcome: await awaitLeader(replicas, request, call) } }),
    findTimestamp: async (request, call) => ({
      reply: { found: await replicas.leadership(request).findTimestamp(request, askerOf(call, 'reads')) },
    }),
    reassignments() {
      replicas.requireListed();
      const all = replicas.topics().flatMap((topic) => replicas.topic(topic) ?? []);
      return { reply: { partitions: all.flatMap(reassignmentOf) } };
    },
  };
}

function reassignmentOf({ spec }: StoredPartition): Reply<'reassignments'>['partitions'] {
  const marked = (wanted: AssignedReplica['state']): number[] =>
    spec.replicas.filter(({ state }) => state === wanted).map(({ broker }) => broker);
  const [adding, removing] = [marked('joining'), marked('leaving')];
  if (adding.length + removing.length === 0) return [];
  return [{ topic: spec.topic, partition: spec.partition, replicas: holders(spec), adding, removing }];
}

/** Brokers hand leadership to the preferred replica by themselves, so this only waits for that. */
async function awaitLeader(replicas: Replicas, request: Request<'electLeader'>, call: Call): Promise<Election> {
  const { topic, partition, unclean, waitMs } = request;
  const { clock } = call.connection.context.system;
  const deadline = clock.elapsed() + waitMs;
  replicas.requireListed();
  for (let outcome: Election = 'not-needed'; ; outcome = 'elected') {
    const stored = replicas.topic(topic)?.[partition];
    if (!stored) throw new LogtopicError('UNKNOWN_PARTITION', `These brokers have no partition ${topic}-${partition}.`);
    if (unclean) {
      const answered = await replicas.offsets({ topic, partition, startOnly: true }).catch(() => undefined);
      return answered ? 'not-needed' : 'needs-recovery';
    }
    const [preferred, status] = [staying(stored.spec)[0], replicas.statusOf(stored)];
    if (status?.leader === preferred) return outcome;
    if (!status?.inSync.some(({ broker }) => broker === preferred)) return 'not-in-sync';
    if (clock.elapsed() >= deadline || call.cancellation.cancelled) return 'pending';
    await sleep(clock, ELECTION_POLL_MS);
  }
}
