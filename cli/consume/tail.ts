import { detach } from '../../client/consumer/consumed-batch.ts';
import type { Client, ConsumedRecord, ConsumeOptions } from '../../client/index.ts';
import { LogtopicError } from '../../protocol/errors.ts';

export interface Tail {
  /** Oldest first. */
  readonly records: readonly ConsumedRecord[];
  /** By partition, where to go on. */
  readonly offsets: Record<number, number>;
  readonly topicId: string;
}

/** The topic's last `count` records that are wanted. Each partition keeps its order, and time orders them together. */
export async function lastRecords(
  client: Client,
  options: ConsumeOptions,
  count: number,
  wanted: (record: ConsumedRecord) => boolean,
): Promise<Tail> {
  const { topic, partitions: chosen, signal } = options;
  const { topicId, partitions } = await client.describe(topic, { signal });
  const offsets: Record<number, number> = {};
  let records: ConsumedRecord[] = [];
  for (const { partition, startOffset, endOffset, problem } of partitions) {
    if (chosen && !chosen.includes(partition)) continue;
    if (startOffset === null || endOffset === null) {
      throw new LogtopicError('LEADER_NOT_READY', `The end of ${topic}-${partition} is not known. ${problem ?? ''}`);
    }
    offsets[partition] = endOffset;
    let found: ConsumedRecord[] = [];
    // Compaction and filters leave fewer records than offsets, so it looks ever further back.
    for (let to = endOffset, span = count; to > startOffset && found.length < count; span *= 4) {
      const from = Math.max(startOffset, to - span);
      const range = { ...options, topicId, partitions: [partition], from, untilEnd: true, skipExpired: true };
      let earlier: ConsumedRecord[] = [];
      for await (const batch of client.consume(range)) {
        const matches = batch.records.filter((record) => record.offset < to && wanted(record));
        earlier = [...earlier, ...matches.slice(-count).map(detach)].slice(-count);
        if (batch.nextOffset >= to) break;
      }
      found = [...earlier, ...found].slice(-count);
      to = from;
    }
    records = newest(records, found, count);
  }
  return { records, offsets, topicId };
}

function newest(a: ConsumedRecord[], b: ConsumedRecord[], count: number): ConsumedRecord[] {
  const merged: ConsumedRecord[] = [];
  while (merged.length < count && a.length + b.length > 0) {
    const later = (a.at(-1)?.timestamp ?? -Infinity) > (b.at(-1)?.timestamp ?? -Infinity) ? a : b;
    merged.push(later.pop()!);
  }
  return merged.reverse();
}
