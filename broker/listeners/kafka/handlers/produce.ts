import { randomBytes } from 'node:crypto';
import { hasCode, LogtopicError, messageOf } from '../../../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../../../protocol/messages/group.ts';
import type { Header, KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, NO_TRANSACTIONS, PRODUCE_ERRORS, translate } from '../codec/errors.ts';
import type { OpenBatches } from './open-batches.ts';
import type { Peer } from '../peer.ts';
import { NO_BYTES } from '../codec/schema.ts';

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
/** For a client that gives no timeout, or one too short to mean what it says. */
const LEAST_TIMEOUT_MS = 1000;

/** One connection's writes. */
export class Producer {
  readonly #peer: Peer;
  readonly #batches: OpenBatches;

  constructor(peer: Peer, batches: OpenBatches) {
    this.#peer = peer;
    this.#batches = batches;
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
    const open = records ? this.#batches.open(topic, partition, records) : undefined;
    try {
      const request = { topic, partition, acks, resume: open?.resume };
      const { reply } = await this.#peer.call('produce', request, records ?? NO_BYTES);
      if (open) this.#batches.stored(open);
      return { partition, error: Code.NONE, baseOffset: reply.baseOffset, appendTime: reply.appendTime };
    } catch (cause) {
      const message = messageOf(cause).slice(0, MAX_MESSAGE_LENGTH);
      const error = translate(cause, PRODUCE_ERRORS);
      const unknown = hasCode(cause, 'UNKNOWN_PRODUCER');
      const earlier =
        open && this.#batches.refused(open, unknown || (cause instanceof LogtopicError && cause.retriable));
      if (unknown) {
        // A client repeats its oldest batch first. So if this one comes again, none is before it, and it may go on.
        if (!earlier) return { partition, error: Code.NOT_LEADER_OR_FOLLOWER, message };
        // The earlier batch will come again. UNKNOWN_PRODUCER_ID would make it renumber what it only has to repeat.
        if (earlier.retriable) return { partition, error: Code.OUT_OF_ORDER_SEQUENCE_NUMBER, message };
        // Without a start offset, the Java client would repeat the batch until its time is up.
        const leader = await this.#peer.ask('leaderEpoch', { topic, partition }).catch(() => undefined);
        return { partition, error, message, startOffset: leader?.startOffset };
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
