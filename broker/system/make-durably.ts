import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { nodeDisk } from './node-disk.ts';

/** Records are only as durable as the names of the directories above them. */
export async function makeDurably(directory: string, mode?: number): Promise<void> {
  const first = await mkdir(directory, { recursive: true, mode });
  if (first === undefined) return;
  for (let made = directory; made.length >= first.length; made = dirname(made)) {
    await nodeDisk.syncDirectory(dirname(made));
  }
}
