import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import type { WebSocket, WebSocketServer } from 'ws';
import { messageOf } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import type { NetContext } from '../../net/context.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';
import type { DropReason } from '../../system/meter.ts';
import { BinaryFrames } from './binary-frames.ts';
import type { Upgrade } from '../http/responses.ts';
import { InboundShare } from '../../net/inbound-budget.ts';
import { readInto } from '../../net/socket-internals.ts';
import type { Account } from '../../net/memory-budget.ts';
import { Outbox } from '../../net/outbox.ts';
import type { Part } from '../../net/outbox.ts';
import { binaryHeader, headerBytes, textFragment, textFrames } from './outgoing-frames.ts';
import { ShortFileError } from '../../net/slice-sender.ts';

export const CloseCode = { goingAway: 1001, wrongType: 1003, refused: 1008, failed: 1011, tryAgain: 1013 } as const;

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

/**
 * One WebSocket, with back-pressure both ways and a watch for dead peers. `ws` shakes hands and reads frames, but
 * through a stand-in for the socket, so that its pongs and close frames queue behind a frame that `sendfile` is filling.
 */
export class WebSocketConnection {
  readonly account: Account;
  readonly #context: NetContext;
  readonly #socket: Socket;
  readonly #outbox: Outbox;
  readonly #share: InboundShare;
  #webSocket: WebSocket | undefined;
  #handler: Handler | undefined;
  #frames: BinaryFrames | undefined;
  /** Held by `ws`. */
  #arriving = 0;
  #lastChunkBytes = 0;
  #pending = 0;
  #squeezed = false;
  #inMessage = false;
  #messages = 0;
  #paused = false;
  #waitingForRoom: (() => void)[] = [];
  readonly #ticks = { silent: 0, stalled: 0, finishing: 0, sincePing: 0 };
  #unblockedAtLastTick = 0;

  constructor(context: NetContext, socket: Socket, account: Account) {
    this.account = account;
    account.shed = () => this.#shed();
    this.#share = new InboundShare(account, () => this.#throttle());
    this.#context = context;
    this.#socket = socket;
    this.#outbox = new Outbox(socket, account, context.slices, {
      drained: () => this.#drained(),
      failed: (error) => this.#sendFailed(error),
    });
  }

  /** `serve` is called only if the handshake succeeds. */
  accept(
    binary: boolean,
    server: WebSocketServer,
    { request, head }: Upgrade,
    serve: (connection: WebSocketConnection) => Handler,
  ): void {
    const socket = this.#socket;
    const standIn = new Duplex({
      read: () => {},
      write: (chunk: Buffer, _encoding, done) => done(void this.#outbox.add(chunk)),
      final: (done) => done(void this.#outbox.end()),
      destroy: (_error, done) => done(void this.#hangUp()),
    });
    const toWebSocket = (chunk: Buffer): void => {
      if (this.#webSocket) this.#arriving += this.#lastChunkBytes = chunk.length;
      standIn.push(chunk);
    };
    socket.on('end', () => standIn.push(null));
    socket.on('close', () => {
      this.#detach();
      this.#throttle();
      standIn.destroy();
    });
    server.handleUpgrade(request, standIn, head.subarray(0, 0), (webSocket) => {
      this.#webSocket = webSocket;
      webSocket.on('message', (bytes: Buffer, isBinary) => {
        this.#arrived(bytes);
        this.#arriving = Math.min(this.#arriving, this.#lastChunkBytes);
        if (isBinary || !binary) this.#handler?.receive(bytes);
        else this.close(CloseCode.wrongType, `${WIRE_PATH} is binary. For JSON, use /v1/topics/TOPIC/produce.`);
        this.#countMessage();
        this.#throttle();
      });
      webSocket.on('ping', (bytes) => this.#arrived(bytes));
      webSocket.on('pong', (bytes) => this.#arrived(bytes));
      // `ws` has sent the close frame that names the fault.
      webSocket.on('error', (error) => {
        this.#note('protocol', error.message);
        this.#detach();
      });
      this.#handler = serve(this);
      if (!this.open) this.#detach();
      this.#read(binary, head, toWebSocket);
    });
  }

  #read(binary: boolean, head: Buffer, toWebSocket: (chunk: Buffer) => void): void {
    const heard = (): void => {
      this.#ticks.silent = 0;
      this.#throttle();
    };
    if (!binary) {
      const receive = (chunk: Buffer): void => {
        toWebSocket(chunk);
        heard();
      };
      if (head.length > 0) receive(head);
      this.#socket.on('data', receive);
      return;
    }
    const frames = (this.#frames = new BinaryFrames({
      mayReserve: (bytes) => this.#context.budget.mayReserve(bytes),
      message: (bytes) => {
        this.#handler?.receive(bytes);
        this.#countMessage();
        // The budget learns that a message is finished from the fall in what is arriving.
        this.#throttle();
      },
      other: toWebSocket,
    }));
    const received = (bytes: Uint8Array): void => {
      frames.received(bytes);
      heard();
    };
    const filled = (count: number): void => {
      frames.filled(count);
      heard();
    };
    if (head.length > 0) received(head);
    this.#share.readsAhead = !readInto(this.#socket, { room: () => frames.room(), filled, received });
  }

  get open(): boolean {
    return this.#webSocket !== undefined && this.#webSocket.readyState === this.#webSocket.OPEN;
  }

  /** Whether the peer has fallen so far behind that no more should be made for it. */
  get congested(): boolean {
    return this.#outbox.heldBytes >= this.#context.limits.outboundPauseBytes;
  }

  /** Resolves when it is no longer congested, or has ended. */
  room(): Promise<void> {
    if (!this.congested || !this.#handler) return Promise.resolve();
    return new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  /** Reports how many received bytes the route has yet to answer. */
  hold(pendingBytes: number): void {
    if (!this.#handler || pendingBytes === this.#pending) return;
    this.#pending = pendingBytes;
    this.#throttle();
  }

  /** Stops reading while the route holds more than the memory budget would give it. */
  squeeze(squeezed: boolean): void {
    this.#squeezed = squeezed;
    this.#throttle();
  }

  send(head: Uint8Array, payload?: Part): void {
    const payloadBytes = payload instanceof Uint8Array ? payload.length : (payload?.size ?? 0);
    const sending = this.open;
    if (sending) {
      this.#outbox.add(binaryHeader(head.length + payloadBytes));
      this.#outbox.add(head);
    }
    if (sending && payload && payloadBytes > 0) this.#outbox.add(payload);
    else if (payload && !(payload instanceof Uint8Array)) payload.release();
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
    this.#outbox.add(frames);
    this.#checkBacklog();
  }

  /** Sends the close frame after everything that is queued. */
  close(code: number, reason: string): void {
    const { read } = new TextEncoder().encodeInto(reason, new Uint8Array(MAX_REASON_BYTES));
    this.#webSocket?.close(code, reason.slice(0, read));
    this.#detach();
  }

  fail({ code, message, retriable }: LogtopicError): void {
    const closeCode = retriable ? CloseCode.tryAgain : code === 'INTERNAL' ? CloseCode.failed : CloseCode.refused;
    this.close(closeCode, message);
  }

  tick(): void {
    const { limits, budget } = this.#context;
    const ticks = this.#ticks;
    const { blocked, unblocked } = this.#outbox;
    const moved = unblocked !== this.#unblockedAtLastTick;
    this.#unblockedAtLastTick = unblocked;
    // A pong cannot be heard while we are not reading, nor be asked for while data is queued ahead of the ping.
    ticks.silent = this.#paused || moved ? 0 : ticks.silent + 1;
    ticks.stalled = blocked && !moved ? ticks.stalled + 1 : 0;
    ticks.finishing = budget.isFinishing(this.#share) ? ticks.finishing + 1 : 0;
    if (ticks.stalled > limits.silenceTicks) return this.#drop('stalled', 'it has stopped reading');
    if (ticks.silent > limits.silenceTicks) return this.#drop('silent', 'it does not answer pings');
    if (ticks.finishing > limits.lastTurnTicks) return this.#drop('stalled', 'others wait for its unfinished message');
    // A peer whose own pings are not being read learns from ours that the broker is alive.
    if ((++ticks.sincePing >= limits.pingTicks || this.#paused) && this.open && !blocked) {
      ticks.sincePing = 0;
      this.#webSocket?.ping();
    }
  }

  #arrived({ length }: Buffer): void {
    const maskBytes = 4;
    this.#arriving = Math.max(0, this.#arriving - headerBytes(length) - maskBytes - length);
  }

  #countMessage(): void {
    if (++this.#messages !== MESSAGES_PER_TURN) return;
    setImmediate(() => {
      this.#messages = 0;
      this.#throttle();
    });
  }

  #throttle(): void {
    const arriving = this.#arriving + (this.#frames?.heldBytes ?? 0);
    // A connection that is closing is read to its end, and what that brings still takes memory.
    if (!this.#handler) return this.#share.resize(this.#socket.destroyed ? 0 : arriving, 0);
    const admitted = this.#context.budget.update(this.#share, arriving, this.#pending);
    const paused = !admitted || this.congested || this.#squeezed || this.#messages >= MESSAGES_PER_TURN;
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.#socket.pause();
    else this.#socket.resume();
  }

  #drained(): void {
    if (this.congested) return;
    if (this.#paused) this.#throttle();
    if (this.#waitingForRoom.length > 0) for (const resolve of this.#waitingForRoom.splice(0)) resolve();
  }

  #checkBacklog(): void {
    if (this.#outbox.heldBytes > this.#context.limits.outboundBytes)
      this.#drop('backlog', 'too many replies are unread');
  }

  /** The peer hears why only if nothing is queued ahead of that. */
  #shed(): void {
    this.#context.meter.dropped('memory');
    // The socket's close comes only after this turn, in which thousands more may be read.
    this.#frames?.discard();
    this.fail(this.account.budget.refusal);
    if (this.#outbox.blocked) this.#socket.destroy();
    else process.nextTick(() => this.#socket.destroy());
  }

  #sendFailed(error: unknown): void {
    if (error instanceof ShortFileError || (error as NodeJS.ErrnoException).code === 'EIO') {
      this.#drop('storage', messageOf(error));
    } else this.#socket.destroy();
  }

  #drop(reason: DropReason, why: string): void {
    if (this.#socket.destroyed) return;
    this.#note(reason, why);
    this.#socket.destroy();
  }

  #note(reason: DropReason, why: string): void {
    this.#context.meter.dropped(reason);
    this.#context.logger.warn({ peer: this.#socket.remoteAddress, reason, why }, 'Ending a connection');
  }

  /** `ws` is done with the connection, but its last words may still be queued. */
  #hangUp(): void {
    this.#detach();
    if (this.#socket.destroyed) return;
    this.#outbox.end();
    const timer = setTimeout(() => this.#socket.destroy(), this.#context.limits.handshakeMs);
    this.#socket.once('close', () => clearTimeout(timer));
  }

  #detach(): void {
    const handler = this.#handler;
    this.#handler = undefined;
    if (handler) this.#context.budget.release(this.#share);
    this.#throttle();
    // Closing a socket that has unread bytes resets it, which can destroy replies that the peer has yet to read.
    this.#paused = false;
    this.#socket.resume();
    for (const resolve of this.#waitingForRoom.splice(0)) resolve();
    handler?.close();
  }
}
