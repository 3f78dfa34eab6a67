import { Option } from 'commander';
import type { Command } from 'commander';
import type { Cluster } from '../../client/cluster/cluster.ts';
import type { Client } from '../../client/index.ts';
import { caOf, serverNameOf, tokenOf } from '../../client/transport/node-credentials.ts';
import { DEFAULT_URL } from '../../client/options.ts';
import { addClusterOptions, namesCluster, usesCluster } from '../flags/cluster.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { note, usageError } from '../terminal/messages.ts';
import type { Credentials, Route } from './route.ts';

export interface ConnectionFlags extends ClusterFlags {
  url: string;
  token?: string;
  tokenFile?: string;
  caFile?: string;
  /** For the commands that have the flag. */
  json?: boolean;
  /** A topic of the broker set to use on a cluster. */
  set?: string | undefined;
  /** No flag: worked out from the others before the command runs. */
  viaCluster?: boolean;
}

/** The flags of every command that talks to a broker. */
export function addConnectionOptions(command: Command): Command {
  const url = new Option('--url <url>', 'any broker of the set, or several with commas between');
  const token = new Option('--token <token>', 'who you are (default: LOGTOPIC_TOKEN, which other users cannot see)');
  return addClusterOptions(command.addOption(url.env('LOGTOPIC_URL').default(DEFAULT_URL)))
    .addOption(token.conflicts('tokenFile'))
    .option('--token-file <file>', 'holds the token, and is read again as needed (default: LOGTOPIC_TOKEN_FILE)')
    .option('--ca-file <file>', "the brokers' CA, for wss:// (default: LOGTOPIC_CA_FILE, or the PEM in LOGTOPIC_CA)")
    .option('--set <topic>', 'on a cluster: any topic of the broker set, if the command names none')
    .hook('preAction', chooseRoute);
}

export function chooseRoute(command: Command): void {
  const flags = command.opts<ConnectionFlags & { topic?: string | string[] }>();
  const hasUrl = command.getOptionValueSource('url') === 'cli';
  if (hasUrl && namesCluster(flags)) {
    throw usageError('Give either --url, or -n to go through the kubeconfig, but not both.');
  }
  const viaCluster = !hasUrl && usesCluster(flags);
  if (flags.set !== undefined && !viaCluster) {
    throw usageError('--set picks a broker set on a cluster. Add -n NAMESPACE.');
  }
  const argument = command.args[command.registeredArguments.findIndex((each) => each.name() === 'topic')];
  command.setOptionValue('viaCluster', viaCluster);
  command.setOptionValue('set', flags.set ?? argument ?? [flags.topic].flat()[0]);
}

/** The environment goes with LOGTOPIC_URL, so it does not count for a cluster that is reached by the kubeconfig. */
export function credentialsOf(flags: ConnectionFlags): Credentials {
  const env = flags.viaCluster ? {} : process.env;
  return { token: tokenOf(flags, env), ca: caOf(flags.caFile, env) };
}

export async function withRoute<T>(flags: ConnectionFlags, work: (route: Route) => Promise<T>): Promise<T> {
  const onRetry = (error: Error): void => note(`still trying. ${error.message}`);
  const reporting = (route: Route): Promise<T> => work({ ...route, options: { onRetry, ...route.options } });
  const credentials = credentialsOf(flags);
  if (flags.viaCluster) return (await import('../cluster/reach.ts')).throughCluster(flags, credentials, reporting);
  const { directRoute } = await import('./route.ts');
  return reporting(directRoute(flags.url || DEFAULT_URL, credentials, serverNameOf(flags.url, process.env)));
}

/** Runs the work with a client, and closes that afterwards without waiting for anything unfinished. */
export function withClient<T>(flags: ConnectionFlags, work: (client: Client) => Promise<T>): Promise<T> {
  return withRoute(flags, async ({ environment, options }) => {
    const client = new (await import('../../client/client.ts')).Client(environment, options);
    try {
      return await work(client);
    } finally {
      // The work's own error says more than what closing makes of it.
      await client.close({ signal: AbortSignal.abort() }).catch(() => {});
    }
  });
}

/** As `withClient`, for commands that speak the wire protocol themselves. */
export function withCluster<T>(flags: ConnectionFlags, work: (cluster: Cluster) => Promise<T>): Promise<T> {
  return withRoute(flags, async (route) => (await import('./route.ts')).overRoute(route, work));
}
