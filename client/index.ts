import { systemClock } from '../util/clock.ts';
import type { Clock } from '../util/clock.ts';
import { Client } from './client.ts';
import type { ClientOptions } from './client.ts';
import { secureRandom } from './environment.ts';
import { caOf, serverNameOf, tokenOf } from './transport/node-credentials.ts';
import type { NodeCredentials } from './transport/node-credentials.ts';
import { createNodeTransport } from './transport/node-transport.ts';
import { DEFAULT_URL, withUrl } from './options.ts';

export * from './public.ts';

export interface ConnectOptions extends Omit<ClientOptions, 'url'>, NodeCredentials {
  /** Any one broker, or several. Default: `LOGTOPIC_URL`, or else `ws://127.0.0.1:9480`. */
  url?: ClientOptions['url'] | undefined;
}

const { hrtime } = process;
/** A worker reads the clock before each record, and `performance.now()` takes nearly twice as long. */
const clock: Clock = {
  ...systemClock,
  elapsed() {
    const time = hrtime();
    return time[0] * 1e3 + time[1] / 1e6;
  },
};

/** A client for one broker set, given its address or options. It connects when first used. */
export function connect(to: ConnectOptions | string | URL | readonly string[] = {}): Client {
  const { url: given, token, tokenFile, tls, ...options } = withUrl(to);
  const url = given ?? (process.env.LOGTOPIC_URL || DEFAULT_URL);
  const servername = tls?.servername ?? serverNameOf(url, process.env);
  const transport = createNodeTransport({
    token: tokenOf({ token, tokenFile }, process.env),
    tls: () => ({
      ...tls,
      ca: tls?.ca ?? caOf(undefined, process.env),
      ...(servername !== undefined && { servername }),
    }),
  });
  const warn = (message: string): void => process.emitWarning(message, 'LogtopicWarning');
  return new Client({ transport, clock, random: secureRandom, warn }, { ...options, url });
}
