import type { Operation, Request } from '../../protocol/messages/operations.ts';
import type { Pass } from './gate.ts';
import type { Cancellation, Outcome } from './session.ts';

/** One request's circumstances. */
export interface Call {
  readonly payload: Uint8Array;
  readonly cancellation: Cancellation;
  /** The same object for every call of one connection. */
  readonly connection: object;
  /** Absent where the broker asks for no token. */
  readonly pass: Pass | undefined;
}

export type Handlers<Operations extends Operation> = {
  readonly [O in Operations]: (request: Request<O>, call: Call) => Outcome<O> | Promise<Outcome<O>>;
};
