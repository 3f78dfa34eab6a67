import { createServer } from 'node:http';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { WebSocketServer } from 'ws';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES, WIRE_PATH } from '../../../protocol/frame.ts';
import { Acceptor } from '../../net/acceptor.ts';
import type { NetContext } from '../../net/context.ts';
import type { Limits } from '../../net/limits.ts';
import { descriptorRefusal } from '../../net/socket-budget.ts';
import { requireDescriptors } from '../../system/descriptors.ts';
import type { Route } from '../../system/meter.ts';
import { AuthenticatedSession } from '../authenticated-session.ts';
import type { Backend, Caller } from '../authenticated-session.ts';
import type { JsonRoutes } from '../json/routes.ts';
import { WebSocketConnection } from '../websocket/connection.ts';
import type { Serve } from '../websocket/connection.ts';
import { pipeTo } from '../wire/pipe.ts';
import { WireSession } from '../wire/session.ts';
import { serveConsole } from './console.ts';
import { isFromPage, refuseOverWebSocket, tokenIn, webSocketServer } from './credentials.ts';
import { serveHealth } from './health.ts';
import type { OriginPolicy } from './origins.ts';
import {
  declineUpgrade,
  errorBody,
  exchangeOf,
  refuseUpgrade,
  respond,
  statusOf,
  wantsWebSocket,
} from './responses.ts';
import type { Upgrade } from './responses.ts';
import { parseTarget, ROUTES } from './routes.ts';

/** Sockets beyond the limit on connections, so that those who are over it can be told so. */
const SPARE_SOCKETS = 256;
const IN_THE_CLEAR = new LogtopicError('BAD_REQUEST', 'This broker uses TLS. Connect with wss:// or https://.');

/** The broker's main port: the wire protocol, the pipe to other brokers, and the JSON and HTTP routes. */
export class HttpListener {
  readonly #context: NetContext;
  readonly #origins: OriginPolicy;
  readonly #readerLimits: Limits;
  readonly #server: Server;
  readonly #acceptor: Acceptor;
  readonly #webSockets: Record<'binary' | 'text', WebSocketServer>;
  #backend: Backend | undefined;
  #json: Promise<JsonRoutes> | undefined;

  constructor(context: NetContext, origins: OriginPolicy) {
    const { limits } = context;
    this.#context = context;
    this.#origins = origins;
    this.#readerLimits = { ...limits, outboundPauseBytes: limits.jsonReaderPauseBytes };
    this.#webSockets = { binary: webSocketServer(MAX_MESSAGE_BYTES), text: webSocketServer(limits.jsonMessageBytes) };
    this.#server = createServer({
      headersTimeout: limits.handshakeMs,
      requestTimeout: limits.requestMs,
      keepAliveTimeout: limits.idleMs,
      connectionsCheckingInterval: limits.tickMs,
      maxHeaderSize: limits.headerBytes,
      noDelay: true,
      // Newer releases of Node decline other upgrades by themselves.
      ...{ shouldUpgradeCallback: wantsWebSocket },
    });
    this.#server.maxConnections = limits.connections + SPARE_SOCKETS;
    // The acceptor comes between the port and the HTTP server, so that TLS can be turned on while the broker runs.
    const serveHttp = (this.#server.listeners('connection')[0] as (socket: Socket) => void).bind(this.#server);
    this.#server.removeAllListeners('connection');
    this.#acceptor = new Acceptor(this.#server, context, serveHttp, (socket) => refuseUpgrade(socket, IN_THE_CLEAR));
    this.#server.on('request', (request, response) => {
      if (!this.#acceptor.pending.requested(request.socket, response)) return;
      this.#request(request, response).catch((cause) => {
        const error = this.#refused(cause);
        if (!response.headersSent) respond(response, statusOf(error), errorBody(error));
      });
    });
    this.#server.on('upgrade', (request, socket: Socket, head) => {
      const upgrade = { request, socket, head };
      this.#acceptor.pending.hurry(socket);
      if (!wantsWebSocket(request)) return serveHttp(declineUpgrade(upgrade));
      this.#upgrade(upgrade).catch((cause) => refuseUpgrade(socket, this.#refused(cause)));
    });
  }

  /** Gives the port. Until `serve`, callers are told to try again. */
  listen(host: string, port: number): Promise<number> {
    return this.#acceptor.listen(host, port, '--port');
  }

  serve(backend: Backend): void {
    this.#backend = backend;
  }

  /** The first step of a stop, while the broker can still coordinate groups. */
  async endJsonReaders(): Promise<void> {
    await this.#json?.then((json) => json.endReaders());
  }

  close(): Promise<void> {
    this.#backend = undefined;
    return this.#acceptor.close(async () => {
      await this.#json?.then((json) => json.close());
      this.#server.closeIdleConnections();
    });
  }

  async #authenticate({ authenticate }: Backend, { headers }: IncomingMessage): Promise<Caller> {
    const token = tokenIn(headers);
    return authenticate ? { identity: await authenticate(token), token } : {};
  }

  async #request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (serveHealth(request, response, this.#backend)) return;
    const { origin } = request.headers;
    this.#origins.check(request.headers);
    if (await serveConsole(request, response)) return;
    response.setHeader('vary', 'origin');
    if (origin !== undefined) response.setHeader('access-control-allow-origin', origin);
    const target = parseTarget(request.url ?? '');
    const fail = (status: number, message: string): void =>
      respond(response, status, errorBody(new LogtopicError('BAD_REQUEST', message)));
    if (!target) return fail(404, `There is no such route. ${ROUTES}`);
    if (target.route !== 'post') {
      response.setHeader('upgrade', 'websocket');
      return fail(426, `This route is a WebSocket. ${ROUTES}`);
    }
    response.setHeader('allow', 'POST, OPTIONS');
    if (request.method === 'OPTIONS') {
      response
        .writeHead(204, {
          'access-control-allow-headers': 'authorization, content-type',
          'access-control-max-age': '600',
        })
        .end();
      return;
    }
    if (request.method !== 'POST') return fail(405, `This route takes records by POST. ${ROUTES}`);
    const backend = this.#admit();
    const caller = await this.#authenticate(backend, request);
    const json = await this.#jsonRoutes(backend);
    if (request.socket.destroyed) return;
    const exchange = exchangeOf(request, response);
    const client = new AuthenticatedSession(backend, caller, request, exchange, this.#context);
    exchange.on('close', this.#acceptor.pending.pass(request.socket));
    exchange.on('close', this.#context.meter.connected('post'));
    await json.post(client, target, request, response);
  }

  async #upgrade(upgrade: Upgrade): Promise<void> {
    this.#origins.check(upgrade.request.headers);
    const target = parseTarget(upgrade.request.url ?? '');
    if (!target || target.route === 'post') {
      const error = new LogtopicError('BAD_REQUEST', `There is no WebSocket at this path. ${ROUTES}`);
      return refuseUpgrade(upgrade.socket, error, 404);
    }
    const backend = this.#admit();
    const client = await this.#openSession(backend, upgrade);
    if (!client) return;
    if (target.route !== 'wire') {
      const json = await this.#jsonRoutes(backend);
      const serve =
        target.route === 'produce' ? json.produce(client, target) : await json.consume(client, target, upgrade.socket);
      return this.#accept(target.route, client, upgrade, serve);
    }
    const asked = target.query.get('broker');
    if (asked === null || asked === String(backend.broker)) {
      const { session, account } = client;
      return this.#accept('wire', client, upgrade, (connection) => new WireSession(session, account, connection));
    }
    const url = /^\d{1,4}$/.test(asked) ? backend.urlOf(Number(asked)) : undefined;
    if (url === undefined) {
      const message = `This broker set has no broker ${JSON.stringify(asked)}. Ask ${WIRE_PATH} for the metadata.`;
      throw new LogtopicError('BAD_REQUEST', message);
    }
    upgrade.socket.on('close', this.#context.meter.connected('pipe'));
    pipeTo(Number(asked), url, upgrade, client);
  }

  /** Gives nothing if the caller has gone, or has been refused already. */
  async #openSession(backend: Backend, upgrade: Upgrade): Promise<AuthenticatedSession | undefined> {
    const { request, socket } = upgrade;
    try {
      const caller = await this.#authenticate(backend, request);
      if (socket.destroyed) return undefined;
      const client = new AuthenticatedSession(backend, caller, request, socket, this.#context);
      this.#acceptor.pending.pass(socket);
      return client;
    } catch (cause) {
      if (!isFromPage(request.headers)) throw cause;
      refuseOverWebSocket(upgrade, this.#refused(cause));
      return undefined;
    }
  }

  #accept(route: Route, client: AuthenticatedSession, upgrade: Upgrade, serve: Serve): void {
    if (upgrade.socket.destroyed) return;
    this.#admit();
    const { context } = client;
    const limits = route === 'consume' ? this.#readerLimits : context.limits;
    const connection = new WebSocketConnection({ ...context, limits }, upgrade.socket, client.account);
    upgrade.socket.on('close', context.meter.connected(route));
    this.#acceptor.watch(connection);
    connection.accept(this.#webSockets[route === 'wire' ? 'binary' : 'text'], upgrade, route === 'wire', serve);
    client.onEnded((error) => {
      if (route !== 'wire') connection.sendTexts([JSON.stringify(errorBody(error))]);
      connection.fail(error);
    });
  }

  #admit(): Backend {
    if (!this.#backend) throw new LogtopicError('SHUTTING_DOWN', 'The broker is starting or stopping. Try again.');
    const refusal = descriptorRefusal();
    if (refusal) throw refusal;
    const { connections } = this.#context.limits;
    if (this.#acceptor.socketCount <= connections) return this.#backend;
    throw new LogtopicError('OVERLOADED', `The broker has its limit of ${connections} connections. Try again later.`);
  }

  /** These routes bring in the client library, which many brokers never need. */
  #jsonRoutes(backend: Backend): Promise<JsonRoutes> {
    if (!this.#json) requireDescriptors();
    return (this.#json ??= import('../json/routes.ts').then(
      ({ JsonRoutes }) => new JsonRoutes(backend, this.#context),
    ));
  }

  #refused(cause: unknown): LogtopicError {
    const error = toLogtopicError(cause);
    this.#context.meter.refused('http', error.code);
    if (error.code === 'INTERNAL') this.#context.logger.error({ error: cause }, 'A request failed unexpectedly');
    return error;
  }
}
