import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { IDENTITY_FILE, parseSegmentName, REMOVING_FILE } from '../../broker/log/directory/layout.ts';
import { hasErrno } from '../../broker/system/errno.ts';
import { nodeDisk } from '../../broker/system/node-disk.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { usageError } from '../terminal/messages.ts';

/** A set's directory holds brokers' directories, which hold logs. */
const MAX_DEPTH = 2;

export async function isDirectory(path: string): Promise<boolean> {
  try {
    return (await stat(path)).isDirectory();
  } catch (cause) {
    const reason = hasErrno(cause, 'ENOENT') ? 'there is no such file or directory' : messageOf(cause);
    throw new LogtopicError('INVALID_ARGUMENT', `Cannot read ${path}: ${reason}.`, { cause });
  }
}

/** The path of every log in a log's, a broker's or a local set's directory. */
export async function findLogs(directory: string): Promise<string[]> {
  const logs = await logsUnder(directory, MAX_DEPTH);
  if (logs.length > 0) return logs;
  throw usageError(
    `${directory} holds no log. Give a broker's data directory, or a partition's, such as data/orders-0.`,
  );
}

async function logsUnder(path: string, depth: number): Promise<string[]> {
  const names = await nodeDisk.list(path);
  if (names.includes(REMOVING_FILE)) return [];
  const holdsLog = names.some((name) => name === IDENTITY_FILE || parseSegmentName(name));
  // A stray segment in a data directory must not hide the logs beside it.
  const found = holdsLog ? [path] : [];
  for (const name of depth > 0 ? names : []) {
    const child = join(path, name);
    if (/-\d+$/.test(name) && (await isDirectory(child))) found.push(...(await logsUnder(child, depth - 1)));
  }
  return found;
}

export function describeDamage(damage: { from: number; to: number; position: number; reason: string }): string {
  const { from, to, position, reason } = damage;
  const count = to - from;
  const known = count === 1 ? `offset ${from}` : `offsets ${from} to ${to - 1}`;
  return `${count > 0 && count < Infinity ? known : `from offset ${from}`} (position ${position}): ${reason}`;
}
