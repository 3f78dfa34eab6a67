/**
 * The file system as the broker uses it, so that a simulation can replace it. Failures reject with Node's errno
 * errors (`code` is ENOENT, ENOSPC, EIO and so on). Nothing is durable until it is synced: a file's bytes and size
 * by `File.sync`, and a name that was made, renamed or removed by `syncDirectory` on its parent.
 */
export interface Disk {
  /** `read` and `write` need the file to exist; `create` makes it or empties it. The last two can also read. */
  open(path: string, mode: 'read' | 'write' | 'create'): Promise<File>;
  /** Gives `undefined` if there is no such file. */
  readFile(path: string): Promise<Uint8Array | undefined>;
  /** Gives `undefined` if there is no such file. */
  size(path: string): Promise<number | undefined>;
  /** Names in the directory, sorted. */
  list(directory: string): Promise<string[]>;
  /** Does nothing if it exists. The parent must exist. */
  makeDirectory(path: string): Promise<void>;
  /** Replaces `to` in one step. Open handles keep the file that they had. */
  rename(from: string, to: string): Promise<void>;
  /** Does nothing if there is no such file. */
  remove(path: string): Promise<void>;
  /** The directory must be empty. */
  removeDirectory(path: string): Promise<void>;
  syncDirectory(path: string): Promise<void>;
  space(path: string): Promise<{ totalBytes: number; freeBytes: number }>;
  /** Locks the file, making it if need be, until released or the process ends. Gives `undefined` if it is held. */
  lock(path: string): Promise<{ release(): Promise<void> } | undefined>;
  /** Gives `undefined` unless the path's file system can be synced as a whole, and says when that fails. */
  openVolume?(path: string): Promise<Volume | undefined>;
  /** How many files and sockets the process may have open, if there is a limit. */
  descriptorLimit?(): number;
}

export interface Volume {
  /**
   * Writes out every file of the file system, whoever wrote it. The data is durable once a `File.sync` has followed.
   * It rejects, once, if any write has failed since `openVolume`; that file's own `sync` then rejects too.
   */
  sync(): Promise<void>;
  close(): Promise<void>;
}

export interface File {
  /** For `sendfile`. Absent on a simulated disk. */
  readonly descriptor: number | undefined;
  /** Fills `into`, unless the file ends first. Gives the number of bytes read. */
  read(into: Uint8Array, position: number): Promise<number>;
  /** Writes all of `parts`, one after another, or rejects having written any prefix of them. */
  write(parts: readonly Uint8Array[], position: number): Promise<void>;
  sync(): Promise<void>;
  size(): Promise<number>;
  truncate(size: number): Promise<void>;
  /** Asks the kernel to forget the range's clean pages. A `length` of 0 means to the end. */
  dropCache(position: number, length: number): Promise<void>;
  /** Waits for calls under way. */
  close(): Promise<void>;
}

export type ReadableFile = Pick<File, 'descriptor' | 'read' | 'size' | 'dropCache'>;

/** A run of a file's bytes on its way to a reader. The file stays open, even if deleted, until `release`. */
export interface FileSlice {
  readonly file: ReadableFile;
  readonly position: number;
  readonly size: number;
  /** It lies behind the part of the log that the cache is sized for: once sent, its pages should be dropped. */
  readonly old: boolean;
  /** Further runs, which follow it in the same message. Only a read that asks for them has any. */
  readonly rest?: readonly FileSlice[];
  /** Call exactly once. It covers the rest too. */
  release(): void;
}
