/** Which cluster, as whom and in which namespace: from a kubeconfig and kubectl's flags. */
import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { SERVICE_ACCOUNT_DIR } from '../api.ts';
import { invalid } from './files.ts';
import type { ClusterEntry, Kubeconfig, UserEntry } from './files.ts';

/** Named after kubectl's flags. */
export interface Overrides {
  namespace?: string | undefined;
  context?: string | undefined;
  cluster?: string | undefined;
  user?: string | undefined;
  server?: string | undefined;
  certificateAuthority?: string | undefined;
  insecureSkipTlsVerify?: boolean | undefined;
  tlsServerName?: string | undefined;
  kubeToken?: string | undefined;
  clientCertificate?: string | undefined;
  clientKey?: string | undefined;
  as?: string | undefined;
  asUid?: string | undefined;
  asGroup?: string[] | undefined;
}

export interface Choice {
  readonly cluster: ClusterEntry & { readonly server: string };
  readonly user: UserEntry;
  readonly namespace: string;
}

/** In a pod, its service account stands in for what the kubeconfig does not say. */
export function choose(
  config: Kubeconfig,
  flags: Overrides,
  env: NodeJS.ProcessEnv,
  accountDir = SERVICE_ACCOUNT_DIR,
): Choice {
  const context = entryOf('context', config.contexts, flags.context || config.currentContext) ?? {};
  const named = entryOf('cluster', config.clusters, flags.cluster) ?? config.clusters.get(context.cluster ?? '');
  const user = entryOf('user', config.users, flags.user) ?? config.users.get(context.user ?? '');
  const pod = podOf(env, accountDir);
  const namespace = flags.namespace || context.namespace || pod?.namespace || 'default';
  const server = flags.server || named?.server || env.KUBERNETES_MASTER;
  if (server) return { cluster: { ...clusterWith(named, flags), server }, user: userWith(user, flags), namespace };
  if (pod) {
    const cluster = { ...clusterWith({ 'certificate-authority': `${accountDir}/ca.crt` }, flags), server: pod.server };
    return { cluster, user: userWith(flags.kubeToken ? {} : { tokenFile: `${accountDir}/token` }, flags), namespace };
  }
  // kubectl would now try localhost:8080, where no cluster has listened for years.
  if (config.clusters.size === 0)
    throw invalid('There is no kubeconfig. Set KUBECONFIG, or give --kubeconfig or --url.');
  if (!flags.context && !config.currentContext)
    throw invalid('The kubeconfig has no current context. Set one, or give --context.');
  throw invalid(
    `The kubeconfig has no server for the cluster ${JSON.stringify(flags.cluster || context.cluster || '')}.`,
  );
}

function entryOf<T>(kind: string, entries: ReadonlyMap<string, T>, name: string | undefined): T | undefined {
  if (!name || entries.has(name)) return name ? entries.get(name) : undefined;
  const known = entries.size > 0 ? `It has: ${[...entries.keys()].slice(0, 20).join(', ')}.` : 'It has none.';
  throw invalid(`The kubeconfig has no ${kind} ${JSON.stringify(name)}. ${known}`);
}

function podOf(env: NodeJS.ProcessEnv, dir: string): { server: string; namespace: string } | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port, POD_NAMESPACE } = env;
  if (!host || !port || !existsSync(`${dir}/token`)) return undefined;
  const stored = existsSync(`${dir}/namespace`) ? readFileSync(`${dir}/namespace`, 'utf8').trim() : '';
  return { server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`, namespace: POD_NAMESPACE || stored };
}

function clusterWith(cluster: ClusterEntry | undefined, flags: Overrides): ClusterEntry {
  const { certificateAuthority, insecureSkipTlsVerify, server, tlsServerName } = flags;
  return {
    ...cluster,
    // A flag about trust replaces all that the file says of it, and another server has another name.
    ...((certificateAuthority || insecureSkipTlsVerify) && {
      'certificate-authority': certificateAuthority,
      'certificate-authority-data': undefined,
      'insecure-skip-tls-verify': insecureSkipTlsVerify,
    }),
    ...((server || tlsServerName) && { 'tls-server-name': tlsServerName }),
  };
}

function userWith(user: UserEntry = {}, flags: Overrides): UserEntry {
  return {
    ...user,
    token: flags.kubeToken || user.token,
    'client-certificate': flags.clientCertificate || user['client-certificate'],
    'client-key': flags.clientKey || user['client-key'],
    as: flags.as || user.as,
    'as-uid': flags.asUid || user['as-uid'],
    'as-groups': flags.asGroup ?? user['as-groups'],
  };
}
