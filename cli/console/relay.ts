/**
 * Serves the console on loopback, and passes its connections on by the command's route. The token stays in this
 * process: the page shows a random key instead, which keeps the machine's other users out and ends with the relay.
 * A page may add a token of its own, as `KEY.TOKEN`, for when the command's has expired.
 */
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { createServer } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { WebSocketServer } from 'ws';
import type { WebSocket } from 'ws';
import { serveConsole } from '../../broker/listeners/http/console.ts';
import { chooseSubprotocol, refuseOverWebSocket, tokenIn } from '../../broker/listeners/http/credentials.ts';
import { errorBody, refuseUpgrade, respond, statusOf } from '../../broker/listeners/http/responses.ts';
import type { Upgrade } from '../../broker/listeners/http/responses.ts';
import { OriginPolicy } from '../../broker/listeners/http/origins.ts';
import { listenOn } from '../../broker/net/acceptor.ts';
import { parseUrls } from '../../client/options.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES, WIRE_PATH } from '../../protocol/frame.ts';
import type { Route } from '../connection/route.ts';

const HOST = '127.0.0.1';
const MAX_CONNECTIONS = 256;
/** A page reads what it has asked for, so only a frozen one lets this much pile up. */
const MAX_BACKLOG_BYTES = 2 * MAX_MESSAGE_BYTES;
const WRONG_KEY = 'This page is served by "logtopic console". Open the whole link that it printed.';

export interface Relay {
  readonly url: string;
  /** What the page must show as its token. */
  readonly key: string;
  close(): Promise<void>;
}

/** `routeWith` gives the command's route, but under another token. */
export async function startRelay(
  own: Route,
  routeWith: (token: string) => Promise<Route>,
  port: number,
): Promise<Relay> {
  const key = randomBytes(24).toString('base64url');
  const bases = parseUrls(own.options.url);
  const origins = new OriginPolicy(HOST, []);
  const webSockets = new WebSocketServer({
    noServer: true,
    maxPayload: MAX_MESSAGE_BYTES,
    handleProtocols: chooseSubprotocol,
  });
  let turn = 0;

  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    origins.check(request.headers);
    if (await serveConsole(request, response)) return;
    respond(response, 404, errorBody(new LogtopicError('BAD_REQUEST', 'This port serves only /console/.')));
  };
  const accept = (upgrade: Upgrade): void => {
    const { request, socket, head } = upgrade;
    origins.check(request.headers);
    const path = request.url ?? '';
    if (path.replace(/\?broker=\d+$/, '') !== WIRE_PATH) {
      throw new LogtopicError('BAD_REQUEST', `The only WebSocket on this port is ${WIRE_PATH}.`);
    }
    const [, shownKey = '', token] = /^([^.]*)(?:\.(.+))?$/.exec(tokenIn(request.headers) ?? '') ?? [];
    if (!timingSafeEqual(digest(shownKey), digest(key))) {
      return refuseOverWebSocket(
        upgrade,
        new LogtopicError('UNAUTHENTICATED', WRONG_KEY, { details: { relay: 'key' } }),
      );
    }
    // In turn, so that the page's next attempt gets past a broker that is down.
    const url = bases[turn++ % bases.length]! + path;
    webSockets.handleUpgrade(request, socket, head, (page) =>
      join(page, token === undefined ? Promise.resolve(own) : routeWith(token), url),
    );
  };

  const server = createServer((request, response) => {
    answer(request, response).catch((cause) => {
      const error = toLogtopicError(cause);
      respond(response, statusOf(error), errorBody(error));
    });
  });
  server.maxConnections = MAX_CONNECTIONS;
  server.on('upgrade', (request, socket: Socket, head) => {
    socket.on('error', () => {});
    try {
      accept({ request, socket, head });
    } catch (cause) {
      refuseUpgrade(socket, toLogtopicError(cause));
    }
  });
  return {
    url: `http://${HOST}:${await listenOn(server, HOST, port, '--port')}`,
    key,
    close() {
      for (const page of webSockets.clients) page.terminate();
      return new Promise((resolve) => server.close(() => resolve()).closeAllConnections());
    },
  };
}

function digest(text: string): Buffer {
  return createHash('sha256').update(text).digest();
}

/** The page must know that a new token goes after its key, and not in its place. */
function forPage(error: LogtopicError): LogtopicError {
  const { code, message, details, retriable } = error;
  if (code !== 'UNAUTHENTICATED') return error;
  return new LogtopicError(code, message, { retriable, details: { ...details, relay: 'token' } });
}

/** Copies messages both ways until either side ends. The page is told why, as a broker would tell it. */
function join(page: WebSocket, route: Promise<Route>, url: string): void {
  const gone = new AbortController();
  const fail = (cause: unknown): void => {
    page.send(JSON.stringify(errorBody(forPage(toLogtopicError(cause)))));
    page.close();
  };
  const message = (bytes: Uint8Array): void =>
    page.bufferedAmount > MAX_BACKLOG_BYTES ? page.terminate() : page.send(bytes);
  const events = { message, progress: () => {}, closed: fail };
  const opening = route.then(({ environment }) => environment.transport.connect(url, events, gone.signal)).catch(fail);
  let waitingBytes = 0;
  page.on('error', () => {});
  page.on('message', (bytes: Buffer) => {
    if ((waitingBytes += bytes.length) > MAX_BACKLOG_BYTES) return page.terminate();
    void opening.then((link) => {
      waitingBytes -= bytes.length;
      link?.send(bytes);
    });
  });
  page.on('close', () => {
    gone.abort();
    void opening.then((link) => link?.close());
  });
}
