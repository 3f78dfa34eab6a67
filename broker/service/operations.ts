/** The handler of every operation. A request reaches one only once its session has checked rights and quotas. */
import type { Authority } from '../../access/authority.ts';
import { OPERATOR } from '../../access/rights.ts';
import { RIGHTS } from '../../crds/access.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import type { GroupOperation, Groups } from '../coordination/groups/groups.ts';
import type { Replicas, ReplicasOptions } from '../replication/replicas.ts';
import { partitionName } from '../store/store.ts';
import { adminHandlers } from './admin.ts';
import { fetch } from './fetch/consumer.ts';
import { replicate } from './fetch/follower.ts';
import { metadataHandlers } from './metadata.ts';
import type { MetadataOptions } from './metadata.ts';
import type { Principal } from './principals.ts';
import { produce, restore } from './produce.ts';
import { askerOf } from './session.ts';
import type { Call, Handlers } from './session.ts';
import { TopicChanges } from './topics/changes.ts';
import type { ChangeOptions } from './topics/changes.ts';
import { topicHandlers } from './topics/handlers.ts';

export interface OperationsOptions extends Omit<ReplicasOptions, 'answerLocally'>, MetadataOptions, ChangeOptions {
  /** Without one, anyone may do anything. */
  readonly authority?: Authority | undefined;
  readonly operatorAsked?: ((nextWithinMs: number, topics: () => string[]) => void) | undefined;
}

export function handlersOf(replicas: Replicas, groups: Groups, options: OperationsOptions): Handlers<Operation> {
  const { clock } = options.system;
  const changes = new TopicChanges(replicas, clock, options);
  const logTopics = (): string[] => replicas.topics().map((topic) => replicas.topic(topic)![0]!.spec.logTopic ?? topic);
  return {
    ping: () => ({ reply: {} }),
    whoami: (_request, { connection }) => ({ reply: whoami(connection.principal) }),
    ...metadataHandlers(replicas, clock, changes, options),
    ...topicHandlers(replicas, changes),
    ...adminHandlers(replicas, options.authority),

    produce,
    produceAt: produce,
    restore,
    fetch,
    offsets: async (request, call) => ({
      reply: await replicas.leadership(request).offsets(request, askerOf(call, 'reads')),
    }),

    ...groupHandlers(groups),
    releasePartition: async (request) => ({
      reply: await replicas.leadership(request).transactions.release(request.producerId),
    }),

    async inspect(request, { connection: { principal } }) {
      if (request.nextWithinMs !== undefined && (!principal || principal.identity.name === OPERATOR))
        options.operatorAsked?.(request.nextWithinMs, logTopics);
      return { reply: await inspect(replicas, options, request) };
    },
    recover: async (request) => ({ reply: await replicas.recover(request) }),

    heartbeat: (request) => ({ reply: replicas.heartbeat(request) }),
    follow: (request) => ({ reply: replicas.leader(request).follow(request) }),
    replicate,
    producers: (request) => replicas.leader(request).exportProducers(request),
    transactions: async (request) => ({ reply: await replicas.leader(request).exportSkipped(request) }),
    async marker(request) {
      const { topic, topicId, partition } = request;
      await replicas.leadership({ topic, topicId, partition }).transactions.mark(request);
      return { reply: {} };
    },
    async leave(request) {
      await replicas.leader(request).letLeave(request.from);
      return { reply: {} };
    },
    topicState: ({ topic }) => ({ reply: replicas.topicState(topic) }),
    takeOver: async (request) => ({ reply: await replicas.takeOver(request) }),
    recoveredEnd: async (request) => ({ reply: await replicas.recoveredEnd(request) }),
    survey: async (request) => ({ reply: await replicas.survey(request) }),
  };
}

function whoami(principal: Principal | undefined): Reply<'whoami'> {
  if (!principal) return { identity: null, rights: [{ can: RIGHTS }] };
  const { identity, rights } = principal;
  return { identity: identity.name, expiresAt: identity.expiresAt, rights: rights.permits };
}

function groupHandlers({ handlers }: Groups): Handlers<GroupOperation> {
  const wrapped = Object.entries(handlers).map(([op, handler]) => [
    op,
    async (request: never, { connection, cancellation }: Call) => {
      const mayRead = (group: string, topic: string): boolean =>
        connection.principal?.rights.mayConsumeAs(group, topic) ?? true;
      return { reply: await handler(request, { connection, cancellation, mayRead }) };
    },
  ]);
  return Object.fromEntries(wrapped) as Handlers<GroupOperation>;
}

async function inspect(
  replicas: Replicas,
  { broker, directory }: OperationsOptions,
  { topic }: Request<'inspect'>,
): Promise<Reply<'inspect'>> {
  const key = (log: { topic: string; partition: number; topicId: string }): string =>
    `${partitionName(log.topic, log.partition)} ${log.topicId}`;
  const onDisk = await directory.list(topic);
  const reports = replicas.reports(topic);
  const hosted = new Set(reports.map(key));
  const { space } = directory;
  return {
    broker,
    ready: replicas.ready,
    disk: { ...space, refusedTopics: space.refusedTopics.filter((each) => each === (topic ?? each)) },
    clock: directory.clock.report(),
    replicas: reports,
    unassigned: onDisk.filter((log) => !hosted.has(key(log))),
  };
}
