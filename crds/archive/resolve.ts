/** What follows from `archive` and `restoreFrom`. No schema library is loaded here. */
import { S3_URL_PATTERN } from '../names.ts';
import { invalid } from '../resolve-access.ts';
import type { ArchiveSettings, BucketSettings, RestoreSettings } from '../partition.ts';
import type { TopicSpec } from '../topic-schema.ts';
import { DAY, MiB } from '../units.ts';

const MONTH_MS = 30 * DAY;
const PART_BYTES = 8 * MiB;

/** In one spelling, so that another does not pass for another archive. */
export function bucketUrl(field: string, url: string): string {
  const folders = url.slice('s3://'.length).split('/').filter(Boolean);
  if (!new RegExp(S3_URL_PATTERN).test(url)) throw invalid(field, 'give s3://bucket or s3://bucket/prefix.');
  if (folders.some((folder) => /^\.\.?$/.test(folder)))
    throw invalid(field, 'stores differ on what . and .. mean in a key. Leave them out.');
  return `s3://${folders.join('/')}`;
}

function bucketOf<T extends BucketSettings>(field: string, given: T): T {
  if (given.ca !== undefined && !given.ca.includes('-----BEGIN CERTIFICATE-----'))
    throw invalid(`${field}.ca`, "give the CA's certificate itself, in PEM.");
  return { ...given, url: bucketUrl(`${field}.url`, given.url) };
}

export function archiveSettings(
  { archive, restoreFrom, cleanup = 'delete' }: TopicSpec,
  name: string,
  durations: { readonly keepLocalMs: number | undefined; readonly everyMs: number },
): { archive?: ArchiveSettings; restoreFrom?: RestoreSettings } {
  const { keepLocalMs, everyMs } = durations;
  if (keepLocalMs !== undefined && cleanup !== 'delete')
    throw invalid('archive.keepLocal', 'a compacted topic stays whole on its volumes. Remove the field.');
  const { keepLocal: _keepLocal, every: _every, ...bucket } = archive ?? { url: '' };
  return {
    ...(archive && { archive: { ...bucketOf('archive', bucket), everyMs, ...(keepLocalMs && { keepLocalMs }) } }),
    ...(restoreFrom && { restoreFrom: { ...bucketOf('restoreFrom', restoreFrom), topic: restoreFrom.topic ?? name } }),
  };
}

/** A guest's spec with its host's archive, unless it states one. */
export function withArchiveOf(archive: TopicSpec['archive'], guest: TopicSpec): TopicSpec {
  if (!archive || guest.archive) return guest;
  const { keepLocal: _, ...whole } = archive;
  return { ...guest, archive: (guest.cleanup ?? 'delete') === 'delete' ? archive : whole };
}

interface Flow {
  readonly partitions: number;
  readonly writeRate: number;
  readonly everyMs: number;
  readonly segmentBytes: number;
  readonly segmentMs: number;
}

/** The requests that stores charge for, if every partition is always written to. Deleting is free, and reading is extra. */
export function requestsAMonth({ partitions, writeRate, everyMs, segmentBytes, segmentMs }: Flow): number {
  const bytesAMs = writeRate / 1000 / partitions;
  const closesMs = Math.min(segmentMs, segmentBytes / bytesAMs);
  // The data, in parts if it is large, and its description.
  const upload = (bytes: number): number => 1 + (bytes > PART_BYTES ? 2 + Math.ceil(bytes / PART_BYTES) : 1);
  const tails = (MONTH_MS / everyMs) * (upload(bytesAMs * Math.min(everyMs, closesMs)) + 1);
  // As one segment comes another expires, which takes a floor and a listing.
  const segments = (MONTH_MS / closesMs) * (upload(bytesAMs * closesMs) + 2);
  const groups = 2 * (MONTH_MS / everyMs);
  return Number((partitions * (tails + segments) + groups).toPrecision(2));
}
