import { hex, integer, object, text } from './shape.ts';

export const MAX_PARTITIONS = 10_000;
export const MAX_BROKERS = 1_000;
export const MAX_TOPICS = 10_000;

/** The id tells a topic from an earlier one of the same name. */
export interface TopicPartition {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
}

/** Shapes that several messages share. */
export const topic = text(249);
export const topicId = text(64);
export const partition = integer(0, MAX_PARTITIONS - 1);
export const broker = integer(0, MAX_BROKERS - 1);
export const epoch = integer(0, 2 ** 31 - 1);
export const offset = integer();
export const empty = object({});
export const MAX_TRANSACTIONAL_ID_LENGTH = 500;
export const transactionalId = text(MAX_TRANSACTIONAL_ID_LENGTH);
export const producerId = hex(16);
export const producerEpoch = integer(0, 0x7fff);
