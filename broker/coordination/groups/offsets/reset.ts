import type { TopicPartition } from '../../../../protocol/messages/fields.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import { MAX_GROUP_PARTITIONS } from '../../../../protocol/messages/group.ts';
import type { GroupTarget } from '../../../../protocol/messages/group.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';
import type { Cancellation, PartitionOffsets, Partitions } from '../../../partition/leadership.ts';
import { deferred } from '../../../../util/deferred.ts';
import { forEachLimited } from '../../../../util/for-each-limited.ts';
import { LOOKUPS_AT_ONCE } from './lag.ts';

export interface Move extends TopicPartition {
  readonly to: number;
  readonly clamped: boolean;
}

type Targets = Request<'groupReset'>['targets'];
type Targeted = TopicPartition & { target: GroupTarget };

export function checkTarget({ kind, value }: GroupTarget): void {
  if ((kind === 'offset' || kind === 'time') && value === undefined) {
    throw new LogtopicError('BAD_REQUEST', `Malformed message: a target of kind ${kind} needs a value.`);
  }
}

/** Finds the offset that each target means. It gives all of them or rejects, so a reset is never half planned. */
export async function planReset(partitions: Partitions, targets: Targets, cancellation: Cancellation): Promise<Move[]> {
  const throwIfCancelled = (): void => {
    if (cancellation.cancelled) throw new LogtopicError('CLOSED', 'The reset was cancelled, and nothing has changed.');
  };
  // The caller hears of a failure at once, without waiting for other leaders that may be slow.
  const failure = deferred<never>();
  const plan = async ({ target, ...at }: Targeted): Promise<Move> => {
    throwIfCancelled();
    const time = target.kind === 'time' ? target.value : undefined;
    const offsets = partitions.offsets({ topic: at.topic, partition: at.partition, time });
    offsets.catch(failure.reject);
    return { ...at, ...locate(target, await offsets) };
  };
  const moves = await Promise.race([
    failure.promise,
    forEachLimited(expand(partitions, targets), plan, LOOKUPS_AT_ONCE),
  ]);
  throwIfCancelled();
  return moves;
}

/** Where targets overlap, the later one counts. */
function expand(partitions: Partitions, targets: Targets): Targeted[] {
  const expanded = new Map<string, Targeted>();
  let named = 0;
  for (const { topic, partition: only, to: target } of targets) {
    checkTarget(target);
    const all = partitions.topic(topic);
    if (!all) {
      throw new LogtopicError('UNKNOWN_TOPIC', `There is no topic ${JSON.stringify(topic)}.`, { details: { topic } });
    }
    const chosen = only === undefined ? all : all.slice(only, only + 1);
    if (chosen.length === 0) {
      const message = `Topic ${topic} has no partition ${only}: its partitions are 0 to ${all.length - 1}.`;
      throw new LogtopicError('UNKNOWN_PARTITION', message, { details: { topic, partitions: all.length } });
    }
    named += chosen.length;
    if (named > MAX_GROUP_PARTITIONS) {
      throw new LogtopicError('TOO_LARGE', `A reset may name at most ${MAX_GROUP_PARTITIONS} partitions.`);
    }
    for (const { spec } of chosen) {
      const { topicId, partition } = spec;
      expanded.set(`${partition}/${topic}`, { topic, topicId, partition, target });
    }
  }
  return [...expanded.values()];
}

function locate(
  target: GroupTarget,
  { startOffset, endOffset, highWatermark = endOffset, found }: PartitionOffsets,
): Omit<Move, keyof TopicPartition> {
  const wanted = {
    earliest: startOffset,
    latest: endOffset,
    time: found?.offset ?? endOffset,
    offset: target.value ?? startOffset,
  }[target.kind];
  const to = Math.min(Math.max(wanted, startOffset), highWatermark);
  return { to, clamped: to !== wanted };
}
