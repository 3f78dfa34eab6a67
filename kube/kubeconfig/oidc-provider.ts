/** A kubeconfig's `auth-provider`. Of these, kubectl has only `oidc` left. */
import { once } from 'node:events';
import { readFileSync, realpathSync, renameSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { isMap, isSeq, parseDocument } from 'yaml';
import { messageOf } from '../../protocol/errors.ts';
import { jsonOf } from '../../util/json.ts';
import type { Login } from './exec-plugin.ts';
import { invalid } from './files.ts';
import type { UserEntry } from './files.ts';
import { agentThrough, proxyFor } from './proxy.ts';
import { pemOf, systemCas } from './trust.ts';

type Settings = Record<string, string | undefined>;

const MARGIN_MS = 10_000;
const TIMEOUT_MS = 30_000;
const MAX_REPLY_LENGTH = 1024 * 1024;

export function oidcProvider(
  { 'auth-provider': provider, origin }: UserEntry,
  env: NodeJS.ProcessEnv,
): () => Promise<Login> {
  if (provider?.name !== 'oidc') {
    throw invalid(
      `kubectl no longer has the auth-provider ${JSON.stringify(provider?.name)}. Use your cloud's login plugin.`,
    );
  }
  const settings: Settings = { ...provider.config };
  return async () => {
    if (!(expiryOf(settings['id-token']) > Date.now())) {
      const renewed = await refresh(settings, env).catch((cause: unknown) => {
        throw invalid(`Cannot renew the kubeconfig's id-token: ${messageOf(cause)}. Sign in again.`, cause);
      });
      Object.assign(settings, renewed);
      if (origin) store(origin, renewed);
    }
    return { token: settings['id-token'], expiresAt: expiryOf(settings['id-token']) };
  };
}

function expiryOf(token = ''): number {
  const claims = jsonOf(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString()) as { exp?: number } | undefined;
  return Number(claims?.exp) * 1000 - MARGIN_MS;
}

async function refresh(settings: Settings, env: NodeJS.ProcessEnv): Promise<Settings> {
  const {
    'refresh-token': token,
    'client-id': id = '',
    'client-secret': secret = '',
    'idp-issuer-url': issuer = '',
  } = settings;
  if (!token) throw new Error('there is no refresh-token');
  const ca = pemOf('idp-certificate-authority', settings) ?? systemCas(env);
  const ask = async (address: string, headers: http.OutgoingHttpHeaders = {}, form?: Settings): Promise<Settings> => {
    const url = new URL(address);
    const proxy = proxyFor(url, undefined, env);
    const request = (url.protocol === 'http:' ? http : https).request(url, {
      ...{ ca, agent: proxy && agentThrough(proxy, url, { ca }), signal: AbortSignal.timeout(TIMEOUT_MS) },
      ...(form && { method: 'POST', headers: { ...headers, 'content-type': 'application/x-www-form-urlencoded' } }),
    });
    request.end(form && new URLSearchParams(form as Record<string, string>).toString());
    const [response] = (await once(request, 'response')) as [http.IncomingMessage];
    let body = '';
    for await (const chunk of response.setEncoding('utf8')) body = (body + String(chunk)).slice(0, MAX_REPLY_LENGTH);
    if (response.statusCode !== 200) throw new Error(`${url.origin} answered ${response.statusCode}`);
    return (jsonOf(body) ?? {}) as Settings;
  };
  const { token_endpoint: endpoint = '' } = await ask(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`);
  const grant = { grant_type: 'refresh_token', refresh_token: token };
  const authorization = `Basic ${btoa(`${encodeURIComponent(id)}:${encodeURIComponent(secret)}`)}`;
  // Providers differ in where they want the client named.
  const tokens = await ask(endpoint, { authorization }, grant).catch(() =>
    ask(endpoint, {}, { ...grant, client_id: id, ...(secret && { client_secret: secret }) }),
  );
  if (!tokens.id_token) throw new Error('the provider sent none');
  return { 'id-token': tokens.id_token, 'refresh-token': tokens.refresh_token || token };
}

/** A refresh token may be good for one use, so kubectl must find the new one. */
function store({ file, name }: NonNullable<UserEntry['origin']>, renewed: Settings): void {
  try {
    const path = realpathSync(file);
    const document = parseDocument(readFileSync(path, 'utf8'), { version: '1.1', uniqueKeys: false });
    const users = document.get('users');
    const at = isSeq(users) ? users.items.findIndex((user) => isMap(user) && user.get('name') === name) : -1;
    if (at < 0) throw new Error(`it no longer has the user ${name}`);
    for (const [key, value] of Object.entries(renewed))
      document.setIn(['users', at, 'user', 'auth-provider', 'config', key], value);
    writeFileSync(`${path}.${process.pid}`, document.toString({ lineWidth: 0 }), { mode: 0o600, flush: true });
    renameSync(`${path}.${process.pid}`, path);
  } catch (cause) {
    throw invalid(`Cannot store the renewed tokens in ${file}: ${messageOf(cause)}.`, cause);
  }
}
