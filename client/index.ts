import { systemClock } from '../protocol/clock.ts';
import { Client } from './client.ts';
import type { ClientOptions } from './client.ts';
import { secureRandom } from './environment.ts';
import { createNodeTransport } from './node-transport.ts';
import type { NodeTransportOptions } from './node-transport.ts';
import { DEFAULT_URL } from './options.ts';

export * from './public.ts';

export interface ConnectOptions extends Omit<ClientOptions, 'url'>, NodeTransportOptions {
  /** Any one broker, or several. Default: `LOGTOPIC_URL`, or else `ws://127.0.0.1:9480`. */
  url?: ClientOptions['url'] | undefined;
}

/** A client for one broker set. It connects when first used. */
export function connect({ url, tls, ...options }: ConnectOptions = {}): Client {
  const environment = { transport: createNodeTransport({ tls }), clock: systemClock, random: secureRandom };
  return new Client(environment, { ...options, url: url ?? (process.env.LOGTOPIC_URL || DEFAULT_URL) });
}
