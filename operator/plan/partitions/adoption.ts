/** Before a partition is made, finds out whether the volumes already hold it. */
import { createHash } from 'node:crypto';
import { annotationOf, nameOf } from '../../../kube/fields.ts';
import { listOf } from '../../../util/collections.ts';
import { brokerOf, EMPTIED } from '../../names.ts';
import { logsIn } from '../../snapshot.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { Brokers } from '../brokers.ts';
import { isAbandoned } from '../steps.ts';
import type { Note } from '../steps.ts';

export interface Found {
  /** Absent if the volumes hold nothing of the topic. */
  readonly topicId: string | undefined;
  /** The brokers that have each partition. */
  readonly holders: ReadonlyMap<number, number[]>;
}

/** The brokers whose volumes may hold records. A claim that was never bound, or was emptied, holds none. */
export function brokersToAsk({ objects }: Snapshot): number[] {
  return [...objects.PersistentVolumeClaim.values()]
    .filter(({ spec }) => spec?.volumeName ?? spec?.dataSource ?? spec?.dataSourceRef)
    .filter((claim) => annotationOf(claim, EMPTIED) === undefined)
    .map((claim) => brokerOf(nameOf(claim)))
    .sort((a, b) => a - b);
}

/** Why the volumes' contents are not known yet, if they are not. The `excused` are known to lack the topic. */
export function awaitedAnswers(
  snapshot: Snapshot,
  brokers: Brokers,
  living: ReadonlySet<string>,
  excused: (broker: number) => boolean,
): Note | undefined {
  const waits = brokersToAsk(snapshot).flatMap((broker) => {
    const claim = brokers.claim(broker);
    if (excused(broker)) return [];
    if (claim && isAbandoned(claim, living)) return [`claim ${nameOf(claim)} is being deleted`];
    return brokers.absence(broker) ?? [];
  });
  if (waits.length === 0) return undefined;
  const message = `Volumes exist that may hold records, so every broker must first say what it has: ${listOf(waits)}.`;
  return { reason: 'InspectingVolumes', message };
}

/** A program that creates a topic must not get at the records that a declared one has left behind. */
export function heldByDeclared({ reports }: Pick<Snapshot, 'reports'>, topic: string): Note | undefined {
  const logs = [...reports.values()].flatMap(({ unassigned }) => unassigned);
  if (!logs.some((log) => log.topic === topic && !log.created)) return undefined;
  const message = `The volumes keep the records of a declared topic ${JSON.stringify(topic)}. Apply its LogTopic again, or remove them: see RecordsRetained on the host.`;
  return { reason: 'NameHeld', message };
}

/** With `topicId`, replicas of other topics of that name are of no interest. */
export function findReplicas({ reports }: Snapshot, topic: string, topicId: string | undefined): Found | Note {
  const holders = new Map<number, number[]>();
  const brokersOfId = new Map<string, Set<number>>();
  for (const [broker, report] of [...reports].sort(([a], [b]) => a - b)) {
    for (const log of logsIn(report)) {
      if (log.topic !== topic || log.topicId !== (topicId ?? log.topicId)) continue;
      holders.set(log.partition, [...new Set(holders.get(log.partition)).add(broker)]);
      brokersOfId.set(log.topicId, (brokersOfId.get(log.topicId) ?? new Set<number>()).add(broker));
    }
  }
  if (brokersOfId.size <= 1) return { topicId: [...brokersOfId.keys()][0], holders };
  const where = [...brokersOfId].map(([id, found]) => `${id} on brokers ${[...found].join(', ')}`);
  const message = `The volumes hold different topics named ${topic}: ${where.join('; ')}. Replace the volumes of the one that you do not want.`;
  return { reason: 'ConflictingData', message };
}

/** In the form of a UUID. It follows from the seed, so that two operators at once would choose the same. */
export function newTopicId(seed: string): string {
  const hex = createHash('sha256').update(seed).digest('hex');
  return hex.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-8$3-a$4-$5');
}
