import type { Call, CallOptions, Channel } from '../../protocol/channel.ts';
import type { Clock, Timer } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';

/** An answer this late makes it worth asking other brokers whether leadership has moved. */
export const SUSPECT_MS = 250;
const LARGE_UPLOAD_BYTES = 64 * 1024;
const PING_AFTER_MS = 1_000;
/** A call this late is given up, even if the broker answers others. */
const ABANDON_MS = 30_000;
/** Shorter than the idle limit of common proxies, which is a minute. */
const IDLE_MS = 30_000;

export interface ConnectionOptions {
  readonly clock: Clock;
  readonly broker: number;
  readonly silenceTimeoutMs: number;
  /** Called at each check while a ping has gone unanswered for `silentMs`. */
  readonly onSilent?: ((silentMs: number) => void) | undefined;
  /** Called about once a second while calls are open, and more often while one is overdue by `overdueMs`. */
  readonly onWaiting: (overdueMs: number | undefined) => void;
}

export interface SendOptions extends CallOptions {
  /** How long the request allows the broker to wait before answering. */
  waitMs?: number | undefined;
  /** Sending the payload again could store it twice. */
  once?: boolean;
}

interface Tracked {
  readonly dueAt: number;
  readonly unrepeatableBytes: number;
  readonly cancel: (reason: unknown) => void;
}

/** A channel to a known broker, watched by one timer: it is pinged when quiet, and closed when silent or unused. */
export class Connection {
  readonly broker: number;
  readonly #channel: Channel;
  readonly #options: ConnectionOptions;
  readonly #calls = new Set<Tracked>();
  #timer: Timer | undefined;
  #checkAt = Infinity;
  #checkedAt = 0;
  #usedAt: number;
  #busySince = 0;
  #ping: { readonly sentAt: number; silentMs: number } | undefined;

  constructor(channel: Channel, options: ConnectionOptions) {
    this.broker = options.broker;
    this.#channel = channel;
    this.#options = options;
    this.#usedAt = options.clock.elapsed();
    this.#checkBy(this.#usedAt + IDLE_MS);
  }

  get closed(): boolean {
    return this.#channel.closed;
  }

  /** Whether a ping is out, and nothing has come since. */
  get silent(): boolean {
    return this.#ping !== undefined && this.#channel.heardAt < this.#ping.sentAt;
  }

  /** The request is sent before this returns. */
  send<O extends Operation>(op: O, request: Request<O>, options: SendOptions = {}): Call<O> {
    const { payload, waitMs = 0, once } = options;
    const { clock } = this.#options;
    const now = clock.elapsed();
    const { answer, cancel } = this.#channel.start(op, request, options);
    const call = { dueAt: now + waitMs + SUSPECT_MS, unrepeatableBytes: once ? (payload?.length ?? 0) : 0, cancel };
    if (this.#calls.size === 0) this.#busySince = now;
    this.#calls.add(call);
    this.#checkBy(Math.min(call.dueAt, now + PING_AFTER_MS));

    const settled = (): void => {
      this.#calls.delete(call);
      this.#usedAt = clock.elapsed();
    };
    answer.then(settled, settled);
    return { answer, cancel };
  }

  close(error?: LogtopicError): void {
    this.#timer?.cancel();
    this.#channel.close(error);
  }

  #checkBy(at: number): void {
    if (at >= this.#checkAt || this.closed) return;
    const { clock } = this.#options;
    this.#timer?.cancel();
    this.#checkAt = at;
    this.#timer = clock.after(Math.max(1, Math.ceil(at - clock.elapsed())), () => this.#check());
  }

  #check(): void {
    const now = this.#options.clock.elapsed();
    const sinceCheckMs = now - this.#checkedAt;
    this.#checkedAt = now;
    this.#checkAt = Infinity;
    if (this.#calls.size === 0) {
      if (now - this.#usedAt >= IDLE_MS) this.close();
      else this.#checkBy(this.#usedAt + IDLE_MS);
      return;
    }

    let dueAt = this.#listen(now, sinceCheckMs);
    if (this.closed) return;
    for (const call of this.#calls) {
      dueAt = Math.min(dueAt, call.dueAt);
      // Where data is still flowing in, the call may only be queued behind it on a slow link.
      if (now - call.dueAt >= ABANDON_MS && this.#ping)
        call.cancel(this.#timeout('left a request unanswered', ABANDON_MS));
    }
    const overdueMs = now >= dueAt ? now - dueAt : undefined;
    const pingAt = this.#ping ? now + PING_AFTER_MS : this.#quietSince + PING_AFTER_MS;
    if (overdueMs === undefined) this.#checkBy(Math.max(now + SUSPECT_MS, Math.min(dueAt, pingAt)));
    else this.#checkBy(now + (overdueMs < ABANDON_MS ? SUSPECT_MS : PING_AFTER_MS));
    this.#options.onWaiting(overdueMs);
  }

  get #quietSince(): number {
    return Math.max(this.#channel.heardAt, this.#busySince);
  }

  /** Pings a quiet broker and closes a silent one. Returns when the open ping, if there is one, is due. */
  #listen(now: number, sinceCheckMs: number): number {
    if (this.#ping && this.#channel.heardAt >= this.#ping.sentAt) this.#ping = undefined;
    if (this.#ping) {
      // Time in which this process was stalled, and could not have heard anything, counts for little.
      this.#ping.silentMs += Math.min(sinceCheckMs, PING_AFTER_MS);
      const { silenceTimeoutMs } = this.#options;
      if (this.#ping.silentMs >= silenceTimeoutMs) this.close(this.#timeout('has been silent', silenceTimeoutMs));
      else if (!this.#mayBeUploading()) this.#options.onSilent?.(this.#ping.silentMs);
    } else if (now - this.#quietSince >= PING_AFTER_MS) {
      const ping = (this.#ping = { sentAt: now, silentMs: 0 });
      const answered = (): void => {
        if (this.#ping === ping) this.#ping = undefined;
      };
      this.#channel.call('ping', {}).then(answered, answered);
    }
    return this.#ping ? this.#ping.sentAt + SUSPECT_MS : Infinity;
  }

  /** On a slow link the ping waits behind a large upload, which must not be doubled on a guess. */
  #mayBeUploading(): boolean {
    return [...this.#calls].reduce((sum, call) => sum + call.unrepeatableBytes, 0) > LARGE_UPLOAD_BYTES;
  }

  #timeout(what: string, ms: number): LogtopicError {
    return new LogtopicError('TIMEOUT', `Broker ${this.broker} ${what} for ${ms} ms.`);
  }
}
