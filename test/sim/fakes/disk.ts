import type { Disk, File, Volume } from '../../../broker/system/disk.ts';
import type { Clock } from '../../../util/clock.ts';
import type { Random } from '../../support/random.ts';
import { Inode } from './inode.ts';
import { Directory, errno, Tree } from './tree.ts';

export type DiskOperation =
  Exclude<keyof Disk | keyof File, 'descriptor' | 'descriptorLimit' | 'openVolume'> | 'syncVolume';
/** Each path's bytes, or `undefined` for a directory. */
export type Snapshot = ReadonlyMap<string, Uint8Array | undefined>;

export const ROOMY_BYTES = 2 ** 40;

export interface VolumeOptions {
  random: Random;
  /** Exists from the start. The default is `/data`. */
  directory?: string;
  capacityBytes?: number;
  /** Each call takes a random time in this range, when attached with a clock. */
  latencyMs?: readonly [number, number];
  syncLatencyMs?: readonly [number, number];
  /** The unit in which a power cut reorders writes. It is small by default, to suit the small files of tests. */
  sectorBytes?: number;
}

interface Process {
  readonly clock: Clock | undefined;
  alive: boolean;
  /** Each finishes a call that is under way, as the kernel might just before the process dies. */
  readonly calls: Set<() => void>;
}

/**
 * An in-memory volume. `attach` gives a process its `Disk`; after a crash or power cut, that Disk's calls never settle,
 * and the next process attaches anew. The faults:
 *
 * - `crash`: handles and locks go, calls under way happen or not, and the page cache stays.
 * - `powerCut`, `cutAt`: also drops, tears, zero-fills and reorders unsynced bytes, and loses unsynced names.
 * - `fault`, `failNext`: errors. A failed write leaves a prefix; a failed sync leaves pages that are never written.
 * - `capacityBytes`: ENOSPC. `hang`: no call finishes. `flipBit`: silent damage. `restore`: an older or empty volume.
 */
export class SimVolume {
  capacityBytes: number;
  latencyMs: readonly [number, number];
  syncLatencyMs: readonly [number, number];
  /** Whether a process that attaches from now on can sync the whole volume, and how long that takes. */
  volumeSyncLatencyMs: readonly [number, number] | undefined;
  /** Asked as each call takes effect. An errno code such as `EIO` fails the call. */
  fault: ((operation: DiskOperation, path: string) => string | undefined) | undefined;
  /** `changes` counts the calls that alter or sync something. Tests may reset all but `openFiles`. */
  readonly counters = { changes: 0, syncs: 0, reads: 0, bytesRead: 0, openFiles: 0, peakOpenFiles: 0 };
  readonly #random: Random;
  readonly #directory: string;
  readonly #sectorBytes: number;
  readonly #locks = new Set<Inode>();
  #tree = new Tree();
  #usedBytes = 0;
  #failedSyncs = 0;
  #processes: Process[] = [];
  #hung: (() => void)[] | undefined;
  #cut: { changesLeft: number; strike: () => void } | undefined;

  constructor(options: VolumeOptions) {
    this.#random = options.random;
    this.#directory = options.directory ?? '/data';
    this.#sectorBytes = options.sectorBytes ?? 64;
    this.capacityBytes = options.capacityBytes ?? ROOMY_BYTES;
    this.latencyMs = options.latencyMs ?? [0.02, 0.3];
    this.syncLatencyMs = options.syncLatencyMs ?? [0.5, 5];
    this.#tree.plant(this.#directory, new Directory());
  }

  get usedBytes() {
    return this.#usedBytes;
  }

  /** Without a clock, calls finish at once. */
  attach(clock?: Clock): Disk {
    const process: Process = { clock, alive: true, calls: new Set() };
    this.#processes.push(process);
    const call = <T>(operation: DiskOperation, path: string, effect: () => T) =>
      this.#call(process, operation, path, effect);
    const change = <T>(operation: DiskOperation, path: string, effect: () => T) =>
      this.#change(process, operation, path, effect);
    return {
      open: (path, mode) => (mode === 'create' ? change : call)('open', path, () => this.#open(process, path, mode)),
      readFile: (path) => call('readFile', path, () => this.#counted(this.peek(path))),
      size: (path) => call('size', path, () => (this.#tree.find(path) as Inode | undefined)?.size),
      list: (path) => call('list', path, () => [...this.#tree.directory(path).entries.keys()].sort()),
      makeDirectory: (path) =>
        change('makeDirectory', path, () => {
          if (!this.#tree.find(path)) this.#tree.change({ ...this.#tree.place(path), entry: new Directory() });
        }),
      rename: (from, to) => change('rename', from, () => this.#rename(from, to)),
      remove: (path) =>
        change('remove', path, () => {
          if (this.#unlink(this.#tree.file(path))) this.#tree.change({ ...this.#tree.place(path), entry: undefined });
        }),
      removeDirectory: (path) =>
        change('removeDirectory', path, () => {
          if (this.#tree.directory(path).entries.size > 0) throw errno('ENOTEMPTY', path);
          this.#tree.change({ ...this.#tree.place(path), entry: undefined });
        }),
      syncDirectory: (path) => {
        const { changes } = this.#tree;
        return change('syncDirectory', path, () => this.#tree.sync(this.#tree.directory(path), changes));
      },
      ...(this.volumeSyncLatencyMs && { openVolume: (path) => Promise.resolve(this.#openVolume(process, path)) }),
      space: (path) => call('space', path, () => ({ totalBytes: this.capacityBytes, freeBytes: this.#freeBytes })),
      lock: (path) =>
        call('lock', path, () => {
          const inode = this.#tree.file(path) ?? this.#create(path);
          if (this.#locks.has(inode)) return undefined;
          this.#locks.add(inode);
          return { release: () => call('close', path, () => void this.#locks.delete(inode)) };
        }),
    };
  }

  crash() {
    for (const process of this.#processes.splice(0)) {
      process.alive = false;
      for (const finish of process.calls) if (!this.#hung && this.#random.chance(0.5)) finish();
    }
    this.#locks.clear();
    this.counters.openFiles = 0;
    this.#recount();
  }

  powerCut() {
    this.crash();
    this.#tree.losePower(this.#random);
    for (const inode of this.#tree.inodes()) inode.losePower(this.#random, this.#sectorBytes);
    this.#recount();
  }

  /** Strikes during the `nth` change from now (1 is the next), and resolves then. Race it against the work. */
  cutAt(nth: number, kind: 'powerCut' | 'crash' = 'powerCut') {
    return new Promise<void>((resolve) => (this.#cut = { changesLeft: nth, strike: () => resolve(this[kind]()) }));
  }

  cancelCut() {
    this.#cut = undefined;
  }

  /** Fails the next such call on a path that matches. It replaces `fault`. */
  failNext(operation: DiskOperation, { code = 'EIO', path = /./ } = {}) {
    this.fault = (asked, askedPath) => {
      if (asked !== operation || !path.test(askedPath)) return undefined;
      this.fault = undefined;
      return code;
    };
  }

  hang() {
    this.#hung ??= [];
  }

  unhang() {
    const waiting = this.#hung ?? [];
    this.#hung = undefined;
    for (const retry of waiting) retry();
  }

  /** Damages the device and the cache alike. Gives the position, which is random unless given. */
  flipBit(path: string, position?: number) {
    const inode = this.#tree.file(path);
    if (!inode) throw errno('ENOENT', path);
    position ??= this.#random.int(0, inode.size - 1);
    inode.flipBit(position, this.#random.int(0, 7));
    return position;
  }

  /** The paths of all files, sorted. */
  files() {
    return [...this.#tree.walk()].flatMap(([path, entry]) => (entry instanceof Inode ? [path] : [])).sort();
  }

  /** A copy of what a reader would see. */
  peek(path: string) {
    return this.#tree.file(path)?.content.slice();
  }

  /** Replaces or adds a file durably, with its parents. */
  put(path: string, bytes: Uint8Array) {
    this.#unlink(this.#tree.file(path));
    this.#tree.plant(path, new Inode(bytes));
    this.#usedBytes += bytes.length;
  }

  snapshot(): Snapshot {
    return new Map([...this.#tree.walk()].map(([path, entry]) => [path, (entry as Inode).content?.slice()]));
  }

  /** Crashes, and swaps in the snapshot's files, all synced. With none, the volume is as new. */
  restore(snapshot: Snapshot = new Map([[this.#directory, undefined]])) {
    this.crash();
    this.#tree = new Tree();
    for (const [path, bytes] of snapshot) this.#tree.plant(path, bytes ? new Inode(bytes) : new Directory());
    this.#recount();
  }

  get #freeBytes() {
    return Math.max(0, this.capacityBytes - this.#usedBytes);
  }

  /** A sync that fails loses what was unsynced of some files, and is the only one to report that. */
  #openVolume(process: Process, path: string): Volume {
    let failedBefore = this.#failedSyncs;
    const sync = () => {
      const dirty = [...this.#tree.inodes()].flatMap((inode) => (inode.dirty ? [{ inode, edits: inode.edits }] : []));
      const succeed = () => {
        for (const { inode, edits } of dirty) inode.sync(edits);
        if (failedBefore === this.#failedSyncs) return;
        failedBefore = this.#failedSyncs;
        throw errno('EIO', path);
      };
      const fail = () => {
        for (const { inode, edits } of dirty.filter(() => this.#random.chance(0.5))) {
          inode.failSync(edits);
          inode.unreportedFailure = true;
        }
      };
      return this.#change(process, 'syncVolume', path, succeed, fail);
    };
    return { sync, close: () => Promise.resolve() };
  }

  #open(process: Process, path: string, mode: 'read' | 'write' | 'create'): File {
    const inode = this.#tree.file(path) ?? (mode === 'create' ? this.#create(path) : undefined);
    if (!inode) throw errno('ENOENT', path);
    if (mode === 'create') this.#resizing(inode, () => inode.truncate(0));
    inode.handles++;
    this.counters.peakOpenFiles = Math.max(this.counters.peakOpenFiles, ++this.counters.openFiles);
    const calls = new Set<Promise<unknown>>();
    let closing: Promise<void> | undefined;
    const use = <T>(writes: boolean, start: () => Promise<T>) => {
      if (closing || (writes && mode === 'read')) return Promise.reject(errno('EBADF', path));
      const call = start();
      calls.add(call);
      return call.finally(() => calls.delete(call));
    };
    const call = <T>(operation: DiskOperation, effect: () => T) =>
      use(false, () => this.#call(process, operation, path, effect));
    const change = (operation: DiskOperation, effect: () => void, failed?: () => void) =>
      use(operation !== 'sync', () => this.#change(process, operation, path, effect, failed));
    return {
      descriptor: undefined,
      read: (into, position) =>
        call('read', () => {
          const found = this.#counted(inode.content.subarray(position, position + into.length));
          into.set(found);
          return found.length;
        }),
      write: (parts, position) =>
        change(
          'write',
          () => this.#write(inode, parts, position, process.alive ? 1 : this.#random.next() * 2),
          () => this.#write(inode, parts, position, this.#random.next()),
        ),
      sync: () => {
        const { edits } = inode;
        return change(
          'sync',
          () => {
            inode.sync(edits);
            if (!inode.unreportedFailure) return;
            inode.unreportedFailure = false;
            throw errno('EIO', path);
          },
          () => {
            inode.failSync(edits);
            this.#failedSyncs++;
          },
        );
      },
      size: () => call('size', () => inode.size),
      truncate: (size) => change('truncate', () => this.#resizing(inode, () => inode.truncate(size))),
      dropCache: (position, length) => call('dropCache', () => inode.dropCache(position, length)),
      close: () =>
        (closing ??= Promise.allSettled(calls).then(() =>
          this.#call(process, 'close', path, () => {
            this.counters.openFiles--;
            if (--inode.handles === 0 && !inode.linked) this.#usedBytes -= inode.size;
          }),
        )),
    };
  }

  #write(inode: Inode, parts: readonly Uint8Array[], position: number, fraction: number) {
    const bytes = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
    parts.reduce((at, part) => (bytes.set(part, at), at + part.length), 0);
    const wanted = Math.floor(bytes.length * Math.min(1, fraction));
    const room = Math.max(0, inode.size + this.#freeBytes - position);
    this.#resizing(inode, () => inode.write(bytes.subarray(0, Math.min(wanted, room)), position));
    if (wanted > room) throw errno('ENOSPC', 'no space left on device');
  }

  #create(path: string) {
    const entry = new Inode();
    this.#tree.change({ ...this.#tree.place(path), entry });
    return entry;
  }

  #rename(from: string, to: string) {
    const [entry, replaced, target] = [this.#tree.find(from), this.#tree.find(to), this.#tree.place(to)];
    if (!entry) throw errno('ENOENT', from);
    if (entry === replaced) return;
    if (replaced instanceof Directory && (entry instanceof Inode || replaced.entries.size > 0)) {
      throw errno(entry instanceof Inode ? 'EISDIR' : 'ENOTEMPTY', to);
    }
    if (replaced instanceof Inode) this.#unlink(replaced);
    this.#tree.change({ ...this.#tree.place(from), entry: undefined }, { ...target, entry });
  }

  #unlink(inode: Inode | undefined) {
    if (!inode) return false;
    inode.linked = false;
    if (inode.handles === 0) this.#usedBytes -= inode.size;
    return true;
  }

  #resizing(inode: Inode, edit: () => void) {
    const before = inode.size;
    edit();
    this.#usedBytes += inode.size - before;
  }

  #recount() {
    this.#usedBytes = 0;
    for (const inode of this.#tree.inodes()) {
      inode.handles = 0;
      inode.linked = true;
      this.#usedBytes += inode.size;
    }
  }

  #counted<T extends Uint8Array | undefined>(bytes: T) {
    this.counters.reads++;
    this.counters.bytesRead += bytes?.length ?? 0;
    return bytes;
  }

  #change<T>(process: Process, operation: DiskOperation, path: string, effect: () => T, failed?: () => void) {
    if (!process.alive) return new Promise<T>(() => {});
    this.counters.changes++;
    const cut = this.#cut;
    if (!cut || --cut.changesLeft > 0) return this.#call(process, operation, path, effect, failed);
    this.#cut = undefined;
    process.calls.add(() => attempt(effect));
    cut.strike();
    return new Promise<T>(() => {});
  }

  #call<T>(process: Process, operation: DiskOperation, path: string, effect: () => T, failed?: () => void) {
    return new Promise<T>((resolve, reject) => {
      if (!process.alive) return;
      const syncs = operation === 'sync' || operation === 'syncDirectory';
      if (syncs) this.counters.syncs++;
      const finishUnseen = () => attempt(effect);
      const start = () => {
        if (!process.clock) return finish();
        const usual = syncs ? this.syncLatencyMs : this.latencyMs;
        const [least, most] = operation === 'syncVolume' ? this.volumeSyncLatencyMs! : usual;
        process.clock.after(least + this.#random.next() * (most - least), finish);
      };
      const finish = (): void => {
        if (!process.alive) return;
        if (this.#hung) return void this.#hung.push(start);
        process.calls.delete(finishUnseen);
        const code = operation === 'close' ? undefined : this.fault?.(operation, path);
        try {
          if (code === undefined) return resolve(effect());
          failed?.();
          reject(errno(code, `${operation} ${path}`));
        } catch (error) {
          reject(error instanceof Error ? error : new Error(String(error)));
        }
      };
      process.calls.add(finishUnseen);
      start();
    });
  }
}

function attempt(effect: () => unknown) {
  try {
    effect();
  } catch {
    // The process is dead, so nobody hears of the failure.
  }
}
