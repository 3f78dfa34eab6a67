/** The signing keys of a local broker set, in its data directory. */
import { open, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { LOCAL_AUDIENCE } from '../crds/access.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { FIRST_KEY, newKey, parseKeyRing } from './keys.ts';
import type { KeyRing } from './keys.ts';

function keyFileOf(dataDir: string): string {
  return join(dataDir, '.keys.json');
}

async function readIfThere(path: string): Promise<KeyRing | undefined> {
  try {
    return parseKeyRing(await readFile(path, 'utf8'), path);
  } catch (cause) {
    if (cause instanceof LogtopicError) throw cause;
    if ((cause as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new LogtopicError('INVALID_CONFIG', `Cannot read the signing keys: ${messageOf(cause)}.`, { cause });
  }
}

export async function readKeyFile(dataDir: string): Promise<KeyRing> {
  const ring = await readIfThere(keyFileOf(dataDir));
  if (ring) return ring;
  const message = `There are no signing keys in ${dataDir}. "logtopic serve --tokens" makes them; give the same --data here.`;
  throw new LogtopicError('INVALID_CONFIG', message);
}

/** Only the holder of the data directory's lock may call this. */
export async function ensureKeyFile(dataDir: string): Promise<void> {
  if (await readIfThere(keyFileOf(dataDir))) return;
  await rm(`${keyFileOf(dataDir)}.new`, { force: true });
  await replace(dataDir, () => Promise.resolve({ audience: LOCAL_AUDIENCE, keys: [newKey(FIRST_KEY)] }));
}

export async function changeKeyFile(dataDir: string, change: (ring: KeyRing) => KeyRing): Promise<KeyRing> {
  await readKeyFile(dataDir);
  return replace(dataDir, async () => change(await readKeyFile(dataDir)));
}

/** The new file is also the lock, so that of two changes at once neither undoes the other. */
async function replace(dataDir: string, make: () => Promise<KeyRing>): Promise<KeyRing> {
  const path = keyFileOf(dataDir);
  const file = await open(`${path}.new`, 'wx', 0o600).catch((cause: unknown) => {
    const message = `Cannot change the keys: ${messageOf(cause)}. If nothing else is changing them, remove ${path}.new.`;
    throw new LogtopicError('INVALID_CONFIG', message, { cause });
  });
  let ring: KeyRing;
  try {
    ring = await make();
    await file.writeFile(`${JSON.stringify(ring)}\n`);
    await file.sync();
    await rename(`${path}.new`, path);
  } catch (error) {
    await rm(`${path}.new`, { force: true });
    throw error;
  } finally {
    await file.close();
  }
  // A retired key must not come back after a power cut.
  const directory = await open(dataDir, 'r');
  await directory.sync().finally(() => directory.close());
  return ring;
}
