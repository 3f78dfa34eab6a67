import { randomInt } from 'node:crypto';
import { MAX_PARTITIONS, topic as topicName } from '../../../../protocol/messages/fields.ts';
import { matches } from '../../../../protocol/messages/shape.ts';
import { FetchCursor, Polls } from '../../../service/fetch/cursor.ts';
import type { Session } from '../../../service/session.ts';
import type { KafkaRequest } from '../codec/apis.ts';
import { Code } from '../codec/errors.ts';

/** For one connection. */
const MAX_FETCH_PARTITIONS = 16_384;

const LAST_EPOCH = 0x7fffffff;

export class SessionPartition extends FetchCursor {
  /** What the last reply said, for a session's replies leave out what has not changed. */
  told: { highWatermark: number; lastStableOffset: number; startOffset: number } | undefined;

  /** As the request names the topic: by name or by id. */
  get label(): string {
    return this.request.topicId ?? this.request.topic;
  }

  /** False while no topic is known by its id. */
  get named(): boolean {
    return this.request.topicId === undefined || this.request.topic !== '';
  }

  /** The error for what Kafka's protocol can say, but the service cannot be asked. */
  get refusal(): number {
    const { partition, offset } = this.request;
    if (!this.named) return Code.UNKNOWN_TOPIC_ID;
    if (offset < 0 || !Number.isSafeInteger(offset)) return Code.OFFSET_OUT_OF_RANGE;
    return partition >= 0 && partition < MAX_PARTITIONS ? Code.NONE : Code.UNKNOWN_TOPIC_OR_PARTITION;
  }
}

/**
 * The partitions that one connection reads. With a fetch session, requests and replies name only those that have
 * changed. The session ends with the connection; a client that comes back with its id starts a new one.
 */
export class FetchSession {
  /** 0 for none. */
  id = 0;
  readonly #session: Session;
  /** In the order in which they get their share of a reply. */
  #partitions = new Map<string, SessionPartition>();
  readonly #polls = new Polls();
  #nextEpoch = 0;
  #byId = false;

  constructor(session: Session) {
    this.#session = session;
  }

  get partitions(): SessionPartition[] {
    return [...this.#partitions.values()];
  }

  /** Gives the error for the whole request, if any. */
  update(request: KafkaRequest<'fetch'>, byId: boolean): number {
    // Each partition's key holds a copy of the name, so a small request could otherwise take a gigabyte.
    if (![...request.topics, ...request.forgotten].every(({ name }) => matches(topicName, name)))
      return Code.INVALID_REQUEST;
    const incremental = request.sessionEpoch > 0;
    if (incremental) {
      if (this.id === 0 || request.sessionId !== this.id) return Code.FETCH_SESSION_ID_NOT_FOUND;
      if (request.sessionEpoch !== this.#nextEpoch) return Code.INVALID_FETCH_SESSION_EPOCH;
      if (byId !== this.#byId) return Code.FETCH_SESSION_TOPIC_ID_ERROR;
    } else {
      if (byId !== this.#byId) this.clear();
      this.id = request.sessionEpoch === 0 ? randomInt(1, LAST_EPOCH) : 0;
    }
    this.#byId = byId;
    this.#nextEpoch = (request.sessionEpoch % LAST_EPOCH) + 1;

    const before = this.#partitions;
    const kept = (this.#partitions = incremental ? before : new Map<string, SessionPartition>());
    for (const { name, topicId, partitions } of request.topics) {
      const label = byId ? topicId : name;
      for (const { partition, offset, maxBytes, currentEpoch } of partitions) {
        const key = keyOf(label, partition);
        const cursor = before.get(key) ?? this.#open(label, partition);
        kept.set(key, cursor);
        // Kafka's first batch comes whatever the limit is, and the service takes 0 to mean no records.
        cursor.seek(offset, Math.max(1, maxBytes), currentEpoch < 0 ? undefined : currentEpoch);
      }
    }
    for (const { name, topicId, partitions } of incremental ? request.forgotten : []) {
      for (const key of partitions.map((partition) => keyOf(byId ? topicId : name, partition))) {
        kept.get(key)?.close();
        kept.delete(key);
      }
    }
    if (!incremental) for (const [key, cursor] of before) if (!kept.has(key)) cursor.close();
    if (kept.size <= MAX_FETCH_PARTITIONS) return Code.NONE;
    this.clear();
    return Code.INVALID_REQUEST;
  }

  /** One that has had records goes to the back, so that none starves when replies are full. */
  served(cursor: SessionPartition): void {
    const key = keyOf(cursor.label, cursor.request.partition);
    if (this.#partitions.delete(key)) this.#partitions.set(key, cursor);
  }

  clear(): void {
    for (const cursor of this.#partitions.values()) cursor.close();
    this.#partitions = new Map();
    this.id = 0;
  }

  #open(label: string, partition: number): SessionPartition {
    const [topic, topicId] = this.#byId ? ['', label] : [label, undefined];
    return new SessionPartition(
      this.#session,
      { topic, topicId, partition, offset: 0, maxBytes: 0, waitMs: 0 },
      this.#polls,
    );
  }
}

function keyOf(label: string, partition: number): string {
  return `${partition}/${label}`;
}
