import { createHash, randomBytes } from 'node:crypto';
import { connect as connectTcp, isIP } from 'node:net';
import type { OnReadOpts, Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { ConnectionOptions } from 'node:tls';
import { systemClock } from '../../util/clock.ts';
import { hasCode, LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Link, LinkEvents, Transport } from '../../protocol/transport.ts';
import { refusalIn, withToken } from './credentials.ts';
import type { TokenSource } from './credentials.ts';
import { Opcode, WebSocketReader } from './websocket-reader.ts';
import { WebSocketWriter } from './websocket-writer.ts';

export interface NodeTransportOptions {
  token?: TokenSource | undefined;
  /** For `wss://` addresses. A function is asked before each connection. */
  tls?: ConnectionOptions | (() => ConnectionOptions | undefined) | undefined;
}

interface LinkOptions {
  readonly token: string | undefined;
  readonly tls: ConnectionOptions | undefined;
}

const ACCEPT_SUFFIX = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
const MAX_RESPONSE_BYTES = 16 * 1024;
const NORMAL_CLOSURE = Uint8Array.of(0x03, 0xe8);
/** A server that pings but does not read gets no more pongs once this much is queued. */
const MAX_PONG_BACKLOG_BYTES = 1024 * 1024;
const LARGE_MESSAGE_BYTES = 32 * 1024;

export function createNodeTransport(options: NodeTransportOptions = {}): Transport {
  return withToken(
    options.token,
    systemClock,
    (url, events, signal, token) =>
      new Promise((resolve, reject) => {
        signal.throwIfAborted();
        const tls =
          typeof options.tls !== 'function' ? options.tls : url.startsWith('wss:') ? options.tls() : undefined;
        new SocketLink(new URL(url), { token, tls }, events, { signal, resolve, reject });
      }),
  );
}

export const nodeTransport: Transport = createNodeTransport();

interface Opening {
  readonly signal: AbortSignal;
  readonly resolve: (link: Link) => void;
  readonly reject: (error: unknown) => void;
}

/** A WebSocket client of our own, because `ws` reads in 64 KiB chunks and then copies each large message. */
class SocketLink implements Link {
  readonly #url: URL;
  readonly #events: LinkEvents;
  readonly #socket: Socket;
  readonly #reader: WebSocketReader;
  readonly #writer: WebSocketWriter;
  readonly #key = randomBytes(16).toString('base64');
  #opening: Opening | undefined;
  #response = Buffer.alloc(0);
  #ended = false;
  /** A large message keeps the application busy, so the request that follows it leaves first, not at the turn's end. */
  #hurry = false;

  constructor(url: URL, options: LinkOptions, events: LinkEvents, opening: Opening) {
    this.#url = url;
    this.#events = events;
    this.#opening = opening;
    this.#reader = new WebSocketReader({
      message: (bytes) => {
        this.#hurry ||= bytes.length >= LARGE_MESSAGE_BYTES;
        if (!this.#ended) events.message(bytes);
      },
      control: (opcode, payload) => this.#control(opcode, payload),
    });
    this.#socket = dial(url, options, {
      buffer: () => this.#reader.space(),
      callback: (count, buffer) => {
        this.#read(count, buffer);
        return true;
      },
    });
    this.#writer = new WebSocketWriter(this.#socket);
    this.#socket.setNoDelay(true);
    this.#socket.on('error', (error) => this.#fail(socketError(url, error)));
    this.#socket.on('end', () => this.#lose('the other side closed it'));
    this.#socket.on('close', () => this.#lose('the other side closed it'));
    opening.signal.addEventListener('abort', this.#abort);
    this.#socket.write(
      `GET ${url.pathname}${url.search} HTTP/1.1\r\nHost: ${url.host}\r\nUpgrade: websocket\r\n` +
        (options.token ? `Authorization: Bearer ${options.token}\r\n` : '') +
        `Connection: Upgrade\r\nSec-WebSocket-Key: ${this.#key}\r\nSec-WebSocket-Version: 13\r\n\r\n`,
    );
  }

  send(head: Uint8Array, payload?: Uint8Array): void {
    if (this.#ended) return;
    this.#writer.write(Opcode.binary, head, payload);
    if (this.#hurry) this.#writer.flush();
    this.#hurry = false;
  }

  close(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#sendCloseFrame();
    this.#socket.destroy();
  }

  #sendCloseFrame(): void {
    this.#writer.write(Opcode.close, NORMAL_CLOSURE);
    this.#writer.flush();
  }

  #read(count: number, buffer: Uint8Array): void {
    if (this.#ended) return;
    try {
      if (this.#opening) return this.#readResponse(buffer.subarray(0, count));
      this.#events.progress();
      this.#reader.filled(count);
    } catch (error) {
      if (error instanceof LogtopicError) this.#fail(error);
      else this.#lose(messageOf(error));
    }
  }

  #readResponse(bytes: Uint8Array): void {
    const response = (this.#response = Buffer.concat([this.#response, bytes]));
    const end = response.indexOf('\r\n\r\n');
    const start = response.toString('latin1', 0, 5);
    if (!'HTTP/'.startsWith(start) || (end < 0 && response.length > MAX_RESPONSE_BYTES)) {
      throw new Error('the answer is not HTTP, so this is not the port of a logtopic broker');
    }
    if (end < 0) return;
    const rest = response.subarray(end + 4);
    const head = response.toString('latin1', 0, end);
    // A refusal's reason may follow in a packet of its own.
    const reasonBytes = /^HTTP\S+ 40[13]/.test(head) ? Number(/^content-length: *(\d+)/im.exec(head)?.[1] ?? 0) : 0;
    if (rest.length < reasonBytes && reasonBytes < MAX_RESPONSE_BYTES) return;
    checkUpgrade(this.#url, head, rest, this.#key);
    this.#response = Buffer.alloc(0);
    this.#finishOpening()?.resolve(this);
    // These came in the last read, so they fit where it went.
    this.#reader.filled(rest.copy(this.#reader.space()));
  }

  #control(opcode: number, payload: Buffer): void {
    if (this.#ended) return;
    if (opcode === Opcode.ping && this.#socket.writableLength < MAX_PONG_BACKLOG_BYTES) {
      this.#writer.write(Opcode.pong, payload);
    } else if (opcode === Opcode.close) {
      this.#sendCloseFrame();
      const code = payload.length >= 2 ? ` with code ${payload.readUInt16BE(0)}` : '';
      const reason = payload.length > 2 ? ` (${printable(payload.toString('utf8', 2))})` : '';
      this.#lose(`the other side closed it${code}${reason}`);
    }
  }

  readonly #abort = (): void => {
    const opening = this.#finishOpening();
    this.#ended = true;
    this.#socket.destroy();
    opening?.reject(opening.signal.reason);
  };

  #finishOpening(): Opening | undefined {
    const opening = this.#opening;
    this.#opening = undefined;
    opening?.signal.removeEventListener('abort', this.#abort);
    return opening;
  }

  #lose(reason: string): void {
    if (this.#ended) return;
    this.#fail(new LogtopicError('CONNECTION_LOST', `The connection to ${this.#url.origin} failed: ${reason}.`));
  }

  #fail(error: LogtopicError): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#socket.destroy();
    const opening = this.#finishOpening();
    if (opening) opening.reject(error);
    else this.#events.closed(error);
  }
}

function dial(url: URL, { tls }: LinkOptions, onread: OnReadOpts): Socket {
  const host = url.hostname.replace(/^\[(.*)\]$/, '$1');
  if (url.protocol !== 'wss:') return connectTcp({ host, port: Number(url.port || 80), onread });
  const options = { host, port: Number(url.port || 443), servername: isIP(host) ? undefined : host, ...tls, onread };
  // A CA that was given is trusted even if it is an intermediate.
  return connectTls({ allowPartialTrustChain: Boolean(tls?.ca), ...options });
}

function socketError(url: URL, cause: NodeJS.ErrnoException): LogtopicError {
  // A name with several addresses fails with one error for each.
  const causes = cause instanceof AggregateError ? (cause.errors as NodeJS.ErrnoException[]) : [cause];
  const refused =
    causes.some(({ code }) => code === 'ECONNREFUSED') && !causes.some(({ code }) => code === 'ETIMEDOUT');
  if (refused) return new LogtopicError('CONNECTION_REFUSED', `Nothing is listening at ${url.origin}.`, { cause });
  // OpenSSL's words for an answer that is not TLS at all.
  if (/wrong version number|packet length too long/.test(cause.message)) {
    const message = `${url.host} does not speak TLS. Use ws://${url.host}, or turn TLS on at the broker.`;
    return new LogtopicError('CONNECTION_LOST', message, { cause });
  }
  const reason = causes.map(({ message }) => printable(message)).join('; ');
  const untrusted = /^(UNABLE_TO_(VERIFY|GET_ISSUER)|.*SELF_SIGNED)/.test(cause.code ?? '');
  const fix = untrusted ? " Give the broker's CA in LOGTOPIC_CA or LOGTOPIC_CA_FILE." : '';
  return new LogtopicError('CONNECTION_LOST', `The connection to ${url.origin} failed: ${reason}.${fix}`, { cause });
}

function checkUpgrade(url: URL, head: string, body: Buffer, key: string): void {
  const status = Number(/^HTTP\/1\.[01] (\d{3})/.exec(head)?.[1] ?? 0);
  if (status !== 101) {
    const refusal = refusalIn(body.toString());
    if (hasCode(refusal, 'UNAUTHENTICATED', 'FORBIDDEN', 'OVERLOADED')) throw refusal;
    const text = refusalIn(body.toString())?.message ?? body.toString('utf8', 0, 400);
    const chunked = /^transfer-encoding:.*chunked/im.test(head);
    const explanation = printable(chunked ? (text.split('\r\n')[1] ?? '') : text);
    throw new LogtopicError(
      status === 401 || status === 403 ? 'FORBIDDEN' : 'CONNECTION_LOST',
      `${url.href} answered "${printable(head.split('\r\n', 1)[0]!)}" instead of opening a WebSocket.` +
        (explanation && !explanation.startsWith('<') ? ` It said: ${explanation}` : ''),
      { details: { status } },
    );
  }
  const accept = /^sec-websocket-accept:[ \t]*(\S+)/im.exec(head)?.[1];
  const expected = createHash('sha1').update(`${key}${ACCEPT_SUFFIX}`).digest('base64');
  if (accept !== expected) throw new Error('its WebSocket handshake has the wrong Sec-WebSocket-Accept');
}

function printable(text: string): string {
  return text.replace(/\p{Cc}+/gu, ' ').trim();
}
