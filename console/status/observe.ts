/** Asks every broker by itself, since the metadata still names a dead one as leader and in sync. */
import type { Whoami } from '../../client/client.ts';
import type { Cluster } from '../../client/cluster/cluster.ts';
import { hasCode, LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { may, maySeeGroups } from '../session/rights.ts';
import { partitionKey } from './observation.ts';
import type { Observation, Offsets, SeenBroker, SeenGroups, TopicMetadata } from './observation.ts';

const PROBE_MS = 3_000;
const ANSWER_MS = 8_000;
const LOOKUPS_AT_ONCE = 64;
const ONLY_COORDINATOR = { topics: [COORDINATOR_TOPIC] };

type Ask = <O extends Operation>(broker: number, op: O, request: Request<O>) => Promise<Reply<O>>;

interface Probe extends SeenBroker {
  readonly caller?: Whoami;
  readonly metadata?: Reply<'metadata'>;
  readonly reportAskedAt?: number;
  readonly failure?: LogtopicError;
}

/** Rejects if no broker answers. */
export async function observe(cluster: Cluster, last: Observation | undefined): Promise<Observation> {
  const known = last ?? (await cluster.callAny('metadata', ONLY_COORDINATOR, { timeoutMs: ANSWER_MS })).reply;
  const probes = await Promise.all(known.brokers.map(({ broker, url }) => probe(cluster, broker, url)));
  const failures = probes.flatMap(({ failure }) => failure ?? []);
  const [witness] = probes.filter(({ state }) => state === 'up').sort((a, b) => epochOf(b) - epochOf(a));
  if (!witness) throw failures.find((error) => hasCode(error, 'UNAUTHENTICATED')) ?? failures[0]!;

  const ask = askingFor(cluster, ANSWER_MS);
  const caller = witness.caller!;
  const metadata = await ask(witness.broker, 'metadata', {});
  const brokers = metadata.brokers.map(
    (listed): Probe => probes.find(({ broker }) => broker === listed.broker) ?? { ...listed, state: 'unknown' },
  );
  const coordinator = witness.metadata!.topics[0]?.partitions[0]?.leader ?? null;
  const [offsets, groups] = await Promise.all([
    readOffsets(cluster, ask, metadata.topics, brokers),
    readGroups(ask, caller, coordinator, brokers).catch((error: unknown): SeenGroups => ({
      list: last?.groups.list ?? [],
      lag: [],
      problem: `Lag and members are unknown. ${messageOf(error)}`,
    })),
  ]);
  return { at: Date.now(), caller, brokers, coordinator, topics: metadata.topics, offsets, groups };
}

/** The broker that knows of the latest coordinator is the least likely to lag. */
function epochOf({ metadata }: Probe): number {
  return metadata?.topics[0]?.partitions[0]?.epoch ?? -1;
}

/** All of its calls share one deadline. */
function askingFor(cluster: Cluster, ms: number): Ask {
  const signal = AbortSignal.timeout(ms);
  return async (broker, op, request) => {
    try {
      return (await cluster.callBroker(broker, op, request, signal)).reply;
    } catch (error) {
      throw signal.aborted ? new LogtopicError('TIMEOUT', `Broker ${broker} gave no answer in ${ms / 1000} s.`) : error;
    }
  };
}

async function probe(cluster: Cluster, broker: number, url: string): Promise<Probe> {
  const ask = askingFor(cluster, PROBE_MS);
  let up: Probe;
  try {
    const [caller, metadata] = await Promise.all([
      ask(broker, 'whoami', {}),
      ask(broker, 'metadata', ONLY_COORDINATOR),
    ]);
    up = { broker, url, state: 'up', caller, metadata };
    if (!may(caller, 'admin')) return up;
  } catch (failure) {
    return { broker, url, state: 'down', problem: messageOf(failure), failure: toLogtopicError(failure) };
  }
  const reportAskedAt = cluster.clock.elapsed();
  return askingFor(cluster, ANSWER_MS)(broker, 'inspect', {}).then(
    (report) => ({ ...up, report, reportAskedAt }),
    (error: unknown) => ({ ...up, problem: `It gave no report. ${messageOf(error)}` }),
  );
}

/** Why this broker is not worth asking, if it is not. */
function absenceOf(leader: number | null, brokers: readonly Probe[]): string | undefined {
  if (leader === null) return 'has no leader';
  return brokers.find(({ broker }) => broker === leader)?.state === 'down'
    ? `is on broker ${leader}, which is down`
    : undefined;
}

/** A report covers all of a broker's partitions at once. Each of the others costs a request. */
async function readOffsets(
  { clock }: Cluster,
  ask: Ask,
  topics: readonly TopicMetadata[],
  brokers: readonly Probe[],
): Promise<Map<string, Offsets | string>> {
  const offsets = new Map<string, Offsets | string>();
  for (const { report, reportAskedAt: askedAt = 0 } of brokers) {
    for (const replica of report?.replicas ?? []) {
      const { topicId, partition, startOffset, highWatermark, sizeBytes, lastStableOffset } = replica;
      // A new leader that takes no writes yet may not know how much is committed.
      if (!replica.writable) continue;
      const endOffset = lastStableOffset ?? highWatermark;
      offsets.set(partitionKey(topicId, partition), { askedAt, startOffset, endOffset, highWatermark, sizeBytes });
    }
  }
  const rest = topics.flatMap(({ topic, topicId, partitions }) =>
    partitions
      .filter(({ partition }) => !offsets.has(partitionKey(topicId, partition)))
      .map(({ partition, leader }) => ({ leader, request: { topic, topicId, partition } })),
  );
  const read = async ({ leader, request }: (typeof rest)[number]): Promise<Offsets | string> => {
    const absence = absenceOf(leader, brokers);
    if (absence !== undefined) return `It ${absence}.`;
    const askedAt = clock.elapsed();
    const reply = await ask(leader!, 'offsets', request);
    const { startOffset, endOffset, highWatermark = endOffset, sizeBytes } = reply;
    return { askedAt, startOffset, endOffset, highWatermark, sizeBytes };
  };
  const answers = await forEachLimited(rest, (each) => read(each).catch(messageOf), LOOKUPS_AT_ONCE);
  rest.forEach(({ request }, index) => offsets.set(partitionKey(request.topicId, request.partition), answers[index]!));
  return offsets;
}

async function readGroups(
  ask: Ask,
  caller: Whoami,
  coordinator: number | null,
  brokers: readonly Probe[],
): Promise<SeenGroups> {
  if (!maySeeGroups(caller)) throw new Error('Seeing groups needs the consume or admin right.');
  const absence = absenceOf(coordinator, brokers);
  if (absence !== undefined) throw new Error(`The group coordinator ${absence}.`);
  const [{ groups }, { rows }] = await Promise.all([
    ask(coordinator!, 'groupList', {}),
    ask(coordinator!, 'groupLag', {}),
  ]);
  return { list: groups, lag: rows };
}
