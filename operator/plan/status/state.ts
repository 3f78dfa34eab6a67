/** Weighs a topic's conditions: which is the worst, and which deserve an Event. */
import type { Condition, TopicStatus } from '../../../crds/topic-schema.ts';
import { conditionOf } from '../../../kube/fields.ts';
import type { Note } from '../steps.ts';

/** For the others, being false is the bad news. */
const BAD_IF_TRUE = ['Degraded', 'DeletionPending', 'GrowthPending', 'RecordsElsewhere'];
/** Of reasons that would otherwise be warnings. */
const HARMLESS = [
  'UpToDate',
  'Paused',
  'Starting',
  'Restoring',
  'InspectingVolumes',
  'RemovingPrevious',
  'Expanding',
  'AddingPartitions',
  'RetentionResumes',
];

export function isWarning({ type, status, reason }: Condition): boolean {
  if (type === 'RecordsRetained') return false;
  if (reason === 'ReplaceWaiting') return true;
  return status === (BAD_IF_TRUE.includes(type) ? 'True' : 'False') && !HARMLESS.includes(reason);
}

/** A condition's type and status, and the reasons that count. Without reasons, any but UpToDate does. */
type Rank = readonly [type: string, status: 'True' | 'False', ...reasons: string[]];

/** Writes that have stopped, records in danger, a spec that is not carried out, work under way, and then advice. */
const WORST_FIRST: readonly Rank[] = [
  ['Ready', 'False', 'Unavailable', 'DiskFull'],
  ['Degraded', 'True', 'DataDamaged'],
  ['DeletionPending', 'True', 'KeepsLess'],
  ['StorageReady', 'False', 'VolumeLost', 'VolumeBeingDeleted', 'DiskFull'],
  ['Degraded', 'True', 'NodeDown', 'GroupsUnavailable'],
  ['Ready', 'False'],
  ['Degraded', 'True', 'UnderReplicated'],
  ['ArchiveReady', 'False'],
  ['StorageReady', 'False', 'GrowthLimitReached', 'ResizeFailed'],
  ['WithinSpec', 'False', 'DiskFilling'],
  ['AccessReady', 'False'],
  ['Progressing', 'False'],
  ['Degraded', 'True'],
  ['GrowthPending', 'True'],
  ['Progressing', 'True'],
  ['StorageReady', 'False'],
  ['Spread', 'False', 'SharedNode'],
  ['RecordsElsewhere', 'True'],
  ['WithinSpec', 'False'],
  ['RecordsRetained', 'True'],
  ['Spread', 'False'],
];

/** What `kubectl get` shows. */
export function stateOf(conditions: readonly Condition[]): Note {
  for (const [type, status, ...reasons] of WORST_FIRST) {
    const found = conditions.find((one) => one.type === type && one.status === status && one.reason !== 'UpToDate');
    if (!found || (reasons.length > 0 && !reasons.includes(found.reason))) continue;
    return { reason: type === 'DeletionPending' ? type : found.reason, message: found.message };
  }
  return { reason: 'UpToDate', message: 'The topic is as its spec says.' };
}

/** The conditions that have news, one for each reason. */
export function newsOf(last: TopicStatus | undefined, next: TopicStatus): Condition[] {
  const news = (next.conditions ?? []).filter((condition) => {
    const earlier = conditionOf(last, condition.type);
    if (condition.type === 'RecordsRetained') return earlier?.message !== condition.message;
    return earlier ? earlier.reason !== condition.reason : isWarning(condition);
  });
  return news.filter((condition) => news.find(({ reason }) => reason === condition.reason) === condition);
}
