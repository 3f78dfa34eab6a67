import { giveBack } from '../../../util/buffer-pool.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import {
  decodeFrame,
  encodeError,
  encodeHead,
  Kind,
  MAX_OPEN_REQUESTS,
  peekFrame,
  PREFIX_BYTES,
} from '../../../protocol/frame.ts';
import type { Frame } from '../../../protocol/frame.ts';
import { isOperation, operations } from '../../../protocol/messages/operations.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import { peerMessages } from '../../../protocol/messages/peer.ts';
import { check, object, text } from '../../../protocol/messages/shape.ts';
import type { Shape } from '../../../protocol/messages/shape.ts';
import { cancel, newCancellation } from '../../service/session.ts';
import type { Cancellation, Session } from '../../service/session.ts';
import { REPLICAS } from '../../net/memory-budget.ts';
import type { Account } from '../../net/memory-budget.ts';
import { release } from '../../net/outbox.ts';
import type { Part } from '../../net/outbox.ts';
import { countJsonValues, jsonPrice, PRICES } from '../../net/prices.ts';
import { parseKnownFields } from './known-fields.ts';

/**
 * Ordinary long polls count for nothing, so that replicas, readers and heartbeats are never held up. What headers have
 * beyond the first bound each, and beyond the second together, counts like a payload.
 */
const FREE_HEADER_BYTES = 1024;
const FREE_EXCESS_BYTES = 256 * 1024;

/** Up to this size, a header is decoded before it is paid for. */
const SMALL_HEADER_BYTES = 64 * 1024;
/** The price of a request covers a header of this size. */
const PLAIN_HEADER_BYTES = 256;
const NAMED = object({ op: text(100) });
const LISTINGS = new Set<unknown>(['metadata', 'inspect', 'groupList', 'groupDescribe', 'groupLag', 'groupReset']);

/** Where a connection's answers go. */
export interface Outlet {
  /** Sends one message. The outlet releases a slice, sent or not. */
  send(head: Uint8Array, payload?: Part): void;
  /** The peer does not speak the protocol: end the connection. */
  fail(error: LogtopicError): void;
  /** How many received bytes are still unanswered, for back-pressure. */
  hold?(pendingBytes: number): void;
  /** Whether writes are open that the memory budget had no room for, so that no more should be read. */
  squeeze?(squeezed: boolean): void;
}

/** The broker's side of `/v1/wire` for one connection: messages in, messages out, and no socket. */
export class WireSession {
  readonly #session: Session;
  readonly #account: Account;
  readonly #outlet: Outlet;
  readonly #open = new Map<number, Cancellation>();
  #payloadBytes = 0;
  #excessBytes = 0;
  /** Open requests that the memory budget had no room for: the number of writes, and the other operations. */
  #unpaidWrites = 0;
  #unpaid: Set<unknown> | undefined;
  #closed = false;

  constructor(session: Session, account: Account, outlet: Outlet) {
    this.#account = account;
    this.#session = session;
    this.#outlet = outlet;
  }

  /** Takes over the bytes: a batch is stamped in place. */
  receive(message: Uint8Array): void {
    if (this.#closed) return;
    try {
      const { id, header } = peekFrame(message);
      let price = priceOf(header, header.length > PLAIN_HEADER_BYTES ? countJsonValues(header) : 0);
      const { budget } = this.#account;
      const fitsWhole = header.length <= SMALL_HEADER_BYTES || budget.allows(this.#account, 'requests', price);
      if (!fitsWhole && !budget.allows(this.#account, 'requests', priceOf(header, 0))) {
        // A write must not be passed over, and this may be one.
        if (message.length - header.length > PREFIX_BYTES) throw budget.refuse('requests');
        return this.#outlet.send(encodeError(id, budget.refuse('requests')));
      }
      const frame = decodeFrame(message, fitsWhole ? JSON.parse : parseRequest);
      if (!fitsWhole) price = priceOf(header, countValues(frame.header));
      if (frame.kind === Kind.cancel) return cancel(this.#open.get(frame.id));
      if (frame.kind !== Kind.request) throw new LogtopicError('BAD_REQUEST', 'A broker takes requests, not answers.');
      if (this.#open.has(frame.id)) throw new LogtopicError('BAD_REQUEST', `Request id ${frame.id} is still in use.`);
      if (frame.payload.length > 0 && !budget.takesWrites(this.#account)) throw budget.refuse('unanswered');
      void this.#answer(
        frame,
        price + (LISTINGS.has(frame.header.op) ? PRICES.listing : 0),
        Math.max(0, message.length - frame.payload.length - FREE_HEADER_BYTES),
      );
    } catch (error) {
      this.close();
      this.#outlet.fail(toLogtopicError(error));
    }
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    // The service keeps a write until it has settled, whether or not its sender waits.
    this.#account.add('unanswered', this.#payloadBytes);
    for (const cancellation of this.#open.values()) cancel(cancellation);
    this.#session.close();
  }

  async #answer({ id, header, payload }: Frame, price: number, excessBytes: number): Promise<void> {
    const paid = this.#pay(header.op, price, payload);
    if (!paid) return this.#outlet.send(encodeError(id, this.#account.budget.refuse('requests')));
    const cancellation = newCancellation();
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
      // With no room to wait, a fetch still gets the records that are there.
      const hurried = paid === 'others' && op === 'fetch' && header.waitMs !== 0;
      const outcome = await this.#session.call(op, hurried ? { ...header, waitMs: 0 } : request, payload, cancellation);
      if (hurried && !outcome.payload && (outcome.reply as Reply<'fetch'>).highWatermark <= (header.offset as number)) {
        throw this.#account.budget.refuse('requests');
      }
      // Where the broker asks for no token, this is how a replica shows.
      if (this.#account.caller !== REPLICAS && Object.hasOwn(peerMessages, op))
        this.#account.budget.reassign(this.#account, REPLICAS);
      // An acknowledged batch has been written. After a refusal, its write may still be queued.
      if (op === 'produce') giveBack(payload);
      if (!this.#closed) this.#outlet.send(encodeHead(Kind.reply, id, outcome.reply), outcome.payload);
      else release(outcome.payload);
    } catch (error) {
      if (!this.#closed) this.#outlet.send(encodeError(id, toLogtopicError(error)));
    } finally {
      this.#open.delete(id);
      this.#account.add('requests', -price);
      if (paid === 'others') this.#unpaid!.delete(header.op);
      if (paid === 'writes' && --this.#unpaidWrites === 0) this.#outlet.squeeze?.(false);
      this.#hold(-payload.length, -excessBytes);
    }
  }

  /** True if the budget has room for the request, or else how it is let in all the same, if it is. */
  #pay(op: unknown, price: number, payload: Uint8Array): boolean | 'writes' | 'others' {
    const account = this.#account;
    if (account.take('requests', price)) return true;
    // Refusing one write and storing the next would change their order.
    if (payload.length > 0) {
      account.add('requests', price);
      if (this.#unpaidWrites++ === 0) this.#outlet.squeeze?.(true);
      return 'writes';
    }
    if (this.#unpaid?.has(op) || !account.takeOne(price)) return false;
    (this.#unpaid ??= new Set()).add(op);
    return 'others';
  }

  #hold(payloadBytes: number, excessBytes: number): void {
    if (payloadBytes === 0 && excessBytes === 0) return;
    this.#payloadBytes += payloadBytes;
    this.#excessBytes += excessBytes;
    if (this.#closed) this.#account.add('unanswered', payloadBytes);
    else this.#outlet.hold?.(this.#payloadBytes + Math.max(0, this.#excessBytes - FREE_EXCESS_BYTES));
  }
}

function priceOf({ length }: Uint8Array, values: number): number {
  return PRICES.request + (length > PLAIN_HEADER_BYTES ? jsonPrice(length, values) : 0);
}

/** A header of the allowed size can take more than the whole budget once parsed, but not the fields that we know. */
function parseRequest(json: string): unknown {
  const named = parseKnownFields(json, NAMED) as { op?: unknown } | null;
  return isOperation(named?.op)
    ? { ...named, ...(parseKnownFields(json, operations[named.op].request) as object) }
    : named;
}

function countValues(value: unknown): number {
  return value instanceof Object ? Object.values(value).reduce((sum: number, each) => sum + countValues(each), 1) : 1;
}
