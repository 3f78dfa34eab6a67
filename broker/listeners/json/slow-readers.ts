import { BoundedMap } from '../../../util/bounded-map.ts';

/**
 * The JSON readers that wait for their peers with records in memory. Only so many may: the one that has waited longest
 * must then drop its records, and read them again when its peer has caught up.
 */
export class SlowReaders {
  readonly #waiting: BoundedMap<() => void, void>;

  constructor(limit: number) {
    this.#waiting = new BoundedMap(limit, (_, end) => end());
  }

  /** True once `room` has come, or false if the reader must let go before that. */
  keepUntil(room: Promise<unknown>): Promise<boolean> {
    return new Promise((resolve) => {
      const end = (kept = false): void => {
        this.#waiting.delete(end);
        resolve(kept);
      };
      this.#waiting.set(end);
      void room.then(() => end(true));
    });
  }
}
