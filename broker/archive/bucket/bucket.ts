import type { BucketSettings } from '../../../crds/partition.ts';
import { LogtopicError } from '../../../protocol/errors.ts';

export interface Listed {
  /** Without the prefix that was asked for. */
  readonly name: string;
  readonly size: number;
  /** By the store's clock, as all times here are. */
  readonly storedAt: number;
}

/** Bytes `from` up to `to`. */
export type ByteRange = readonly [from: number, to: number];

/**
 * One prefix of a bucket, as the archive uses it, so that a simulation can replace it. A failure rejects with
 * ARCHIVE_UNAVAILABLE, and the request may take effect all the same, at any later time.
 */
export interface Bucket {
  /** The object appears whole, or not at all. A part is good only until the next is asked for. Gives the time. */
  put(key: string, parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<number>;
  /** Gives `undefined` if there is no such object, and fewer bytes if it is too short. */
  get(key: string, range?: ByteRange, signal?: AbortSignal): Promise<Uint8Array | undefined>;
  /** Visits the objects in the order of their keys, though not as of one moment. Gives the time. */
  list(prefix: string, visit: (listed: Listed) => void, signal?: AbortSignal): Promise<number>;
  /** The names that lie directly under the prefix, and have objects under them. */
  folders(prefix: string, signal?: AbortSignal): Promise<string[]>;
  /** Does nothing if there is no such object. */
  remove(key: string, signal?: AbortSignal): Promise<void>;
  /** Frees the parts of uploads that have not ended. One that is still under way fails. */
  abandonUploads(prefix: string, signal?: AbortSignal): Promise<void>;
}

/** How a broker reaches buckets, and who it is to them. */
export interface BucketAccess {
  /** It costs nothing until it is used. */
  open(settings: BucketSettings): Bucket;
  /** Differs for a clone of the volumes in another place. */
  owner(): Promise<string>;
}

/** Why an archive is of no use for now, as one word for programs. */
export type Reason =
  | 'AccessDenied'
  | 'NoCredentials'
  | 'NoSuchBucket'
  | 'ClockSkewed'
  | 'Throttled'
  | 'StoreUnreachable'
  | 'StoreRefuses'
  | 'OwnedElsewhere'
  | 'ArchiveAhead'
  | 'FormatTooNew'
  | 'ArchiveDamaged'
  | 'ArchiveMissing'
  | 'GroupsNotSaved'
  | 'CompactionHeld'
  | 'SourceNotFound'
  | 'SourceAmbiguous'
  | 'SourceRewritten'
  | 'TopicUnfit';

export function unavailable(reason: Reason, message: string): LogtopicError {
  return new LogtopicError('ARCHIVE_UNAVAILABLE', message, { details: { reason } });
}

/** It is more likely the wrong store than a loss, so it is neither written to nor called damaged. */
export function archiveMissing(place: string): LogtopicError {
  const remedy = 'Check endpoint, or copy the objects there. To go on without those records, give another archive.url.';
  return unavailable('ArchiveMissing', `${place} is empty, though records were archived there. ${remedy}`);
}

/** For a report. What is not the bucket's doing goes by its error code. */
export function problemOf(error: LogtopicError): { reason: string; message: string } {
  const reason = error.code === 'ARCHIVE_UNAVAILABLE' ? String(error.details.reason) : error.code;
  return { reason, message: error.message.slice(0, 2_000) };
}
