/** Takes one partition's replicas towards a target, never below what it has, one safe step at a time. */
import type { AssignedReplica } from '../../../crds/partition.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import type { Brokers } from '../brokers.ts';

/** Partitions of a set that may be copying at once. Each copy is throttled, so this bounds the whole. */
export const MAX_COPYING = 4;

export function stayingBrokers(replicas: readonly AssignedReplica[]): number[] {
  return replicas.filter(({ state }) => state === undefined || state === 'joining').map(({ broker }) => broker);
}

/** A replica that a broker that is down has yet to delete holds nothing up. */
export function isMoving(replicas: readonly AssignedReplica[], down: ReadonlySet<number>): boolean {
  return replicas.some(({ broker, state }) => state !== undefined && !(state === 'delete' && down.has(broker)));
}

export function isCopying(replicas: readonly AssignedReplica[], down: ReadonlySet<number>): boolean {
  return replicas.some(({ broker, state }) => state === 'joining' && !down.has(broker));
}

/**
 * `target` without the brokers that are down and would be new to the partition, since a first election waits for
 * every replica, and a copy for its broker. `undefined` if fewer than `least` would be left.
 */
export function withoutDown(
  target: readonly number[],
  current: readonly number[],
  down: ReadonlySet<number>,
  least: number,
): number[] | undefined {
  const usable = target.filter((broker) => !down.has(broker) || current.includes(broker));
  return usable.length >= Math.min(least, target.length) ? usable : undefined;
}

/** Finishes whatever the brokers have done their part of. */
export function advance(partition: LogPartition, brokers: Brokers): AssignedReplica[] {
  const { spec, status } = partition;
  const staying = stayingBrokers(spec.replicas);
  const replaced = staying.length > 0 && staying.every((broker) => brokers.isInSync(broker, partition));
  return spec.replicas.flatMap((replica): AssignedReplica[] => {
    const { broker, state } = replica;
    if (state === 'joining' && brokers.isInSync(broker, partition)) return [{ broker }];
    // The write is conditional on this status, so the leader cannot have taken the replica back meanwhile.
    const dropped = status !== undefined && !status.inSync.some((one) => one.broker === broker);
    if (state === 'leaving' && replaced && dropped) return [{ broker, state: 'delete' }];
    return state === 'delete' && brokers.holdsNothingOf(broker, spec) ? [] : [replica];
  });
}

/** Marks what must join and leave for `target`. Gives `undefined` while a broker that it needs is still deleting. */
export function redirect(
  replicas: readonly AssignedReplica[],
  target: readonly number[],
): AssignedReplica[] | undefined {
  const stateOf = new Map(replicas.map(({ broker, state }) => [broker, state]));
  if (target.some((broker) => stateOf.get(broker) === 'delete')) return undefined;
  const isSettled = (broker: number): boolean => stateOf.has(broker) && stateOf.get(broker) === undefined;
  return [
    ...target.map((broker): AssignedReplica => (isSettled(broker) ? { broker } : { broker, state: 'joining' })),
    ...replicas
      .filter(({ broker }) => !target.includes(broker))
      .map(({ broker, state }): AssignedReplica => ({ broker, state: state === 'delete' ? state : 'leaving' })),
  ];
}

/** How much of the copies under way is done, in tenths, so that it is not rewritten at every pass. */
export function copiedPercent(partitions: readonly LogPartition[], brokers: Brokers): number {
  let [copied, total] = [0, 0];
  for (const partition of partitions) {
    const { spec } = partition;
    const whole = brokers.sizeOf([partition]) ?? 0;
    for (const { broker } of spec.replicas.filter(({ state }) => state === 'joining')) {
      copied += Math.min(whole, brokers.replica(broker, spec)?.sizeBytes ?? 0);
      total += whole;
    }
  }
  return total === 0 ? 0 : Math.floor((copied / total) * 10) * 10;
}
