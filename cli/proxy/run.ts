import { once } from 'node:events';
import { connect } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { tokenOf } from '../../client/transport/node-credentials.ts';
import { KAFKA_PORT } from '../../crds/names.ts';
import { forward } from '../../kube/port-forward.ts';
import { podName, setOf } from '../../operator/names.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { withNamespace } from '../cluster/namespace.ts';
import type { Namespace } from '../cluster/namespace.ts';
import { entryTo } from '../cluster/reach.ts';
import type { Entry } from '../cluster/reach.ts';
import { PodChooser } from '../cluster/tunnel.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { interruption } from '../terminal/interrupt.ts';
import { note } from '../terminal/messages.ts';
import { KafkaProxy } from './kafka-proxy.ts';

const DIAL_MS = 15_000;

export function runProxy(
  name: string | undefined,
  flags: ClusterFlags & { port: number; tokenFile?: string },
): Promise<void> {
  return withNamespace(flags, async (kube) => {
    const topic = await kube.findTopic(name);
    const set = setOf(topic);
    if (!topic.status?.kafkaBootstrap) {
      const host = topic.spec.hostedBy ?? topic.metadata.name;
      throw new LogtopicError(
        'INVALID_CONFIG',
        `These brokers do not speak Kafka's protocol. Set brokers.kafka: true on LogTopic ${host}.`,
      );
    }
    const entry = await entryTo(kube, topic, { token: tokenOf(flags, {}) });
    const pods = new PodChooser(kube, set);
    const proxy = new KafkaProxy({
      token: async () => (typeof entry.token === 'function' ? entry.token() : entry.token),
      async dial(broker) {
        const pod = broker === undefined ? await pods.any() : podName(set, broker);
        pods.trying(pod);
        const socket = await dial(kube, pod, entry);
        pods.worked(pod);
        return socket;
      },
      failed: (error) => note(`a connection failed. ${messageOf(error)}`),
    });
    const stopped = once(interruption(), 'abort');
    try {
      await proxy.check();
      process.stdout.write(`127.0.0.1:${await proxy.listen(flags.port)}\n`);
      note(`Kafka's clients reach the brokers of ${set} at that address, with no TLS or SASL, until Ctrl-C.`);
      await stopped;
    } finally {
      proxy.close();
    }
  });
}

async function dial(kube: Namespace, pod: string, { url, ca, serverName }: Entry): Promise<Socket> {
  const signal = AbortSignal.timeout(DIAL_MS);
  const near = await forward(kube, pod, KAFKA_PORT, signal);
  const [address, secure] = [{ host: '127.0.0.1', port: near.port }, url.startsWith('wss:')];
  const socket = secure ? connectTls({ ...address, ca, servername: serverName }) : connect(address);
  socket
    .setNoDelay()
    .on('error', () => {})
    .on('close', () => near.close());
  try {
    await once(socket, secure ? 'secureConnect' : 'connect', { signal });
    return socket;
  } catch (cause) {
    socket.destroy();
    throw new LogtopicError('CONNECTION_LOST', `Cannot reach pod ${pod}: ${near.failure() ?? messageOf(cause)}.`, {
      cause,
    });
  }
}
