import { randomBytes } from 'node:crypto';
import { BATCH_HEADER_BYTES, batchProblem, Field, maxTimestamp, stampCrc } from '../../../protocol/batch.ts';
import { writeInt64 } from '../../../protocol/bytes.ts';
import { hasCode, LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../../protocol/group-messages.ts';
import { RecordCursor } from '../../../protocol/record-cursor.ts';
import type { Header, KafkaRequest, KafkaResponse } from './apis.ts';
import { Code, NO_TRANSACTIONS, PRODUCE_ERRORS, translate } from './errors.ts';
import type { Peer } from './peer.ts';
import { NO_BYTES } from './schema.ts';

type Request = KafkaRequest<'produce'>;
type Batch = Request['topics'][number]['partitions'][number];

interface Answer {
  readonly partition: number;
  readonly error: number;
  readonly message?: string;
  readonly baseOffset?: number;
  readonly appendTime?: number | undefined;
  readonly startOffset?: number | undefined;
}

interface Produced {
  readonly response?: KafkaResponse<'produce'>;
  /** Whether every batch was acknowledged. */
  readonly stored: boolean;
  /** Given if time ran out first. It resolves when every write has ended. */
  readonly overdue?: Promise<unknown>;
}

const TIMED_OUT = { error: Code.REQUEST_TIMED_OUT };
const BAD_ACKS = { error: Code.INVALID_REQUIRED_ACKS };
const ACKS: Partial<Record<number, 'all' | 'leader' | 'none'>> = { [-1]: 'all', 0: 'none', 1: 'leader' };
const MAX_MESSAGE_LENGTH = 1000;
const MAX_REMEMBERED = 10_000;
/** For a client that gives no timeout, or one too short to mean what it says. */
const LEAST_TIMEOUT_MS = 1000;

/** One connection's writes. */
export class Producer {
  readonly #peer: Peer;
  /** Partitions whose last batch from this connection was refused, and will be sent again. */
  readonly #retrying = new Set<string>();

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  /** Every batch has reached the service when this returns. With acks=0, it gives no response, or rejects. */
  produce(request: Request, { version }: Header): Promise<Produced> {
    const acks = ACKS[request.acks];
    const refusal = refusalOf(request, version) ?? (acks ? undefined : BAD_ACKS);
    const writes: Promise<void>[] = [];
    // Each answer says that time ran out, until its write has a better one.
    const topics = request.topics.map(({ name, partitions }) => {
      const answers = partitions.map(({ partition }): Answer => ({ partition, ...(refusal ?? TIMED_OUT) }));
      if (!refusal) {
        partitions.forEach((batch, index) => {
          writes.push(this.#write(name, batch, acks!, version).then((answer) => void (answers[index] = answer)));
        });
      }
      return { name, partitions: answers };
    });
    const written = writes.length === 1 ? writes[0]! : Promise.all(writes);
    if (acks === 'none') return written.then(() => requireStored(topics));
    const response = { topics };
    if (acks !== 'all') return written.then(() => ({ response, stored: !firstFailure(topics) }));
    return new Promise((resolve) => {
      const waitMs = Math.max(request.timeoutMs, LEAST_TIMEOUT_MS);
      const timer = setTimeout(resolve, waitMs, { response, stored: false, overdue: written });
      void written.then(() => {
        clearTimeout(timer);
        resolve({ response, stored: !firstFailure(topics) });
      });
    });
  }

  async #write(topic: string, batch: Batch, acks: 'all' | 'leader' | 'none', version: number): Promise<Answer> {
    const { partition, records } = batch;
    try {
      if (records) fillInMaxTimestamp(records);
      const { reply } = await this.#peer.call('produce', { topic, partition, acks }, records ?? NO_BYTES);
      if (this.#retrying.size > 0) this.#retrying.delete(`${partition}/${topic}`);
      return { partition, error: Code.NONE, baseOffset: reply.baseOffset, appendTime: reply.appendTime };
    } catch (cause) {
      const key = `${partition}/${topic}`;
      const message = messageOf(cause).slice(0, MAX_MESSAGE_LENGTH);
      const error = translate(cause, PRODUCE_ERRORS);
      if (hasCode(cause, 'UNKNOWN_PRODUCER')) {
        // Its first batch is still to come. UNKNOWN_PRODUCER_ID would make it renumber batches that it only has to repeat.
        if (this.#retrying.has(key)) return { partition, error: Code.OUT_OF_ORDER_SEQUENCE_NUMBER, message };
        // Without a start offset, the Java client would repeat the batch until its time is up.
        const leader = await this.#peer.ask('leaderEpoch', { topic, partition }).catch(() => undefined);
        return { partition, error, message, startOffset: leader?.startOffset };
      }
      if (cause instanceof LogtopicError && cause.retriable && this.#retrying.size < MAX_REMEMBERED) {
        this.#retrying.add(key);
      }
      if (topic === COORDINATOR_TOPIC) return { partition, error: Code.INVALID_TOPIC_EXCEPTION, message };
      const tooNew = error === Code.KAFKA_STORAGE_ERROR && version < 4;
      return { partition, error: tooNew ? Code.NOT_LEADER_OR_FOLLOWER : error, message };
    }
  }
}

function firstFailure(topics: readonly { partitions: Answer[] }[]): Answer | undefined {
  for (const { partitions } of topics) for (const answer of partitions) if (answer.error !== Code.NONE) return answer;
  return undefined;
}

/** The end of its connection is the only sign that a producer with acks=0 gets, and makes it ask for metadata. */
function requireStored(topics: readonly { partitions: Answer[] }[]): Produced {
  const failed = firstFailure(topics);
  if (failed) throw new LogtopicError('CLOSED', `A write with acks=0 was refused. ${failed.message}`);
  return { stored: true };
}

/** Some clients leave this field of the header unset, and Kafka fills it in. The log then checks the batch as ever. */
function fillInMaxTimestamp(bytes: Uint8Array): void {
  if (bytes.length < BATCH_HEADER_BYTES || maxTimestamp(bytes) !== -1 || batchProblem(bytes) !== undefined) return;
  let largest = -1;
  for (const cursor = new RecordCursor().open(bytes, 0, true); cursor.next();) {
    largest = Math.max(largest, cursor.timestamp);
  }
  writeInt64(bytes, Field.maxTimestamp, largest);
  stampCrc(bytes);
}

function refusalOf({ transactionalId }: Request, version: number): { error: number; message: string } | undefined {
  if (transactionalId !== null) return NO_TRANSACTIONS;
  if (version >= 3) return undefined;
  const message = 'Message formats 0 and 1 are not stored. Use a client for Kafka 0.11 or later.';
  return { error: Code.UNSUPPORTED_FOR_MESSAGE_FORMAT, message };
}

/** An id is 63 random bits, so no broker has to count them. */
export function initProducerId({ transactionalId }: KafkaRequest<'initProducerId'>): KafkaResponse<'initProducerId'> {
  if (transactionalId !== null) return { error: NO_TRANSACTIONS.error };
  const id = randomBytes(8);
  id[0]! &= 0x7f;
  return { producerId: id.toString('hex'), producerEpoch: 0 };
}
