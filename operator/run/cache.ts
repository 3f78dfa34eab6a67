import type { AnyObject } from '../../kube/kinds.ts';

const NONE: ReadonlyMap<string, never> = new Map<string, never>();

/** The API server's versions of one kind of object rise with every write. */
function versionOf(object: AnyObject | undefined): bigint {
  return BigInt(object?.metadata?.resourceVersion ?? 0);
}

function idOf({ metadata }: AnyObject): string {
  return `${metadata?.namespace ?? ''}/${metadata?.name}`;
}

/** What one watch has seen, and what we have written since, grouped by the broker set that it concerns. */
export class Cache<T extends AnyObject> {
  readonly #keyOf: (object: T) => string;
  readonly #touched: (key: string) => void;
  readonly #byId = new Map<string, T>();
  readonly #byKey = new Map<string, Map<string, T>>();
  #watchedUpTo = 0n;

  constructor(keyOf: (object: T) => string, touched: (key: string) => void) {
    this.#keyOf = keyOf;
    this.#touched = touched;
  }

  get(namespace: string, name: string): T | undefined {
    return this.#byId.get(`${namespace}/${name}`);
  }

  /** By name. It goes on changing. */
  group(key: string): ReadonlyMap<string, T> {
    return this.#byKey.get(key) ?? NONE;
  }

  all(): Iterable<T> {
    return this.#byId.values();
  }

  /** A list wins even over higher versions: the cluster may have been restored to an earlier time. */
  listed(objects: readonly T[], version: string): void {
    const present = new Set(objects.map(idOf));
    for (const [id, object] of this.#byId) if (!present.has(id)) this.#drop(object);
    for (const object of objects) if (versionOf(object) !== versionOf(this.#byId.get(idOf(object)))) this.#put(object);
    this.#watchedUpTo = BigInt(version);
  }

  changed(object: T): void {
    this.#watchedUpTo = versionOf(object);
    if (versionOf(object) > versionOf(this.#byId.get(idOf(object)))) this.#put(object);
  }

  removed(object: T): void {
    this.#watchedUpTo = versionOf(object);
    const known = this.#byId.get(idOf(object));
    if (known && versionOf(known) <= versionOf(object)) this.#drop(known);
  }

  /** So that the next plan does not repeat a write that the watch has yet to report. */
  wrote(object: T): void {
    const known = this.#byId.get(idOf(object));
    if (versionOf(object) > this.#watchedUpTo && versionOf(object) > versionOf(known)) this.#put(object);
  }

  #put(object: T): void {
    const known = this.#byId.get(idOf(object));
    const key = this.#keyOf(object);
    if (known && this.#keyOf(known) !== key) this.#drop(known);
    this.#byId.set(idOf(object), object);
    this.#byKey.set(key, (this.#byKey.get(key) ?? new Map<string, T>()).set(object.metadata?.name ?? '', object));
    this.#touched(key);
  }

  #drop(object: T): void {
    const key = this.#keyOf(object);
    const group = this.#byKey.get(key);
    this.#byId.delete(idOf(object));
    group?.delete(object.metadata?.name ?? '');
    if (group?.size === 0) this.#byKey.delete(key);
    this.#touched(key);
  }
}
