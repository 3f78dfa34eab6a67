import { EventEmitter } from 'node:events';
import { STATUS_CODES } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { ErrorCode, LogtopicError } from '../../../protocol/errors.ts';

export interface Upgrade {
  readonly request: IncomingMessage;
  readonly socket: Socket;
  readonly head: Buffer;
}

const STATUS: Partial<Record<ErrorCode, number>> = {
  UNAUTHENTICATED: 401,
  FORBIDDEN: 403,
  UNKNOWN_TOPIC: 404,
  UNKNOWN_PARTITION: 404,
  TOPIC_REPLACED: 409,
  TOO_LARGE: 413,
  INTERNAL: 500,
  CONNECTION_REFUSED: 502,
  CLOSED: 503,
  TIMEOUT: 504,
  DISK_FULL: 507,
};

const KEPT_TLS_BYTES = 64 * 1024;

export function statusOf(error: LogtopicError): number {
  return STATUS[error.code] ?? (error.retriable ? 503 : 400);
}

/** How every JSON and HTTP route reports a failure. */
export function errorBody({ code, message, retriable, details }: LogtopicError): { error: object } {
  return { error: { code, message, retriable, ...(Object.keys(details).length > 0 && { details }) } };
}

export function respond(response: ServerResponse, status: number, body: object): void {
  const text = `${JSON.stringify(body)}\n`;
  response.writeHead(status, {
    // Node's TLS keeps a buffer of this size for as long as the connection lasts.
    ...(text.length > KEPT_TLS_BYTES && 'encrypted' in response.req.socket && { connection: 'close' }),
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(text),
    'x-content-type-options': 'nosniff',
    ...(status === 503 && { 'retry-after': '1' }),
    ...(status === 401 && { 'www-authenticate': 'Bearer' }),
  });
  response.end(text);
}

export function respondText(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' });
  response.end(`${text}\n`);
}

/** Emits `close` once. A response that still waits behind another when its socket ends never does. */
export function exchangeOf({ socket }: IncomingMessage, response: ServerResponse): EventEmitter {
  const exchange = new EventEmitter();
  let open = true;
  const close = (): void => {
    if (!open) return;
    open = false;
    socket.off('close', close);
    exchange.emit('close');
  };
  // There is one for each request, and those have their own limit.
  socket.setMaxListeners(0).on('close', close);
  response.on('close', close);
  return exchange;
}

/** Answers a request for a WebSocket with an HTTP error. */
export function refuseUpgrade(socket: Socket, error: LogtopicError, status = statusOf(error)): void {
  const text = `${JSON.stringify(errorBody(error))}\n`;
  const head = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
    'Connection: close',
    ...(status === 401 ? ['WWW-Authenticate: Bearer'] : []),
    ...(status === 503 ? ['Retry-After: 1'] : []),
    'Content-Type: application/json',
    `Content-Length: ${Buffer.byteLength(text)}`,
  ];
  socket.end(`${head.join('\r\n')}\r\n\r\n${text}`, () => socket.destroy());
}

export function wantsWebSocket({ headers }: IncomingMessage): boolean {
  return headers.upgrade?.toLowerCase() === 'websocket';
}

/** Java's HTTP client and `curl --http2` offer HTTP/2 with a plain request. This puts it back without the offer. */
export function declineUpgrade({ request, socket, head }: Upgrade): Socket {
  const headers = Object.entries(request.headers).filter(([name]) => name !== 'upgrade');
  socket.unshift(requestBytes(`${request.method} ${request.url}`, headers, head));
  return socket;
}

export function requestBytes(methodAndPath: string, headers: unknown[][], body: Buffer): Buffer {
  const lines = [`${methodAndPath} HTTP/1.1`, ...headers.map((pair) => pair.join(': '))];
  return Buffer.concat([Buffer.from(`${lines.join('\r\n')}\r\n\r\n`, 'latin1'), body]);
}
