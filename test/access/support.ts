import { once } from 'node:events';
import { mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import type { JWTPayload } from 'jose';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import type { ClientOptions } from 'ws';
import { readKeyFile } from '../../access/key-file.ts';
import { createToken } from '../../access/tokens.ts';
import type { TokenRequest } from '../../access/tokens.ts';
import { startLocalSet } from '../../broker/local/local-set.ts';
import { connect } from '../../client/index.ts';
import type { ConnectOptions } from '../../client/index.ts';
import { createNodeTransport } from '../../client/transport/node-transport.ts';
import { resolveTopic } from '../../crds/resolve.ts';
import type { TopicSpec } from '../../crds/resolve.ts';
import { Channel } from '../../protocol/channel.ts';
import { systemClock } from '../../util/clock.ts';

export const inSeconds = (seconds: number) => Math.floor(Date.now() / 1000) + seconds;

/** An outside issuer's key. */
export async function issuerKey(kid: string, alg = 'ES256') {
  const { privateKey, publicKey } = await generateKeyPair(alg);
  return {
    jwk: { ...(await exportJWK(publicKey)), kid, alg },
    sign: (claims: JWTPayload) =>
      new SignJWT({ exp: inSeconds(3600), ...claims }).setProtectedHeader({ alg, kid }).sign(privateKey),
  };
}

/** An OIDC provider on loopback. The caller must `stop` it. */
export async function startIssuer() {
  const state = { keys: [await issuerKey('first')], requests: 0, down: false };
  const server = createServer((request, response) => {
    state.requests++;
    if (state.down) return void response.writeHead(503).end();
    const discovery = request.url === '/realm/.well-known/openid-configuration';
    response.end(
      JSON.stringify(discovery ? { issuer, jwks_uri: `${issuer}/keys` } : { keys: state.keys.map(({ jwk }) => jwk) }),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}/realm`;
  return {
    state,
    oidc: { issuer, audience: 'shop' },
    tokenOf: (sub: string, claims: JWTPayload = {}) =>
      state.keys.at(-1)!.sign({ iss: issuer, aud: 'shop', sub, ...claims }),
    stop: () => void server.close().closeAllConnections(),
  };
}

export async function tokenFrom(dataDir: string, request: Partial<TokenRequest> = {}) {
  return createToken(await readKeyFile(dataDir), { name: 'test', can: ['produce', 'consume'], ...request });
}

/** One broker in this process that asks for tokens; without `topics`, it makes them. The caller must `stop` it. */
export async function startGuarded(topics: Record<string, TopicSpec> | undefined, kafkaPort?: number) {
  const dataDir = mkdtempSync(join(tmpdir(), 'logtopic-'));
  const resolved = (specs: Record<string, TopicSpec>) =>
    Object.entries(specs).map(([name, spec]) => resolveTopic(name, spec));
  let url = '';
  let metricsUrl = '';
  const set = await startLocalSet({
    ...{ dataDir, brokers: 1, port: 0, metricsPort: 0, kafkaPort, allowOrigins: [], access: { tokens: true } },
    topics: topics && resolved(topics),
    log: { level: 'silent' },
    events: { started: (started) => ({ url, metricsUrl, kafkaPort } = started), note: () => {} },
  });
  await set.ready;
  return {
    url,
    metricsUrl,
    kafkaPort,
    dataDir,
    token: (request?: Partial<TokenRequest>) => tokenFrom(dataDir, request),
    apply: (specs: Record<string, TopicSpec>) => set.apply(resolved(specs)),
    stop: () => set.stop().finally(() => rmSync(dataDir, { recursive: true, force: true })),
  };
}

export function clientOf(options: ConnectOptions) {
  const client = connect(options);
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return client;
}

/** One connection, which is never made again. */
export async function channelOf(url: string, token: string | undefined, query = '', ca?: string) {
  const transport = createNodeTransport({ token, tls: { ca } });
  const channel = await Channel.open({
    transport,
    clock: systemClock,
    url: `${url}/v1/wire${query}`,
    connectTimeoutMs: 60_000,
  });
  onTestFinished(() => channel.close());
  return channel;
}

/** A WebSocket that shows its token as a page does. */
export async function pageOf(url: string, token: string | undefined, options: ClientOptions = {}) {
  const socket = new WebSocket(url, token ? ['logtopic', `logtopic.token.${token}`] : [], {
    origin: 'http://localhost:3000',
    ...options,
  });
  onTestFinished(() => socket.terminate());
  const messages: ReturnType<typeof JSON.parse>[] = [];
  socket.on('message', (bytes: Buffer) => messages.push(JSON.parse(bytes.toString())));
  const closed = new Promise<number>((resolve) => socket.on('close', resolve));
  await once(socket, 'open');
  socket.on('error', () => {});
  return { socket, messages, closed };
}

export async function postWith(
  url: string,
  topic: string,
  token: string | undefined,
  body: unknown = { value: 'posted' },
) {
  const response = await fetch(`${url.replace('ws', 'http')}/v1/topics/${topic}/records`, {
    method: 'POST',
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(body),
  });
  return { status: response.status, ...JSON.parse(await response.text()) };
}

export function replaceFile(path: string, text: string) {
  writeFileSync(`${path}.next`, text);
  renameSync(`${path}.next`, path);
}
