import type { Socket } from 'node:net';
import { messageOf } from '../../protocol/errors.ts';
import type { DropReason } from '../system/meter.ts';
import type { NetContext } from './context.ts';
import type { Framer } from './framer.ts';
import { InboundShare } from './inbound-budget.ts';
import type { InboundBudget } from './inbound-budget.ts';
import type { Account } from './memory-budget.ts';
import { Outbox } from './outbox.ts';
import { ShortFileError } from './slice-sender.ts';
import { readInto } from './socket-internals.ts';

/**
 * A socket, whatever is spoken on it: it is read within the budgets, written through an outbox, watched for a dead or
 * slow peer, and closed. A protocol extends it, and says what it holds. It serves until `stop`, is then read only to be
 * emptied, and hangs up at `end`.
 */
export abstract class Connection {
  readonly socket: Socket;
  readonly account: Account;
  protected readonly context: NetContext;
  protected readonly outbox: Outbox;
  protected budget: InboundBudget;
  protected serving = true;
  protected paused = false;
  readonly #share: InboundShare;
  #releaseBudget: (() => void) | undefined;
  #framer: Framer | undefined;
  #ending = false;
  readonly #ticks = { silent: 0, stalled: 0, ending: 0 };
  #unblockedAtLastTick = 0;

  constructor(context: NetContext, socket: Socket, account: Account) {
    this.context = context;
    this.budget = context.budget;
    this.socket = socket;
    this.account = account;
    this.#share = new InboundShare(account, () => this.throttle());
    this.outbox = new Outbox(socket, account, context.slices, {
      drained: () => this.onDrained(),
      failed: (error) => this.#sendFailed(error),
    });
    account.shed = () => {
      context.meter.dropped('memory');
      // The socket's close comes only after this turn, in which thousands more may be read.
      this.#framer?.discard();
      this.abort();
    };
    socket.on('close', () => {
      this.end();
      this.throttle();
    });
  }

  /** The memory of messages that are not yet whole. */
  protected abstract get arrivingBytes(): number;
  /** The memory of whole messages that are not yet answered. */
  protected abstract get unansweredBytes(): number;
  /** Whether the protocol has a reason of its own to read no more for now. */
  protected abstract get wantsPause(): boolean;
  /** What is wrong if the peer keeps silent, if anything is. `isReading` says that it took bytes in this tick. */
  protected abstract faultOfSilence(isReading: boolean): string | undefined;
  /** Bytes have been read and framed. It must end with `throttle`. */
  protected abstract onRead(): void;
  /** Parts have left the outbox. */
  protected abstract onDrained(): void;
  /** Called once, by `stop`. */
  protected abstract onStopped(): void;
  /** The broker is stopping. */
  abstract shutDown(): void;

  tick(): void {
    const { limits } = this.context;
    const ticks = this.#ticks;
    const { blocked, unblocked } = this.outbox;
    const isReading = unblocked !== this.#unblockedAtLastTick;
    this.#unblockedAtLastTick = unblocked;
    const fault = this.paused ? undefined : this.faultOfSilence(isReading);
    ticks.silent = fault ? ticks.silent + 1 : 0;
    ticks.stalled = blocked && !isReading ? ticks.stalled + 1 : 0;
    if (this.#ending && ++ticks.ending * limits.tickMs > limits.handshakeMs) this.socket.destroy();
    else if (ticks.stalled > limits.silenceTicks) this.drop('stalled', 'it has stopped reading');
    else if (ticks.silent > limits.silenceTicks) this.drop('silent', fault!);
    else if (this.budget.overstays(this.#share)) this.drop('stalled', 'others wait for its unfinished message');
  }

  /** Starts with `head`, which was read before the protocol took over. */
  protected readFrames(framer: Framer, head?: Uint8Array): void {
    this.#framer = framer;
    if (head?.length) {
      framer.received(head);
      this.#heard();
    }
    this.#share.readsAhead = !readInto(this.socket, framer, () => this.#heard());
  }

  /** For a protocol whose library does the framing, and keeps the chunks. */
  protected readChunks(take: (chunk: Buffer) => void, head: Buffer): void {
    const received = (chunk: Buffer): void => {
      take(chunk);
      this.#heard();
    };
    if (head.length > 0) received(head);
    this.socket.on('data', received);
  }

  /** For a caller that shows who it is after it has connected. */
  protected useBudgetOf(identity: string | undefined): void {
    this.#leaveBudget();
    ({ budget: this.budget, release: this.#releaseBudget } = this.context.budgets.lease(identity));
  }

  /** Counts what the protocol holds now, and pauses or resumes the socket. */
  protected throttle(): void {
    // A connection that is closing is read to its end, and what that brings still takes memory.
    if (!this.serving) return this.#share.resize(this.socket.destroyed ? 0 : this.arrivingBytes, 0);
    const paused = !this.budget.update(this.#share, this.arrivingBytes, this.unansweredBytes) || this.wantsPause;
    if (paused === this.paused) return;
    this.paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }

  /** Takes no more requests. */
  protected stop(): void {
    if (!this.serving) return;
    this.serving = this.paused = false;
    this.#leaveBudget();
    this.throttle();
    // Closing a socket that has unread bytes resets it, which can destroy replies that the peer has yet to read.
    this.socket.resume();
    this.onStopped();
  }

  /** Hangs up once what is queued has left. */
  protected end(): void {
    this.#ending = true;
    this.outbox.end();
    this.stop();
  }

  /** Ends it for want of memory, without waiting for the peer. */
  protected abort(): void {
    this.socket.destroy();
  }

  protected drop(reason: DropReason, why: string): void {
    if (this.socket.destroyed) return;
    this.report(reason, why);
    this.socket.destroy();
  }

  protected report(reason: DropReason, why: string): void {
    this.context.meter.dropped(reason);
    const { remoteAddress: peer, localPort: port } = this.socket;
    this.context.logger.warn({ peer, port, reason, why }, 'Ending a connection');
  }

  #heard(): void {
    this.#ticks.silent = 0;
    this.onRead();
  }

  #leaveBudget(): void {
    this.budget.release(this.#share);
    this.#releaseBudget?.();
  }

  #sendFailed(error: unknown): void {
    if (error instanceof ShortFileError || (error as NodeJS.ErrnoException).code === 'EIO') {
      this.drop('storage', messageOf(error));
    } else this.socket.destroy();
  }
}
