import { randomBytes } from 'node:crypto';
import { readdir, readFile, rename, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { makeDurably } from '../system/make-durably.ts';
import { nodeDisk } from '../system/node-disk.ts';

/** In each broker's directory. It holds the size of the set, and never changes. */
const MEMBER_FILE = '.member';
const LOCK_FILE = '.serve.lock';
const RESERVE_FILE = '.reserve';
const RESERVE_BYTES = 1024 * 1024;

export function storeDirectory(root: string): string {
  return join(root, '.partitions');
}

export function brokerDirectory(root: string, brokers: number, broker: number): string {
  return brokers === 1 ? root : join(root, `broker-${broker}`);
}

/** Makes the directory if need be, and keeps other broker sets out of it until released. */
export async function claimRoot(root: string, brokers: number): Promise<{ release(): Promise<void> }> {
  let lock: Awaited<ReturnType<typeof nodeDisk.lock>>;
  try {
    await makeDurably(root);
    lock = await nodeDisk.lock(join(root, LOCK_FILE));
  } catch (cause) {
    const message = `Cannot keep data in ${root}: ${messageOf(cause)}. Choose another directory with --data.`;
    throw new LogtopicError('INVALID_CONFIG', message, { cause });
  }
  if (!lock) {
    const message = `${root} is locked: another broker is using it. Stop that one, or choose another directory with --data.`;
    throw new LogtopicError('DATA_LOCKED', message);
  }
  const madeFor = await recordedCount(root);
  if (madeFor === undefined || madeFor === brokers) return lock;
  await lock.release();
  throw new LogtopicError(
    'DATA_MISMATCH',
    `${root} was made for ${madeFor === 1 ? 'one broker' : `${madeFor} brokers`}, not ${brokers}. ` +
      `Start it with --brokers ${madeFor}, or choose another directory with --data.`,
    { details: { madeFor, brokers } },
  );
}

/**
 * Makes a broker's directory if need be, and gives the id of its volume. A directory put back from a copy gets a new
 * id, so that its peers do not take it for the up-to-date replica that it once was.
 */
export async function prepareBroker(directory: string, brokers: number): Promise<string> {
  await makeDurably(directory);
  const path = join(directory, MEMBER_FILE);
  if ((await countIn(directory)) === undefined) {
    await writeFile(`${path}.new`, `${JSON.stringify({ brokers })}\n`, { flush: true });
    await rename(`${path}.new`, path);
    await nodeDisk.syncDirectory(directory);
  }
  if (brokers === 1) return 'local';
  const { ino, ctimeNs } = await stat(path, { bigint: true });
  return `${ino}-${ctimeNs}`;
}

/** It outlasts a move within the file system, and differs for a copy, which must not write the original's archives. */
export async function storeId(root: string): Promise<string> {
  const { ino, birthtimeMs } = await stat(root, { bigint: true });
  return `local-${ino.toString(36)}-${birthtimeMs.toString(36)}`;
}

/**
 * A broker cannot lead, and so cannot serve reads, until it has written to the store. So some space is set aside while
 * there is plenty, and given up for a start on a volume that something else has filled.
 */
export async function tendReserve(root: string): Promise<void> {
  const path = join(root, RESERVE_FILE);
  const { freeBytes } = await nodeDisk.space(root);
  if (freeBytes < RESERVE_BYTES) return nodeDisk.remove(path);
  if (freeBytes < 8 * RESERVE_BYTES || (await nodeDisk.size(path)) === RESERVE_BYTES) return;
  // Random, since zeros take no room on a file system that compresses.
  await writeFile(path, randomBytes(RESERVE_BYTES));
}

async function recordedCount(root: string): Promise<number | undefined> {
  const directories = (await readdir(root)).filter((name) => /^broker-\d+$/.test(name));
  const counts = await Promise.all([root, ...directories.map((name) => join(root, name))].map(countIn));
  return counts.find((count) => count !== undefined);
}

async function countIn(directory: string): Promise<number | undefined> {
  try {
    const { brokers } = JSON.parse(await readFile(join(directory, MEMBER_FILE), 'utf8')) as { brokers?: unknown };
    return typeof brokers === 'number' ? brokers : undefined;
  } catch {
    return undefined;
  }
}
