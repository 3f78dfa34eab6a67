import { isArchiveLate } from '../../protocol/messages/client.ts';
import { formatSeconds } from '../format.ts';
import type { Offsets, ReplicaReport, SeenBroker, TopicMetadata } from './observation.ts';

/** Worst first. */
export const HEALTHS = [
  'Unavailable',
  'Refusing writes',
  'Damaged',
  'Degraded',
  'Held up',
  'Unknown',
  'Healthy',
] as const;
export type Health = (typeof HEALTHS)[number];

/** Kafka's clients give a transaction this long by default. */
const LONG_TRANSACTION_MS = 60_000;

export interface Replica {
  readonly broker: number;
  readonly state: 'leader' | 'in sync' | 'behind' | 'down' | 'unknown';
}

export interface Evidence {
  readonly metadata: TopicMetadata['partitions'][number];
  readonly brokers: ReadonlyMap<number, SeenBroker>;
  /** Or why there are none. Absent if nobody could be asked. */
  readonly offsets: Offsets | string | undefined;
  readonly reports: readonly { readonly broker: number; readonly report: ReplicaReport }[];
}

export interface Diagnosis {
  readonly health: Health;
  readonly replicas: readonly Replica[];
  /** The worst first. */
  readonly problems: readonly string[];
}

export function worstOf(healths: readonly Health[]): Health {
  return HEALTHS.find((health) => healths.includes(health)) ?? 'Healthy';
}

export function diagnose({ metadata, brokers, offsets, reports }: Evidence): Diagnosis {
  const replicas = metadata.replicas.map((broker): Replica => {
    const state = brokers.get(broker)?.state ?? 'unknown';
    if (state !== 'up') return { broker, state };
    if (reports.some((each) => each.broker === broker && each.report.role === 'offline'))
      return { broker, state: 'down' };
    return {
      broker,
      state: broker === metadata.leader ? 'leader' : metadata.inSync.includes(broker) ? 'in sync' : 'behind',
    };
  });
  if (offsets === undefined) return { health: 'Unknown', replicas, problems: [] };

  const findings: [Health, string][] = [];
  if (typeof offsets === 'string') findings.push(['Unavailable', offsets]);
  for (const { broker, report } of reports) {
    const { writable, problem, damaged, role, openTransaction } = report;
    if (writable === false) findings.push(['Refusing writes', problem ?? 'Too few replicas are in sync.']);
    else if (problem !== undefined) findings.push(['Degraded', `Broker ${broker}: ${problem}`]);
    if (damaged[0]) findings.push(['Damaged', `Broker ${broker} has damaged records from offset ${damaged[0].from}.`]);
    if (role === 'leader' && openTransaction && openTransaction.ageMs > LONG_TRANSACTION_MS) {
      const age = formatSeconds(openTransaction.ageMs / 1000);
      findings.push(['Held up', `Readers wait for a transaction that has been open for ${age}.`]);
    }
    if (role === 'leader') findings.push(...archiveFindings(report));
  }
  for (const { broker, state } of replicas) {
    const toldAlready = broker === metadata.leader && typeof offsets === 'string';
    if ((state === 'down' || state === 'behind') && !toldAlready) {
      findings.push(['Degraded', `Its replica on broker ${broker} is ${state}.`]);
    }
  }
  findings.sort(([a], [b]) => HEALTHS.indexOf(a) - HEALTHS.indexOf(b));
  return { health: findings[0]?.[0] ?? 'Healthy', replicas, problems: findings.map(([, problem]) => problem) };
}

function archiveFindings({ archive, restore }: ReplicaReport): [Health, string][] {
  if (restore)
    return [['Refusing writes', `It is being restored: ${restore.percent}% so far. ${restore.message ?? ''}`]];
  if (!archive) return [];
  const findings: [Health, string][] = [];
  if (archive.damaged[0]) findings.push(['Damaged', `The archive is damaged from offset ${archive.damaged[0].from}.`]);
  if (archive.reason !== undefined || isArchiveLate(archive)) {
    const behind = formatSeconds(archive.behindMs / 1000);
    findings.push(['Degraded', `The archive is ${behind} behind. ${archive.message ?? 'Uploads do not keep up.'}`]);
  }
  return findings;
}
