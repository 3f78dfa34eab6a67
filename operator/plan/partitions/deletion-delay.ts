import { deletedBy } from '../../../crds/deletion.ts';
import type { PartitionSettings } from '../../../crds/partition.ts';
import type { TopicStatus } from '../../../crds/topic-schema.ts';
import { MINUTE } from '../../../crds/units.ts';
import { annotationOf, toTimestamp } from '../../../kube/fields.ts';
import type { LogTopic } from '../../../kube/kinds.ts';
import { SKIP_DELETION_DELAY } from '../../names.ts';

export const DELETION_DELAY_MS = 10 * MINUTE;

/**
 * The hold on a change that deletes records, or `undefined` if there is none to make or its time is up. The status
 * is its only memory, so losing that starts the wait again.
 */
export function pendingDeletion(
  object: LogTopic,
  current: readonly PartitionSettings[],
  wanted: PartitionSettings,
  now: number,
): TopicStatus['pendingDeletion'] {
  const change = [...new Set(current.flatMap((settings) => deletedBy(settings, wanted)))].sort().join(', and ');
  const skip = annotationOf(object, SKIP_DELETION_DELAY);
  if (change === '' || skip === 'true' || skip === String(object.metadata.generation)) return undefined;
  const earlier = object.status?.pendingDeletion;
  if (earlier?.change === change) return Date.parse(earlier.after) > now ? earlier : undefined;
  return { change, after: toTimestamp(now + DELETION_DELAY_MS) };
}
