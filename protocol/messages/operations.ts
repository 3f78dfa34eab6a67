import { kafkaListenerMessages } from './kafka.ts';
import { groupMessages } from './group.ts';
import { clientMessages } from './client.ts';
import { peerMessages } from './peer.ts';
import { topicMessages } from './topics.ts';
import type { Infer } from './shape.ts';
import { transactionMessages } from './transactions.ts';

export const operations = {
  ...clientMessages,
  ...groupMessages,
  ...topicMessages,
  ...transactionMessages,
  ...peerMessages,
  ...kafkaListenerMessages,
} as const;

export type Operation = keyof typeof operations;
export type Request<O extends Operation> = Infer<(typeof operations)[O]['request']>;
export type Reply<O extends Operation> = Infer<(typeof operations)[O]['reply']>;

/** Whether `/v1/wire` serves it. */
export function isOperation(name: unknown): name is Operation {
  return typeof name === 'string' && Object.hasOwn(operations, name) && !Object.hasOwn(kafkaListenerMessages, name);
}
