import type { Socket } from 'node:net';
import { toLogtopicError } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES } from '../../../protocol/frame.ts';
import { Connection } from '../../net/connection.ts';
import type { NetContext } from '../../net/context.ts';
import { connectionPrice } from '../../net/prices.ts';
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
export class KafkaConnection extends Connection {
  readonly #conversation: Conversation;
  readonly #frames = new FrameReader(MAX_MESSAGE_BYTES, {
    mayReserve: (bytes) => !this.#conversation.unauthenticated && this.budget.mayReserve(bytes),
    // The budget learns that a request is whole from the fall in what is arriving.
    whole: () => this.#advance(),
  });
  readonly #turns: Turn[] = [];
  #letIn: (() => void) | undefined;
  /** Writes that were answered as timed out, and that the service still holds. */
  #overdue = 0;
  /** A whole request that waits for its turn. */
  #next: Uint8Array | undefined;
  #pendingBytes = 0;
  #peerEnded = false;

  /** `letIn` is called once the caller needs to show nothing more. */
  constructor(context: NetContext, socket: Socket, backend: KafkaBackend, letIn: () => void) {
    super(context, socket, context.memory.open(socket.remoteAddress ?? ''));
    this.#letIn = letIn;
    const host = `/${(socket.remoteAddress ?? '').replace(/^::ffff:/, '')}`;
    this.#conversation = new Conversation(backend, host, this.account, {
      admitted: (identity) => this.#admit(identity?.name),
      ended: (error) => this.#fail(error),
    });
    // A producer with acks=0 hangs up as soon as it has written, and all that it wrote must still be stored.
    socket.on('end', () => {
      this.#peerEnded = true;
      this.#conversation.hurry();
      if (this.#turns[0]?.isWrite === false && !this.#next && this.#frames.heldBytes === 0) this.#conversation.close();
      this.#advance();
    });
    try {
      if (!this.#conversation.unauthenticated) this.#admit(undefined);
    } catch {
      // Kafka's protocol has no words for this. Its clients connect again after a pause.
      socket.destroy();
      return;
    }
    this.readFrames(this.#frames);
  }

  shutDown(): void {
    this.end();
  }

  protected get arrivingBytes(): number {
    return this.serving && this.#isQueued ? 0 : this.#unstartedBytes;
  }

  protected get unansweredBytes(): number {
    return this.#pendingBytes + (this.#isQueued ? this.#unstartedBytes : 0);
  }

  protected get wantsPause(): boolean {
    return this.#isQueued && this.#unstartedBytes > READ_AHEAD_BYTES;
  }

  /** Kafka's protocol has no pings, and its clients keep idle connections. Only half a request is a sign of trouble. */
  protected faultOfSilence(): string | undefined {
    return this.#frames.heldBytes > 0 && !this.#next ? 'it has stopped in the middle of a request' : undefined;
  }

  protected onRead(): void {
    this.#advance();
  }

  protected onDrained(): void {
    this.#advance();
  }

  protected onStopped(): void {
    this.#conversation.close();
    // What has been read stays until the socket closes, and a write until it has settled.
    this.#frames.ignoreRest();
    this.account.add('unanswered', this.#pendingBytes);
    // The outbox has ended, so it releases the slices of answers that were waiting for an earlier one.
    for (const { answer, heldBytes } of this.#turns.splice(0)) if (answer) this.#send(answer, heldBytes);
  }

  /** Whether what has been read waits for an earlier request, and not for the peer. */
  get #isQueued(): boolean {
    return this.#next !== undefined || (this.#conversation.unauthenticated && this.#turns.length > 0);
  }

  get #unstartedBytes(): number {
    return (this.#next?.length ?? 0) + this.#frames.heldBytes;
  }

  #admit(identity: string | undefined): void {
    if (identity !== undefined) this.context.memory.reassign(this.account, identity);
    if (this.#letIn) {
      this.account.payUntilClosed(this.socket, connectionPrice(this.socket));
      this.#letIn();
      this.#letIn = undefined;
    }
    this.useBudgetOf(identity);
  }

  #advance(): void {
    try {
      while (this.serving) {
        // How much a caller may send depends on whether the request before has let it in.
        if (this.#conversation.unauthenticated && this.#turns.length > 0) break;
        this.#next ??= this.#frames.next(this.#conversation.maxFrameBytes);
        if (!this.#next || !this.#start(this.#next)) break;
        this.#next = undefined;
      }
    } catch (error) {
      this.#fail(toLogtopicError(error));
    }
    if (this.#peerEnded && !this.#next && this.#turns.length === 0) this.end();
    this.throttle();
  }

  /** Gives false if the request must wait. */
  #start(frame: Uint8Array): boolean {
    const isWrite = this.#conversation.isWrite(frame);
    const open = this.#turns.length;
    if (this.#conversation.squeezed) return false;
    if (open > 0 && !(isWrite && this.#turns[0]!.isWrite)) return false;
    if (isWrite && open + this.#overdue >= MAX_OPEN_WRITES) return false;
    // A fetch's answer keeps files open, so a client that does not read gets no second one.
    if (this.outbox.heldBytes > (isWrite ? this.context.limits.outboundPauseBytes : 0)) return false;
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
    if (!this.serving) return this.#send(answer, turn.heldBytes);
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
    for (const part of parts) this.outbox.add(part);
  }

  #free(bytes: number): void {
    this.#pendingBytes -= bytes;
    if (!this.serving) this.account.add('unanswered', -bytes);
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

  #fail(error: LogtopicError): void {
    if (!this.serving) return;
    const { logger, meter } = this.context;
    const peer = this.socket.remoteAddress;
    if (error.code === 'BAD_REQUEST' || error.code === 'UNSUPPORTED') this.report('protocol', error.message);
    else if (error.code === 'INTERNAL') logger.error({ peer, error: error.cause }, 'A request failed unexpectedly');
    else if (error !== this.context.memory.refusal)
      logger.warn({ peer, code: error.code, why: error.message }, 'Ending a Kafka connection');
    meter.refused('kafka', error.code);
    this.end();
  }
}
