/** Reaches the chosen cluster as the chosen user, with what kubectl would send. */
import type { OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { inClusterAccess } from '../api.ts';
import type { ApiAccess } from '../api.ts';
import { choose } from './choose.ts';
import type { Choice } from './choose.ts';
import { execPlugin } from './exec-plugin.ts';
import type { Login } from './exec-plugin.ts';
import { invalid, loadKubeconfig } from './files.ts';
import type { UserEntry } from './files.ts';
import { oidcProvider } from './oidc-provider.ts';
import { agentThrough, hostOf, proxyFor } from './proxy.ts';
import { pemOf, readField, trustOf } from './trust.ts';

const PLUGIN_EXTENSION = 'client.authentication.k8s.io/exec';

/** The cluster of the file that is named, or else the pod's own. Never that of `~/.kube/config`: it may be production. */
export function signInByFileOrPod(file: string | undefined): ApiAccess {
  if (file) return signIn(choose(loadKubeconfig(file, {}), {}, {}), process.env);
  if (process.env.KUBERNETES_SERVICE_HOST) return inClusterAccess();
  throw invalid('This is not a pod, so name the cluster to manage with --kubeconfig.');
}

export function signIn(choice: Choice, env: NodeJS.ProcessEnv): ApiAccess {
  const { cluster, user } = choice;
  const url = urlOf(cluster.server);
  const secure = url.protocol === 'https:';
  const trust = secure ? trustOf(cluster, hostOf(url), env) : {};
  const proxy = proxyFor(url, cluster['proxy-url'], env);
  const route = { ...trust, ...(proxy && { agent: agentThrough(proxy, url, trust) }) };
  const impersonation = impersonationOf(user);
  // No credential is sent in the clear.
  const own = secure ? ownCredentials(user) : () => ({});
  const login = secure ? loginOf(choice, env) : undefined;
  let granted: Login | undefined;
  let running: Promise<Login> | undefined;
  return {
    server: url.origin + url.pathname.replace(/\/+$/, ''),
    async credentials(): Promise<RequestOptions> {
      if (login && !(granted && Date.now() < granted.expiresAt)) {
        // Callers share one run, so that a person is asked once.
        granted = await (running ??= login().finally(() => (running = undefined)));
      }
      const {
        authorization = granted?.token && `Bearer ${granted.token}`,
        cert = granted?.cert,
        key = granted?.key,
      }: Own = own();
      return { ...route, cert, key, headers: { ...impersonation, ...(authorization && { authorization }) } };
    },
    refused: () => (granted = undefined),
  };
}

function urlOf(server: string): URL {
  const address = server.includes('://') ? server : `http://${server}`;
  if (/^https?:/i.test(address) && URL.canParse(address)) return new URL(address);
  throw invalid(`The server ${JSON.stringify(server)} is not a URL like https://cluster.example.com:6443.`);
}

type Own = Pick<Login, 'cert' | 'key'> & { readonly authorization?: string | undefined };

/** What the entry itself holds. Its files are read for each request, since they are replaced as they expire. */
function ownCredentials(user: UserEntry): () => Own {
  const { tokenFile, username = '', password = '' } = user;
  if ((user.token || tokenFile) && (username || password))
    throw invalid('Both a token and a username are given. Remove one.');
  let token = user.token;
  const read = (): Own => {
    try {
      if (tokenFile) token = readField('tokenFile', tokenFile).trim() || token;
    } catch (error) {
      if (!token) throw error;
    }
    const cert = pemOf('client-certificate', user);
    const key = cert && pemOf('client-key', user);
    if (cert && !key) throw invalid('A client-certificate is given without its client-key.');
    const basic = username && `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
    return { authorization: token ? `Bearer ${token}` : basic || undefined, cert, key };
  };
  read();
  return read;
}

/** Neither is asked if the entry has credentials of its own. */
function loginOf({ cluster, user }: Choice, env: NodeJS.ProcessEnv): (() => Promise<Login>) | undefined {
  const hasHeader = user.token || user.tokenFile || user.username;
  if (user.exec && user['auth-provider']) throw invalid('Both exec and auth-provider are given. Remove one.');
  if (user['auth-provider']) return hasHeader ? undefined : oidcProvider(user, env);
  if (!user.exec) return undefined;
  const ca = pemOf('certificate-authority', cluster);
  const told = {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'] || undefined,
    'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'] || undefined,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': cluster['proxy-url'] || undefined,
    config: cluster.extensions?.find(({ name }) => name === PLUGIN_EXTENSION)?.extension ?? null,
  };
  const plugin = execPlugin(user.exec, told, env);
  return hasHeader || user['client-certificate'] || user['client-certificate-data'] ? undefined : plugin;
}

function impersonationOf({
  as,
  'as-uid': uid,
  'as-groups': groups = [],
  'as-user-extra': extra = {},
}: UserEntry): OutgoingHttpHeaders {
  const headers = {
    ...(uid && { 'impersonate-uid': uid }),
    ...(groups.length > 0 && { 'impersonate-group': groups }),
    ...Object.fromEntries(
      Object.entries(extra).map(([key, values]) => [`impersonate-extra-${encodeURIComponent(key)}`, values]),
    ),
  };
  if (as) return { 'impersonate-user': as, ...headers };
  if (Object.keys(headers).length > 0) throw invalid('To act as a group or a UID, also name a user with --as.');
  return {};
}
