/** What becomes of one transactional id. No I/O and no clock. */
import { LogtopicError } from '../../../protocol/errors.ts';
import type { TopicPartition } from '../../../protocol/messages/fields.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { type DescribedTransaction, transactionAborted } from '../../../protocol/messages/transactions.ts';
import type { Outcome, Producer, TopicPartitions, TransactionRecord, WaitingOffset } from './records.ts';
import { sum } from '../../../util/collections.ts';

/** No producer gets it, so that a marker always has an epoch above its transaction's. */
const LAST_EPOCH = 0x7fff;

const MAX_EXPECTED_PARTITIONS = 100;

export type Verdict = Omit<Outcome, keyof Producer>;

export function isSame(a: Producer | undefined, b: Producer | undefined): boolean {
  return a !== undefined && a.producerId === b?.producerId && a.epoch === b.epoch;
}

export function producerOf({ producerId, epoch }: Producer): Producer {
  return { producerId, epoch };
}

/** Whether a start fences whoever has the id, only asks again what it was given, or comes from one that is fenced. */
export function claimOf(
  record: TransactionRecord,
  { starter, current }: Request<'transactionInit'>,
): 'raise' | 'repeat' | 'fenced' {
  if (isSame(current, record)) return 'raise';
  if (isSame(current, record.raisedFrom) || (starter !== undefined && starter === record.starter)) return 'repeat';
  return current ? 'fenced' : 'raise';
}

/** With `handedOn`, the producer that had the id gets no way back to it. */
export function raised(record: TransactionRecord, newId: () => string, handedOn: boolean): TransactionRecord {
  const next = record.epoch + 1 < LAST_EPOCH ? { epoch: record.epoch + 1 } : { producerId: newId(), epoch: 0 };
  return {
    ...record,
    ...next,
    ...(handedOn ? { starter: undefined, raisedFrom: undefined } : { raisedFrom: producerOf(record) }),
  };
}

export function holds(topics: readonly TopicPartitions[] | undefined, { topicId, partition }: TopicPartition): boolean {
  return topics?.some((each) => each.topicId === topicId && each.partitions.includes(partition)) ?? false;
}

export function partitionsIn(topics: readonly TopicPartitions[]): TopicPartition[] {
  return topics.flatMap(({ topic, topicId, partitions }) =>
    partitions.map((partition) => ({ topic, topicId, partition })),
  );
}

export function byTopic(all: readonly TopicPartition[]): TopicPartitions[] {
  const topics = new Map<string, { topic: string; topicId: string; partitions: Set<number> }>();
  for (const { topic, topicId, partition } of all) {
    if (!topics.get(topicId)?.partitions.add(partition))
      topics.set(topicId, { topic, topicId, partitions: new Set([partition]) });
  }
  return Array.from(topics.values(), (each) => ({ ...each, partitions: [...each.partitions] }));
}

/** Opens a transaction if need be. A later offset of a partition takes the place of an earlier one. */
export function extended(
  record: TransactionRecord,
  { partitions = [], offsets = [] }: { partitions?: readonly TopicPartition[]; offsets?: readonly WaitingOffset[] },
  now: number,
): TransactionRecord {
  const { open } = record;
  const keyOf = ({ group, topicId, partition }: WaitingOffset): string => `${partition}/${topicId}/${group}`;
  const latest = new Map([...(open?.offsets ?? []), ...offsets].map((each) => [keyOf(each), each]));
  return {
    ...record,
    startedAt: open ? record.startedAt : Math.floor(now),
    open: { topics: byTopic([...partitionsIn(open?.topics ?? []), ...partitions]), offsets: [...latest.values()] },
  };
}

/** The partitions of the transaction that is being decided, unless they would make the entry large. */
export function toExpect({ open }: TransactionRecord): readonly TopicPartitions[] | undefined {
  const count = sum(open?.topics ?? [], ({ partitions }) => partitions.length);
  return count > 0 && count <= MAX_EXPECTED_PARTITIONS ? open!.topics : undefined;
}

/** With `decision`, the next transaction keeps the epoch. Otherwise the caller raises it. */
export function decided(record: TransactionRecord, verdict: Verdict, decision: string | undefined): TransactionRecord {
  const { producerId, epoch, open } = record;
  const marked = { producerId, epoch: decision === undefined ? epoch + 1 : epoch, commit: verdict.committed, decision };
  const delivering = open && open.topics.length > 0 ? { ...marked, topics: open.topics } : undefined;
  const lastTopics = delivering?.topics.map(({ topic }) => topic) ?? record.lastTopics;
  const outcomes = { last: { producerId, epoch, ...verdict }, earlier: record.presumed && record.last };
  return { ...record, ...outcomes, lastTopics, open: undefined, presumed: undefined, delivering };
}

/** Whether a request to end a transaction decides anything. A raised epoch shuts out a first batch that is still on its way. */
export function decides(record: TransactionRecord, request: Producer & { commit: boolean }, raises: boolean): boolean {
  return isSame(request, record) && (record.open !== undefined || (raises && !request.commit));
}

/** Throws unless the outcome of that producer's transaction is still known. */
export function outcomeFor(
  id: string,
  record: TransactionRecord | undefined,
  asker: Producer,
): Reply<'transactionEnd'> {
  if (isSame(asker, record?.earlier)) return { committed: record!.earlier!.committed };
  if (!record?.last || !isSame(asker, record.last)) {
    requireCurrent(id, record, asker);
    throw notOpen(id);
  }
  const { committed, cause, fenced } = record.last;
  const goesOn = isSame(asker, record) || isSame(asker, record.raisedFrom);
  return { committed, cause, fenced, next: goesOn ? producerOf(record) : undefined };
}

export function requireCurrent(id: string, record: TransactionRecord | undefined, asker: Producer): asserts record {
  if (isSame(asker, record)) return;
  const name = JSON.stringify(id);
  if ([record, record?.last, record?.raisedFrom].every((known) => known?.producerId !== asker.producerId)) {
    const message = `The coordinator knows no such producer under transactional id ${name}. It may have been unused for long.`;
    throw new LogtopicError('UNKNOWN_PRODUCER', message, { details: { transactionalId: id } });
  }
  const { raisedFrom, last, timeoutMs } = record!;
  if (!isSame(asker, raisedFrom) || (isSame(asker, last) && last!.committed))
    throw transactionAborted(id, 'fenced', timeoutMs);
  throw transactionAborted(id, isSame(asker, last) ? last!.cause : undefined, timeoutMs);
}

export function notOpen(id: string, what = 'No transaction is open'): LogtopicError {
  const message = `${what} under transactional id ${JSON.stringify(id)}.`;
  return new LogtopicError('INVALID_TRANSACTION_STATE', message, { details: { transactionalId: id } });
}

export function describe(id: string, record: TransactionRecord): DescribedTransaction {
  const { producerId, epoch, timeoutMs, startedAt, open, delivering, last } = record;
  const outcome = last?.committed ? 'Commit' : 'Abort';
  const ended = startedAt === undefined ? 'Empty' : (`Complete${outcome}` as const);
  const state = delivering ? (`Prepare${outcome}` as const) : open ? 'Ongoing' : ended;
  const topics = (delivering ?? open)?.topics.map(({ topic, partitions }) => ({ topic, partitions })) ?? [];
  return { id, producerId, epoch, state, timeoutMs, startedAt, topics };
}
