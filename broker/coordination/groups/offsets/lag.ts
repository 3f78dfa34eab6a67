import type { PartitionSettings } from '../../../../crds/partition.ts';
import { within } from '../../../../util/clock.ts';
import { forEachLimited } from '../../../../util/for-each-limited.ts';
import type { GroupLagRow } from '../../../../protocol/messages/group.ts';
import type { PartitionOffsets } from '../../../partition/leadership.ts';
import type { GroupContext } from '../context.ts';

/** A scrape must not hang on a dead leader. What is not measured by then is reported as unknown. */
const DEADLINE_MS = 2_000;
/** Requests to partition leaders that one operation may have open at a time. */
export const LOOKUPS_AT_ONCE = 32;

export type GroupOffset = Pick<GroupLagRow, 'topic' | 'topicId' | 'partition' | 'offset'>;
export type Lag = Omit<GroupLagRow, keyof GroupOffset | 'group'>;

type RecordAge = NonNullable<PartitionOffsets['age']>;

const UNKNOWN: Lag = {
  endOffset: null,
  lagRecords: null,
  lagSeconds: null,
  secondsUntilOvertaken: null,
  expiredRecords: null,
};

export interface Observation extends Pick<
  PartitionOffsets,
  'startOffset' | 'endOffset' | 'highWatermark' | 'sizeBytes'
> {
  readonly offset: number;
  /** Of the first record at or after `offset`: `none` if there is no such record, and absent if it is not known. */
  readonly age: RecordAge | 'none' | undefined;
  readonly settings: Pick<PartitionSettings, 'cleanup' | 'retentionMs' | 'retentionBytes'>;
}

export function computeLag(seen: Observation): Lag {
  const { startOffset, endOffset, highWatermark = endOffset, offset } = seen;
  if (offset > highWatermark)
    return { ...UNKNOWN, endOffset, expiredRecords: 0, offsetsPastEnd: offset - highWatermark };
  // What is left may be only markers and aborted records, which Kafka's consumers do not commit.
  const lagRecords = seen.age === 'none' ? 0 : endOffset - Math.max(offset, startOffset);
  const expiredRecords = Math.max(0, startOffset - offset);
  const age = seen.age === 'none' ? { waitedMs: 0, aheadMs: 0 } : seen.age;
  const leftMs = expiredRecords > 0 ? 0 : age ? timeLeftMs(seen, lagRecords, age) : Infinity;
  const secondsUntilOvertaken = leftMs === Infinity ? null : Math.round(Math.max(0, leftMs)) / 1000;
  const lagSeconds = age ? age.waitedMs / 1000 : null;
  return { endOffset, lagRecords, lagSeconds, secondsUntilOvertaken, expiredRecords, offsetsPastEnd: 0 };
}

function timeLeftMs(seen: Observation, lag: number, { waitedMs, aheadMs }: RecordAge): number {
  const { settings, startOffset, endOffset, sizeBytes } = seen;
  const { cleanup, retentionMs = Infinity, retentionBytes } = settings;
  if (cleanup === 'compact') return Infinity;
  const byTime = retentionMs + aheadMs - waitedMs;
  if (retentionBytes === undefined || !sizeBytes || lag === 0 || waitedMs === 0) return byTime;
  // The unread bytes arrived within `waitedMs`. At that rate, when do they fill all that is kept?
  const unreadBytes = (sizeBytes * lag) / (endOffset - startOffset);
  return Math.min(byTime, (waitedMs * (retentionBytes - unreadBytes)) / unreadBytes);
}

/** Adds the lag to each row. It never rejects, and asks about a partition once however many groups read it. */
export async function measureLag<T extends GroupOffset>(
  { partitions, system }: GroupContext,
  rows: readonly T[],
): Promise<(T & Lag)[]> {
  const ends = new Map<string, Promise<PartitionOffsets>>();
  const lags: Lag[] = [];
  let wanted = true;

  const measure = async ({ topic, topicId, partition, offset }: GroupOffset, index: number): Promise<void> => {
    const spec = partitions.topic(topic)?.[partition]?.spec;
    if (!wanted || spec?.topicId !== topicId) return;
    const key = `${partition}/${topic}`;
    if (!ends.has(key)) ends.set(key, partitions.offsets({ topic, partition }));
    const offsets = await ends.get(key)!;
    lags[index] = { ...UNKNOWN, endOffset: offsets.endOffset };
    if (offset === null) return;
    const first = Math.max(offset, offsets.startOffset);
    const seen = { ...offsets, offset, settings: spec.settings };
    // The counts hold even if the record cannot be read, as when it is damaged.
    lags[index] = computeLag({ ...seen, age: first < offsets.endOffset ? undefined : 'none' });
    if (first >= offsets.endOffset) return;
    const { found, age } = await partitions.offsets({ topic, partition, offset: first });
    lags[index] = computeLag({ ...seen, age: found ? age : 'none' });
  };

  const work = (row: T, index: number): Promise<void> => measure(row, index).catch(() => undefined);
  await within(system.clock, DEADLINE_MS, forEachLimited(rows, work, LOOKUPS_AT_ONCE));
  wanted = false;
  return rows.map((row, index) => ({ ...row, ...(lags[index] ?? UNKNOWN) }));
}
