import { watch } from 'node:fs';
import type { FSWatcher } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { distinctName } from '../system/distinct-name.ts';
import { partitionName } from './store.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition, StoreWatcher, WritableStore } from './store.ts';
import { Versions } from './versions.ts';

const FORMAT = 1;
/** Catches what the file system's notifications miss. */
const RESYNC_MS = 5_000;
/** With many partitions, looking that often would keep an idle broker busy. */
const RESYNC_MS_PER_PARTITION = 120;
/** A longer name leaves no room for a draft's suffix. */
const MAX_KEY_LENGTH = 205;
/** Ends the version of a partition that lies under its distinct name. */
const DISTINCT = '~';

/** A removed partition keeps a document with no spec, so that its versions never start over. */
interface Document {
  readonly spec?: PartitionSpec | undefined;
  readonly status?: PartitionStatus | undefined;
  /** The name of the partition that it was. */
  readonly removed?: string | undefined;
}

interface Loaded {
  /** Its directory. */
  readonly key: string;
  /** Of the partition that the directory is for, once it is for one. */
  readonly name?: string | undefined;
  readonly version: number;
  readonly stored: StoredPartition | undefined;
}

/** The store of a local broker set: a directory that its processes share. */
export class FileStore implements WritableStore {
  readonly #versions: Versions;
  readonly #listeners = new Set<(loaded: Loaded) => void>();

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
    const report = (loaded: Loaded | undefined): void => {
      if (!loaded) return;
      const before = reported.get(loaded.key);
      if (stopped || loaded.version <= (before?.version ?? 0)) return;
      reported.set(loaded.key, loaded);
      if (loaded.stored) watcher.changed(loaded.stored);
      else if (before?.stored) watcher.removed(before.name!);
    };
    // What cannot be read now is tried again by the next resync, and `read` says what is wrong with it.
    const load = (key: string): Promise<Loaded | undefined> => this.#load(key).catch(() => undefined);
    const isNews = async (key: string): Promise<boolean> =>
      !reported.has(key) || (await this.#versions.newest(key).catch(() => 0)) > reported.get(key)!.version;
    const news = async (key: string): Promise<Loaded | undefined> => ((await isNews(key)) ? load(key) : undefined);
    const resync = async (): Promise<void> => {
      const names = await this.#versions.names().catch(() => undefined);
      // All are read before any is reported, or each read would queue behind the logs that are being opened.
      for (const loaded of await forEachLimited(names ?? [], news)) report(loaded);
      if (stopped) return;
      if (names && !listed) watcher.listed();
      listed ||= names !== undefined;
      const restMs = Math.max(RESYNC_MS, notifications ? RESYNC_MS_PER_PARTITION * reported.size : 0);
      timer = setTimeout(() => void resync(), restMs).unref();
    };
    const notifications = this.#notify((name) => void load(name).then(report));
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
    return (await this.#find(name)).stored;
  }

  async list(): Promise<StoredPartition[]> {
    const all: StoredPartition[] = [];
    for (const key of await this.#guard(this.#versions.names())) {
      const { stored } = await this.#load(key);
      if (stored) all.push(stored);
    }
    return all;
  }

  async swap({ spec, version }: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    const name = partitionName(spec.topic, spec.partition);
    const key = version.endsWith(DISTINCT) ? distinctName(name) : name;
    return (await this.#write(key, Number.parseInt(version, 10), { spec, status }))?.stored;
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
    await this.#update(name, (stored) => (stored ? { removed: name } : undefined));
  }

  /** `decide` gives `undefined` to leave the partition as it is. */
  async #update(
    name: string,
    decide: (stored: StoredPartition | undefined) => Document | undefined,
  ): Promise<StoredPartition | undefined> {
    for (;;) {
      const { key, version, stored } = await this.#find(name);
      const document = decide(stored);
      if (!document) return stored;
      const written = await this.#write(key, version, document);
      if (written) return written.stored;
    }
  }

  async #write(key: string, seen: number, document: Document): Promise<Loaded | undefined> {
    const text = JSON.stringify({ format: FORMAT, ...document });
    if (!(await this.#guard(this.#versions.swap(key, seen, text)))) return undefined;
    const loaded = this.#parse(key, seen + 1, text);
    for (const listener of this.#listeners) listener(loaded);
    return loaded;
  }

  /** A disk that ignores letter case may have given the name's directory to another partition, for good. */
  async #find(name: string): Promise<Loaded> {
    const usual = name.length > MAX_KEY_LENGTH ? undefined : await this.#load(name);
    return usual && (usual.name ?? name) === name ? usual : this.#load(distinctName(name));
  }

  async #load(key: string): Promise<Loaded> {
    const { version, text } = await this.#guard(this.#versions.latest(key));
    return text === undefined ? { key, version, stored: undefined } : this.#parse(key, version, text);
  }

  #parse(key: string, version: number, text: string): Loaded {
    const path = this.#versions.path(key, version);
    let document: Document & { format?: unknown };
    try {
      document = { ...(JSON.parse(text) as object) };
    } catch (cause) {
      const fix = `Stop the brokers and delete ${this.#versions.root}; it is made again from the logs.`;
      throw new LogtopicError('STORE_UNAVAILABLE', `${path} is damaged. ${fix}`, { cause });
    }
    const { format, spec, status, removed } = document;
    if (format !== FORMAT) {
      const message = `${path} has format ${JSON.stringify(format)}, and this release reads ${FORMAT}. Use a newer one.`;
      throw new LogtopicError('DATA_MISMATCH', message);
    }
    const name = spec ? partitionName(spec.topic, spec.partition) : removed;
    const mark = key.includes(DISTINCT) ? DISTINCT : '';
    return { key, name, version, stored: spec && { spec, ...(status && { status }), version: `${version}${mark}` } };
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
