import type { RestartCache } from '../../../broker/system/restart-cache.ts';

/** A pod's `emptyDir`. */
export class MemoryCache {
  readonly #entries = new Map<string, string>();

  /** As one process sees it. What is left running of a dead process writes nothing. */
  during(alive: () => boolean): RestartCache {
    const entries = this.#entries;
    return {
      get: (section, name) => JSON.parse(entries.get(`${section}/${name}`) ?? 'null') ?? undefined,
      set(section, name, value) {
        if (!alive()) return;
        if (value === undefined) entries.delete(`${section}/${name}`);
        else entries.set(`${section}/${name}`, JSON.stringify(value));
      },
      names: (section) => [...entries.keys()].flatMap((key) => key.split(`${section}/`).slice(1)),
    };
  }
}
