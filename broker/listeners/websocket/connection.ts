import { Duplex } from 'node:stream';
import type { WebSocket, WebSocketServer } from 'ws';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';
import { Connection } from '../../net/connection.ts';
import { release } from '../../net/outbox.ts';
import type { Part } from '../../net/outbox.ts';
import { sizeOf } from '../../system/slice.ts';
import type { Upgrade } from '../http/responses.ts';
import { BinaryFrames } from './binary-frames.ts';
import { binaryHeader, headerBytes, textFragment, textFrames } from './outgoing-frames.ts';

export const CloseCode = { goingAway: 1001, wrongType: 1003, refused: 1008, failed: 1011, tryAgain: 1013 } as const;

const NOT_BINARY = `${WIRE_PATH} is binary. For JSON, use /v1/topics/TOPIC/produce.`;
const MAX_REASON_BYTES = 123;
/** Node reads up to 2 MiB of one socket in a turn. In tiny messages, a few such sockets would hold up all the others. */
const MESSAGES_PER_TURN = 256;

/** A route's side of a connection. */
export interface Handler {
  /** It owns the bytes, which on the wire route may be from the pool. */
  receive(message: Uint8Array): void;
  /** Called once, as soon as nothing more can be sent. */
  close(): void;
}

export type Serve = (connection: WebSocketConnection) => Handler;

/**
 * One WebSocket. `ws` shakes hands and reads frames, but through a stand-in for the socket, so that its pongs and close
 * frames queue behind a frame that `sendfile` is filling.
 */
export class WebSocketConnection extends Connection {
  #webSocket: WebSocket | undefined;
  #handler: Handler | undefined;
  #frames: BinaryFrames | undefined;
  /** Held by `ws`. */
  #arriving = 0;
  #lastChunkBytes = 0;
  protected unansweredBytes = 0;
  #squeezed = false;
  #inMessage = false;
  #messages = 0;
  #waitingForRoom: (() => void)[] = [];
  #ticksSincePing = 0;

  /** `serve` is called only if the handshake succeeds. */
  accept(server: WebSocketServer, { request, head }: Upgrade, isWire: boolean, serve: Serve): void {
    const standIn = new Duplex({
      read: () => {},
      write: (chunk: Buffer, _encoding, done) => done(void this.outbox.add(chunk)),
      final: (done) => done(void this.outbox.end()),
      // `ws` is done with the connection, but its last words may still be queued.
      destroy: (_error, done) => done(void this.end()),
    });
    const toWebSocket = (chunk: Buffer): void => {
      this.#arriving += this.#lastChunkBytes = chunk.length;
      standIn.push(chunk);
    };
    this.socket.on('end', () => standIn.push(null)).on('close', () => standIn.destroy());
    server.handleUpgrade(request, standIn, head.subarray(0, 0), (webSocket) => {
      this.#webSocket = webSocket;
      webSocket.on('message', (bytes: Buffer, isBinary) => {
        this.#arrived(bytes);
        this.#arriving = Math.min(this.#arriving, this.#lastChunkBytes);
        if (isWire && !isBinary && this.serving) this.close(CloseCode.wrongType, NOT_BINARY);
        this.#receive(bytes);
      });
      webSocket.on('ping', (bytes) => this.#arrived(bytes));
      webSocket.on('pong', (bytes) => this.#arrived(bytes));
      // `ws` has sent the close frame that names the fault.
      webSocket.on('error', (error) => {
        this.report('protocol', error.message);
        this.stop();
      });
      const handler = serve(this);
      if (this.serving) this.#handler = handler;
      else handler.close();
      if (!isWire) return this.readChunks(toWebSocket, head);
      this.#frames = new BinaryFrames({
        mayReserve: (bytes) => this.budget.mayReserve(bytes),
        message: this.#receive,
        other: toWebSocket,
      });
      this.readFrames(this.#frames, head);
    });
  }

  get open(): boolean {
    return this.#webSocket !== undefined && this.#webSocket.readyState === this.#webSocket.OPEN;
  }

  /** Whether the peer has fallen so far behind that no more should be made for it. */
  get congested(): boolean {
    return this.outbox.heldBytes >= this.context.limits.outboundPauseBytes;
  }

  /** Resolves when it is no longer congested, or has ended. */
  room(): Promise<void> {
    if (!this.congested || !this.#handler) return Promise.resolve();
    return new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  /** Reports how many received bytes the route has yet to answer. */
  hold(pendingBytes: number): void {
    if (!this.#handler || pendingBytes === this.unansweredBytes) return;
    this.unansweredBytes = pendingBytes;
    this.throttle();
  }

  /** Stops reading while the route holds more than the memory budget would give it. */
  squeeze(squeezed: boolean): void {
    this.#squeezed = squeezed;
    this.throttle();
  }

  send(head: Uint8Array, payload?: Part): void {
    const payloadBytes = payload instanceof Uint8Array ? payload.length : payload ? sizeOf(payload) : 0;
    if (!this.open) return release(payload);
    this.outbox.add(binaryHeader(head.length + payloadBytes));
    this.outbox.add(head);
    if (payloadBytes > 0) this.outbox.add(payload!);
    else release(payload);
    this.#checkBacklog();
  }

  /** Sends each text as a message of its own. */
  sendTexts(texts: readonly string[]): void {
    if (this.open) this.sendFrames(textFrames(texts));
  }

  /** Sends part of a message that is too long to build at once. Other messages are dropped until its last part. */
  sendFragment(text: string, last: boolean): void {
    const frame = textFragment(text, !this.#inMessage, last);
    this.#inMessage = false;
    this.sendFrames(frame);
    this.#inMessage = !last;
  }

  /** Whole frames, which other connections may be sending too. */
  sendFrames(frames: Uint8Array): void {
    if (!this.open || this.#inMessage) return;
    this.outbox.add(frames);
    this.#checkBacklog();
  }

  /** Sends the close frame after everything that is queued. */
  close(code: number, reason: string): void {
    const { read } = new TextEncoder().encodeInto(reason, new Uint8Array(MAX_REASON_BYTES));
    this.#webSocket?.close(code, reason.slice(0, read));
    this.stop();
  }

  fail({ code, message, retriable }: LogtopicError): void {
    const closeCode = retriable ? CloseCode.tryAgain : code === 'INTERNAL' ? CloseCode.failed : CloseCode.refused;
    this.close(closeCode, message);
  }

  shutDown(): void {
    this.close(CloseCode.goingAway, 'The broker is stopping.');
  }

  override tick(): void {
    super.tick();
    // A peer whose own pings are not being read learns from ours that the broker is alive.
    const isDue = ++this.#ticksSincePing >= this.context.limits.pingTicks || this.paused;
    if (!isDue || !this.open || this.outbox.blocked) return;
    this.#ticksSincePing = 0;
    this.#webSocket!.ping();
  }

  protected get arrivingBytes(): number {
    return this.#arriving + (this.#frames?.heldBytes ?? 0);
  }

  protected get wantsPause(): boolean {
    return this.congested || this.#squeezed || this.#messages >= MESSAGES_PER_TURN;
  }

  /** A pong cannot be asked for while data is queued ahead of the ping. */
  protected faultOfSilence(isReading: boolean): string | undefined {
    return isReading ? undefined : 'it does not answer pings';
  }

  protected onRead(): void {
    this.throttle();
  }

  protected onDrained(): void {
    if (this.congested) return;
    if (this.paused) this.throttle();
    if (this.#waitingForRoom.length > 0) for (const resolve of this.#waitingForRoom.splice(0)) resolve();
  }

  protected onStopped(): void {
    const handler = this.#handler;
    this.#handler = undefined;
    for (const resolve of this.#waitingForRoom.splice(0)) resolve();
    handler?.close();
  }

  /** The peer hears why only if nothing is queued ahead of that. */
  protected override abort(): void {
    this.fail(this.context.memory.refusal);
    if (this.outbox.blocked) this.socket.destroy();
    else process.nextTick(() => this.socket.destroy());
  }

  readonly #receive = (message: Uint8Array): void => {
    this.#handler?.receive(message);
    if (++this.#messages === MESSAGES_PER_TURN) setImmediate(this.#nextTurn);
    // The budget learns that a message is finished from the fall in what is arriving.
    this.throttle();
  };

  readonly #nextTurn = (): void => {
    this.#messages = 0;
    this.throttle();
  };

  #arrived({ length }: Buffer): void {
    const maskBytes = 4;
    this.#arriving = Math.max(0, this.#arriving - headerBytes(length) - maskBytes - length);
  }

  #checkBacklog(): void {
    if (this.outbox.heldBytes > this.context.limits.outboundBytes) this.drop('backlog', 'too many replies are unread');
  }
}
