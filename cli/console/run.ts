import { once } from 'node:events';
import { Client } from '../../client/client.ts';
import { parseUrls } from '../../client/options.ts';
import { hasCode } from '../../protocol/errors.ts';
import { credentialsOf, withRoute } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import type { Route } from '../connection/route.ts';
import { interruption } from '../terminal/interrupt.ts';
import { note } from '../terminal/messages.ts';
import { openBrowser, openPrivately } from './browser.ts';
import { startRelay } from './relay.ts';
import { TokenRoutes } from './token-routes.ts';

export interface ConsoleFlags extends ConnectionFlags {
  port?: number;
  open: boolean;
}

export async function runConsole(topic: string | undefined, flags: ConsoleFlags): Promise<void> {
  const { token, ca } = credentialsOf(flags);
  const relayed = flags.viaCluster || Boolean(token) || ca !== undefined || flags.port !== undefined;
  await withRoute(flags, async (route) => {
    if (!relayed) {
      const link = linkTo((await firstAnswering(route)).replace(/^ws/, 'http'), { topic });
      process.stdout.write(`${link}\n`);
      if (flags.open) await openBrowser(link);
      return;
    }
    await greet(route);
    const routes = new TokenRoutes(flags);
    const relay = await startRelay(route, (given) => routes.get(given), flags.port ?? 0);
    const stopping = interruption();
    try {
      const link = linkTo(relay.url, { topic, token: relay.key });
      process.stdout.write(`${link}\n`);
      note('the link works on this machine, with your rights, until Ctrl-C');
      if (flags.open) await openPrivately(link, stopping);
      if (!stopping.aborted) await once(stopping, 'abort');
    } finally {
      await relay.close();
      routes.close();
    }
  });
}

/** The fields go into the fragment, which a browser sends to nobody. */
function linkTo(base: string, fields: Record<string, string | undefined>): string {
  const given = Object.entries(fields).filter((field): field is [string, string] => field[1] !== undefined);
  return `${base}/console/${given.length > 0 ? `#${new URLSearchParams(given).toString()}` : ''}`;
}

/** A wrong address or token is better reported here than in a page. */
async function greet({ environment, options }: Route): Promise<void> {
  const client = new Client(environment, options);
  await client.whoami().finally(() => client.close());
}

async function firstAnswering(route: Route): Promise<string> {
  let failure: unknown;
  for (const url of parseUrls(route.options.url)) {
    try {
      await greet({ ...route, options: { ...route.options, url } });
      return url;
    } catch (error) {
      // The page will ask for a token.
      if (hasCode(error, 'UNAUTHENTICATED')) return url;
      failure ??= error;
    }
  }
  throw failure;
}
