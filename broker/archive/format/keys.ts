/** The names of an archive's objects, which say enough that a listing needs no other request. No I/O. */
import type { Listed } from '../bucket/bucket.ts';

export const ARCHIVE_FORMAT = 1;

/** A segment as it closed, and what arrived in between. Any other kind is the id of a generation. */
export const [SEGMENT, TAIL] = ['s', 't'];

/** Who wrote something. A term begins when an owner takes the archive. */
export interface Writer {
  readonly term: number;
  readonly leaderEpoch: number;
}

/** What is known of an object before its data is written. */
export interface ObjectName extends Writer {
  readonly baseOffset: number;
  readonly endOffset: number;
  /** The leader epoch of all its records, unless it is of a generation. */
  readonly epoch: number;
  readonly kind: string;
  readonly id: string;
}

export interface ArchiveObject extends ObjectName {
  readonly size: number;
  readonly maxTimestamp: number;
  readonly storedAt: number;
}

/** A later one, by the order of these fields, takes the place of an earlier one. */
export interface Version extends Writer {
  readonly sequence: number;
  readonly id: string;
}

/** The manifest of a compacted log's rewriting. Its objects hold all below `endOffset`, which lies in `epoch`. */
export interface Generation extends Version {
  readonly endOffset: number;
  readonly epoch: number;
}

/** From `offset` on, only what this term or a later one wrote counts. */
export interface Claim {
  readonly term: number;
  readonly offset: number;
  readonly owner: string;
}

export interface Floor {
  readonly term: number;
  readonly offset: number;
}

/** The few objects that say how to read the rest. */
export interface Head {
  readonly format: number;
  readonly claims: readonly Claim[];
  readonly floors: readonly Floor[];
  readonly generations: readonly Generation[];
}

export const topicFolder = (topic: string, topicId: string): string => `${topic}/${topicId}/`;

export function partitionFolder(log: { topic: string; topicId: string; partition: number }): string {
  return `${topicFolder(log.topic, log.topicId)}${log.partition}/`;
}

function stemOf({ baseOffset, endOffset, term, leaderEpoch, epoch, kind, id }: ObjectName): string {
  return [String(baseOffset).padStart(16, '0'), endOffset, term, leaderEpoch, epoch, kind, id].join('.');
}

export const dataKey = (object: ObjectName): string => `data/${stemOf(object)}.log`;

export function descriptionKey(object: Omit<ArchiveObject, 'storedAt'>): string {
  return `index/${stemOf(object)}.${object.size}.${object.maxTimestamp}.json`;
}

const DESCRIPTION = /^(\d+)\.(\d+)\.(\d+)\.(\d+)\.(\d+)\.(\w+)\.(\w+)\.(\d+)\.(-?\d+)\.json$/;

/** Gives `undefined` for a name that is not ours. */
export function parseDescriptionName({ name, storedAt }: Listed): ArchiveObject | undefined {
  const fields = DESCRIPTION.exec(name);
  if (!fields) return undefined;
  const number = (at: number): number => Number(fields[at]);
  return {
    baseOffset: number(1),
    endOffset: number(2),
    term: number(3),
    leaderEpoch: number(4),
    epoch: number(5),
    kind: fields[6]!,
    id: fields[7]!,
    size: number(8),
    maxTimestamp: number(9),
    storedAt,
  };
}

export function parseDataName(name: string): Pick<ObjectName, 'baseOffset' | 'endOffset' | 'id'> | undefined {
  const [, base, end, id] = /^(\d+)\.(\d+)[\d.]+\.\w+\.(\w+)\.log$/.exec(name) ?? [];
  return id ? { baseOffset: Number(base), endOffset: Number(end), id } : undefined;
}

export const FORMAT_KEY = `head/format.${ARCHIVE_FORMAT}`;
export const claimKey = ({ term, offset, owner }: Claim): string => `head/owner.${term}.${offset}.${owner}`;
export const floorKey = ({ term, offset }: Floor): string => `head/floor.${term}.${offset}`;
export const versionName = ({ term, leaderEpoch, sequence, id }: Version): string =>
  [term, leaderEpoch, sequence, id].join('.');
export const generationKey = (one: Generation): string =>
  `head/generation.${versionName(one)}.${one.endOffset}.${one.epoch}`;

export function parseVersion(name: string): Version | undefined {
  const [, term, leaderEpoch, sequence, id] = /^(\d+)\.(\d+)\.(\d+)\.(\w+)/.exec(name) ?? [];
  return id ? { term: Number(term), leaderEpoch: Number(leaderEpoch), sequence: Number(sequence), id } : undefined;
}

export const compareWriters = (a: Writer, b: Writer): number => a.term - b.term || a.leaderEpoch - b.leaderEpoch;

/** The first has the description whose history counts. */
export const latestFirst = (objects: readonly ArchiveObject[]): ArchiveObject[] =>
  objects.toSorted((a, b) => compareWriters(b, a) || b.endOffset - a.endOffset);

export function compareVersions(a: Version, b: Version): number {
  return compareWriters(a, b) || a.sequence - b.sequence || Number(a.id > b.id) - Number(a.id < b.id);
}

/** Each list is in order, the latest last. */
export function parseHead(names: readonly string[]): Head {
  const all = (pattern: RegExp): string[][] =>
    names.flatMap((name) => (pattern.test(name) ? [pattern.exec(name)!.slice(1)] : []));
  const placed = ([term, offset]: string[]): Floor => ({ term: Number(term), offset: Number(offset) });
  const inOrder = (a: Floor, b: Floor): number => a.term - b.term || a.offset - b.offset;
  return {
    format: Math.max(0, ...all(/^format\.(\d+)$/).map(Number)),
    claims: all(/^owner\.(\d+)\.(\d+)\.([\w-]+)$/)
      .map((fields) => ({ ...placed(fields), owner: fields[2]! }))
      .sort(inOrder),
    floors: all(/^floor\.(\d+)\.(\d+)$/)
      .map(placed)
      .sort(inOrder),
    generations: all(/^generation\.(\d+\.\d+\.\d+\.\w+)\.(\d+)\.(\d+)$/)
      .map(([version, end, epoch]) => ({ ...parseVersion(version!)!, endOffset: Number(end), epoch: Number(epoch) }))
      .sort(compareVersions),
  };
}
