import { payloadProblem, splitPayload } from '../../../client/consumer/consumed-batch.ts';
import type { Span } from '../../../client/consumer/consumed-batch.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import { codecOf, recordBytes } from '../../../protocol/records/batch.ts';
import { decompressUpTo, MAX_INFLATED_BYTES } from '../../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { InnerClient } from './inner-clients.ts';

/** There may be thousands of readers, and the log is next door, so each reads little at a time. */
const FETCH_BYTES = 256 * 1024;
/** Finding out a batch's size by inflating it holds up the event loop, so it stops here. */
const MEASURED_BYTES = 8 * 1024 * 1024;

const TRY_LATER = new LogtopicError('LEADER_NOT_READY', 'The leader gave no records.');

export interface Wanted {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
  readonly from: number;
  readonly to: number;
  /** The last reply failed its checks. */
  readonly verify?: boolean | undefined;
}

export interface Fetched {
  readonly spans: readonly Span[];
  readonly nextOffset: number;
  /** The memory that the spans share. */
  readonly bytes: number;
}

/** The most that one fetch brings, since a batch comes whole. */
export function mostFetched({ maxBatchBytes }: Pick<TopicView, 'maxBatchBytes'>): number {
  return Math.max(FETCH_BYTES, maxBatchBytes);
}

/** One attempt, which never waits for records or for a new leader: its caller holds memory that others need. */
export async function fetchOnce(client: InnerClient, wanted: Wanted): Promise<Fetched> {
  const { topic, partition, from: offset, to, verify } = wanted;
  const attempt = new AbortController();
  const { reply, payload } = await client.cluster.callLeader(
    await client.viewOf(wanted),
    partition,
    'fetch',
    (target) => ({ ...target, offset, maxBytes: FETCH_BYTES, waitMs: 0, verify }),
    { signal: attempt.signal, onFailure: () => attempt.abort(TRY_LATER) },
  );
  const { highWatermark, sparse = false } = reply;
  const problem = payloadProblem(payload, { offset, aligned: false, sparse, highWatermark });
  if (problem !== undefined) {
    const message = `What is read of ${topic}-${partition} keeps failing its checks: ${problem}. Run: logtopic verify DIR`;
    throw new LogtopicError('CORRUPT_BATCH', message, { details: { topic, partition, offset } });
  }
  const { spans, nextOffset } = splitPayload(payload, offset, to);
  if (nextOffset === offset) throw TRY_LATER;
  return { spans, nextOffset, bytes: payload.length };
}

/** The memory that inflating a span takes, at most. It is 0 for one that is not compressed. */
export function inflatedSize({ bytes }: Span): number {
  const codec = codecOf(bytes);
  if (codec === 'none') return 0;
  return decompressUpTo(codec, recordBytes(bytes, 0), MEASURED_BYTES, true)?.length ?? MAX_INFLATED_BYTES;
}
