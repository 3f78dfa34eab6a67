import { constants } from 'node:os';
import { hasCode, LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { isOutOfDescriptors } from '../../system/descriptors.ts';
import type { Disk, File } from '../../system/disk.ts';
import { hasErrno } from '../../system/errno.ts';

/** The names in a data directory. Anything else there is a stray: never read, never removed. */
export const LOCK_FILE = '.lock';
export const RESERVE_FILE = '.reserve';
export const CLOCK_FILE = '.clock';

/** The names in a log's directory, beside its segments. */
export const IDENTITY_FILE = 'partition.json';
export const NEW_IDENTITY_FILE = 'partition.json.new';
/** The identity is renamed to this while the log is being removed. */
export const REMOVING_FILE = 'partition.removing';
export const CHECKPOINT_FILE = 'checkpoint';
export const REPLICA_FILE = 'replica';
export const CLEANED_FILE = 'compaction.segment';
export const SPILL_FILE = 'compaction.keys';

export const producerFileName = (generation: number): string => `producers.${generation}`;
export const isProducerFile = (name: string): boolean => /^producers\.\d+$/.test(name);

export const abortedFileName = (baseOffset: number): string => `${String(baseOffset).padStart(20, '0')}.txnindex`;
export const isAbortedFile = (name: string): boolean => /^\d{20}\.txnindex$/.test(name);

/** `sparse` is an empty file which says that gaps between the segment's batches are meant. */
export const SEGMENT_KINDS = ['index', 'timeindex', 'sparse', 'log'] as const;
export type SegmentKind = (typeof SEGMENT_KINDS)[number];

/** Kafka's indexes hold positions and relative offsets in 31 bits. */
export const MAX_SEGMENT_SPAN = 2 ** 31 - 1;

export function segmentName(baseOffset: number, kind: SegmentKind): string {
  return `${String(baseOffset).padStart(20, '0')}.${kind}`;
}

export function segmentPath(directory: string, baseOffset: number, kind: SegmentKind): string {
  return `${directory}/${segmentName(baseOffset, kind)}`;
}

export function parseSegmentName(name: string): { baseOffset: number; kind: SegmentKind } | undefined {
  if (!/^\d{20}\.(?:log|index|timeindex|sparse)$/.test(name)) return undefined;
  const baseOffset = Number(name.slice(0, 20));
  return Number.isSafeInteger(baseOffset) ? { baseOffset, kind: name.slice(21) as SegmentKind } : undefined;
}

/** Which of a segment's files exist. */
export type SegmentFiles = Partial<Record<SegmentKind, true>>;

/** By base offset, which rises if `names` are sorted. */
export function segmentFilesIn(names: readonly string[]): Map<number, SegmentFiles> {
  const found = new Map<number, SegmentFiles>();
  for (const name of names) {
    const parsed = parseSegmentName(name);
    if (parsed) found.set(parsed.baseOffset, { ...found.get(parsed.baseOffset), [parsed.kind]: true });
  }
  return found;
}

export function isOutOfSpace(error: unknown): boolean {
  // Node has no name for this one.
  const overQuota = error instanceof Error && (error as NodeJS.ErrnoException).errno === -constants.errno.EDQUOT;
  return overQuota || hasErrno(error, 'ENOSPC') || hasCode(error, 'DISK_FULL');
}

/** EBADMSG and EUCLEAN, for which Node has no names: Linux file systems' words for a failed check of their own. */
const CORRUPT_ERRNOS = [-74, -117];

/** The disk cannot give what it holds. */
export function isUnreadable(error: unknown): boolean {
  if (hasErrno(error, 'EIO', 'ENODATA')) return true;
  return error instanceof Error && CORRUPT_ERRNOS.includes((error as NodeJS.ErrnoException).errno ?? 0);
}

/** A handler for reading what can be made again. */
export function unlessUnreadable(error: unknown): undefined {
  if (!isUnreadable(error)) throw error;
}

/** A handler for work that can wait until there is room. */
export function unlessFull(error: unknown): void {
  if (!isOutOfSpace(error)) throw error;
}

export function storageError(path: string, error: unknown): LogtopicError {
  if (error instanceof LogtopicError) return error;
  const options = { cause: error, details: { path } };
  if (isOutOfDescriptors(error)) {
    const message = `The broker has no file descriptor left for ${path}. Try again shortly, and raise its limit on open files.`;
    return new LogtopicError('OVERLOADED', message, options);
  }
  return isOutOfSpace(error)
    ? new LogtopicError('DISK_FULL', `The volume that holds ${path} is full. Grow it, or shorten retention.`, options)
    : new LogtopicError('STORAGE_FAILED', `Cannot use ${path}: ${messageOf(error)}. Check its volume.`, options);
}

export const asStorageError = (path: string) => (error: unknown) => Promise.reject(storageError(path, error));

export async function withFile<T>(opening: File | Promise<File>, use: (file: File) => Promise<T>): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

export async function createEmpty(disk: Disk, path: string): Promise<void> {
  await (await disk.open(path, 'create')).close();
}
