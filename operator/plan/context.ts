/** What the parts of a plan are made from. */
import type { CreationPolicy } from '../../crds/access.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import type { LogPartition, LogTopic } from '../../kube/kinds.ts';
import type { Snapshot } from '../snapshot.ts';
import type { Brokers } from './brokers.ts';
import type { Note, SetIdentity } from './steps.ts';

export interface HostedTopic {
  readonly object: LogTopic;
  /** Absent if its spec cannot be used. */
  readonly topic: ResolvedTopic | undefined;
  /** Why its partitions are left as they are, or not made. */
  readonly held: Note | undefined;
  /** Whether the set's objects must stay for its sake. */
  readonly owner: boolean;
  /** Whether its name on the set is its own, and with that any partitions, grants and Secret. */
  readonly served: boolean;
  /** What the brokers are sized for, where that is not `topic`. */
  readonly sizedAs?: ResolvedTopic;
}

export interface Hosting {
  /** By name, the host first. */
  readonly logTopics: readonly HostedTopic[];
  /** What the brokers are made from: the host's spec, or the last valid one. Absent if there has been none. */
  readonly host: ResolvedTopic | undefined;
  readonly hostObject: LogTopic | undefined;
  /** Those for whose sake the set's objects stay. */
  readonly owners: readonly LogTopic[];
  /** The owners that are served, and the created topics, which own nothing. */
  readonly served: readonly LogTopic[];
  /** The declared ones: a created topic shapes nothing of the set. */
  readonly guests: readonly ResolvedTopic[];
  /** Absent unless programs may create topics. */
  readonly creation: CreationPolicy | undefined;
  readonly identity: SetIdentity;
  /** The UIDs of the owners and of the StatefulSet. */
  readonly living: ReadonlySet<string>;
}

/** What can be said of any set, even one that has no host. */
export interface SetState {
  readonly brokers: Brokers;
  readonly hosting: Hosting;
  /** As they are now, by topic. */
  readonly partitions: ReadonlyMap<string, readonly LogPartition[]>;
  /** How many brokers run after this pass. */
  readonly replicas: number;
  /** Whether any replica has yet to move. */
  readonly moving: boolean;
}

export interface SetContext extends SetState {
  readonly snapshot: Snapshot;
  readonly host: ResolvedTopic;
  /** What each volume is to have. */
  readonly diskBytes: number;
}
