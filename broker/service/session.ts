import type { Identity } from '../../access/rights.ts';
import { LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import type { LogRead } from '../log/log.ts';
import type { ScanAsker } from '../log/scan/scan-scheduler.ts';
import type { Cancellation } from '../partition/leadership.ts';
import type { Replicas, ReplicasOptions } from '../replication/replicas.ts';
import type { FileSlice } from '../system/disk.ts';
import type { Principal, SessionOptions } from './principals.ts';
import { RULES } from './rights.ts';

export type { Cancellation, Identity, SessionOptions };

export interface Outcome<O extends Operation> {
  readonly reply: Reply<O>;
  /** Whoever sends a slice releases it. */
  readonly payload?: Uint8Array | FileSlice | undefined;
}

/** One request's circumstances. */
export interface Call {
  readonly op: Operation;
  readonly payload: Uint8Array;
  readonly cancellation: Cancellation;
  readonly connection: Session;
}

export type Handlers<Operations extends Operation> = {
  readonly [O in Operations]: (request: Request<O>, call: Call) => Outcome<O> | Promise<Outcome<O>>;
};

/** What all sessions of a broker share. */
export interface ServiceContext extends Pick<ReplicasOptions, 'broker' | 'system' | 'meter' | 'directory'> {
  readonly replicas: Replicas;
  readonly handlers: Handlers<Operation>;
  stopped: boolean;
}

/** One connection's dealings with the broker. Whatever its listener, this applies the rights and the quotas. */
export class Session {
  readonly context: ServiceContext;
  /** Absent where the broker asks for no token. */
  readonly principal: Principal | undefined;
  #onClose: (() => void) | undefined;

  constructor(context: ServiceContext, principal: Principal | undefined, onClose: () => void) {
    this.context = context;
    this.principal = principal;
    this.#onClose = onClose;
  }

  /**
   * The request has been checked against its shape. Rejects only with a `LogtopicError`. A write that is within its
   * quota reaches its handler before this returns, so a connection's order is kept.
   */
  async call<O extends Operation>(
    op: O,
    request: Request<O>,
    payload: Uint8Array,
    cancellation: Cancellation,
  ): Promise<Outcome<O>> {
    const { principal } = this;
    try {
      const allowed = this.authorize(op, request);
      const throttled = principal?.usage.writes.take(payload.length, principal);
      if (throttled) {
        await throttled;
        // Meanwhile, the session may have ended, or a group may have taken up another topic.
        this.authorize(op, request);
      }
      const outcome = await this.context.handlers[op](allowed, { op, payload, cancellation, connection: this });
      this.requireLive(outcome.payload);
      const reply = principal && RULES[op].filter?.(outcome.reply, principal, request);
      return reply ? { ...outcome, reply } : outcome;
    } catch (cause) {
      throw this.refuse(op, cause);
    }
  }

  /** Throws unless the session may ask this now. Gives the request, narrowed to what it may see. */
  authorize<O extends Operation>(op: O, request: Request<O>): Request<O> {
    const { broker, stopped } = this.context;
    if (stopped) throw new LogtopicError('SHUTTING_DOWN', `Broker ${broker} is stopping. Try another.`);
    this.requireLive();
    return (this.principal && RULES[op].check(request, this.principal)) ?? request;
  }

  /** A fetch that began with the right must not bring what was written after its end. It then releases the slice. */
  requireLive(payload?: Uint8Array | FileSlice): void {
    if (!this.principal?.over) return;
    if (!(payload instanceof Uint8Array)) payload?.release();
    throw this.principal.over;
  }

  /** Waits until the quota of reads lets these records out. It releases them if it rejects. */
  async payFor<Read extends LogRead>(found: Read): Promise<Read> {
    try {
      this.requireLive();
      await this.principal?.usage.reads.take(found.slice.size, this.principal);
      return found;
    } catch (error) {
      found.slice.release();
      throw error;
    }
  }

  /** Counts a failure, and logs one that is the broker's own fault. */
  refuse(op: Operation, cause: unknown): LogtopicError {
    const { system, meter } = this.context;
    const error = toLogtopicError(cause);
    if (error.code === 'INTERNAL') {
      system.logger.error({ op, error: cause instanceof Error ? cause.stack : messageOf(cause) }, 'request failed');
    }
    meter.refused(op, error.code);
    return error;
  }

  /** The connection has ended. Its open calls are cancelled first. Calling it again does nothing. */
  close(): void {
    const onClose = this.#onClose;
    this.#onClose = undefined;
    onClose?.();
  }
}

/** Clients take turns at being scanned for: by identity where there are tokens, and else by connection. */
export function askerOf({ connection, cancellation }: Call, quota: 'reads' | 'writes'): ScanAsker {
  return { client: connection.principal?.usage[quota] ?? (connection as object), cancellation };
}

export function newCancellation(): Cancellation {
  return { cancelled: false, onCancel: undefined };
}

export function cancel(cancellation: Cancellation | undefined): void {
  if (!cancellation || cancellation.cancelled) return;
  cancellation.cancelled = true;
  cancellation.onCancel?.();
}
