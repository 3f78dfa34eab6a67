import type { Authority } from '../../access/authority.ts';
import type { Identity, Rights } from '../../access/rights.ts';
import { Throttle } from '../../access/throttle.ts';
import type { Clock, Timer } from '../../util/clock.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';
import { RULES } from './guard.ts';
import type { Asker, Rule } from './guard.ts';
import type { Outcome, SessionOptions } from './session.ts';

/** What one identity uses of this broker. It outlives its connections, or reconnecting would clear its debt. */
interface Account {
  readonly name: string;
  readonly writes: Throttle;
  readonly reads: Throttle;
  connections: number;
  passes: number;
}

/** One session's standing. */
export interface Pass extends Asker {
  readonly identity: Identity;
  readonly account: Account;
  readonly options: SessionOptions;
  rights: Rights;
  /** Why it has ended, once it has. */
  over?: LogtopicError;
}

export interface GateOptions {
  readonly authority: Authority;
  readonly clock: Clock;
  readonly topicsOf: Asker['topicsOf'];
}

/** Expiry is by the wall clock, which may jump, so it is looked for and not timed. */
const SWEEP_MS = 250;

/** The one place where rights and quotas are enforced, whichever door a request came through. */
export class Gate {
  readonly #options: GateOptions;
  readonly #passes = new Set<Pass>();
  readonly #accounts = new Map<string, Account>();
  #sweep: Timer;

  constructor(options: GateOptions) {
    this.#options = options;
    this.#sweep = options.clock.after(SWEEP_MS, () => this.#tidy());
    options.authority.watch(() => {
      for (const pass of this.#passes) this.#review(pass);
      for (const account of this.#accounts.values()) this.#limit(account);
    });
  }

  enter(identity: Identity, options: SessionOptions): Pass {
    const { authority, topicsOf } = this.#options;
    const { name } = identity;
    const rights = authority.rightsOf(identity);
    const account = this.#accounts.get(name) ?? this.#open(name);
    const { connections = Infinity } = authority.quotaOf(name);
    if (!options.inner && account.connections >= connections) {
      const message = `${JSON.stringify(name)} has its ${connections} connections to this broker. Close some, or raise access.quotas.`;
      throw new LogtopicError('OVERLOADED', message, { details: { identity: name, connections } });
    }
    if (!options.inner) account.connections++;
    account.passes++;
    const pass = { identity, account, options, rights, topicsOf };
    this.#passes.add(pass);
    return pass;
  }

  leave(pass: Pass, why = new LogtopicError('CONNECTION_LOST', 'The connection has ended.')): void {
    if (!this.#passes.delete(pass)) return;
    const { account } = pass;
    pass.over = why;
    account.passes--;
    if (!pass.options.inner) account.connections--;
    account.writes.abandon(pass);
    account.reads.abandon(pass);
  }

  /** A write that is within its quota reaches `handle` before this returns, so a connection's order is kept. */
  async call<O extends Operation>(
    pass: Pass,
    op: O,
    request: Request<O>,
    payloadBytes: number,
    handle: (request: Request<O>) => Outcome<O> | Promise<Outcome<O>>,
  ): Promise<Outcome<O>> {
    const rule: Rule<O> = RULES[op];
    const { writes, reads } = pass.account;
    requireLive(pass);
    const allowed = rule.check(request, pass) ?? request;
    const writing = writes.take(payloadBytes, pass);
    if (writing) {
      await writing;
      requireLive(pass);
      // Meanwhile, a group may have taken up another topic.
      rule.check(request, pass);
    }
    const outcome = await handle(op === 'fetch' ? withinRate(allowed, reads) : allowed);
    const { payload } = outcome;
    const slice = payload instanceof Uint8Array ? undefined : payload;
    try {
      requireLive(pass);
      const reading = reads.take(slice?.size ?? (payload as Uint8Array | undefined)?.length ?? 0, pass);
      if (reading) await reading;
      // A fetch that began with the right must not bring what was written after its end.
      requireLive(pass);
    } catch (error) {
      slice?.release();
      throw error;
    }
    return rule.filter ? { ...outcome, reply: rule.filter(outcome.reply, pass, request) } : outcome;
  }

  /** Throws what `call` would, for want of a right. */
  check<O extends Operation>(identity: Identity, op: O, request: Request<O>): void {
    const { authority, topicsOf } = this.#options;
    const rule: Rule<O> = RULES[op];
    rule.check(request, { rights: authority.rightsOf(identity), topicsOf });
  }

  /** Absent unless the identity has a session. */
  readsOf({ name }: Identity): Throttle | undefined {
    return this.#accounts.get(name)?.reads;
  }

  stop(): void {
    this.#sweep.cancel();
    for (const pass of this.#passes) this.leave(pass, new LogtopicError('SHUTTING_DOWN', 'The broker is stopping.'));
  }

  #open(name: string): Account {
    const { clock } = this.#options;
    const account = { name, writes: new Throttle(clock), reads: new Throttle(clock), connections: 0, passes: 0 };
    this.#accounts.set(name, account);
    this.#limit(account);
    return account;
  }

  #limit({ name, writes, reads }: Account): void {
    const quota = this.#options.authority.quotaOf(name);
    writes.limit(quota.writeBytesPerSecond);
    reads.limit(quota.readBytesPerSecond);
  }

  #review(pass: Pass): void {
    let why: LogtopicError;
    try {
      const rights = this.#options.authority.rightsOf(pass.identity);
      if (rights.covers(pass.rights)) return void (pass.rights = rights);
      why = new LogtopicError('FORBIDDEN', `A right of ${JSON.stringify(rights.name)} was withdrawn.`);
    } catch (error) {
      why = toLogtopicError(error);
    }
    // The client may have a newer token, or need only the rights that are left. Its next connection will tell.
    const { code, message, details } = why;
    const error = new LogtopicError(code, message, { details, retriable: true });
    this.leave(pass, error);
    pass.options.ended?.(error);
  }

  #tidy(): void {
    const { clock } = this.#options;
    const now = clock.now();
    this.#sweep = clock.after(SWEEP_MS, () => this.#tidy());
    for (const pass of this.#passes) if ((pass.identity.expiresAt ?? Infinity) <= now) this.#review(pass);
    for (const { name, passes, writes, reads } of this.#accounts.values()) {
      if (passes === 0 && writes.settled && reads.settled) this.#accounts.delete(name);
    }
  }
}

function requireLive({ over }: Pass): void {
  if (over) throw over;
}

/** Smaller fetches keep a limited reader's waits short. */
function withinRate<R>(request: R, { bytesPerSecond }: Throttle): R {
  if (bytesPerSecond === undefined) return request;
  return { ...request, maxBytes: Math.min((request as Request<'fetch'>).maxBytes, Math.ceil(bytesPerSecond / 4)) };
}
