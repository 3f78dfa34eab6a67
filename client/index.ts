import { systemClock } from '../protocol/clock.ts';
import { Client } from './client.ts';
import type { ClientOptions } from './client.ts';
import { secureRandom } from './environment.ts';
import { caOf, serverNameOf, tokenOf } from './node-credentials.ts';
import type { NodeCredentials } from './node-credentials.ts';
import { createNodeTransport } from './node-transport.ts';
import { DEFAULT_URL } from './options.ts';

export * from './public.ts';

export interface ConnectOptions extends Omit<ClientOptions, 'url'>, NodeCredentials {
  /** Any one broker, or several. Default: `LOGTOPIC_URL`, or else `ws://127.0.0.1:9480`. */
  url?: ClientOptions['url'] | undefined;
}

/** A client for one broker set. It connects when first used. */
export function connect({ url, token, tokenFile, tls, ...options }: ConnectOptions = {}): Client {
  url ??= process.env.LOGTOPIC_URL || DEFAULT_URL;
  const servername = tls?.servername ?? serverNameOf(url, process.env);
  const transport = createNodeTransport({
    token: tokenOf({ token, tokenFile }, process.env),
    tls: () => ({
      ...tls,
      ca: tls?.ca ?? caOf(undefined, process.env),
      ...(servername !== undefined && { servername }),
    }),
  });
  const environment = { transport, clock: systemClock, random: secureRandom };
  return new Client(environment, { ...options, url });
}
