/** Brokers that are down: remembering since when, and saying what will come of it. */
import { MINUTE } from '../../crds/units.ts';
import { isTerminating, nameOf, toTimestamp } from '../../kube/fields.ts';
import { range } from '../../util/collections.ts';
import { brokerOf, DOWN_ON, DOWN_SINCE } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import type { Brokers } from './brokers.ts';
import type { SetContext } from './context.ts';
import { stayingBrokers } from './partitions/moves.ts';
import { isDown } from './nodes.ts';
import { hazardOf } from './volumes/replace-hazards.ts';
import { replaceCommand, replaceDueAt } from './volumes/replace.ts';
import { annotate } from './steps.ts';
import type { Step } from './steps.ts';

/** Long enough for a node to be restarted, which costs less than copying all that it holds. */
const MOVE_AFTER_MS = 10 * MINUTE;

export interface Outage {
  readonly nodeDown: boolean;
  /** What will happen by itself, and what can be done, in whole sentences. */
  readonly remedy: string;
}

/** Whether it has been down for so long that its replicas move to other brokers. */
export function isGivenUp({ now }: Snapshot, brokers: Brokers, broker: number): boolean {
  return now - (brokers.downSince(broker) ?? now) >= MOVE_AFTER_MS;
}

/** The claim carries the memory, since it outlasts the pod, the node and the operator. */
export function noteOutages({ objects }: Snapshot, brokers: Brokers, replicas: number): Step[] {
  return [...objects.PersistentVolumeClaim.values()].flatMap((claim) => {
    if (isTerminating(claim)) return [];
    const broker = brokerOf(nameOf(claim));
    const since = broker < replicas ? brokers.downSince(broker) : undefined;
    return annotate(claim, {
      [DOWN_SINCE]: since === undefined ? undefined : toTimestamp(since),
      [DOWN_ON]: since === undefined ? undefined : brokers.node(broker)?.name,
    });
  });
}

export function outagesOf(context: SetContext, count: number): Outage[] {
  const { brokers, replicas } = context;
  return range(replicas).flatMap((broker): Outage[] => {
    const since = brokers.downSince(broker);
    if (since === undefined) return [];
    const nodeDown = isDown(brokers.node(broker));
    const remedy = [moving(context, broker, since, count), nodeDown && replacing(context, broker)];
    return [{ nodeDown, remedy: remedy.filter(Boolean).join(' ') }];
  });
}

function moving({ snapshot, brokers }: SetContext, broker: number, since: number, count: number): string {
  const rows = [...snapshot.objects.LogPartition.values()].map(({ spec }) => stayingBrokers(spec.replicas));
  const own = rows.filter((row) => row.includes(broker));
  if (own.length === 0) return 'Its replicas are assigned to other brokers.';
  const up = range(count).filter((other) => brokers.downSince(other) === undefined);
  return own.some((row) => up.some((other) => !row.includes(other)))
    ? `From ${toTimestamp(since + MOVE_AFTER_MS)} on, its replicas move to spare brokers.`
    : 'No spare broker is up to take its replicas; raising brokers.count adds one.';
}

function replacing(context: SetContext, broker: number): string {
  const hazard = hazardOf(context, broker);
  if (hazard) return `It cannot be replaced now, because ${hazard}`;
  const dueAt = replaceDueAt(context, broker);
  const command = replaceCommand(context.snapshot, broker);
  return dueAt === undefined
    ? `If the node is gone for good: ${command}`
    : `From ${toTimestamp(dueAt)} on, brokers.replaceAfter replaces it. To do that now: ${command}`;
}
