import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { Transport } from '../../protocol/transport.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Identity, Session, SessionOptions } from '../service/session.ts';
import type { NetContext } from '../net/context.ts';
import type { Account } from '../net/memory-budget.ts';
import { connectionPrice } from '../net/prices.ts';

const PROXY_HEADERS = ['via', 'forwarded', 'x-forwarded-for'];

/** The broker behind the listeners. */
export interface Backend {
  readonly broker: number;
  /** Whether every replica on it is in sync. */
  readonly ready: () => boolean;
  /** The other brokers of the set. */
  readonly urlOf: (broker: number) => string | undefined;
  /** How the JSON routes reach them, as the holder of this token. */
  readonly transportFor: (token: string | undefined) => Transport;
  /** Absent where the broker asks for no token. */
  readonly authenticate?: ((token: string | undefined) => Promise<Identity | undefined>) | undefined;
  /** Whether a quota limits its rate of reading. */
  readonly limitsReads: (identity: Identity | undefined) => boolean;
  /** Throws FORBIDDEN unless it may fetch the topic's records. */
  readonly requireRead: (identity: Identity | undefined, topic: string) => void;
  /** One stored batch without its compression. */
  readonly inflate: (batch: Uint8Array, identity: Identity | undefined) => Promise<Uint8Array>;
  readonly openSession: (identity?: Identity, options?: SessionOptions) => Session;
}

/** Both are absent where the broker asks for no token. */
export interface Caller {
  readonly identity?: Identity | undefined;
  /** Shown to the other brokers, when this one acts for the caller. */
  readonly token?: string | undefined;
}

/** A caller who has been let in, for one connection or one POST. It counts against the caller's quota until then. */
export class AuthenticatedSession {
  readonly caller: Caller;
  readonly session: Session;
  readonly account: Account;
  /** With the budget of this caller's identity. */
  readonly context: NetContext;
  #ended: LogtopicError | undefined;
  #onEnded: ((error: LogtopicError) => void) | undefined;

  /** It lasts until `carrier` emits `close`. Throws OVERLOADED if there is no memory for it. */
  constructor(backend: Backend, caller: Caller, request: IncomingMessage, carrier: EventEmitter, shared: NetContext) {
    const account = (this.account = shared.memory.open(caller.identity?.name ?? request.socket.remoteAddress ?? ''));
    account.payUntilClosed(carrier, connectionPrice(request.socket, request));
    const ended = (error: LogtopicError): void => {
      this.#ended = error;
      this.#onEnded?.(error);
    };
    const proxied = PROXY_HEADERS.some((name) => name in request.headers);
    this.session = backend.openSession(caller.identity, { ended, proxied });
    const { budget, release } = shared.budgets.lease(caller.identity?.name);
    carrier.once('close', () => {
      release();
      // After the route's own listeners, since a session's open calls are cancelled before it closes.
      queueMicrotask(() => this.session.close());
    });
    this.caller = caller;
    this.context = { ...shared, budget };
  }

  /** When the token expires, or a right is withdrawn. */
  onEnded(callback: (error: LogtopicError) => void): void {
    this.#onEnded = callback;
    if (this.#ended) callback(this.#ended);
  }
}
