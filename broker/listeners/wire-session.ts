import { giveBack } from '../../protocol/buffer-pool.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { decodeFrame, encodeError, encodeHead, Kind, MAX_OPEN_REQUESTS } from '../../protocol/frame.ts';
import type { Frame } from '../../protocol/frame.ts';
import { isOperation, operations } from '../../protocol/operations.ts';
import { check } from '../../protocol/shape.ts';
import type { Shape } from '../../protocol/shape.ts';
import type { Cancellation, Session } from '../service/session.ts';
import type { FileSlice } from '../system/disk.ts';

/**
 * Ordinary long polls count for nothing, so that replicas, readers and heartbeats are never held up. What headers have
 * beyond the first bound each, and beyond the second together, counts like a payload.
 */
const FREE_HEADER_BYTES = 1024;
const FREE_EXCESS_BYTES = 256 * 1024;

/** Where a connection's answers go. */
export interface Outlet {
  /** Sends one message. The outlet releases a slice, sent or not. */
  send(head: Uint8Array, payload?: Uint8Array | FileSlice): void;
  /** The peer does not speak the protocol: end the connection. */
  fail(error: LogtopicError): void;
  /** How many received bytes are still unanswered, for back-pressure. */
  hold?(pendingBytes: number): void;
}

/** The broker's side of `/v1/wire` for one connection: messages in, messages out, and no socket. */
export class WireSession {
  readonly #session: Session;
  readonly #outlet: Outlet;
  readonly #open = new Map<number, Cancellation>();
  #payloadBytes = 0;
  #excessBytes = 0;
  #closed = false;

  constructor(session: Session, outlet: Outlet) {
    this.#session = session;
    this.#outlet = outlet;
  }

  /** Takes over the bytes: a batch is stamped in place. */
  receive(message: Uint8Array): void {
    if (this.#closed) return;
    try {
      const frame = decodeFrame(message);
      if (frame.kind === Kind.cancel) return cancel(this.#open.get(frame.id));
      if (frame.kind !== Kind.request) throw new LogtopicError('BAD_REQUEST', 'A broker takes requests, not answers.');
      if (this.#open.has(frame.id)) throw new LogtopicError('BAD_REQUEST', `Request id ${frame.id} is still in use.`);
      void this.#answer(frame, Math.max(0, message.length - frame.payload.length - FREE_HEADER_BYTES));
    } catch (error) {
      this.close();
      this.#outlet.fail(toLogtopicError(error));
    }
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    for (const cancellation of this.#open.values()) cancel(cancellation);
    this.#session.close();
  }

  async #answer({ id, header, payload }: Frame, excessBytes: number): Promise<void> {
    const cancellation: Cancellation = { cancelled: false, onCancel: undefined };
    this.#open.set(id, cancellation);
    this.#hold(payload.length, excessBytes);
    try {
      const { op } = header;
      if (!isOperation(op)) {
        const name = JSON.stringify(op ?? null).slice(0, 100);
        throw new LogtopicError(
          'UNSUPPORTED',
          `This broker has no operation ${name}. It may be older than the client.`,
        );
      }
      if (this.#open.size > MAX_OPEN_REQUESTS) {
        throw new LogtopicError(
          'OVERLOADED',
          `A connection may have ${MAX_OPEN_REQUESTS} open requests. Wait for answers.`,
        );
      }
      const request = check(operations[op].request as Shape<unknown>, header, op) as never;
      const outcome = await this.#session.call(op, request, payload, cancellation);
      // An acknowledged batch has been written. After a refusal, its write may still be queued.
      if (op === 'produce') giveBack(payload);
      if (!this.#closed) this.#outlet.send(encodeHead(Kind.reply, id, outcome.reply), outcome.payload);
      else if (outcome.payload && !(outcome.payload instanceof Uint8Array)) outcome.payload.release();
    } catch (error) {
      if (!this.#closed) this.#outlet.send(encodeError(id, toLogtopicError(error)));
    } finally {
      this.#open.delete(id);
      this.#hold(-payload.length, -excessBytes);
    }
  }

  #hold(payloadBytes: number, excessBytes: number): void {
    if (payloadBytes === 0 && excessBytes === 0) return;
    this.#payloadBytes += payloadBytes;
    this.#excessBytes += excessBytes;
    if (!this.#closed) this.#outlet.hold?.(this.#payloadBytes + Math.max(0, this.#excessBytes - FREE_EXCESS_BYTES));
  }
}

function cancel(cancellation: Cancellation | undefined): void {
  if (!cancellation || cancellation.cancelled) return;
  cancellation.cancelled = true;
  cancellation.onCancel?.();
}
