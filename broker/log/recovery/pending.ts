import { unless } from '../../system/errno.ts';
import type { Checkpoint } from '../state/checkpoint.ts';
import type { Uses } from '../context.ts';
import { CLEANED_FILE, createEmpty, parseSegmentName, segmentPath, withFile } from '../directory/layout.ts';

/** Durably makes the segment files what the checkpoint says. It can be repeated until the checkpoint is replaced. */
export async function applyPending(
  { disk, path, space }: Uses<'disk' | 'path' | 'space'>,
  checkpoint: Checkpoint,
): Promise<void> {
  const { pending, segments } = checkpoint;
  if (!pending) return;
  const names = await disk.list(path);
  const kept = new Set(segments.map((segment) => segment.baseOffset));
  const last = segments.at(-1)!;
  if (pending.kind === 'cut') kept.delete(last.baseOffset);
  else if (names.includes(CLEANED_FILE)) {
    await disk.rename(`${path}/${CLEANED_FILE}`, segmentPath(path, pending.baseOffset, 'log'));
  }
  const limit = pending.kind === 'cut' ? Infinity : pending.endOffset;
  for (const name of names.reverse()) {
    const baseOffset = parseSegmentName(name)?.baseOffset;
    if (baseOffset !== undefined && baseOffset < limit && !kept.has(baseOffset)) await disk.remove(`${path}/${name}`);
  }
  if (pending.kind === 'cut') {
    const truncated = segments.at(-2);
    const file =
      truncated && (await unless('ENOENT', disk.open(segmentPath(path, truncated.baseOffset, 'log'), 'write')));
    if (file) {
      await withFile(file, async () => {
        if ((await file.size()) > truncated.size) await file.truncate(truncated.size);
        await file.sync();
      });
    }
    // A new file even under an old name: a socket may still be sending the old one's pages.
    await space.withReserve(() => createEmpty(disk, segmentPath(path, last.baseOffset, 'log')));
  }
  await disk.syncDirectory(path);
}
