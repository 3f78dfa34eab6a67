/** What a LogTopic's conditions say of its archive, and of the one that it is restored from. */
import { isRestoring, partitionName } from '../../../crds/partition.ts';
import { formatDuration, MINUTE, SECOND } from '../../../crds/units.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import { isArchiveLate } from '../../../protocol/messages/client.ts';
import { sum } from '../../../util/collections.ts';
import type { ReplicaReport } from '../../snapshot.ts';
import type { Brokers } from '../brokers.ts';
import { no, yes } from './verdict.ts';
import type { Subject, Verdict } from './verdict.ts';

function leadersOf(brokers: Brokers, partitions: readonly LogPartition[]): ReplicaReport[] {
  return partitions.flatMap(({ spec, status }) => (status && brokers.replica(status.leader, spec)) ?? []);
}

/** Absent unless every partition's leader says. */
export function archivedBytes(brokers: Brokers, partitions: readonly LogPartition[]): number | undefined {
  const sizes = leadersOf(brokers, partitions).flatMap(({ archive }) => archive?.sizeBytes ?? []);
  return sizes.length === partitions.length ? sum(sizes, Number) : undefined;
}

/** In powers of two, so that the status is seldom rewritten. */
const roughly = (ms: number): string =>
  ms < MINUTE ? 'under a minute' : `over ${formatDuration(MINUTE * 2 ** Math.floor(Math.log2(ms / MINUTE)))}`;

/** Present while the topic has an archive. It stays as it was while a leader is not heard. */
export function archiveCondition({ plan, partitions }: Subject): Record<string, Verdict | undefined> {
  const settings = partitions[0]?.spec.settings.archive;
  if (!settings) return {};
  const reports = leadersOf(plan.brokers, partitions).flatMap(({ archive, topic, partition }) =>
    archive ? { ...archive, name: partitionName(topic, partition) } : [],
  );
  const behind = `It is ${roughly(Math.max(0, ...reports.map(({ behindMs }) => behindMs)))} behind.`;
  const failing = reports.find(({ reason }) => reason !== undefined);
  const damaged = reports.find((report) => report.damaged.length > 0);
  const verdict = (): Verdict | undefined => {
    if (failing) return no(failing.reason!.replaceAll('_', ''), `${failing.message} ${behind}`);
    if (damaged) {
      const { from, to } = damaged.damaged[0]!;
      return no(
        'ArchiveDamaged',
        `Offsets ${from} to ${to - 1} of ${damaged.name} are missing or damaged in ${settings.url}.`,
      );
    }
    if (reports.some(isArchiveLate)) return no('ArchiveBehind', `Uploads to ${settings.url} do not keep up. ${behind}`);
    if (reports.filter(({ endOffset }) => endOffset !== undefined).length < partitions.length) return undefined;
    return yes(
      'Archiving',
      `Records reach ${settings.url} within about ${formatDuration(Math.max(SECOND, settings.everyMs))}.`,
    );
  };
  return { ArchiveReady: verdict() };
}

/** Absent once the topic is whole. */
export function restoring({ plan, partitions }: Subject): Verdict | undefined {
  const inOrder = partitions.toSorted((a, b) => a.spec.partition - b.spec.partition);
  if (!isRestoring(inOrder)) return undefined;
  const reports = leadersOf(plan.brokers, inOrder).flatMap(({ restore }) => restore ?? []);
  if (reports.length === 0) return undefined;
  const failing = reports.find(({ reason }) => reason !== undefined && reason !== 'LEADER_NOT_READY');
  if (failing) return no('RestoreFailing', `The restore waits. ${failing.message}`);
  const count = inOrder[0]!.status?.restore?.partitions ?? inOrder.length;
  const percent = 10 * Math.floor(sum(reports, (report) => report.percent) / count / 10);
  return no(
    'Restoring',
    `The topic is being filled from ${inOrder[0]!.spec.settings.restoreFrom!.url}: ${percent}% so far.`,
  );
}
