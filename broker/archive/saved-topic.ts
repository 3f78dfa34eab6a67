/** What is saved of a whole topic: its spec, and its groups' offsets. */
import { unavailable } from './bucket/bucket.ts';
import type { Bucket } from './bucket/bucket.ts';
import { encodeDocument, parseSavedTopic } from './format/documents.ts';
import type { SavedTopic } from './format/documents.ts';
import { compareVersions, parseVersion, topicFolder, versionName } from './format/keys.ts';
import type { Version } from './format/keys.ts';

const READ_ATTEMPTS = 5;

interface Named {
  readonly topic: string;
  readonly topicId: string;
}

const folderOf = ({ topic, topicId }: Named): string => `${topicFolder(topic, topicId)}topic/`;
const keyOf = (named: Named, version: Version): string => `${folderOf(named)}${versionName(version)}.json`;

/** The latest last. */
async function versionsOf(bucket: Bucket, named: Named, signal?: AbortSignal): Promise<(Version & { at: number })[]> {
  const versions: (Version & { at: number })[] = [];
  await bucket.list(
    folderOf(named),
    ({ name, storedAt }) => {
      const version = parseVersion(name);
      if (version) versions.push({ ...version, at: storedAt });
    },
    signal,
  );
  return versions.sort(compareVersions);
}

/** It takes the place of all that this writer, or an earlier one, has saved. */
export async function saveTopic(
  bucket: Bucket,
  saved: SavedTopic,
  writer: Omit<Version, 'sequence'>,
  signal: AbortSignal,
): Promise<void> {
  const versions = await versionsOf(bucket, saved, signal);
  const version = { ...writer, sequence: 1 + (versions.at(-1)?.sequence ?? 0) };
  await bucket.put(keyOf(saved, version), [encodeDocument(saved)], signal);
  for (const one of versions) if (compareVersions(one, version) < 0) await bucket.remove(keyOf(saved, one), signal);
}

/** Gives `undefined` if nothing was saved yet. */
export async function readSavedTopic(
  bucket: Bucket,
  named: Named,
  signal?: AbortSignal,
): Promise<(SavedTopic & { savedAt: number }) | undefined> {
  for (let attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
    const latest = (await versionsOf(bucket, named, signal)).at(-1);
    if (!latest) return undefined;
    // It may have been replaced since.
    const bytes = await bucket.get(keyOf(named, latest), undefined, signal);
    const saved = bytes && parseSavedTopic(bytes);
    if (saved) return { ...saved, savedAt: latest.at };
  }
  const message = `The last object in ${folderOf(named)} is damaged. Delete it to go on without the groups' offsets.`;
  throw unavailable('ArchiveDamaged', message);
}

/** The one topic of this name in the bucket, apart from `ownId`, and how many partitions it has. */
export async function findSource(
  bucket: Bucket,
  { url, topic, topicId }: { url: string; topic: string; topicId?: string | undefined },
  { ownId, signal }: { ownId?: string; signal?: AbortSignal } = {},
): Promise<{ topicId: string; partitions: number }> {
  const all = (await bucket.folders(`${topic}/`, signal)).filter((id) => id !== ownId);
  const ids = all.filter((id) => id === (topicId ?? id));
  if (ids.length === 0) {
    const others = topicId === undefined ? await bucket.folders('', signal) : all;
    const has = others.length > 0 ? `It has: ${others.slice(0, 20).join(', ')}.` : 'Check the address.';
    throw unavailable(
      'SourceNotFound',
      `${url} has no archive of ${topic}${topicId ? ` with id ${topicId}` : ''}. ${has}`,
    );
  }
  if (ids.length > 1) {
    const dated = ids.slice(0, 10).map(async (id) => {
      const at = (await versionsOf(bucket, { topic, topicId: id }, signal)).at(-1)?.at;
      return at === undefined ? id : `${id} (spec and groups of ${new Date(at).toISOString()})`;
    });
    const which = (await Promise.all(dated)).join(', ');
    throw unavailable('SourceAmbiguous', `${url} has ${ids.length} topics named ${topic}. Give one's id: ${which}.`);
  }
  const named = { topic, topicId: ids[0]! };
  const numbers = (await bucket.folders(topicFolder(topic, named.topicId), signal))
    .map(Number)
    .filter(Number.isInteger);
  const { partitions = 0 } = (await readSavedTopic(bucket, named, signal)) ?? {};
  return { topicId: named.topicId, partitions: Math.max(partitions, ...numbers.map((number) => number + 1)) };
}
