/** What may go from an archive. No I/O and no clock. */
import type { PartitionSettings } from '../../../crds/partition.ts';
import { MAX_FUTURE_MS } from '../../../protocol/messages/client.ts';
import { sizeOf } from './contents.ts';
import type { Contents } from './contents.ts';
import { compareVersions, latestFirst, SEGMENT, TAIL } from './keys.ts';
import type { ArchiveObject, Generation } from './keys.ts';

/**
 * Where retention has the log start. `now` is the earlier of the broker's clock and the store's, and an object's age
 * counts from when the store got it, so that one wrong clock expires nothing.
 */
export function floorByRetention(
  { segments, sizeBytes }: Contents,
  { cleanup, retentionMs = Infinity, retentionBytes = Infinity }: PartitionSettings,
  now: number,
): number {
  let floor = 0;
  for (const piece of cleanup === 'compact' ? [] : segments) {
    const { storedAt, maxTimestamp } = piece.object;
    const ageMs = now - Math.max(storedAt, Math.min(maxTimestamp, storedAt + MAX_FUTURE_MS));
    sizeBytes -= sizeOf(piece);
    if (ageMs < retentionMs && sizeBytes < retentionBytes) break;
    floor = piece.to;
  }
  return floor;
}

/** The generations that the one in force has replaced, once a swap of the status has `confirmed` it. */
export function replacedGenerations({ head, generation }: Contents, confirmed: string | undefined): Generation[] {
  if (!generation || generation.id !== confirmed) return [];
  return head.generations.filter((one) => compareVersions(one, generation) < 0);
}

/** The objects that no reader needs. One of a generation that was never published goes once it is from `before` then. */
export function obsolete(contents: Contents, confirmed: string | undefined, before: number): ArchiveObject[] {
  const { floor, generation, head } = contents;
  const rewritten = generation && generation.id === confirmed ? generation.endOffset : 0;
  const replaced = new Set(replacedGenerations(contents, confirmed).map(({ id }) => id));
  const published = new Set(head.generations.map(({ id }) => id));
  // Only the latest description says that the disowned objects do not count, so without it a restore would read them.
  const disowns = contents.objects.some((object) => contents.isDisowned(object));
  const latest = disowns ? latestFirst(contents.objects)[0] : undefined;
  return contents.objects.filter((object) => {
    if (object === latest) return false;
    const { kind, endOffset, storedAt } = object;
    if (kind !== SEGMENT && kind !== TAIL)
      return published.has(kind) ? replaced.has(kind) || endOffset <= floor : storedAt < before;
    if (contents.isDisowned(object)) return false;
    return endOffset <= Math.max(floor, rewritten) || contents.isReplaced(object);
  });
}
