import type { File } from '../../system/disk.ts';

/** How appended batches become durable. All logs of a directory share one, and each has one call under way at most. */
export interface Syncer {
  /** Resolves once all that was written to the file before the call survives a power cut. A rejection fails its log. */
  sync(file: Pick<File, 'sync'>): Promise<void>;
  close?(): Promise<void>;
}

export const syncEachFile: Syncer = { sync: (file) => file.sync() };
