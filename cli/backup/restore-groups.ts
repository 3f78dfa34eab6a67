/** The groups' side of a restore. */
import { GroupAdmin } from '../../client/group/admin.ts';
import type { ResetTarget } from '../../client/group/admin.ts';
import type { TopicView } from '../../client/cluster/topic-view.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { usageError } from '../terminal/messages.ts';
import type { RestoreJob } from './jobs.ts';
import type { SavedGroup } from './manifest.ts';

export interface GroupsOutcome {
  /** How many this run moved. */
  readonly groups: number;
  /** Those that it left alone, since they read other topics. */
  readonly skippedGroups: readonly string[];
}

/** Groups only move forward, so a repeated restore never makes one handle records twice. */
export async function restoreGroups(job: RestoreJob, view: TopicView): Promise<GroupsOutcome> {
  const { cluster, manifest, topic, wait, note, dryRun, sharedGroups } = job;
  const admin = new GroupAdmin(cluster);
  const { topics } = (await cluster.callAny('metadata', {}, wait)).reply;
  const others = new Set(topics.map((each) => each.topic).filter((name) => name !== topic));
  const [active, skipped] = [[] as string[], [] as string[]];
  let moved = 0;
  await forEachLimited(manifest.groups, async (saved) => {
    const { group } = saved;
    const { targets, shared } = await planGroup(job, admin, { view, others }, saved);
    if (targets.length === 0) return;
    if (shared !== undefined && sharedGroups !== 'move') {
      skipped.push(group);
      return note(`group ${JSON.stringify(group)} is left as it is, since ${shared}`);
    }
    if (dryRun) return;
    try {
      await admin.reset(group, targets, wait);
      moved++;
    } catch (error) {
      if (!hasCode(error, 'GROUP_ACTIVE')) throw error;
      active.push(group);
    }
  });

  const without = 'All records are restored, but not the positions of groups that';
  if (active.length > 0) {
    const message = `${without} have members: ${named(active)}. Stop their consumers, and run this again.`;
    throw new LogtopicError('GROUP_ACTIVE', message);
  }
  if (skipped.length > 0 && sharedGroups === undefined) {
    const choice = `To have them read ${topic} too, run this again with --shared-groups move`;
    // Under its own name the topic is theirs, and without positions they would start it over or skip it.
    if (topic === manifest.topic && !dryRun) {
      const message = `${without} read other topics: ${named(skipped)}. ${choice}, or else with --shared-groups skip.`;
      throw usageError(message);
    }
    note(`${choice}. Their consumers then need the right on ${topic} as well.`);
  }
  return { groups: moved, skippedGroups: skipped.sort() };
}

const named = (groups: readonly string[]): string =>
  groups
    .map((group) => JSON.stringify(group))
    .sort()
    .join(', ');

/** Where the group is behind the backup and, as a sentence's end, why it is not this topic's alone. */
async function planGroup(
  { topic, wait }: RestoreJob,
  admin: GroupAdmin,
  { view, others }: { view: TopicView; others: ReadonlySet<string> },
  { group, offsets }: SavedGroup,
): Promise<{ targets: ResetTarget[]; shared: string | undefined }> {
  let shared: string | undefined;
  const description = await admin.describe(group, wait).catch((error: unknown) => {
    if (hasCode(error, 'FORBIDDEN')) shared = error.message;
    else if (!hasCode(error, 'UNKNOWN_GROUP')) throw error;
  });
  const { partitions = [], members = [] } = description ?? {};
  const reads = [...partitions.map((row) => row.topic), ...members.flatMap((member) => member.topics)];
  const foreign = [...new Set(reads)].filter((name) => others.has(name));
  if (foreign.length > 0) shared = `it reads ${foreign.join(', ')}.`;
  const ours = partitions.filter(({ topicId }) => topicId === view.topicId);
  const current = new Map(ours.map(({ partition, offset }) => [partition, offset]));
  const behind = offsets.filter(({ partition, offset }) => (current.get(partition) ?? -1) < offset);
  return { targets: behind.map(({ partition, offset }) => ({ topic, partition, to: offset })), shared };
}
