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
import { systemClock } from '../../util/clock.ts';
import { brokerOf } from '../names.ts';
import type { BrokerReport, Snapshot } from '../snapshot.ts';
import type { BrokerCredentials } from '../plan/access/access.ts';
import { isRunning } from '../plan/brokers.ts';
import { healthOf, isDown } from '../plan/nodes.ts';

const TIMEOUT_MS = 3_000;

export type Answers = Pick<Snapshot, 'reports' | 'lag'>;

async function ask(
  pod: V1Pod,
  address: string,
  { ring, tls }: BrokerCredentials,
  nextWithinMs: number,
): Promise<{ report: BrokerReport; lag?: Snapshot['lag'] }> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const { namespace = '', labels } = pod.metadata ?? {};
  const servername = tls?.serverName ?? brokerHost(namespace, labels?.[SET_LABEL] ?? '', nameOf(pod));
  const token = ring && (await createRoleToken(ring, OPERATOR, Date.now()));
  const url = `${tls ? 'wss' : 'ws'}://${isIPv6(address) ? `[${address}]` : address}:${WIRE_PORT}/v1/wire`;
  const channel = await Channel.open({
    transport: createNodeTransport({ token, tls: { ca: tls?.ca, servername } }),
    clock: systemClock,
    url,
    connectTimeoutMs: TIMEOUT_MS,
  });
  try {
    const { reply: report } = await channel.call('inspect', { nextWithinMs }, { signal });
    if (report.broker !== brokerOf(nameOf(pod))) throw new Error(`broker ${report.broker} answered at its address`);
    if (!report.replicas.some(({ topic, role }) => topic === OFFSETS_TOPIC && role === 'leader')) return { report };
    const lag = await channel.call('groupLag', {}, { signal }).catch(() => undefined);
    return { report, lag: lag?.reply.rows };
  } finally {
    channel.close();
  }
}

/** By address, not by name: DNS may still point at the pod before this one. */
export async function probe(
  { objects, nodes }: Pick<Snapshot, 'objects' | 'nodes'>,
  credentials: BrokerCredentials,
  nextWithinMs: number,
  silent: (pod: string, error: unknown) => void,
): Promise<Answers> {
  const asked = [...objects.Pod.values()].flatMap((pod) => {
    const address = pod.status?.podIP;
    // A node that is only cut off from the API never hears that its pod should stop.
    const stopping = isTerminating(pod) && !isDown(healthOf(nodes, pod.spec?.nodeName));
    if (!address || !isRunning(pod) || stopping) return [];
    return [ask(pod, address, credentials, nextWithinMs).catch((error: unknown) => void silent(nameOf(pod), error))];
  });
  const answers = (await Promise.all(asked)).filter((answer) => answer !== undefined);
  return {
    reports: new Map(answers.map(({ report }) => [report.broker, report])),
    lag: answers.find(({ lag }) => lag)?.lag,
  };
}
