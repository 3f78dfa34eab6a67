import type { Clock } from '../util/clock.ts';
import type { Transport } from '../protocol/transport.ts';

/** All that the client takes from the world outside, so that a simulation or a broker can supply its own. */
export interface Environment {
  readonly transport: Transport;
  readonly clock: Clock;
  /** Uniform in [0, 1), with at least 32 good bits. Producer ids come from it. */
  readonly random: () => number;
  /** Where an application's likely mistakes are reported, unless it has said otherwise. */
  readonly warn?: (message: string) => void;
}

/** Processes restored from one snapshot share `Math.random`'s state, and would share producer ids. */
export function secureRandom(): number {
  return crypto.getRandomValues(new Uint32Array(1))[0]! / 2 ** 32;
}
