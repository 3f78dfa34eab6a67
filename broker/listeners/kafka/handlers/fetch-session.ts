import { randomInt } from 'node:crypto';
import { topic } from '../../../../protocol/messages/fields.ts';
import { matches } from '../../../../protocol/messages/shape.ts';
import type { KafkaRequest } from '../codec/apis.ts';
import { Code } from '../codec/errors.ts';
import { FetchPartition } from './fetch-partition.ts';

/** For one connection. It bounds the long polls that are kept open for it. */
export const MAX_FETCH_PARTITIONS = 16_384;

const LAST_EPOCH = 0x7fffffff;

/**
 * The partitions that one connection reads. With a fetch session, requests and replies name only those that have
 * changed. The session ends with the connection; a client that comes back with its id starts a new one.
 */
export class FetchSession {
  /** 0 for none. */
  id = 0;
  /** In the order in which they get their share of a reply. */
  #places = new Map<string, FetchPartition>();
  #nextEpoch = 0;
  #byId = false;

  get places(): FetchPartition[] {
    return [...this.#places.values()];
  }

  /** Gives the error for the whole request, if any. */
  update(request: KafkaRequest<'fetch'>, byId: boolean): number {
    // Each partition's key holds a copy of the name, so a small request could otherwise take a gigabyte.
    if (![...request.topics, ...request.forgotten].every(({ name }) => matches(topic, name)))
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

    const before = this.#places;
    const places = (this.#places = incremental ? before : new Map<string, FetchPartition>());
    for (const { name, topicId, partitions } of request.topics) {
      const label = byId ? topicId : name;
      for (const asked of partitions) {
        const key = keyOf(label, asked.partition);
        const place = before.get(key) ?? new FetchPartition(label, asked.partition, byId);
        places.set(key, place);
        place.aim(asked);
      }
    }
    if (!incremental) for (const [key, place] of before) if (!places.has(key)) place.unwatch();
    for (const { name, topicId, partitions } of incremental ? request.forgotten : []) {
      for (const key of partitions.map((partition) => keyOf(byId ? topicId : name, partition))) {
        places.get(key)?.unwatch();
        places.delete(key);
      }
    }
    if (places.size <= MAX_FETCH_PARTITIONS) return Code.NONE;
    this.clear();
    return Code.INVALID_REQUEST;
  }

  /** One that has had records goes to the back, so that none starves when replies are full. */
  served(place: FetchPartition): void {
    const key = keyOf(place.label, place.partition);
    if (this.#places.delete(key)) this.#places.set(key, place);
  }

  clear(): void {
    for (const place of this.#places.values()) place.unwatch();
    this.#places = new Map();
    this.id = 0;
  }
}

function keyOf(label: string, partition: number): string {
  return `${partition}/${label}`;
}
