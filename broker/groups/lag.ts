import type { PartitionSettings } from '../../crds/partition.ts';
import { within } from '../../protocol/clock.ts';
import type { Clock } from '../../protocol/clock.ts';
import type { GroupLagRow } from '../../protocol/group-messages.ts';
import type { PartitionOffsets, Partitions } from '../replication/leadership.ts';
import { forEachLimited } from './pool.ts';

/** A scrape must not hang on a dead leader. What is not measured by then is reported as unknown. */
const DEADLINE_MS = 2_000;

export type Standing = Pick<GroupLagRow, 'topic' | 'topicId' | 'partition' | 'offset'>;
export type Lag = Omit<GroupLagRow, keyof Standing | 'group'>;

const UNKNOWN: Lag = {
  endOffset: null,
  lagRecords: null,
  lagSeconds: null,
  secondsUntilOvertaken: null,
  expiredRecords: null,
};

export interface Observation extends Pick<PartitionOffsets, 'startOffset' | 'endOffset' | 'sizeBytes'> {
  readonly offset: number;
  /** Of the first record at or after `offset`, if there is one. */
  readonly timestamp: number | undefined;
  readonly now: number;
  readonly settings: Pick<PartitionSettings, 'cleanup' | 'retentionMs' | 'retentionBytes'>;
}

export function computeLag(seen: Observation): Lag {
  const { startOffset, endOffset, offset, timestamp, now } = seen;
  const lagRecords = Math.max(0, endOffset - Math.max(offset, startOffset));
  const expiredRecords = Math.max(0, startOffset - offset);
  const lagMs = lagRecords === 0 || timestamp === undefined ? 0 : Math.max(0, now - timestamp);
  const leftMs = expiredRecords > 0 ? 0 : timeLeftMs(seen, lagRecords, lagMs);
  const secondsUntilOvertaken = leftMs === Infinity ? null : Math.round(Math.max(0, leftMs)) / 1000;
  return { endOffset, lagRecords, lagSeconds: lagMs / 1000, secondsUntilOvertaken, expiredRecords };
}

function timeLeftMs({ settings, startOffset, endOffset, sizeBytes }: Observation, lag: number, lagMs: number): number {
  const { cleanup, retentionMs = Infinity, retentionBytes } = settings;
  if (cleanup === 'compact') return Infinity;
  const byTime = retentionMs - lagMs;
  if (retentionBytes === undefined || !sizeBytes || lag === 0 || lagMs === 0) return byTime;
  // The unread bytes arrived within `lagMs`. At that rate, when do they fill all that is kept?
  const unreadBytes = (sizeBytes * lag) / (endOffset - startOffset);
  return Math.min(byTime, (lagMs * (retentionBytes - unreadBytes)) / unreadBytes);
}

/** Adds the lag to each row. It never rejects, and asks about a partition once however many groups read it. */
export async function measureLag<T extends Standing>(
  { partitions, clock }: { partitions: Partitions; clock: Clock },
  rows: readonly T[],
): Promise<(T & Lag)[]> {
  const ends = new Map<string, Promise<PartitionOffsets>>();
  const lags: Lag[] = [];
  let wanted = true;

  const measure = async ({ topic, topicId, partition, offset }: Standing): Promise<Lag> => {
    const spec = partitions.topic(topic)?.[partition]?.spec;
    if (spec?.topicId !== topicId) return UNKNOWN;
    const key = `${partition}/${topic}`;
    if (!ends.has(key)) ends.set(key, partitions.offsets(topic, partition));
    const offsets = await ends.get(key)!;
    if (offset === null) return { ...UNKNOWN, endOffset: offsets.endOffset };
    const first = Math.max(offset, offsets.startOffset);
    const timestamp = first < offsets.endOffset ? await partitions.timestampAt(topic, partition, first) : undefined;
    return computeLag({ ...offsets, offset, timestamp, now: clock.now(), settings: spec.settings });
  };

  const work = async (row: T, index: number): Promise<void> => {
    lags[index] = await measure(row).catch(() => UNKNOWN);
  };
  const measuring = forEachLimited(rows, work, () => wanted);
  await within(clock, DEADLINE_MS, measuring);
  wanted = false;
  return rows.map((row, index) => ({ ...row, ...(lags[index] ?? UNKNOWN) }));
}
