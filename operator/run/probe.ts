/** Asks a set's brokers how they are. */
import { isIPv6 } from 'node:net';
import type { V1Pod } from '@kubernetes/client-node';
import { OPERATOR } from '../../access/rights.ts';
import { createRoleToken } from '../../access/tokens.ts';
import { createNodeTransport } from '../../client/transport/node-transport.ts';
import { brokerHost } from '../../crds/access.ts';
import { SET_LABEL, WIRE_PORT } from '../../crds/names.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { isTerminating, nameOf } from '../../kube/fields.ts';
import { Channel } from '../../protocol/channel.ts';
import type { Request } from '../../protocol/messages/operations.ts';
import { systemClock } from '../../util/clock.ts';
import { brokerOf } from '../names.ts';
import type { BrokerReport, Snapshot } from '../snapshot.ts';
import type { BrokerCredentials } from '../plan/access/access.ts';
import { isRunning } from '../plan/brokers.ts';
import { healthOf, isDown } from '../plan/nodes.ts';

const TIMEOUT_MS = 3_000;

export type Answers = Pick<Snapshot, 'reports' | 'lag'>;

/** By address, not by name: DNS may still point at the pod before this one. */
export async function dial(pod: V1Pod, { ring, tls }: BrokerCredentials): Promise<Channel> {
  const address = pod.status?.podIP ?? '';
  const { namespace = '', labels } = pod.metadata ?? {};
  const servername = tls?.serverName ?? brokerHost(namespace, labels?.[SET_LABEL] ?? '', nameOf(pod));
  const token = ring && (await createRoleToken(ring, OPERATOR, Date.now()));
  return Channel.open({
    transport: createNodeTransport({ token, tls: { ca: tls?.ca, servername } }),
    clock: systemClock,
    url: `${tls ? 'wss' : 'ws'}://${isIPv6(address) ? `[${address}]` : address}:${WIRE_PORT}/v1/wire`,
    connectTimeoutMs: TIMEOUT_MS,
  });
}

export function askablePods({ objects, nodes }: Pick<Snapshot, 'objects' | 'nodes'>): V1Pod[] {
  return [...objects.Pod.values()].filter((pod) => {
    // A node that is only cut off from the API never hears that its pod should stop.
    const stopping = isTerminating(pod) && !isDown(healthOf(nodes, pod.spec?.nodeName));
    return pod.status?.podIP && isRunning(pod) && !stopping;
  });
}

async function ask(
  pod: V1Pod,
  credentials: BrokerCredentials,
  request: Request<'inspect'>,
): Promise<{ report: BrokerReport; lag?: Snapshot['lag'] }> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const channel = await dial(pod, credentials);
  try {
    const { reply: report } = await channel.call('inspect', request, { signal });
    if (report.broker !== brokerOf(nameOf(pod))) throw new Error(`broker ${report.broker} answered at its address`);
    if (!report.replicas.some(({ topic, role }) => topic === OFFSETS_TOPIC && role === 'leader')) return { report };
    const lag = await channel.call('groupLag', {}, { signal }).catch(() => undefined);
    return { report, lag: lag?.reply.rows };
  } finally {
    channel.close();
  }
}

export async function probe(
  seen: Pick<Snapshot, 'objects' | 'nodes'>,
  credentials: BrokerCredentials,
  request: Request<'inspect'>,
  silent: (pod: string, error: unknown) => void,
): Promise<Answers> {
  const asked = askablePods(seen).map((pod) =>
    ask(pod, credentials, request).catch((error: unknown) => void silent(nameOf(pod), error)),
  );
  const answers = (await Promise.all(asked)).filter((answer) => answer !== undefined);
  return {
    reports: new Map(answers.map(({ report }) => [report.broker, report])),
    lag: answers.find(({ lag }) => lag)?.lag,
  };
}
