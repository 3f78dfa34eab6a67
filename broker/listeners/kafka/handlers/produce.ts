import { LogtopicError } from '../../../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../../../protocol/messages/group.ts';
import { produceAll } from '../../../service/produce.ts';
import type { Write } from '../../../service/produce.ts';
import type { Header, KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, explain, PRODUCE_ERRORS } from '../codec/errors.ts';
import type { Peer } from '../peer.ts';
import { NO_BYTES } from '../codec/schema.ts';

type Request = KafkaRequest<'produce'>;
type Batch = Request['topics'][number]['partitions'][number];
type Acks = Write['request']['acks'];

interface Answer {
  readonly partition: number;
  error: number;
  message?: string;
  baseOffset?: number;
  appendTime?: number | undefined;
  startOffset?: number | undefined;
}

interface Produced {
  readonly response?: KafkaResponse<'produce'>;
  /** Whether every batch was acknowledged. */
  readonly stored: boolean;
  /** Given if time ran out first. It resolves when every write has ended. */
  readonly overdue?: Promise<unknown> | undefined;
}

const TIMED_OUT = { error: Code.REQUEST_TIMED_OUT };
const BAD_ACKS = { error: Code.INVALID_REQUIRED_ACKS };
const OLD_FORMAT = {
  error: Code.UNSUPPORTED_FOR_MESSAGE_FORMAT,
  message: 'Message formats 0 and 1 are not stored. Use a client for Kafka 0.11 or later.',
};
/** From this version on, a transaction's first batch adds its partition. */
const ADDS_PARTITION = 12;
/** Earlier producers take a batch outside their transaction for fatal. */
const ABORTABLE_SINCE = 11;
const ACKS: Partial<Record<number, Acks>> = { [-1]: 'all', 0: 'none', 1: 'leader' };
/** For a client that gives no timeout, or one too short to mean what it says. */
const LEAST_TIMEOUT_MS = 1000;

/** Every batch has reached the service when this returns. With acks=0, it gives no response, or rejects. */
export async function produce(request: Request, { version }: Header, peer: Peer): Promise<Produced> {
  const acks = ACKS[request.acks];
  const refusal = version < 3 ? OLD_FORMAT : acks ? undefined : BAD_ACKS;
  const transaction = request.transactionalId
    ? { transactionalId: request.transactionalId, verifyOnly: version < ADDS_PARTITION }
    : undefined;
  const writes: Write[] = [];
  const topics = request.topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map((batch) => {
      // Each answer says that time ran out, until its write has a better one.
      const answer: Answer = { partition: batch.partition, ...(refusal ?? TIMED_OUT) };
      if (!refusal) writes.push(writeOf(peer, { topic: name, acks: acks!, version, transaction }, batch, answer));
      return answer;
    }),
  }));
  const timeoutMs = acks === 'all' ? Math.max(request.timeoutMs, LEAST_TIMEOUT_MS) : undefined;
  const late = await produceAll(peer.session, writes, peer.writes, timeoutMs);
  const failed = firstFailure(topics);
  if (acks !== 'none') return { response: { topics }, stored: !late && !failed, overdue: late?.overdue };
  // The end of its connection is the only sign that a producer with acks=0 gets, and makes it ask for metadata.
  if (failed) throw new LogtopicError('CLOSED', `A write with acks=0 was refused. ${failed.message}`);
  return { stored: true };
}

interface Manner {
  readonly topic: string;
  readonly acks: Acks;
  readonly version: number;
  readonly transaction: Pick<Write['request'], 'transactionalId' | 'verifyOnly'> | undefined;
}

function writeOf(peer: Peer, { topic, acks, version, transaction }: Manner, { records }: Batch, answer: Answer): Write {
  const { partition } = answer;
  const open = records ? peer.batches.open(topic, partition, records) : undefined;
  return {
    request: { topic, partition, acks, resume: open?.resume, ...transaction },
    batch: records ?? NO_BYTES,
    stored: ({ baseOffset, appendTime }) => {
      if (open) peer.batches.stored(open);
      answer.error = Code.NONE;
      answer.baseOffset = baseOffset;
      answer.appendTime = appendTime;
    },
    async refused(cause) {
      const refusal: Omit<Answer, 'partition'> = explain(cause, PRODUCE_ERRORS);
      const unknown = refusal.error === Code.UNKNOWN_PRODUCER_ID;
      const earlier = open && peer.batches.refused(open, unknown || cause.retriable);
      if (unknown) {
        // A client repeats its oldest batch first. So if this one comes again, none is before it, and it may go on.
        if (!earlier) refusal.error = Code.NOT_LEADER_OR_FOLLOWER;
        // The earlier batch will come again. UNKNOWN_PRODUCER_ID would make it renumber what it only has to repeat.
        else if (earlier.retriable) refusal.error = Code.OUT_OF_ORDER_SEQUENCE_NUMBER;
        // Without a start offset, the Java client would repeat the batch until its time is up.
        else refusal.startOffset = (await peer.ask('leaderEpoch', { topic, partition }).catch(() => {}))?.startOffset;
      } else if (cause.code === 'INVALID_TRANSACTION_STATE' && transaction && version >= ABORTABLE_SINCE)
        refusal.error = Code.TRANSACTION_ABORTABLE;
      else if (topic === COORDINATOR_TOPIC) refusal.error = Code.INVALID_TOPIC_EXCEPTION;
      else if (refusal.error === Code.KAFKA_STORAGE_ERROR && version < 4) refusal.error = Code.NOT_LEADER_OR_FOLLOWER;
      Object.assign(answer, refusal);
    },
  };
}

function firstFailure(topics: readonly { partitions: Answer[] }[]): Answer | undefined {
  for (const { partitions } of topics) for (const answer of partitions) if (answer.error !== Code.NONE) return answer;
  return undefined;
}
