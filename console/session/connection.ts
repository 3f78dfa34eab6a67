import { Client } from '../../client/client.ts';
import { Cluster } from '../../client/cluster/cluster.ts';
import { secureRandom } from '../../client/environment.ts';
import { browserTransport } from '../../client/transport/browser-transport.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Transport } from '../../protocol/transport.ts';
import { pageClock } from './clock.ts';

/** The broker that served the page, under whatever path an Ingress gave it. */
export const BASE = new URL('..', location.href);

export interface Connection {
  readonly client: Client;
  /** On sockets of its own, so that a search's records never make a broker look silent. */
  readonly cluster: Cluster;
}

export function connectHere(token: string | undefined, signal: AbortSignal): Connection {
  const environment = { transport: sameOrigin(browserTransport(token)), clock: pageClock, random: secureRandom };
  const client = new Client(environment, { url: BASE.href });
  const cluster = new Cluster(environment, { url: BASE.href });
  signal.addEventListener('abort', () => {
    cluster.close();
    void client.close({ signal }).catch(() => {});
  });
  return { client, cluster };
}

/** The page's policy forbids the brokers' own addresses, and the browser would log each try. */
function sameOrigin(transport: Transport): Transport {
  return {
    connect(url, events, signal) {
      const { protocol, host } = new URL(url);
      if (protocol.replace('ws', 'http') === BASE.protocol && host === BASE.host) {
        return transport.connect(url, events, signal);
      }
      return Promise.reject(new LogtopicError('CONNECTION_LOST', `It cannot be reached through ${BASE.host}.`));
    },
  };
}
