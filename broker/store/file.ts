import { watch } from 'node:fs';
import type { FSWatcher } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { partitionName } from './store.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition, StoreWatcher, WritableStore } from './store.ts';
import { Versions } from './versions.ts';

const FORMAT = 1;
/** Catches what the file system's notifications miss. */
const RESYNC_MS = 5_000;
/** With many partitions, looking that often would keep an idle broker busy. */
const RESYNC_MS_PER_PARTITION = 30;

/** A removed partition keeps a document with no spec, so that its versions never start over. */
interface Document {
  readonly spec?: PartitionSpec | undefined;
  readonly status?: PartitionStatus | undefined;
}

interface Loaded {
  readonly version: number;
  readonly stored: StoredPartition | undefined;
}

/** The store of a local broker set: a directory that its processes share. */
export class FileStore implements WritableStore {
  readonly #versions: Versions;
  readonly #listeners = new Set<(name: string, loaded: Loaded) => void>();

  private constructor(versions: Versions) {
    this.#versions = versions;
  }

  /** Makes the directory if need be. */
  static async open(directory: string): Promise<FileStore> {
    const store = new FileStore(new Versions(directory));
    await store.#guard(store.#versions.prepare());
    return store;
  }

  watch(watcher: StoreWatcher): () => void {
    const reported = new Map<string, Loaded>();
    let stopped = false;
    let listed = false;
    let timer: NodeJS.Timeout | undefined;
    const report = (name: string, loaded: Loaded): void => {
      const before = reported.get(name);
      if (stopped || loaded.version <= (before?.version ?? 0)) return;
      reported.set(name, loaded);
      if (loaded.stored) watcher.changed(loaded.stored);
      else if (before?.stored) watcher.removed(name);
    };
    // What cannot be read now is tried again by the next resync, and `read` says what is wrong with it.
    const look = (name: string): Promise<void> =>
      this.#load(name).then(
        (loaded) => report(name, loaded),
        () => undefined,
      );
    const resync = async (): Promise<void> => {
      const names = await this.#versions.names().catch(() => undefined);
      for (const name of names ?? []) await look(name);
      if (stopped) return;
      if (names && !listed) watcher.listed();
      listed ||= names !== undefined;
      const restMs = Math.max(RESYNC_MS, notifications ? RESYNC_MS_PER_PARTITION * reported.size : 0);
      timer = setTimeout(() => void resync(), restMs).unref();
    };
    const notifications = this.#notify((name) => void look(name));
    this.#listeners.add(report);
    void resync();
    return () => {
      stopped = true;
      clearTimeout(timer);
      notifications?.close();
      this.#listeners.delete(report);
    };
  }

  async read(name: string): Promise<StoredPartition | undefined> {
    return (await this.#load(name)).stored;
  }

  async list(): Promise<StoredPartition[]> {
    const all: StoredPartition[] = [];
    for (const name of await this.#guard(this.#versions.names())) {
      const stored = await this.read(name);
      if (stored) all.push(stored);
    }
    return all;
  }

  async swap({ spec, version }: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    return (await this.#write(partitionName(spec.topic, spec.partition), Number(version), { spec, status }))?.stored;
  }

  async create(spec: PartitionSpec): Promise<StoredPartition> {
    return (await this.#update(partitionName(spec.topic, spec.partition), (stored) =>
      stored ? undefined : { spec },
    ))!;
  }

  async apply(spec: PartitionSpec): Promise<void> {
    const asStored: unknown = JSON.parse(JSON.stringify(spec));
    await this.#update(partitionName(spec.topic, spec.partition), (stored) =>
      isDeepStrictEqual(stored?.spec, asStored) ? undefined : { spec, status: stored?.status },
    );
  }

  async remove(name: string): Promise<void> {
    await this.#update(name, (stored) => (stored ? {} : undefined));
  }

  /** `decide` gives `undefined` to leave the partition as it is. */
  async #update(
    name: string,
    decide: (stored: StoredPartition | undefined) => Document | undefined,
  ): Promise<StoredPartition | undefined> {
    for (;;) {
      const { version, stored } = await this.#load(name);
      const document = decide(stored);
      if (!document) return stored;
      const written = await this.#write(name, version, document);
      if (written) return written.stored;
    }
  }

  async #write(name: string, seen: number, document: Document): Promise<Loaded | undefined> {
    const text = JSON.stringify({ format: FORMAT, ...document });
    if (!(await this.#guard(this.#versions.swap(name, seen, text)))) return undefined;
    const loaded = this.#parse(name, seen + 1, text);
    for (const listener of this.#listeners) listener(name, loaded);
    return loaded;
  }

  async #load(name: string): Promise<Loaded> {
    const { version, text } = await this.#guard(this.#versions.latest(name));
    return text === undefined ? { version, stored: undefined } : this.#parse(name, version, text);
  }

  #parse(name: string, version: number, text: string): Loaded {
    const path = this.#versions.path(name, version);
    let document: Document & { format?: unknown };
    try {
      document = { ...(JSON.parse(text) as object) };
    } catch (cause) {
      const fix = `Stop the brokers and delete ${this.#versions.root}; it is made again from the logs.`;
      throw new LogtopicError('STORE_UNAVAILABLE', `${path} is damaged. ${fix}`, { cause });
    }
    const { format, spec, status } = document;
    if (format !== FORMAT) {
      const message = `${path} has format ${JSON.stringify(format)}, and this release reads ${FORMAT}. Use a newer one.`;
      throw new LogtopicError('DATA_MISMATCH', message);
    }
    return { version, stored: spec && { spec, ...(status && { status }), version: String(version) } };
  }

  #notify(changed: (name: string) => void): FSWatcher | undefined {
    try {
      return watch(this.#versions.root, { persistent: false }, (event, file) => {
        const name = event === 'rename' && file !== null ? Versions.draftOwner(file) : undefined;
        if (name !== undefined) changed(name);
      }).on('error', () => undefined);
    } catch {
      // Out of watches, or a file system that has none: the resync and the brokers' own gossip remain.
      return undefined;
    }
  }

  async #guard<T>(work: Promise<T>): Promise<T> {
    try {
      return await work;
    } catch (cause) {
      const message = `Cannot use the partition states in ${this.#versions.root}: ${messageOf(cause)}`;
      throw new LogtopicError('STORE_UNAVAILABLE', message, { cause });
    }
  }
}
