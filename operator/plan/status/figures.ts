/** The measured figures of a topic's status. Each keeps its last value until it has moved far, to spare writes. */
import type { TopicStatus } from '../../../crds/topic-schema.ts';
import { formatSize, KiB, MiB, quantityValue } from '../../../crds/units.ts';
import type { LogPartition, LogTopic } from '../../../kube/kinds.ts';
import { isCreated, topicOf } from '../../names.ts';
import { usedShare } from '../../snapshot.ts';
import type { Snapshot } from '../../snapshot.ts';
import { settledBrokers } from '../brokers.ts';
import type { Brokers } from '../brokers.ts';
import { archivedBytes } from './archive-conditions.ts';

type Observed = NonNullable<TopicStatus['observed']>;

/** `next`, if it differs from `last` by more than both `share` and `slack`, or either is zero. */
function settle(last: number | undefined, next: number | undefined, share: number, slack: number): number | undefined {
  if (next === undefined || last === undefined) return next ?? last;
  return last === 0 || next === 0 || Math.abs(next - last) > Math.max(slack, last * share) ? next : last;
}

function settleSize(
  last: string | undefined,
  next: number | undefined,
  share: number,
  slack: number,
): string | undefined {
  const value = settle(last === undefined ? undefined : quantityValue(last), next, share, slack);
  return value === undefined ? undefined : formatSize(value);
}

export function observe(
  snapshot: Snapshot,
  brokers: Brokers,
  object: LogTopic,
  partitions: readonly LogPartition[],
): Observed {
  const name = topicOf(object);
  const last = object.status?.observed ?? {};
  const inSync = partitions.flatMap((one) => settledBrokers(one.spec).map((broker) => brokers.isInSync(broker, one)));
  const shares = [...snapshot.reports.values()].map(usedShare);
  const used = shares.length > 0 && !isCreated(object) ? Math.round(100 * Math.max(...shares)) : undefined;

  const lags = new Map<string, number>();
  for (const { topic, group, lagRecords } of snapshot.lag ?? []) {
    // A lag that is not known, as past the end, must not read as none.
    if (topic === name && lagRecords !== null) lags.set(group, (lags.get(group) ?? 0) + lagRecords);
  }
  const [worst] = [...lags].sort((a, b) => b[1] - a[1]);
  const noGroups = snapshot.lag !== undefined && worst === undefined;
  // A group that keeps up flickers between no lag and a little, which is not worth a write.
  const flicker = worst && last.worstLag === 0 && worst[1] <= 1000;
  const worstLag = noGroups ? undefined : flicker ? 0 : settle(last.worstLag, worst?.[1], 0.5, 1000);
  return {
    inSync: `${inSync.filter(Boolean).length}/${inSync.length}`,
    writeRate: settleSize(last.writeRate, snapshot.writeRates.get(name), 0.25, KiB),
    size: settleSize(last.size, brokers.sizeOf(partitions), 0.1, MiB),
    archiveSize:
      partitions[0]?.spec.settings.archive &&
      settleSize(last.archiveSize, archivedBytes(brokers, partitions), 0.1, MiB),
    diskUsedPercent: settle(last.diskUsedPercent, used, 0, 2),
    worstLag,
    worstLagGroup: worstLag === last.worstLag ? last.worstLagGroup : worst?.[0],
  };
}
