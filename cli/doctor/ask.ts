/** What can be learnt from the brokers alone. */
import type { Cluster } from '../../client/cluster/cluster.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { BrokerReport } from '../../operator/snapshot.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Observed } from './findings.ts';

const ASK_MS = 10_000;

export function isRefusal(error: unknown): error is LogtopicError {
  return hasCode(error, 'FORBIDDEN', 'UNAUTHENTICATED');
}

/** Without the client's advice to start a local broker. */
export function causeOf(error: unknown, signal?: AbortSignal): LogtopicError {
  if (signal?.aborted) return new LogtopicError('TIMEOUT', 'It gave no answer in time.');
  const { cause } = toLogtopicError(error);
  return cause instanceof LogtopicError ? cause : toLogtopicError(error);
}

export async function askBrokers(cluster: Cluster, only: string | undefined): Promise<Observed> {
  const wait = { timeoutMs: ASK_MS };
  if (only !== undefined) await cluster.topic(only, wait);
  const [{ reply: metadata }, { reply: own }, { reply: caller }] = await Promise.all([
    cluster.callAny('metadata', {}, wait),
    cluster.callAny('metadata', { topics: [OFFSETS_TOPIC] }, wait),
    cluster.callAny('whoami', {}, wait),
  ]);
  const reports = new Map<number, BrokerReport>();
  const silent = new Map<number, string>();
  let lag: Observed['lag'] = [];
  await Promise.all(
    metadata.brokers.map(async ({ broker }) => {
      const signal = AbortSignal.timeout(ASK_MS);
      try {
        reports.set(broker, (await cluster.callBroker(broker, 'inspect', {}, signal)).reply);
      } catch (error) {
        if (isRefusal(error)) throw error;
        return void silent.set(broker, `It does not answer. ${causeOf(error, signal).message}`);
      }
      if (broker !== own.topics[0]?.partitions[0]?.leader) return;
      lag = (await cluster.callBroker(broker, 'groupLag', {}, signal).catch(() => undefined))?.reply.rows ?? [];
    }),
  );
  // Brokers leave out the replicas of other topics, which would look like their loss.
  const administers = (name: string): boolean =>
    caller.rights.some(({ topic = name, can }) => topic === name && can.includes('admin'));
  if (only !== undefined && !administers(only)) {
    throw new LogtopicError('FORBIDDEN', `The doctor needs the admin right on topic ${JSON.stringify(only)}.`);
  }
  const partitions = [...metadata.topics, ...own.topics]
    .filter(({ topic }) => administers(topic))
    .flatMap(({ topic, topicId, partitions }) => partitions.map((partition) => ({ topic, topicId, ...partition })));
  return { partitions, reports, silent, lag, only };
}
