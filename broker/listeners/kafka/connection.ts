import type { Socket } from 'node:net';
import { messageOf, toLogtopicError } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES } from '../../../protocol/frame.ts';
import type { DropReason } from '../../system/meter.ts';
import type { NetContext } from '../../net/context.ts';
import { InboundShare } from '../../net/inbound-budget.ts';
import type { InboundBudget } from '../../net/inbound-budget.ts';
import { readInto } from '../../net/socket-internals.ts';
import type { Account } from '../../net/memory-budget.ts';
import { Outbox } from '../../net/outbox.ts';
import { connectionPrice } from '../../net/prices.ts';
import { ShortFileError } from '../../net/slice-sender.ts';
import { Conversation } from './conversation.ts';
import type { Answer, KafkaBackend } from './conversation.ts';
import { FrameReader } from './codec/frames.ts';

const MAX_OPEN_WRITES = 1024;
/** Reading on behind a request that waits is how the end of its connection is noticed. */
const READ_AHEAD_BYTES = 64 * 1024;
/** Up to this size, a request that is no write counts for nothing, so that readers are never held up. */
const FREE_REQUEST_BYTES = 64 * 1024;

interface Turn {
  /** Of a write or a large request, which is kept until it is answered. */
  readonly heldBytes: number;
  readonly isWrite: boolean;
  answer?: Answer;
}

/**
 * One client's socket. Kafka's answers have the order of the requests, and each request sees what the earlier ones did.
 * So requests run one at a time, except that a run of writes goes into the log without waiting for acknowledgements.
 */
export class KafkaConnection {
  readonly #context: NetContext;
  readonly #socket: Socket;
  readonly #outbox: Outbox;
  readonly #conversation: Conversation;
  readonly #frames = new FrameReader(MAX_MESSAGE_BYTES, {
    mayReserve: (bytes) => !this.#conversation.stranger && this.#lease.budget.mayReserve(bytes),
    // The budget learns that a request is whole from the fall in what is arriving.
    whole: () => this.#advance(),
  });
  readonly #account: Account;
  readonly #share: InboundShare;
  readonly #turns: Turn[] = [];
  /** That of the caller's identity, once it has shown one. */
  #lease: { readonly budget: InboundBudget; readonly release: () => void };
  /** Writes that were answered as timed out, and that the service still holds. */
  #overdue = 0;
  /** A whole request that waits for its turn. */
  #next: Uint8Array | undefined;
  #pendingBytes = 0;
  #paused = false;
  #peerEnded = false;
  #ended = false;
  readonly #ticks = { silent: 0, stalled: 0, finishing: 0, ending: 0 };
  #unblockedAtLastTick = 0;

  /** `letIn` is called once the caller needs to show nothing more. */
  constructor(context: NetContext, socket: Socket, backend: KafkaBackend, letIn: () => void) {
    this.#context = context;
    this.#lease = context.budgets.lease(undefined);
    this.#socket = socket;
    const account = (this.#account = context.memory.open(socket.remoteAddress ?? ''));
    account.shed = () => {
      context.meter.dropped('memory');
      // The socket's close comes only after this turn, in which thousands more may be read.
      this.#frames.discard();
      socket.destroy();
    };
    this.#share = new InboundShare(account, () => this.#throttle());
    let price = 0;
    const admit = (): void => {
      if (price === 0 && !account.take('connections', connectionPrice(socket)))
        throw context.memory.refuse('connections');
      price = connectionPrice(socket);
      letIn();
    };
    this.#outbox = new Outbox(socket, account, context.slices, {
      drained: () => this.#advance(),
      failed: (error) => this.#sendFailed(error),
    });
    const host = `/${(socket.remoteAddress ?? '').replace(/^::ffff:/, '')}`;
    this.#conversation = new Conversation(backend, host, account, {
      admitted: (identity) => {
        if (identity) context.memory.reassign(account, identity.name);
        admit();
        this.#leaveBudget();
        this.#lease = context.budgets.lease(identity?.name);
      },
      ended: (error) => this.#fail(error),
    });
    // A producer with acks=0 hangs up as soon as it has written, and all that it wrote must still be stored.
    socket.on('end', () => {
      this.#peerEnded = true;
      this.#conversation.hurry();
      if (this.#turns[0]?.isWrite === false && !this.#next && this.#frames.heldBytes === 0) this.#conversation.close();
      this.#advance();
    });
    socket.on('close', () => {
      this.end();
      this.#share.resize(0, 0);
      account.add('connections', -price);
    });
    try {
      if (!this.#conversation.stranger) admit();
    } catch {
      // Kafka's protocol has no words for this. Its clients connect again after a pause.
      socket.destroy();
      return;
    }
    this.#share.readsAhead = !readInto(socket, {
      room: () => this.#frames.room(),
      filled: (count) => {
        if (!this.#ended) this.#frames.filled(count);
        this.#heard();
      },
      received: (bytes) => {
        if (!this.#ended) this.#frames.received(bytes);
        this.#heard();
      },
    });
  }

  /** Hangs up once the answers that are queued have left. */
  end(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#conversation.close();
    this.#leaveBudget();
    // What has been read stays until the socket closes, and a write until it has settled.
    this.#share.resize(this.#frames.heldBytes + (this.#next?.length ?? 0), 0);
    this.#account.add('unanswered', this.#pendingBytes);
    // The outbox releases the slices of answers that were waiting for an earlier one.
    this.#outbox.end();
    for (const { answer, heldBytes } of this.#turns.splice(0)) if (answer) this.#send(answer, heldBytes);
    // Closing a socket that has unread bytes resets it, which can destroy answers that the peer has yet to read.
    this.#socket.resume();
  }

  tick(): void {
    const { limits } = this.#context;
    const ticks = this.#ticks;
    const { blocked, unblocked } = this.#outbox;
    ticks.stalled = blocked && unblocked === this.#unblockedAtLastTick ? ticks.stalled + 1 : 0;
    this.#unblockedAtLastTick = unblocked;
    // Kafka's protocol has no pings, and its clients keep idle connections. Only half a request is a sign of trouble.
    ticks.silent = this.#frames.heldBytes > 0 && !this.#next && !this.#paused ? ticks.silent + 1 : 0;
    ticks.finishing = this.#lease.budget.isFinishing(this.#share) ? ticks.finishing + 1 : 0;
    if (this.#ended && ++ticks.ending * limits.tickMs > limits.handshakeMs) this.#socket.destroy();
    else if (ticks.stalled > limits.silenceTicks) this.#drop('stalled', 'it has stopped reading');
    else if (ticks.silent > limits.silenceTicks) this.#drop('silent', 'it has stopped in the middle of a request');
    else if (ticks.finishing > limits.lastTurnTicks) this.#drop('stalled', 'others wait for its unfinished request');
  }

  #heard(): void {
    this.#ticks.silent = 0;
    this.#advance();
  }

  #advance(): void {
    try {
      while (!this.#ended) {
        // How much a caller may send depends on whether the request before has let it in.
        if (this.#conversation.stranger && this.#turns.length > 0) break;
        this.#next ??= this.#frames.next(this.#conversation.maxFrameBytes);
        if (!this.#next || !this.#start(this.#next)) break;
        this.#next = undefined;
      }
    } catch (error) {
      this.#fail(toLogtopicError(error));
    }
    if (this.#peerEnded && !this.#next && this.#turns.length === 0) this.end();
    this.#throttle();
  }

  /** Gives false if the request must wait. */
  #start(frame: Uint8Array): boolean {
    const isWrite = this.#conversation.isWrite(frame);
    const open = this.#turns.length;
    if (this.#conversation.squeezed) return false;
    if (open > 0 && !(isWrite && this.#turns[0]!.isWrite)) return false;
    if (isWrite && open + this.#overdue >= MAX_OPEN_WRITES) return false;
    // A fetch's answer keeps files open, so a client that does not read gets no second one.
    if (this.#outbox.heldBytes > (isWrite ? this.#context.limits.outboundPauseBytes : 0)) return false;
    const turn: Turn = { isWrite, heldBytes: isWrite || frame.length > FREE_REQUEST_BYTES ? frame.length : 0 };
    this.#turns.push(turn);
    this.#pendingBytes += turn.heldBytes;
    this.#conversation.answer(frame).then(
      (answer) => this.#answered(turn, answer),
      (cause: unknown) => this.#answered(turn, { parts: [], last: toLogtopicError(cause) }),
    );
    return true;
  }

  #answered(turn: Turn, answer: Answer): void {
    if (this.#ended) return this.#send(answer, turn.heldBytes);
    turn.answer = answer;
    for (let first; (first = this.#turns[0])?.answer;) {
      this.#turns.shift();
      this.#send(first.answer, first.heldBytes);
      if (first.answer.last) return this.#fail(first.answer.last);
    }
    this.#advance();
  }

  #send({ parts, overdue }: Answer, heldBytes: number): void {
    if (overdue) this.#holdUntil(overdue, heldBytes);
    else this.#free(heldBytes);
    for (const part of parts) this.#outbox.add(part);
  }

  #free(bytes: number): void {
    this.#pendingBytes -= bytes;
    if (this.#ended) this.#account.add('unanswered', -bytes);
  }

  /** Or a producer with a short timeout could pile up any amount behind its quota. */
  #holdUntil(settled: Promise<unknown>, bytes: number): void {
    this.#overdue++;
    void settled.then(() => {
      this.#overdue--;
      this.#free(bytes);
      this.#advance();
    });
  }

  #leaveBudget(): void {
    this.#lease.budget.release(this.#share);
    this.#lease.release();
  }

  #throttle(): void {
    if (this.#ended) return;
    const { heldBytes } = this.#frames;
    const queued = this.#next !== undefined || (this.#conversation.stranger && this.#turns.length > 0);
    const waitingBytes = queued ? (this.#next?.length ?? 0) + heldBytes : 0;
    const admitted = this.#lease.budget.update(this.#share, queued ? 0 : heldBytes, this.#pendingBytes + waitingBytes);
    const paused = !admitted || waitingBytes > READ_AHEAD_BYTES;
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.#socket.pause();
    else this.#socket.resume();
  }

  #fail(error: LogtopicError): void {
    if (this.#ended) return;
    const { logger, meter } = this.#context;
    const peer = this.#socket.remoteAddress;
    if (error.code === 'BAD_REQUEST' || error.code === 'UNSUPPORTED') this.#note('protocol', error.message);
    else if (error.code === 'INTERNAL') logger.error({ peer, error: error.cause }, 'A request failed unexpectedly');
    else if (error !== this.#context.memory.refusal)
      logger.warn({ peer, code: error.code, why: error.message }, 'Ending a Kafka connection');
    meter.refused('kafka', error.code);
    this.end();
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
    this.#context.logger.warn({ peer: this.#socket.remoteAddress, reason, why }, 'Ending a Kafka connection');
  }
}
