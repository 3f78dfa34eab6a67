import { systemClock } from '../protocol/clock.ts';
import { browserTransport } from './browser-transport.ts';
import { Client } from './client.ts';
import type { ClientOptions } from './client.ts';
import type { TokenSource } from './credentials.ts';
import { secureRandom } from './environment.ts';
import { DEFAULT_URL } from './options.ts';

export * from './public.ts';

export interface ConnectOptions extends Omit<ClientOptions, 'url'> {
  /** Any one broker, or several. Default: `ws://127.0.0.1:9480`. */
  url?: ClientOptions['url'] | undefined;
  /** A function is asked before each new connection, so a page can outlive its tokens. */
  token?: TokenSource | undefined;
}

/** A client for one broker set. It connects when first used. */
export function connect({ url = DEFAULT_URL, token, ...options }: ConnectOptions = {}): Client {
  return new Client(
    { transport: browserTransport(token), clock: systemClock, random: secureRandom },
    { ...options, url },
  );
}
