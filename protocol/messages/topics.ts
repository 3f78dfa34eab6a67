import { LogtopicError, toLogtopicError } from '../errors.ts';
import type { ErrorCode } from '../errors.ts';
import { MAX_WAIT_MS } from './client.ts';
import { empty, MAX_TOPICS, offset, partition, topic, topicId } from './fields.ts';
import { boolean, integer, list, nullable, object, oneOf, optional, text } from './shape.ts';
import type { Infer } from './shape.ts';

/** Changes that a broker holds for the operator at one time. */
export const MAX_HELD_CHANGES = 256;

/** The broker judges the range, so that it can name the field. */
const count = optional(integer(-(2 ** 31), 2 ** 31 - 1));
/** `name` is a path in a LogTopic's spec, such as `retention.time`. Null goes back to the default. */
const settings = optional(list(object({ name: text(100), value: nullable(text(100)) }), 100));
/** With `validateOnly`, nothing is changed. After a TIMEOUT, the change may still be made. */
const manner = { validateOnly: optional(boolean), waitMs: integer(0, MAX_WAIT_MS) };
/** Made up at random by the caller, so that a repeat is answered as the first request was. */
const creation = text(64);

const change = object({
  action: oneOf('create', 'alter', 'delete'),
  topic,
  topicId: optional(topicId),
  creation: optional(creation),
  partitions: count,
  replicas: count,
  settings,
  replace: optional(boolean),
});

const listed = object({
  topic,
  /** Absent after `validateOnly`. */
  topicId: optional(topicId),
  partitions: integer(),
  replicas: integer(),
  /** Whether programs may change it. Otherwise only its LogTopic can. */
  created: boolean,
  /** Those in force. One that is not `stated` has its default. */
  settings: list(object({ name: text(100), value: text(100), stated: boolean }), 100),
});

const refusal = object({ code: text(100), message: text(5_000), field: optional(text(100)) });

export type TopicChange = Infer<typeof change>;
export type ListedTopic = Infer<typeof listed>;
export type ChangeRefusal = Infer<typeof refusal>;

export function toRefusal(cause: unknown): ChangeRefusal {
  const { code, message, details } = toLogtopicError(cause);
  return {
    code,
    message: message.slice(0, 5_000),
    field: typeof details.field === 'string' ? details.field : undefined,
  };
}

export function fromRefusal({ code, message, field }: ChangeRefusal): LogtopicError {
  return new LogtopicError(code as ErrorCode, message, { details: field === undefined ? {} : { field } });
}

/** Creating and changing topics. Any broker answers, unless it says otherwise, and any request may be repeated. */
export const topicMessages = {
  /** Without `topics`, all that the caller may see. */
  listTopics: {
    request: object({ topics: optional(list(topic, MAX_TOPICS)) }),
    reply: object({ topics: list(listed, MAX_TOPICS) }),
  },

  /** The LogTopic's spec as JSON, unless an earlier release made its partitions. Only an admin gets what is `withheld`. */
  declaredTopic: {
    request: object({ topic }),
    reply: object({ logTopic: text(253), declared: optional(text(2 ** 22)), withheld: optional(list(text(64), 10)) }),
  },

  /** Answered once every partition takes writes, and every broker that is up knows the topic. */
  createTopic: {
    request: object({ topic, creation, partitions: count, replicas: count, settings, ...manner }),
    reply: listed,
  },

  /** With `replace`, the settings that are not named go back to their defaults. */
  alterTopic: {
    request: object({ topic, topicId, partitions: count, settings, replace: optional(boolean), ...manner }),
    reply: listed,
  },

  /** The records go too. */
  deleteTopic: { request: object({ topic, topicId, ...manner }), reply: empty },

  /**
   * The leader answers, once every in-sync replica has stored that the partition starts at `offset` or later. Without
   * one, all that is committed goes.
   */
  trim: {
    request: object({ topic, topicId: optional(topicId), partition, offset: optional(offset), waitMs: manner.waitMs }),
    reply: object({ startOffset: offset }),
  },

  /** Compacts this broker's replicas of the topic now, as far as its least lag allows, and waits up to `waitMs`. */
  compact: {
    request: object({ topic, topicId, waitMs: manner.waitMs }),
    reply: object({ replicas: list(object({ partition, done: boolean }), 100_000) }),
  },

  /** From the operator: waits for changes that this broker holds, and has not given out on this connection. */
  heldChanges: {
    request: object({ waitMs: manner.waitMs }),
    reply: object({ changes: list(object({ id: text(64), change }), MAX_HELD_CHANGES) }),
  },

  /** From the operator: it has made a change, or refuses it. */
  settleChange: { request: object({ id: text(64), refusal: optional(refusal) }), reply: empty },
} as const;
