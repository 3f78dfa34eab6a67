import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Environment } from '../environment.ts';
import { failoverRetryMs } from '../transport/retry-delay.ts';

/** How long a broker that has just started, or lags, may deny knowing what others have shown us. */
const UNKNOWN_GRACE_MS = 5_000;

/** One spell of failures: whether to try again, and when. */
export class Retry {
  readonly #environment: Environment;
  #failingSince: number | undefined;
  #backoffSince: number | undefined;
  #unknownSince: number | undefined;

  constructor(environment: Environment) {
    this.#environment = environment;
  }

  get failingMs(): number {
    return this.#failingSince === undefined ? 0 : this.#environment.clock.elapsed() - this.#failingSince;
  }

  /** `doubted` marks an error that, like UNKNOWN_TOPIC, is believed only if it lasts. */
  allows(error: unknown, doubted = false): error is LogtopicError {
    const now = this.#environment.clock.elapsed();
    this.#failingSince ??= now;
    if (doubted || hasCode(error, 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION')) {
      return now - (this.#unknownSince ??= now) < UNKNOWN_GRACE_MS;
    }
    this.#unknownSince = undefined;
    return error instanceof LogtopicError && error.retriable;
  }

  nextDelayMs(): number {
    const { clock, random } = this.#environment;
    const now = clock.elapsed();
    return failoverRetryMs(now - (this.#backoffSince ??= now), random);
  }

  /** There is someone new to try, who deserves short waits again. */
  hurry(): void {
    this.#backoffSince = undefined;
  }

  succeeded(): void {
    this.#failingSince = this.#backoffSince = this.#unknownSince = undefined;
  }
}

export function timedOut(what: string, ms: number, last: LogtopicError | undefined): LogtopicError {
  const reason = last ? ` The last attempt failed: ${last.message}` : ' The broker did not answer.';
  return new LogtopicError('TIMEOUT', `${what} within ${ms} ms.${reason}`, { cause: last });
}
