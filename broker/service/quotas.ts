import type { Authority } from '../../access/authority.ts';
import { Throttle } from '../../access/throttle.ts';
import type { Clock } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';

/** What one identity uses of this broker. It outlives its connections, or reconnecting would clear its debt. */
export interface Usage {
  readonly writes: Throttle;
  readonly reads: Throttle;
  connections: number;
  sessions: number;
}

/** Each identity's limits on connections and on bytes per second. */
export class Quotas {
  readonly #authority: Authority;
  readonly #clock: Clock;
  readonly #usage = new Map<string, Usage>();

  constructor(authority: Authority, clock: Clock) {
    this.#authority = authority;
    this.#clock = clock;
  }

  /** Absent unless the identity has a session. */
  usageOf(name: string): Usage | undefined {
    return this.#usage.get(name);
  }

  /** Counts one more session. Throws OVERLOADED if it is a connection too many. */
  open(name: string, isConnection: boolean): Usage {
    const usage = this.#usage.get(name) ?? this.#start(name);
    const { connections = Infinity } = this.#authority.quotaOf(name);
    if (isConnection && usage.connections >= connections) {
      const message = `${JSON.stringify(name)} has its ${connections} connections to this broker. Close some, or raise access.quotas.`;
      throw new LogtopicError('OVERLOADED', message, { details: { identity: name, connections } });
    }
    if (isConnection) usage.connections++;
    usage.sessions++;
    return usage;
  }

  close(usage: Usage, isConnection: boolean): void {
    if (isConnection) usage.connections--;
    usage.sessions--;
  }

  refresh(): void {
    for (const [name, usage] of this.#usage) this.#limit(name, usage);
  }

  forgetIdle(): void {
    for (const [name, { sessions, writes, reads }] of this.#usage) {
      if (sessions === 0 && writes.settled && reads.settled) this.#usage.delete(name);
    }
  }

  #start(name: string): Usage {
    const usage = { writes: new Throttle(this.#clock), reads: new Throttle(this.#clock), connections: 0, sessions: 0 };
    this.#usage.set(name, usage);
    this.#limit(name, usage);
    return usage;
  }

  #limit(name: string, { writes, reads }: Usage): void {
    const quota = this.#authority.quotaOf(name);
    writes.limit(quota.writeBytesPerSecond);
    reads.limit(quota.readBytesPerSecond);
  }
}
