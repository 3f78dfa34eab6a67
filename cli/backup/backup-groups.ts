/** The groups' side of a backup. */
import { GroupAdmin } from '../../client/group/admin.ts';
import type { TopicView } from '../../client/cluster/topic-view.ts';
import { hasCode } from '../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import type { BackupJob } from './jobs.ts';
import type { Manifest, SavedGroup } from './manifest.ts';

export async function readGroups(
  job: BackupJob,
  view: TopicView,
  before: Manifest,
): Promise<Pick<Manifest, 'groups' | 'hiddenGroups'>> {
  const { cluster, wait, topic } = job;
  const coordinator = await cluster.topic(COORDINATOR_TOPIC, wait);
  const { groups: listed, hidden } = (await cluster.callLeader(coordinator, 0, 'groupList', { topic }, wait)).reply;
  if (hidden === undefined && !(await seesEveryGroup(job))) {
    job.note('these brokers are too old to say whether the token sees every group. The backup may lack some.');
  }

  const admin = new GroupAdmin(cluster);
  const visible = new Set(listed.map(({ group }) => group));
  // A group that is out of sight keeps the positions that an earlier run saved.
  const earlier = hidden === 0 ? [] : before.groups.filter(({ group }) => !visible.has(group));
  const names = [...visible, ...earlier.map(({ group }) => group)];
  const saved = await forEachLimited(names, async (group): Promise<SavedGroup> => {
    try {
      const offsets = (await admin.describe(group, wait)).partitions.flatMap(({ topicId, partition, offset }) =>
        topicId === view.topicId && offset !== null ? [{ partition, offset }] : [],
      );
      return { group, offsets };
    } catch (error) {
      if (hasCode(error, 'UNKNOWN_GROUP')) return { group, offsets: [] };
      if (hasCode(error, 'FORBIDDEN') && !visible.has(group)) return earlier.find((each) => each.group === group)!;
      throw error;
    }
  });
  const count = hidden ?? before.hiddenGroups?.count ?? 0;
  return {
    groups: saved.filter(({ offsets }) => offsets.length > 0),
    hiddenGroups: count > 0 ? { count, accepted: Math.min(count, before.hiddenGroups?.accepted ?? 0) } : undefined,
  };
}

async function seesEveryGroup({ cluster, wait }: BackupJob): Promise<boolean> {
  const { rights } = (await cluster.callAny('whoami', {}, wait)).reply;
  return rights.some(
    ({ topic, can, groups }) => topic === undefined && (can.includes('admin') || (can.includes('consume') && !groups)),
  );
}
