import { LogtopicError } from '../../../protocol/errors.ts';
import type { Disk } from '../../system/disk.ts';
import { distinctName } from '../../system/distinct-name.ts';
import { hasErrno } from '../../system/errno.ts';
import { checkFormat, parseCheckpoint } from '../state/checkpoint.ts';
import {
  CHECKPOINT_FILE,
  CLEANED_FILE,
  createEmpty,
  IDENTITY_FILE,
  isAbortedFile,
  NEW_IDENTITY_FILE,
} from './layout.ts';
import { isProducerFile, parseSegmentName, REMOVING_FILE, REPLICA_FILE, SPILL_FILE, withFile } from './layout.ts';
import type { LogIdentity } from '../log.ts';
import { MirroredFile, mirrorNames } from '../state/mirrored-file.ts';

const OWN_FILES = new Set([
  NEW_IDENTITY_FILE,
  CLEANED_FILE,
  SPILL_FILE,
  ...mirrorNames(CHECKPOINT_FILE),
  ...mirrorNames(REPLICA_FILE),
]);

export function logName({ topic, partition }: Pick<LogIdentity, 'topic' | 'partition'>): string {
  if (/[/\\\0]/.test(topic)) {
    throw new LogtopicError('INVALID_ARGUMENT', `${JSON.stringify(topic)} cannot name a topic: it is a path.`);
  }
  return `${topic}-${partition}`;
}

const otherName = ({ topic, partition }: Pick<LogIdentity, 'topic' | 'partition'>): string =>
  logName({ topic: distinctName(topic), partition });

/** Where the log is, or is to be. A disk that ignores letter case may give its usual name to another topic's log. */
export async function locateLog(disk: Disk, dataPath: string, identity: LogIdentity): Promise<string> {
  const [usual, other] = [`${dataPath}/${logName(identity)}`, `${dataPath}/${otherName(identity)}`];
  if (await readLogIdentity(disk, other)) return other;
  const { topic = identity.topic } = (await readLogIdentity(disk, usual)) ?? {};
  return topic !== identity.topic && topic.toLowerCase() === identity.topic.toLowerCase() ? other : usual;
}

/** What the file says, or `undefined` if it is missing or unreadable. Throws DATA_MISMATCH for a newer format. */
export async function readIdentityFile(disk: Disk, path: string): Promise<LogIdentity | undefined> {
  const bytes = await disk.readFile(path);
  if (!bytes) return undefined;
  let found: Partial<Record<string, unknown>>;
  try {
    found = { ...(JSON.parse(new TextDecoder().decode(bytes)) as object) };
  } catch {
    return undefined;
  }
  const { format, topic, topicId, partition, created } = found;
  if (typeof format !== 'number') return undefined;
  checkFormat(path, format);
  const whole = typeof topic === 'string' && typeof topicId === 'string' && typeof partition === 'number';
  return whole ? { topic, topicId, partition, ...(created === true && { created }) } : undefined;
}

/**
 * Whose log the directory holds, or `undefined` if it is no log's. It takes no lock and changes nothing.
 * Throws DATA_MISMATCH for a newer format.
 */
export async function readLogIdentity(disk: Disk, path: string): Promise<LogIdentity | undefined> {
  try {
    const identity = await readIdentityFile(disk, `${path}/${IDENTITY_FILE}`);
    if (identity || (await disk.size(`${path}/${REMOVING_FILE}`)) !== undefined) return identity;
    return parseCheckpoint(path, await MirroredFile.read(disk, path, CHECKPOINT_FILE))?.identity;
  } catch (error) {
    if (hasErrno(error, 'ENOTDIR', 'EISDIR')) return undefined;
    throw error;
  }
}

interface Listing {
  readonly topic?: string | undefined;
  /** Spares reading the directory of that name. */
  readonly known?: (name: string) => LogIdentity | undefined;
}

/** The logs in a data directory. It takes no lock and changes nothing. */
export async function listLogs(disk: Disk, dataPath: string, { topic, known }: Listing = {}): Promise<LogIdentity[]> {
  const logs = [];
  const stems = topic === undefined ? undefined : [topic, distinctName(topic)];
  for (const name of await disk.list(dataPath)) {
    const stem = /^(.*)-\d+$/.exec(name)?.[1];
    if (stem === undefined || stems?.includes(stem) === false) continue;
    const identity = known?.(name) ?? (await readLogIdentity(disk, `${dataPath}/${name}`));
    // A copy under another name is a stray.
    if (identity && (name === `${identity.topic}-${identity.partition}` || name === otherName(identity)))
      logs.push(identity);
  }
  return logs;
}

export function checkIdentity(path: string, found: LogIdentity, wanted: LogIdentity): void {
  if (found.topicId === wanted.topicId && found.partition === wanted.partition) return;
  throw new LogtopicError(
    'DATA_MISMATCH',
    `${path} holds partition ${found.partition} of topic id ${found.topicId}, not partition ${wanted.partition} of ` +
      `topic id ${wanted.topicId}. Nothing was changed. Use the volume that belongs to this topic, or move the ` +
      'directory away to start empty.',
    { details: { path, found: found.topicId, expected: wanted.topicId } },
  );
}

export async function writeIdentity(disk: Disk, path: string, identity: LogIdentity, format = 1): Promise<void> {
  const { topic, topicId, partition, created } = identity;
  const text = `${JSON.stringify({ format, topic, topicId, partition, created })}\n`;
  await withFile(disk.open(`${path}/${NEW_IDENTITY_FILE}`, 'create'), async (file) => {
    await file.write([new TextEncoder().encode(text)], 0);
    await file.sync();
  });
  await disk.rename(`${path}/${NEW_IDENTITY_FILE}`, `${path}/${IDENTITY_FILE}`);
  await disk.syncDirectory(path);
}

/** From here on the directory holds no log, whatever is left in it. It needs no free space. */
export async function beginRemoval(disk: Disk, path: string): Promise<void> {
  const hasIdentity = (await disk.size(`${path}/${IDENTITY_FILE}`)) !== undefined;
  if (hasIdentity) await disk.rename(`${path}/${IDENTITY_FILE}`, `${path}/${REMOVING_FILE}`);
  else await createEmpty(disk, `${path}/${REMOVING_FILE}`);
}

/** Leaves only strays, and gives whether there are any. */
export async function finishRemoval(disk: Disk, path: string): Promise<boolean> {
  await disk.syncDirectory(path);
  let strays = false;
  for (const name of await disk.list(path)) {
    if (
      OWN_FILES.has(name) ||
      name === IDENTITY_FILE ||
      parseSegmentName(name) ||
      isProducerFile(name) ||
      isAbortedFile(name)
    )
      await disk.remove(`${path}/${name}`);
    else strays ||= name !== REMOVING_FILE;
  }
  await disk.syncDirectory(path);
  await disk.remove(`${path}/${REMOVING_FILE}`);
  await disk.syncDirectory(path);
  return strays;
}
