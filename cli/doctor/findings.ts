/** What the doctor looks at, and what it says. */
import type { PartitionStatus } from '../../crds/partition.ts';
import type { BrokerReport } from '../../operator/snapshot.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import { PROGRAM } from '../flags/cluster.ts';

/** Of acknowledged records, from best to worst. */
const RISKS = ['safe', 'unknown', 'at-risk', 'lost'] as const;
export type Risk = (typeof RISKS)[number];

export interface Finding {
  readonly severity: 'fault' | 'warning';
  /** Stable, for programs. */
  readonly code: string;
  readonly subject: string;
  readonly problem: string;
  readonly data: Risk;
  /** Why the data is, or is not, at risk. */
  readonly because: string;
  readonly advice?: string | undefined;
  /** It changes nothing unless it asks first. */
  readonly next: string;
}

export interface ObservedPartition {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
  /** The brokers that should be in sync. */
  readonly replicas: readonly number[];
  /** The stored ISR, which may keep a dead replica. */
  readonly inSync: readonly number[];
  /** Known only on a cluster. */
  readonly minInSync?: number | undefined;
  readonly possibleLoss?: PartitionStatus['possibleLoss'];
}

/** One broker set. */
export interface Observed {
  readonly partitions: readonly ObservedPartition[];
  /** By broker: its answer, or why there is none. */
  readonly reports: ReadonlyMap<number, BrokerReport>;
  readonly silent: ReadonlyMap<number, string>;
  readonly lag: readonly GroupLagRow[];
  /** Leaves out what concerns only other topics. A broker's risk is still judged by all that it holds. */
  readonly only?: string | undefined;
}

/** Writes commands that reach the same place as this run of the doctor. */
export interface Commands {
  logtopic(...words: string[]): string;
  /** For a closer look at one broker. */
  broker(broker: number): string;
  /** For more room on its disk. */
  disk(broker: number): string;
}

/** Group names are anyone's text, and these commands get pasted into a shell. */
export function shellCommand(words: readonly string[]): string {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`)).join(' ');
}

export function ownCommand(words: readonly string[], flags: readonly string[]): string {
  const at = words.includes('--') ? words.indexOf('--') : words.length;
  return `${PROGRAM} ${shellCommand(words.toSpliced(at, 0, ...flags))}`;
}

export function worstRisk(findings: readonly Pick<Finding, 'data'>[]): Risk {
  return RISKS.findLast((risk) => findings.some(({ data }) => data === risk)) ?? 'safe';
}
