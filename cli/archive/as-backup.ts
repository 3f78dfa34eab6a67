import { groupBy } from '../../util/collections.ts';
import type { Manifest } from '../backup/manifest.ts';
import type { Source } from './source.ts';

/** What a restore needs to know of an archive. Its groups are held to the ends of its partitions. */
export function manifestOf({ topic, topicId, saved, partitions }: Source): Manifest {
  const offsets = saved?.offsets.filter(({ partition }) => partition < partitions.length) ?? [];
  const times = partitions.map(({ contents }) => contents.pieceFrom(contents.endOffset - 1)?.object.storedAt ?? 0);
  const takenAt = Math.round(Math.max(saved?.savedAt ?? 0, ...times));
  return {
    topic,
    topicId,
    compacted: saved?.compacted ?? false,
    takenAt,
    partitions: partitions.map(({ startOffset, endOffset }) => ({
      startOffset,
      endOffset,
      segments: [],
      missing: [],
      // Compaction never passes what is not archived, so no deletion was missed.
      checked: { offset: endOffset, time: takenAt, deletedKeys: 0 },
    })),
    groups: Array.from(
      groupBy(offsets, ({ group }) => group),
      ([group, own]) => ({
        group,
        offsets: own.map(({ partition, offset }) => ({
          partition,
          offset: Math.min(offset, partitions[partition]!.endOffset),
        })),
      }),
    ),
  };
}
