import { Cluster } from '../../client/cluster/cluster.ts';
import { secureRandom } from '../../client/environment.ts';
import { createNodeTransport } from '../../client/transport/node-transport.ts';
import { systemClock } from '../../util/clock.ts';
import type { Credentials, Route } from './connect.ts';

/** `servername` is for a broker that is reached under another name than its certificate has. */
export function directRoute(url: string, { token, ca }: Credentials, servername?: string): Route {
  const transport = createNodeTransport({ token, tls: { ca, ...(servername !== undefined && { servername }) } });
  return { environment: { transport, clock: systemClock, random: secureRandom }, options: { url } };
}

export async function overRoute<T>(
  { environment, options }: Route,
  work: (cluster: Cluster) => Promise<T>,
): Promise<T> {
  const cluster = new Cluster(environment, options);
  try {
    return await work(cluster);
  } finally {
    cluster.close();
  }
}
