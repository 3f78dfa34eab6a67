import { onAbort } from '../util/abort.ts';
import type { Clock } from '../util/clock.ts';
import { LogtopicError, toLogtopicError } from './errors.ts';
import { decodeError, decodeFrame, encodeHead, Kind } from './frame.ts';
import { operations } from './messages/operations.ts';
import type { Operation, Reply, Request } from './messages/operations.ts';
import { check } from './messages/shape.ts';
import type { Shape } from './messages/shape.ts';
import type { Link, Transport } from './transport.ts';

export interface Answer<O extends Operation> {
  readonly reply: Reply<O>;
  readonly payload: Uint8Array;
}

export interface Call<O extends Operation> {
  readonly answer: Promise<Answer<O>>;
  /** Rejects `answer` with the reason. A write may still take effect. */
  readonly cancel: (reason: unknown) => void;
}

export interface CallOptions {
  payload?: Uint8Array | undefined;
  /** Rejects the call and tells the broker to stop waiting. A write may still take effect. */
  signal?: AbortSignal | undefined;
}

export interface ChannelOptions {
  transport: Transport;
  clock: Clock;
  url: string;
  connectTimeoutMs: number;
  /** Gives up connecting. It has no effect on an open channel. */
  signal?: AbortSignal;
  /** Called once if the open channel ends, for whatever reason, before its calls reject. */
  onClose?: (error: LogtopicError) => void;
}

interface OpenCall {
  readonly op: Operation;
  readonly resolve: (answer: Answer<never>) => void;
  readonly reject: (error: unknown) => void;
  readonly release: (() => void) | undefined;
}

/** Pipelined calls over one connection. It never reconnects: once closed, every call rejects. */
export class Channel {
  /** When anything last arrived, by `Clock.elapsed`. */
  heardAt: number;
  readonly #options: ChannelOptions;
  readonly #calls = new Map<number, OpenCall>();
  #link: Link | undefined;
  #nextId = 1;
  #closed: LogtopicError | undefined;

  private constructor(options: ChannelOptions) {
    this.#options = options;
    this.heardAt = options.clock.elapsed();
  }

  static async open(options: ChannelOptions): Promise<Channel> {
    const { transport, clock, url, connectTimeoutMs, signal } = options;
    signal?.throwIfAborted();
    const channel = new Channel(options);
    const attempt = new AbortController();
    const timer = clock.after(connectTimeoutMs, () => {
      attempt.abort(new LogtopicError('TIMEOUT', `${url} did not answer within ${connectTimeoutMs} ms.`));
    });
    const forget = onAbort(signal, () => attempt.abort(signal?.reason));
    try {
      channel.#link = await transport.connect(
        url,
        {
          message: (bytes) => channel.#receive(bytes),
          progress: () => (channel.heardAt = clock.elapsed()),
          closed: (error) => channel.close(error),
        },
        attempt.signal,
      );
    } finally {
      timer.cancel();
      forget();
    }
    if (channel.#closed) throw channel.#closed;
    channel.heardAt = clock.elapsed();
    return channel;
  }

  get closed(): boolean {
    return this.#closed !== undefined;
  }

  /** The request is sent before this returns, so calls reach the broker in the order they were made. */
  call<O extends Operation>(op: O, request: Request<O>, options: CallOptions = {}): Promise<Answer<O>> {
    return this.start(op, request, options).answer;
  }

  /** Like `call`, with a way to cancel that costs far less than a signal made for one call. */
  start<O extends Operation>(op: O, request: Request<O>, { payload, signal }: CallOptions): Call<O> {
    const id = this.#nextId;
    this.#nextId = (id % 0xffffffff) + 1;
    const answer = new Promise<Answer<O>>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closed) throw this.#closed;
      const release = signal && onAbort(signal, () => this.#cancel(id, signal.reason));
      this.#calls.set(id, { op, resolve, reject, release });
      this.#link?.send(encodeHead(Kind.request, id, { op, ...request }), payload);
    });
    return { answer, cancel: (reason) => this.#cancel(id, reason) };
  }

  close(error = new LogtopicError('CONNECTION_LOST', `The connection to ${this.#options.url} was closed.`)): void {
    if (this.#closed) return;
    this.#closed = error;
    if (this.#link) {
      this.#link.close();
      this.#options.onClose?.(error);
    }
    for (const id of this.#calls.keys()) this.#take(id)?.reject(error);
  }

  #cancel(id: number, reason: unknown): void {
    const call = this.#take(id);
    call?.reject(reason);
    if (call && !this.#closed) this.#link?.send(encodeHead(Kind.cancel, id, {}));
  }

  #take(id: number): OpenCall | undefined {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    call?.release?.();
    return call;
  }

  #receive(bytes: Uint8Array): void {
    this.heardAt = this.#options.clock.elapsed();
    try {
      const { kind, id, header, payload } = decodeFrame(bytes);
      const call = this.#calls.get(id);
      // The answer to a cancelled call may already have been on its way.
      if (!call) return;
      if (kind === Kind.reply) {
        const reply = check(operations[call.op].reply as Shape<unknown>, header, call.op) as never;
        this.#take(id)?.resolve({ reply, payload });
      } else {
        const error = decodeError(header);
        this.#take(id)?.reject(error);
      }
    } catch (cause) {
      const message = `${this.#options.url} sent something unreadable. ${toLogtopicError(cause).message}`;
      this.close(new LogtopicError('CONNECTION_LOST', message, { cause }));
    }
  }
}
