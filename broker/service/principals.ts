import type { Authority } from '../../access/authority.ts';
import type { Identity, Rights } from '../../access/rights.ts';
import type { Clock, Timer } from '../../util/clock.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { Quotas } from './quotas.ts';
import type { Usage } from './quotas.ts';
import type { Asker, Uses } from './rights.ts';

export interface SessionOptions {
  /** Called once if the token expires or a right is withdrawn. Every call fails from then on: end the connection. */
  readonly ended?: ((error: LogtopicError) => void) | undefined;
  /** It works for a connection that has a session of its own, so it does not count as another. */
  readonly inner?: boolean | undefined;
  /** It comes through a proxy or another broker, so its end may be theirs and not the client's. */
  readonly proxied?: boolean | undefined;
}

/** Whom one session acts for. Its rights only grow: when one is withdrawn, the session ends. */
export interface Principal extends Asker {
  readonly identity: Identity;
  readonly usage: Usage;
  readonly options: SessionOptions;
  rights: Rights;
  /** Why it has ended, once it has. */
  over?: LogtopicError;
}

/** Expiry is by the wall clock, which may jump, so it is looked for and not timed. */
const SWEEP_MS = 250;

/** Those who have a session. It ends the sessions whose token expires, or that lose a right. */
export class Principals {
  readonly quotas: Quotas;
  readonly #authority: Authority;
  readonly #clock: Clock;
  readonly #uses: Uses;
  readonly #live = new Set<Principal>();
  #timer: Timer;

  constructor(authority: Authority, clock: Clock, uses: Uses) {
    this.quotas = new Quotas(authority, clock);
    this.#authority = authority;
    this.#clock = clock;
    this.#uses = uses;
    this.#timer = clock.after(SWEEP_MS, () => this.#sweep());
    authority.watch(() => {
      for (const principal of this.#live) this.#review(principal);
      this.quotas.refresh();
    });
  }

  admit(identity: Identity, options: SessionOptions): Principal {
    const rights = this.#authority.rightsOf(identity);
    const usage = this.quotas.open(identity.name, !options.inner);
    const principal = { identity, usage, options, rights, ...this.#uses };
    this.#live.add(principal);
    return principal;
  }

  end(principal: Principal, why = new LogtopicError('CONNECTION_LOST', 'The connection has ended.')): void {
    if (!this.#live.delete(principal)) return;
    const { usage, options } = principal;
    principal.over = why;
    this.quotas.close(usage, !options.inner);
    usage.writes.abandon(principal);
    usage.reads.abandon(principal);
  }

  stop(): void {
    this.#timer.cancel();
    for (const principal of this.#live)
      this.end(principal, new LogtopicError('SHUTTING_DOWN', 'The broker is stopping.'));
  }

  #review(principal: Principal): void {
    let why: LogtopicError;
    try {
      const rights = this.#authority.rightsOf(principal.identity);
      if (rights.covers(principal.rights)) return void (principal.rights = rights);
      why = new LogtopicError('FORBIDDEN', `A right of ${JSON.stringify(rights.name)} was withdrawn.`);
    } catch (error) {
      why = toLogtopicError(error);
    }
    // The client may have a newer token, or need only the rights that are left. Its next connection will tell.
    const { code, message, details } = why;
    const error = new LogtopicError(code, message, { details, retriable: true });
    this.end(principal, error);
    principal.options.ended?.(error);
  }

  #sweep(): void {
    const now = this.#clock.now();
    this.#timer = this.#clock.after(SWEEP_MS, () => this.#sweep());
    for (const principal of this.#live) if ((principal.identity.expiresAt ?? Infinity) <= now) this.#review(principal);
    this.quotas.forgetIdle();
  }
}
