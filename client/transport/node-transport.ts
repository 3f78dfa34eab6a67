import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Link, LinkEvents, Transport } from '../../protocol/transport.ts';
import { giveBack, takeBuffer } from '../../util/buffer-pool.ts';
import { withToken } from './credentials.ts';
import type { Opening, TokenSource } from './credentials.ts';
import { checkUpgrade, openSocket, printable, socketError } from './node-handshake.ts';
import { Opcode, WebSocketReader } from './websocket-reader.ts';
import { MAX_FRAME_HEADER_BYTES, writeFrame } from './websocket-writer.ts';

export interface NodeTransportOptions {
  token?: TokenSource | undefined;
  /** For `wss://` addresses. A function is asked before each connection. */
  tls?: ConnectionOptions | (() => ConnectionOptions | undefined) | undefined;
}

const MAX_RESPONSE_BYTES = 16 * 1024;
const NORMAL_CLOSURE = Uint8Array.of(0x03, 0xe8);
/** A server that pings but does not read gets no more pongs once this much is queued. */
const MAX_PONG_BACKLOG_BYTES = 1024 * 1024;
const LARGE_MESSAGE_BYTES = 32 * 1024;
const GATHER_BYTES = 16 * 1024;

export function createNodeTransport({ token, tls }: NodeTransportOptions = {}): Transport {
  return withToken(token, (opening) => {
    const options = typeof tls !== 'function' ? tls : opening.url.startsWith('wss:') ? tls() : undefined;
    new SocketLink(opening, options);
  });
}

export const nodeTransport: Transport = createNodeTransport();

/** A WebSocket client of our own, because `ws` reads in 64 KiB chunks and then copies each large message. */
class SocketLink implements Link {
  readonly #url: URL;
  readonly #events: LinkEvents;
  readonly #socket: Socket;
  readonly #reader: WebSocketReader;
  readonly #key = randomBytes(16).toString('base64');
  #opening: Opening | undefined;
  #response = Buffer.alloc(0);
  #ended = false;
  /** One turn's small frames gather here, and share a system call. */
  #outgoing: Uint8Array | undefined;
  #outgoingBytes = 0;
  #flushScheduled = false;
  /** A large message keeps the application busy, so the request that follows it leaves first, not at the turn's end. */
  #hurry = false;

  constructor(opening: Opening, tls: ConnectionOptions | undefined) {
    const { events, token } = opening;
    const url = (this.#url = new URL(opening.url));
    this.#events = events;
    this.#opening = opening;
    this.#reader = new WebSocketReader({
      message: (bytes) => {
        this.#hurry ||= bytes.length >= LARGE_MESSAGE_BYTES;
        if (!this.#ended) events.message(bytes);
      },
      control: (opcode, payload) => this.#control(opcode, payload),
    });
    this.#socket = openSocket(url, tls, {
      buffer: () => this.#reader.space(),
      callback: (count, buffer) => {
        this.#read(count, buffer);
        return true;
      },
    });
    this.#socket.setNoDelay(true);
    this.#socket.on('error', (error) => this.#fail(socketError(url, error)));
    this.#socket.on('end', () => this.#lose('the other side closed it'));
    this.#socket.on('close', () => this.#lose('the other side closed it'));
    opening.signal.addEventListener('abort', this.#abort);
    this.#socket.write(
      `GET ${url.pathname}${url.search} HTTP/1.1\r\nHost: ${url.host}\r\nUpgrade: websocket\r\n` +
        (token ? `Authorization: Bearer ${token}\r\n` : '') +
        `Connection: Upgrade\r\nSec-WebSocket-Key: ${this.#key}\r\nSec-WebSocket-Version: 13\r\n\r\n`,
    );
  }

  send(head: Uint8Array, payload?: Uint8Array): void {
    if (this.#ended) return;
    this.#write(Opcode.binary, head, payload);
    if (this.#hurry) this.#flush();
    this.#hurry = false;
  }

  close(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#sendCloseFrame();
    this.#socket.destroy();
  }

  #sendCloseFrame(): void {
    this.#write(Opcode.close, NORMAL_CLOSURE);
    this.#flush();
  }

  #write(opcode: number, head: Uint8Array, payload?: Uint8Array): void {
    const mostBytes = MAX_FRAME_HEADER_BYTES + head.length + (payload?.length ?? 0);
    if (this.#outgoing && this.#outgoingBytes + mostBytes > this.#outgoing.length) this.#flush();
    this.#outgoing ??= takeBuffer(Math.max(mostBytes, GATHER_BYTES));
    this.#outgoingBytes = writeFrame(this.#outgoing, this.#outgoingBytes, opcode, head, payload);
    if (this.#outgoingBytes >= GATHER_BYTES) {
      this.#flush();
    } else if (!this.#flushScheduled) {
      this.#flushScheduled = true;
      process.nextTick(this.#flushGathered);
    }
  }

  readonly #flushGathered = (): void => {
    this.#flushScheduled = false;
    this.#flush();
  };

  #flush(): void {
    const buffer = this.#outgoing;
    const used = this.#outgoingBytes;
    this.#outgoingBytes = 0;
    this.#outgoing = undefined;
    if (!buffer || this.#socket.destroyed) return;
    let later = false;
    this.#socket.write(buffer.subarray(0, used), (error) => {
      if (later && !error) giveBack(buffer);
    });
    // If the kernel took all of it at once, the next frame can use it while it is still in the processor's cache.
    later = this.#socket.writableLength > 0;
    if (!later) giveBack(buffer);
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
      this.#write(Opcode.pong, payload);
    } else if (opcode === Opcode.close) {
      this.#sendCloseFrame();
      const code = payload.length >= 2 ? ` with code ${payload.readUInt16BE(0)}` : '';
      const reason = payload.length > 2 ? ` (${printable(payload.toString('utf8', 2))})` : '';
      this.#lose(`the other side closed it${code}${reason}`);
    }
  }

  readonly #abort = (): void => this.#fail(this.#opening?.signal.reason as LogtopicError);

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
