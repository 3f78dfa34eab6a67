import type { Request } from '../../protocol/messages/operations.ts';
import type { Cluster, LeaderAddress, WaitOptions } from '../cluster/cluster.ts';
import { invalid } from '../options.ts';
import type { TopicView } from '../cluster/topic-view.ts';

/** An offset, either end, or the first record at or after a time. */
export type Position = 'earliest' | 'latest' | number | Date;

export function checkPosition(name: string, position: Position): Position {
  if (position === 'earliest' || position === 'latest') return position;
  if (typeof position === 'number' ? Number.isSafeInteger(position) && position >= 0 : isTime(position))
    return position;
  throw invalid(name, position, "'earliest', 'latest', an offset or a Date");
}

function isTime(value: Date): boolean {
  return typeof value?.getTime === 'function' && !Number.isNaN(value.getTime());
}

/** Asks the leader where a position lies. A time after the last record is the end. */
export async function locate(
  cluster: Cluster,
  view: TopicView,
  partition: number,
  position: Position,
  { startOnly, ...options }: WaitOptions & { startOnly?: boolean } = {},
): Promise<{ offset: number; startOffset: number; endOffset: number; highWatermark: number }> {
  const time = typeof position === 'object' ? Math.max(0, position.getTime()) : undefined;
  const request = (address: LeaderAddress): Request<'offsets'> => ({ ...address, time, startOnly });
  const { reply } = await cluster.callLeader(view, partition, 'offsets', request, options);
  const { startOffset, endOffset, highWatermark = endOffset, found } = reply;
  if (typeof position === 'number') return { offset: position, startOffset, endOffset, highWatermark };
  const offset =
    position === 'earliest' ? startOffset : position === 'latest' ? endOffset : (found?.offset ?? endOffset);
  return { offset, startOffset, endOffset, highWatermark };
}
