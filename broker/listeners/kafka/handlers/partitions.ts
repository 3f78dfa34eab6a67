import { hasCode } from '../../../../protocol/errors.ts';
import { MAX_WAIT_MS } from '../../../../protocol/messages/client.ts';
import type { Reply } from '../../../../protocol/messages/operations.ts';
import { groupBy } from '../../../../util/collections.ts';
import { Code, CLUSTER_ERRORS, explain, READ_ERRORS, translate } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers } from '../peer.ts';

type Asked = readonly { readonly name: string; readonly partitions: readonly number[] }[];
type Named = { readonly topic: string; readonly partition: number };

const [PREFERRED, UNCLEAN] = [0, 1];
/** In one answer, shared among its partitions. The request's price covers that many. */
const [LISTED_PRODUCERS, LEAST_PRODUCERS] = [2000, 4];

const ELECTIONS: Record<Reply<'electLeader'>['outcome'], { error: number; message?: string }> = {
  elected: { error: Code.NONE },
  'not-needed': { error: Code.ELECTION_NOT_NEEDED },
  'not-in-sync': { error: Code.PREFERRED_LEADER_NOT_AVAILABLE, message: 'The preferred replica is not in sync.' },
  pending: { error: Code.REQUEST_TIMED_OUT, message: 'The preferred replica takes over once it has kept up a while.' },
  'needs-recovery': {
    error: Code.ELIGIBLE_LEADERS_NOT_AVAILABLE,
    message: 'An unclean election may lose records. "logtopic recover" shows which, and then makes one.',
  },
};

export const partitionHandlers: KafkaHandlers<
  'describeLogDirs' | 'describeProducers' | 'electLeaders' | 'listPartitionReassignments'
> = {
  async describeLogDirs({ topics }, _header, peer) {
    try {
      const { disk, replicas } = await peer.ask('inspect', {});
      // A broker has one, and its path is nothing that a client could use.
      return { directories: [{ ...disk, path: 'data', topics: byTopic(replicas.filter(isAmong(topics))) }] };
    } catch (cause) {
      return { error: translate(cause, CLUSTER_ERRORS) };
    }
  },

  async describeProducers({ topics }, _header, peer) {
    const asked = eachOnce(topics);
    const most = Math.max(LEAST_PRODUCERS, Math.floor(LISTED_PRODUCERS / asked.length));
    const answers = await inTurn(asked, async (named) => ({
      ...named,
      ...(await peer.ask('activeProducers', { ...named, most }).catch((cause: unknown) => explain(cause, READ_ERRORS))),
    }));
    return { topics: byTopic(answers) };
  },

  async electLeaders({ type, topics, timeoutMs }, _header, peer) {
    if (type !== PREFERRED && type !== UNCLEAN) return { error: Code.INVALID_REQUEST };
    const deadline = performance.now() + Math.min(timeoutMs, MAX_WAIT_MS);
    const elect = async (named: Named): Promise<(Named & { error: number })[]> => {
      const waitMs = Math.max(0, Math.floor(deadline - performance.now()));
      try {
        const { outcome } = await peer.ask('electLeader', { ...named, unclean: type === UNCLEAN, waitMs });
        // Asked about everything, Kafka names only the partitions that needed an election.
        return !topics && outcome === 'not-needed' ? [] : [{ ...named, ...ELECTIONS[outcome] }];
      } catch (cause) {
        return !topics && hasCode(cause, 'FORBIDDEN') ? [] : [{ ...named, ...explain(cause, READ_ERRORS) }];
      }
    };
    const asked =
      topics ??
      (await peer.ask('metadata', {})).topics.map(({ topic, partitions }) => ({
        name: topic,
        partitions: partitions.map(({ partition }) => partition),
      }));
    return { topics: byTopic((await inTurn(eachOnce(asked), elect)).flat()) };
  },

  async listPartitionReassignments({ topics }, _header, peer) {
    try {
      return { topics: byTopic((await peer.ask('reassignments', {})).partitions.filter(isAmong(topics))) };
    } catch (cause) {
      return explain(cause, CLUSTER_ERRORS);
    }
  },
};

function byName(topics: Asked): Map<string, Set<number>> {
  const rows = groupBy(topics, ({ name }) => name);
  return new Map(Array.from(rows, ([name, each]) => [name, new Set(each.flatMap(({ partitions }) => partitions))]));
}

/** Or a small request could ask for a huge reply. */
function eachOnce(topics: Asked): Named[] {
  return [...byName(topics)].flatMap(([topic, partitions]) =>
    [...partitions].map((partition) => ({ topic, partition })),
  );
}

/** Null stands for all. */
function isAmong(topics: Asked | null): (named: Named) => boolean {
  const asked = topics && byName(topics);
  return ({ topic, partition }) => !asked || asked.get(topic)?.has(partition) === true;
}

function byTopic<T extends Named>(rows: readonly T[]): { name: string; partitions: T[] }[] {
  return Array.from(
    groupBy(rows, ({ topic }) => topic),
    ([name, partitions]) => ({ name, partitions }),
  );
}
