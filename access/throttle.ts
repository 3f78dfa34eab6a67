import type { Clock, Timer } from '../util/clock.ts';
import { LogtopicError } from '../protocol/errors.ts';

interface Waiter {
  readonly bytes: number;
  readonly owner: object;
  readonly wake: (passed: boolean) => void;
}

/** Back-pressure counts bytes, and a small request costs far more memory than its bytes while it waits. */
export const MAX_WAITING = 8192;

/**
 * Lets bytes pass at a rate, in the order they came. Up to a second's worth can be saved up, and a piece of any size
 * passes once the debt of those before it is paid.
 */
export class Throttle {
  readonly #clock: Clock;
  readonly #queue = new Set<Waiter>();
  #rate: number | undefined;
  #balance = 0;
  #filledAt = 0;
  #chargePaidAt = 0;
  #timer: Timer | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get bytesPerSecond(): number | undefined {
    return this.#rate;
  }

  /** Whether forgetting it would forgive nothing. */
  get settled(): boolean {
    this.#fill();
    return this.#rate === undefined || (this.#queue.size === 0 && this.#balance >= this.#rate);
  }

  limit(bytesPerSecond: number | undefined): void {
    if (bytesPerSecond === this.#rate) return;
    this.#rate = bytesPerSecond;
    this.#balance = bytesPerSecond ?? 0;
    this.#chargePaidAt = 0;
    this.#filledAt = this.#clock.elapsed();
    this.#release();
  }

  /** Gives nothing if the bytes pass at once. The promise is false if they were abandoned. Throws OVERLOADED. */
  take(bytes: number, owner: object): Promise<boolean> | undefined {
    if (this.#rate === undefined || bytes === 0) return undefined;
    this.#fill();
    if (this.#queue.size === 0 && this.#balance > 0) return void (this.#balance -= bytes);
    if (this.#queue.size >= MAX_WAITING) {
      const message = `${MAX_WAITING} requests are waiting for a quota of ${this.#rate} bytes a second. Slow down, or raise access.quotas.`;
      throw new LogtopicError('OVERLOADED', message);
    }
    return new Promise((wake) => {
      this.#queue.add({ bytes, owner, wake });
      // Never woken in this turn: the caller's next piece could then pass at once, ahead of this one.
      this.#timer ??= this.#untilPaid();
    });
  }

  /** Counts bytes that could not be known beforehand. Whatever comes next waits for them. */
  charge(bytes: number): void {
    if (this.#rate === undefined) return;
    this.#fill();
    this.#balance -= bytes;
    this.#chargePaidAt = this.#filledAt - (1000 * this.#balance) / this.#rate;
  }

  /** How long until the last `charge` is paid. */
  get chargeWaitMs(): number {
    return this.#chargePaidAt === 0 ? 0 : Math.max(0, this.#chargePaidAt - this.#clock.elapsed());
  }

  abandon(owner: object): void {
    for (const waiter of this.#queue) if (waiter.owner === owner && this.#queue.delete(waiter)) waiter.wake(false);
    if (this.#queue.size === 0) this.#release();
  }

  #fill(): void {
    const now = this.#clock.elapsed();
    const rate = this.#rate ?? 0;
    this.#balance = Math.min(rate, this.#balance + (rate * (now - this.#filledAt)) / 1000);
    this.#filledAt = now;
  }

  #untilPaid(): Timer {
    return this.#clock.after(1 + Math.floor((-1000 * this.#balance) / this.#rate!), () => this.#release());
  }

  #release(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#fill();
    for (const waiter of this.#queue) {
      if (this.#rate !== undefined && this.#balance <= 0) {
        this.#timer = this.#untilPaid();
        return;
      }
      this.#balance -= waiter.bytes;
      this.#queue.delete(waiter);
      waiter.wake(true);
    }
  }
}
