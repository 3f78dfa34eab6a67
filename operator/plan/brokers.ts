import type { V1Pod } from '@kubernetes/client-node';
import { partitionName } from '../../crds/partition.ts';
import type { PartitionSpec } from '../../crds/partition.ts';
import type { Site } from '../../crds/placement.ts';
import { MINUTE } from '../../crds/units.ts';
import { annotationOf, conditionOf, isReady, isTerminating, timeOf } from '../../kube/fields.ts';
import type { Claim, LogPartition } from '../../kube/kinds.ts';
import { sum } from '../../util/collections.ts';
import { claimName, DOWN_SINCE, podName } from '../names.ts';
import type { BrokerReport, ReplicaReport, Snapshot } from '../snapshot.ts';
import { healthOf, isDown, nodeNameOf } from './nodes.ts';
import type { NodeHealth } from './nodes.ts';

/** A restart takes less than this. */
const RESTART_MS = MINUTE;

export function isRunning(pod: V1Pod): boolean {
  return pod.status?.containerStatuses?.find(({ name }) => name === 'broker')?.state?.running !== undefined;
}

/** The brokers that hold a replica and are meant to keep it. */
export function settledBrokers({ replicas }: PartitionSpec): number[] {
  return replicas.filter(({ state }) => state === undefined).map(({ broker }) => broker);
}

/** What the pods, the claims, the stored ISRs and the brokers' own answers say together. */
export class Brokers {
  readonly #snapshot: Snapshot;
  readonly #replicas = new Map<string, ReplicaReport>();
  readonly #unassigned = new Set<string>();
  /** By broker: partitions that it should be in sync for, and is not. */
  readonly #behind = new Map<number, LogPartition[]>();

  constructor(snapshot: Snapshot) {
    this.#snapshot = snapshot;
    for (const [broker, { replicas, unassigned }] of snapshot.reports) {
      for (const replica of replicas) this.#replicas.set(keyOf(broker, replica), replica);
      for (const replica of unassigned) this.#unassigned.add(keyOf(broker, replica));
    }
    for (const partition of snapshot.objects.LogPartition.values()) {
      for (const broker of settledBrokers(partition.spec).filter((one) => !this.isInSync(one, partition))) {
        if (!this.#behind.get(broker)?.push(partition)) this.#behind.set(broker, [partition]);
      }
    }
  }

  pod(broker: number): V1Pod | undefined {
    return this.#snapshot.objects.Pod.get(podName(this.#snapshot.set, broker));
  }

  claim(broker: number): Claim | undefined {
    return this.#snapshot.objects.PersistentVolumeClaim.get(claimName(this.#snapshot.set, broker));
  }

  report(broker: number): BrokerReport | undefined {
    return this.#snapshot.reports.get(broker);
  }

  site(broker: number): Site | undefined {
    const node = this.pod(broker)?.spec?.nodeName;
    if (node === undefined) return undefined;
    return { node, zone: this.#snapshot.nodes.get(node)?.metadata?.labels?.['topology.kubernetes.io/zone'] };
  }

  /** The node of its pod or, while that has none, of its volume. */
  node(broker: number): NodeHealth | undefined {
    return healthOf(this.#snapshot.nodes, nodeNameOf(this.pod(broker), this.claim(broker)));
  }

  /** Set for a broker that is more than restarting. Its silence alone is not enough: the fault may be the operator's. */
  downSince(broker: number): number | undefined {
    const { now } = this.#snapshot;
    const [pod, claim, node] = [this.pod(broker), this.claim(broker), this.node(broker)];
    if (!claim || this.report(broker) || (pod && isReady(pod) && !isDown(node))) return undefined;
    const noted = timeOf(annotationOf(claim, DOWN_SINCE));
    if (noted) return noted;
    if (pod?.spec?.nodeName !== undefined && isDown(node)) return Math.min(now, node.since ?? now);
    const ready = conditionOf(pod?.status, 'Ready');
    const unreadySince = timeOf(ready?.lastTransitionTime ?? pod?.metadata?.creationTimestamp);
    return unreadySince !== undefined && now - unreadySince >= RESTART_MS ? now : undefined;
  }

  /** Whether it should answer and does not, but cannot be called down yet. */
  mayHaveDied(broker: number): boolean {
    const pod = this.pod(broker);
    return pod !== undefined && isRunning(pod) && !this.report(broker) && this.downSince(broker) === undefined;
  }

  replica(broker: number, spec: PartitionSpec): ReplicaReport | undefined {
    return this.#replicas.get(keyOf(broker, spec));
  }

  /** Of one replica of each, as their leaders have it. Absent unless all of those answered. */
  sizeOf(partitions: readonly LogPartition[]): number | undefined {
    const sizes = partitions.map(({ spec, status }) => status && this.replica(status.leader, spec)?.sizeBytes);
    return sizes.every((size) => size !== undefined) ? sum(sizes, (size) => size) : undefined;
  }

  /** True only if the broker itself has just said so. */
  holdsNothingOf(broker: number, spec: PartitionSpec): boolean {
    const key = keyOf(broker, spec);
    return this.report(broker) !== undefined && !this.#replicas.has(key) && !this.#unassigned.has(key);
  }

  /** The stored ISR may keep a dead replica, and a broker may not know that it was dropped, so both must agree. */
  isInSync(broker: number, { spec, status }: LogPartition): boolean {
    return (status?.inSync.some((one) => one.broker === broker) && this.replica(broker, spec)?.inSync) ?? false;
  }

  takesWrites(partition: LogPartition): boolean {
    const { spec, status } = partition;
    if (!status || !status.inSync.some(({ broker }) => this.replica(broker, spec)?.role === 'leader')) return false;
    return status.inSync.filter(({ broker }) => this.isInSync(broker, partition)).length >= status.minInSync;
  }

  /** Why the broker is not up, if it is not. */
  absence(broker: number): string | undefined {
    const name = podName(this.#snapshot.set, broker);
    const pod = this.pod(broker);
    if (!pod)
      return `pod ${name} does not exist yet (if that lasts: kubectl describe statefulset ${this.#snapshot.set})`;
    const node = this.node(broker);
    const lost = isDown(node) && `node ${node.name}, which is ${node.state === 'gone' ? 'gone' : 'not ready'}`;
    if (lost && pod.spec?.nodeName !== undefined && (isTerminating(pod) || !this.report(broker)))
      return `pod ${name} is on ${lost}`;
    if (isTerminating(pod)) return `pod ${name} is stopping`;
    if (this.report(broker)) return undefined;
    if (isRunning(pod)) return `pod ${name} does not answer`;
    const unplaced = pod.status?.conditions?.find(({ type, status }) => type === 'PodScheduled' && status === 'False');
    if (unplaced)
      return `pod ${name}${lost ? `, whose volume was on ${lost},` : ''} cannot be scheduled: ${unplaced.message?.replace(/\.$/, '')}`;
    const { state, lastState } = pod.status?.containerStatuses?.[0] ?? {};
    const cause = (state?.terminated ?? lastState?.terminated)?.reason ?? state?.waiting?.reason;
    return cause === undefined || cause === 'ContainerCreating'
      ? `pod ${name} is starting`
      : `pod ${name} is not running (${cause}; see: kubectl describe pod ${name})`;
  }

  /** Why the set cannot count on the broker, if it cannot. */
  trouble(broker: number): string | undefined {
    const name = podName(this.#snapshot.set, broker);
    const absence = this.absence(broker);
    if (absence) return absence;
    const spec = this.#behind.get(broker)?.[0]?.spec;
    if (!spec) return this.report(broker)?.ready && isReady(this.pod(broker)!) ? undefined : `pod ${name} is not ready`;
    const problem = this.replica(broker, spec)?.problem?.replace(/\.$/, '');
    return `pod ${name} is not in sync for ${partitionName(spec.topic, spec.partition)}${problem ? ` (${problem})` : ''}`;
  }
}

function keyOf(broker: number, { topicId, partition }: { topicId: string; partition: number }): string {
  return `${broker}/${topicId}/${partition}`;
}
