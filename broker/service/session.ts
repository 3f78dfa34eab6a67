import type { Identity } from '../../access/rights.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import type { Cancellation } from '../partition/leadership.ts';
import type { FileSlice } from '../system/disk.ts';

export type { Cancellation, Identity };

export interface SessionOptions {
  /** Called once if the token expires or a right is withdrawn. Every call fails from then on: end the connection. */
  readonly ended?: ((error: LogtopicError) => void) | undefined;
  /** It works for a connection that has a session of its own, so it does not count as another. */
  readonly inner?: boolean | undefined;
  /** It comes through a proxy or another broker, so its end may be theirs and not the client's. */
  readonly proxied?: boolean | undefined;
}

export interface Outcome<O extends Operation> {
  readonly reply: Reply<O>;
  /** Whoever sends a slice releases it. */
  readonly payload?: Uint8Array | FileSlice | undefined;
}

/** One connection's dealings with the broker, whichever door it came through. */
export interface Session {
  /** The request has been checked against its shape. Rejects only with a `LogtopicError`. */
  call<O extends Operation>(
    op: O,
    request: Request<O>,
    payload: Uint8Array,
    cancellation: Cancellation,
  ): Promise<Outcome<O>>;
  /** The connection has ended. Its open calls are cancelled first. */
  close(): void;
}
