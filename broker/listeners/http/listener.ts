import { createServer } from 'node:http';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { WebSocketServer } from 'ws';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES, WIRE_PATH } from '../../../protocol/frame.ts';
import { collectGarbage } from '../../system/collect-garbage.ts';
import { requireDescriptors } from '../../system/descriptors.ts';
import type { NetMeter, Route } from '../../system/meter.ts';
import type { Logger } from '../../system/system.ts';
import { CloseCode, WebSocketConnection } from '../websocket/connection.ts';
import type { NetContext } from '../../net/context.ts';
import type { Handler } from '../websocket/connection.ts';
import { serveConsole } from './console.ts';
import { chooseSubprotocol, isFromPage, refuseOverWebSocket, tokenIn } from './credentials.ts';
import { serveHealth } from './health.ts';
import {
  declineUpgrade,
  errorBody,
  exchangeOf,
  listenOn,
  refuseUpgrade,
  respond,
  statusOf,
  wantsWebSocket,
} from './responses.ts';
import type { Upgrade } from './responses.ts';
import { InboundBudgets } from '../../net/inbound-budget.ts';
import type { JsonRoutes } from '../json/routes.ts';
import { LIMITS } from '../../net/limits.ts';
import type { Limits } from '../../net/limits.ts';
import { PendingConnections } from '../../net/pending-connections.ts';
import { MemoryBudget } from '../../net/memory-budget.ts';
import type { OriginPolicy } from './origins.ts';
import { pipeTo } from '../wire/pipe.ts';
import { parseTarget, ROUTES } from './routes.ts';
import { SliceSender } from '../../net/slice-sender.ts';
import { descriptorRefusal } from '../../net/socket-budget.ts';
import type { Tls } from '../../net/tls.ts';
import { AuthenticatedSession } from '../authenticated-session.ts';
import type { Backend, Caller } from '../authenticated-session.ts';
import { WireSession } from '../wire/session.ts';

/** Sockets beyond the limit on connections, so that those who are over it can be told so. */
const SPARE_SOCKETS = 256;
const CLOSING_MS = 1000;

const ignore = (): void => {};

export interface ListenerOptions {
  readonly host: string;
  readonly port: number;
  readonly origins: OriginPolicy;
  readonly tls?: Tls | undefined;
  readonly meter: NetMeter;
  readonly logger: Logger;
  /** False sends files by reading and writing. */
  readonly sendfile: boolean;
  readonly limits?: Partial<Limits> | undefined;
}

/** The broker's main port: the wire protocol, the pipe to other brokers, and the JSON and HTTP routes. */
export class HttpListener {
  readonly #options: ListenerOptions;
  readonly #context: NetContext;
  readonly #readerLimits: Limits;
  readonly #pending: PendingConnections;
  readonly #server: Server;
  readonly #webSockets: Record<'binary' | 'text', WebSocketServer>;
  readonly #sockets = new Set<Socket>();
  readonly #connections = new Set<WebSocketConnection>();
  #ticker: NodeJS.Timeout | undefined;
  #backend: Backend | undefined;
  #json: Promise<JsonRoutes> | undefined;

  constructor(options: ListenerOptions) {
    const { meter, logger } = options;
    const limits = { ...LIMITS, ...options.limits };
    this.#options = options;
    const slices = new SliceSender(meter, options.sendfile);
    const memory = new MemoryBudget(
      limits.memoryBytes,
      (use) => meter.shortOfMemory(use),
      // The budget is a third of the process's allowance, so this is half of that.
      () => (process.memoryUsage.rss() > 1.5 * limits.memoryBytes ? collectGarbage() : undefined),
    );
    const budgets = new InboundBudgets(limits, memory);
    this.#context = {
      sendfile: options.sendfile,
      limits,
      meter,
      logger,
      slices,
      memory,
      budgets,
      budget: budgets.lease(undefined).budget,
    };
    this.#readerLimits = { ...limits, outboundPauseBytes: limits.jsonReaderPauseBytes };
    this.#pending = new PendingConnections(limits, memory);
    const accepting = (maxPayload: number): WebSocketServer =>
      new WebSocketServer({ noServer: true, clientTracking: false, maxPayload, handleProtocols: chooseSubprotocol });
    this.#webSockets = { binary: accepting(MAX_MESSAGE_BYTES), text: accepting(limits.jsonMessageBytes) };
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
    this.#takeSockets();
    this.#server.on('request', (request, response) => {
      if (!this.#pending.requested(request.socket, response)) return;
      this.#request(request, response).catch((cause) => {
        const error = this.#refused(cause);
        if (!response.headersSent) respond(response, statusOf(error), errorBody(error));
      });
    });
    this.#server.on('upgrade', (request, socket: Socket, head) => {
      // An error is followed by `close`, which is what every route acts on.
      socket.off('error', ignore).on('error', ignore);
      this.#pending.hurry(socket);
      if (!wantsWebSocket(request)) return declineUpgrade(this.#server, { request, socket, head });
      this.#upgrade({ request, socket, head }).catch((cause) => refuseUpgrade(socket, this.#refused(cause)));
    });
  }

  /** For another port to share its limits. */
  get context(): NetContext {
    return this.#context;
  }

  get inboundBytes(): number {
    return this.#context.budgets.bytes;
  }

  /** Gives the port. Until `serve`, callers are told to try again. */
  async listen(): Promise<number> {
    const port = await listenOn(this.#server, this.#options.host, this.#options.port, '--port');
    this.#server.on('error', (error) => this.#context.logger.error({ error }, 'Cannot accept a connection'));
    this.#ticker = setInterval(() => {
      for (const connection of this.#connections) connection.tick();
      this.#pending.tick();
      this.#context.budgets.tidy();
    }, this.#context.limits.tickMs);
    return port;
  }

  serve(backend: Backend): void {
    this.#backend = backend;
  }

  /** The first step of a stop, while the broker can still coordinate groups. */
  async endJsonReaders(): Promise<void> {
    await this.#json?.then((json) => json.endReaders());
  }

  /** Lets queued replies leave, for a moment at most. */
  async close(): Promise<void> {
    this.#backend = undefined;
    clearInterval(this.#ticker);
    const closed = new Promise((resolve) => this.#server.close(resolve));
    await this.#json?.then((json) => json.close());
    for (const connection of this.#connections) connection.close(CloseCode.goingAway, 'The broker is stopping.');
    this.#server.closeIdleConnections();
    const timer = setTimeout(() => this.#sockets.forEach((socket) => socket.destroy()), CLOSING_MS);
    await closed;
    clearTimeout(timer);
  }

  /** Comes between the port and the HTTP server, so that TLS can be turned on while the broker runs. */
  #takeSockets(): void {
    const { tls } = this.#options;
    const [serveHttp] = this.#server.listeners('connection') as ((socket: Socket) => void)[];
    const inTheClear = new LogtopicError('BAD_REQUEST', 'This broker uses TLS. Connect with wss:// or https://.');
    tls?.onEnabled(() => this.#sockets.forEach((socket) => socket.destroy()));
    this.#server.removeAllListeners('connection').on('connection', (socket: Socket) => {
      const serve = (secured: Socket): void => {
        this.#pending.wrapped(socket, secured);
        serveHttp!.call(this.#server, secured);
      };
      // It has been here before, and its upgrade was declined.
      if (this.#sockets.has(socket) || 'encrypted' in socket) return serveHttp!.call(this.#server, socket);
      this.#sockets.add(socket);
      socket.on('close', () => this.#sockets.delete(socket));
      this.#pending.enter(socket);
      if (tls) tls.accept(socket, serve, () => refuseUpgrade(socket, inTheClear));
      else serve(socket);
    });
  }

  async #authenticate({ authenticate }: Backend, { headers }: IncomingMessage): Promise<Caller> {
    const token = tokenIn(headers);
    return authenticate ? { identity: await authenticate(token), token } : {};
  }

  async #request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (serveHealth(request, response, this.#backend)) return;
    const { origin } = request.headers;
    this.#options.origins.check(request.headers);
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
    const session = new AuthenticatedSession(backend, caller, request, exchange, this.#context);
    exchange.on('close', this.#pending.pass(request.socket));
    exchange.on('close', this.#context.meter.connected('post'));
    await json.post(session, target, request, response);
  }

  async #upgrade(upgrade: Upgrade): Promise<void> {
    this.#options.origins.check(upgrade.request.headers);
    const target = parseTarget(upgrade.request.url ?? '');
    if (!target || target.route === 'post') {
      const error = new LogtopicError('BAD_REQUEST', `There is no WebSocket at this path. ${ROUTES}`);
      return refuseUpgrade(upgrade.socket, error, 404);
    }
    const backend = this.#admit();
    const session = await this.#openSession(backend, upgrade);
    if (!session) return;
    if (target.route !== 'wire') {
      const json = await this.#jsonRoutes(backend);
      const serve =
        target.route === 'produce'
          ? json.produce(session, target)
          : await json.consume(session, target, upgrade.socket);
      return this.#accept(target.route, session, upgrade, serve);
    }
    const asked = target.query.get('broker');
    if (asked === null || asked === String(backend.broker)) {
      return this.#accept(
        'wire',
        session,
        upgrade,
        (connection) => new WireSession(session.takeSession(), session.account, connection),
      );
    }
    const url = /^\d{1,4}$/.test(asked) ? backend.urlOf(Number(asked)) : undefined;
    if (url === undefined) {
      const message = `This broker set has no broker ${JSON.stringify(asked)}. Ask ${WIRE_PATH} for the metadata.`;
      throw new LogtopicError('BAD_REQUEST', message);
    }
    upgrade.socket.on('close', this.#context.meter.connected('pipe'));
    session.account.shed = () => {
      this.#context.meter.dropped('memory');
      upgrade.socket.destroy();
    };
    // The other broker learns the same, and has a moment to say why.
    session.onEnded(() => setTimeout(() => upgrade.socket.destroy(), CLOSING_MS).unref());
    pipeTo(
      { broker: Number(asked), url, tls: this.#options.tls?.clientOptions },
      upgrade,
      this.#context.limits,
      session.account,
    );
  }

  /** Gives nothing if the caller has gone, or has been refused already. */
  async #openSession(backend: Backend, upgrade: Upgrade): Promise<AuthenticatedSession | undefined> {
    const { request, socket } = upgrade;
    try {
      const caller = await this.#authenticate(backend, request);
      if (socket.destroyed) return undefined;
      const session = new AuthenticatedSession(backend, caller, request, socket, this.#context);
      this.#pending.pass(socket);
      return session;
    } catch (cause) {
      if (!isFromPage(request.headers)) throw cause;
      refuseOverWebSocket(upgrade, this.#refused(cause));
      return undefined;
    }
  }

  #accept(
    route: Route,
    session: AuthenticatedSession,
    upgrade: Upgrade,
    serve: (connection: WebSocketConnection) => Handler,
  ): void {
    if (upgrade.socket.destroyed) return;
    this.#admit();
    const { context } = session;
    const limits = route === 'consume' ? this.#readerLimits : context.limits;
    const connection = new WebSocketConnection({ ...context, limits }, upgrade.socket, session.account);
    const ended = this.#context.meter.connected(route);
    this.#connections.add(connection);
    upgrade.socket.on('close', () => {
      this.#connections.delete(connection);
      ended();
    });
    connection.accept(route === 'wire', this.#webSockets[route === 'wire' ? 'binary' : 'text'], upgrade, serve);
    session.onEnded((error) => {
      if (route !== 'wire') connection.sendTexts([JSON.stringify(errorBody(error))]);
      connection.fail(error);
    });
  }

  #admit(): Backend {
    if (!this.#backend) throw new LogtopicError('SHUTTING_DOWN', 'The broker is starting or stopping. Try again.');
    const refusal = descriptorRefusal();
    if (refusal) throw refusal;
    const { connections } = this.#context.limits;
    if (this.#sockets.size <= connections) return this.#backend;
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
