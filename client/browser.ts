import { systemClock } from '../util/clock.ts';
import { browserTransport } from './transport/browser-transport.ts';
import { Client } from './client.ts';
import type { ClientOptions } from './client.ts';
import type { TokenSource } from './transport/credentials.ts';
import { secureRandom } from './environment.ts';
import { DEFAULT_URL, withUrl } from './options.ts';

export * from './public.ts';

export interface ConnectOptions extends Omit<ClientOptions, 'url'> {
  /** Any one broker, or several. Default: `ws://127.0.0.1:9480`. */
  url?: ClientOptions['url'] | undefined;
  /** A function is asked before each new connection, so a page can outlive its tokens. */
  token?: TokenSource | undefined;
}

/** A client for one broker set, given its address or options. It connects when first used. */
export function connect(to: ConnectOptions | string | URL | readonly string[] = {}): Client {
  const { url = DEFAULT_URL, token, ...options } = withUrl(to);
  const warn = (message: string): void => console.warn(`logtopic: ${message}`);
  return new Client(
    { transport: browserTransport(token), clock: systemClock, random: secureRandom, warn },
    { ...options, url },
  );
}
