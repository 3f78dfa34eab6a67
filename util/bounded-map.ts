/** Keeps the `limit` entries that were set last. Reading an entry does not renew it. */
export class BoundedMap<K, V> extends Map<K, V> {
  readonly #limit: number;
  readonly #evicted: ((value: V, key: K) => void) | undefined;

  constructor(limit: number, evicted?: (value: V, key: K) => void) {
    super();
    this.#limit = limit;
    this.#evicted = evicted;
  }

  override set(key: K, value: V): this {
    this.delete(key);
    super.set(key, value);
    if (this.size <= this.#limit) return this;
    const [oldestKey, oldest] = this.entries().next().value!;
    this.delete(oldestKey);
    this.#evicted?.(oldest, oldestKey);
    return this;
  }
}
