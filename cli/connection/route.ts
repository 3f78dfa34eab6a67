import { Cluster } from '../../client/cluster/cluster.ts';
import type { ClusterOptions } from '../../client/cluster/cluster.ts';
import { secureRandom } from '../../client/environment.ts';
import type { Environment } from '../../client/environment.ts';
import type { TokenSource } from '../../client/transport/credentials.ts';
import { createNodeTransport } from '../../client/transport/node-transport.ts';
import { systemClock } from '../../util/clock.ts';

/** What the user gave to sign in with. */
export interface Credentials {
  readonly token?: TokenSource | undefined;
  readonly ca?: string | undefined;
}

/** All that a client needs to reach one broker set. */
export interface Route {
  readonly environment: Environment;
  readonly options: ClusterOptions & { readonly url: string };
}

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
