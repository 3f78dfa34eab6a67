import { randomBytes } from 'node:crypto';
import { hasCode } from '../../../../protocol/errors.ts';
import { kafkaListenerMessages } from '../../../../protocol/messages/kafka.ts';
import { matches } from '../../../../protocol/messages/shape.ts';
import { MAX_TRANSACTION_TIMEOUT_MS } from '../../../../protocol/messages/transactions.ts';
import { Code, TRANSACTION_ERRORS, translate } from '../codec/errors.ts';
import type { KafkaHandlers } from '../peer.ts';
import { commitOffsets } from './commits.ts';

/** From these versions on, a request follows transaction version 2. */
const [END_RAISES_EPOCH, OFFSETS_ADD_THEMSELVES] = [5, 5];

const OFFSETS_ABORTABLE = 4;
const ABORTABLE_ERRORS = { ...TRANSACTION_ERRORS, INVALID_TRANSACTION_STATE: Code.TRANSACTION_ABORTABLE };

/** What ApiVersions says, so that the clients that can get a new epoch with each transaction. */
export const FEATURES = {
  supportedFeatures: [{ name: 'transaction.version', least: 1, most: 2 }],
  featuresEpoch: 1,
  features: [{ name: 'transaction.version', least: 2, most: 2 }],
};

/** Versions before `since` do not know the code for a fenced producer. */
function errorOf(cause: unknown, version: number, since = 2): number {
  return hasCode(cause, 'PRODUCER_FENCED', 'TRANSACTION_ABORTED')
    ? fenced(version, since)
    : translate(cause, TRANSACTION_ERRORS);
}

const fenced = (version: number, since = 2): number =>
  version >= since ? Code.PRODUCER_FENCED : Code.INVALID_PRODUCER_EPOCH;

export const transactionHandlers: KafkaHandlers<
  'initProducerId' | 'addPartitionsToTxn' | 'addOffsetsToTxn' | 'txnOffsetCommit' | 'endTxn'
> = {
  async initProducerId(
    { transactionalId: id, transactionTimeoutMs: timeoutMs, producerId, producerEpoch },
    { version },
    peer,
  ) {
    if (id === null) return { producerId: randomProducerId(), producerEpoch: 0 };
    const current = producerEpoch < 0 ? undefined : { producerId, epoch: producerEpoch };
    if (id === '' || (producerId === 'f'.repeat(16)) !== (current === undefined))
      return { error: Code.INVALID_REQUEST };
    if (timeoutMs < 1 || timeoutMs > MAX_TRANSACTION_TIMEOUT_MS) return { error: Code.INVALID_TRANSACTION_TIMEOUT };
    try {
      const started = await peer.ask('transactionInit', { id, timeoutMs, current });
      return { producerId: started.producerId, producerEpoch: started.epoch };
    } catch (cause) {
      return { error: errorOf(cause, version, 4) };
    }
  },

  async addPartitionsToTxn({ topics, ...transaction }, { version }, peer) {
    const answers = topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map((partition): { topic: string; partition: number; error: number } => ({
        topic: name,
        partition,
        error: Code.NONE,
      })),
    }));
    const partitions = answers.flatMap((answer) => answer.partitions);
    /** All are added or none, and the others say only that. */
    const refuse = (error: number, blamed: (answer: (typeof partitions)[number], index: number) => boolean): void =>
      partitions.forEach(
        (answer, index) => (answer.error = blamed(answer, index) ? error : Code.OPERATION_NOT_ATTEMPTED),
      );
    const isImpossible = (answer: object): boolean => !matches(kafkaListenerMessages.leaderEpoch.request, answer);
    try {
      const impossible = partitions.flatMap((answer, index) => (isImpossible(answer) ? index : []));
      const unknown = new Set(
        impossible.length > 0 ? impossible : (await peer.ask('transactionAdd', { ...transaction, partitions })).unknown,
      );
      if (unknown.size > 0) refuse(Code.UNKNOWN_TOPIC_OR_PARTITION, (_, index) => unknown.has(index));
    } catch (cause) {
      const onTopic = hasCode(cause, 'FORBIDDEN') ? cause.details.topic : undefined;
      if (onTopic === undefined) refuse(errorOf(cause, version), () => true);
      else refuse(Code.TOPIC_AUTHORIZATION_FAILED, ({ topic }) => topic === onTopic);
    }
    return { topics: answers };
  },

  addOffsetsToTxn: (request, { version }, peer) =>
    peer.ask('transactionAdd', { ...request, partitions: [] }).then(
      () => ({}),
      (cause: unknown) => ({ error: errorOf(cause, version) }),
    ),

  txnOffsetCommit: ({ id, producerId, epoch, ...request }, { version }, peer) =>
    commitOffsets(request, version >= OFFSETS_ABORTABLE ? ABORTABLE_ERRORS : TRANSACTION_ERRORS, async (commit) => {
      const adds = version >= OFFSETS_ADD_THEMSELVES;
      const { fault, unknown } = await peer.ask('transactionOffsets', { id, producerId, epoch, adds, commit });
      // Producers know neither code.
      const stale = fault === 'GROUP_ID_NOT_FOUND' || fault === 'STALE_MEMBER_EPOCH';
      return { fault: stale ? 'ILLEGAL_GENERATION' : fault, unknown };
    }),

  async endTxn(request, { version }, peer) {
    const { producerId, epoch, commit } = request;
    const raises = version >= END_RAISES_EPOCH;
    try {
      const { committed, next } = await peer.ask(raises ? 'transactionEnd' : 'transactionEndInEpoch', request);
      if (!raises && next?.epoch !== epoch) return { error: fenced(version) };
      // A commit stands though another producer has since taken the id. The epoch that it led to is fenced.
      if (committed && commit) return next ?? { producerId, epoch: epoch + 1 };
      if (!next) return { error: fenced(version) };
      return committed === commit ? next : { error: Code.INVALID_TXN_STATE };
    } catch (cause) {
      return { error: errorOf(cause, version) };
    }
  },
};

/** An id is 63 random bits, so no broker has to count them. */
function randomProducerId(): string {
  const id = randomBytes(8);
  id[0]! &= 0x7f;
  return id.toString('hex');
}
