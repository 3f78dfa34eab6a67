/** Servers on loopback that note who asks them, and by which way. */
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { connect, createServer } from 'node:net';
import type { AddressInfo, Server, Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { issueCa, issueCertificate } from '../../access/certificates.ts';
import { DAY } from '../../crds/units.ts';

export interface Seen {
  server: string;
  namespace: string;
  prefix?: string;
  authorization?: string;
  certificate?: string;
  as?: string;
  proxy?: string;
}

const DISCOVERY: Record<string, object> = {
  '/api': { kind: 'APIVersions', versions: ['v1'] },
  '/apis': { kind: 'APIGroupList', groups: [] },
  '/api/v1': { groupVersion: 'v1', resources: [{ name: 'pods', kind: 'Pod', namespaced: true, verbs: ['list'] }] },
};

export function idToken(subject: string, exp: number) {
  return ['{}', JSON.stringify({ subject, exp }), 'x'].map((part) => Buffer.from(part).toString('base64url')).join('.');
}

export async function startWitness() {
  const ca = await issueCa(Date.now());
  const issue = (...names: string[]) => issueCertificate(ca, names, DAY, Date.now());
  const pair = await issue('127.0.0.1', 'api.test');
  const servers: Server[] = [];
  const state: { seen?: Seen; proxy?: string } = {};
  const listen = async (server: Server) => {
    servers.push(server.unref());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return (server.address() as AddressInfo).port;
  };

  const api =
    (server: string): http.RequestListener =>
    (request, response) => {
      const [, prefix, path = ''] = /^(.*?)(\/apis?(?:\/[^?]*)?)(?:\?|$)/.exec(request.url!) ?? [];
      const namespace = /\/namespaces\/([^/]+)/.exec(path)?.[1];
      const as = Object.entries(request.headers).filter(([name]) => name.startsWith('impersonate-'));
      const certificate = (request.socket as TLSSocket).getPeerCertificate?.().subjectaltname;
      const { authorization } = request.headers;
      const more = { prefix, authorization, certificate, as: as.sort().join(' '), proxy: state.proxy };
      if (namespace)
        state.seen = { server, namespace, ...Object.fromEntries(Object.entries(more).filter(([, value]) => value)) };
      response.setHeader('content-type', 'application/json');
      response.end(JSON.stringify(DISCOVERY[path] ?? { apiVersion: 'v1', kind: 'PodList', items: [] }));
    };
  const secure = { ...pair, requestCert: true, rejectUnauthorized: false };
  const ports = {
    a: await listen(https.createServer(secure, api('a'))),
    b: await listen(https.createServer(secure, api('b'))),
    plain: await listen(http.createServer(api('plain'))),
  };

  /** Whatever host is asked for, it leads only to the servers above. */
  const tunnel = (near: Duplex, port: number, greeting: string | Buffer) => {
    if (!Object.values(ports).includes(port)) return void near.destroy();
    const far = connect(port, '127.0.0.1');
    for (const socket of [near, far]) socket.on('error', () => [near, far].forEach((each) => each.destroy()));
    near.write(greeting);
    near.pipe(far).pipe(near);
  };
  const connecting = (kind: string) => (request: http.IncomingMessage, socket: Duplex) => {
    state.proxy = [kind, request.headers['proxy-authorization']].filter(Boolean).join(' ');
    tunnel(socket, Number(new URL(`any://${request.url}`).port), 'HTTP/1.1 200 OK\r\n\r\n');
  };
  const socks = (socket: Socket) =>
    socket
      .on('error', () => {})
      .once('data', () => {
        socket.write(Buffer.of(5, 0));
        socket.once('data', (request) => {
          state.proxy = 'socks';
          tunnel(socket, request.readUInt16BE(request.length - 2), Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
        });
      });
  const proxies = {
    http: `127.0.0.1:${await listen(http.createServer().on('connect', connecting('http')))}`,
    https: `127.0.0.1:${await listen(https.createServer(pair).on('connect', connecting('https')))}`,
    socks: `127.0.0.1:${await listen(createServer(socks))}`,
  };

  const renewed = idToken('renewed', 4e9);
  const provider = https.createServer(pair, (request, response) => {
    void text(request).then((form) => {
      const good = new URLSearchParams(form).get('refresh_token') === 'first';
      const tokens = { access_token: 'unused', id_token: renewed, refresh_token: 'second' };
      response.writeHead(request.method === 'GET' || good ? 200 : 400, { 'content-type': 'application/json' });
      response.end(JSON.stringify(request.method === 'GET' ? { token_endpoint: `${issuer}/token` } : tokens));
    });
  });
  const issuer: string = `https://127.0.0.1:${await listen(provider)}`;

  return {
    ...{ ca: ca.cert, issue, ports, proxies, issuer, renewed },
    /** The last request for a namespace that `work` makes. */
    async watch(work: () => Promise<unknown>) {
      Object.assign(state, { seen: undefined, proxy: undefined });
      await work();
      return state.seen;
    },
    stop: () => servers.forEach((server) => server.close()),
  };
}
