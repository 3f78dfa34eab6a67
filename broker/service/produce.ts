/** Writing records: each batch is checked, which may take a while, and then appended in its connection's order. */
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { operations } from '../../protocol/messages/operations.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { check } from '../../protocol/messages/shape.ts';
import * as batch from '../../protocol/records/batch.ts';
import type { Appended } from '../log/log.ts';
import type { Scanned } from '../log/scan/batch-scan.ts';
import { withdrawn } from '../log/scan/scan-scheduler.ts';
import type { Partition } from '../partition/partition.ts';
import { scanRestored } from '../partition/restore.ts';
import { askerOf } from './session.ts';
import type { Call, Cancellation, Outcome, Session } from './session.ts';

const FIRST_EPOCH = 1;
const CONFLICT_WAIT_MS = 5_000;

/** One batch of a request over many partitions. Each is stored or refused by itself. */
export interface Write {
  readonly request: Request<'produce'>;
  readonly batch: Uint8Array;
  stored(reply: Reply<'produce'>): void;
  refused(error: LogtopicError): Promise<void>;
}

/**
 * Starts every write before it returns, and resolves when all have ended. If `timeoutMs` is up first, the writes go on,
 * and it gives the promise of their end.
 */
export function produceAll(
  session: Session,
  writes: readonly Write[],
  cancellation: Cancellation,
  timeoutMs?: number,
): Promise<{ overdue: Promise<unknown> } | undefined> {
  const started = writes.map(async (write) => {
    try {
      check(operations.produce.request, write.request, 'produce');
      write.stored((await session.call('produce', write.request, write.batch, cancellation)).reply);
    } catch (cause) {
      await write.refused(toLogtopicError(cause));
    }
    return undefined;
  });
  const ended = started.length === 1 ? started[0]! : Promise.all(started).then(() => undefined);
  if (timeoutMs === undefined) return ended;
  return new Promise((resolve) => {
    const timer = session.context.system.clock.after(timeoutMs, () => resolve({ overdue: ended }));
    void ended.then(() => {
      timer.cancel();
      resolve(undefined);
    });
  });
}

export async function produce(
  request: Request<'produce'> | Request<'produceAt'>,
  call: Call,
): Promise<{ reply: Reply<'produce'> }> {
  const { payload, connection } = call;
  const { replicas, system, meter } = connection.context;
  refuseOffsetsTopic(request);
  const startedAt = system.clock.elapsed();
  let scanned = checkInTurn(call, () => replicas.leadership(request).check(payload, askerOf(call, 'writes')));
  if (scanned instanceof Promise) {
    scanned = await scanned;
    requireWanted(call);
  }
  const partition = replicas.leadership(request);
  const { sentAgoMs } = request;
  const id = transactionOf(
    scanned,
    call.op === 'produce' ? (request as Request<'produce'>).transactionalId : undefined,
  );
  let appended: Appended;
  if (call.op === 'produce') {
    const { acks, resume, verifyOnly } = request as Request<'produce'>;
    // Where there has been another leader, an earlier batch may still be on its way to that one.
    const resumes = resume === 'repeated' || (resume === 'first' && partition.epoch <= FIRST_EPOCH);
    const options = { scanned, sentAgoMs, resumes };
    appended = await (id !== undefined
      ? partition.transactions.produce({
          bytes: payload,
          options,
          id,
          adds: !verifyOnly,
          authorize: authorizerOf(connection, request as Request<'produce'>),
        })
      : partition.produce(payload, acks, options));
  } else {
    appended = await partition
      .produce(payload, 'all', { scanned, sentAgoMs, expectOffset: (request as Request<'produceAt'>).offset })
      .catch((error: unknown) => confirmConflict(error, partition, call));
  }
  const { baseOffset, endOffset, appendTime } = appended;
  meter.produced(request.topic, endOffset - baseOffset, payload.length, (system.clock.elapsed() - startedAt) / 1000);
  return { reply: { baseOffset, appendTime } };
}

export async function restore(request: Request<'restore'>, call: Call): Promise<Outcome<'restore'>> {
  const { payload, connection } = call;
  const { replicas, directory } = connection.context;
  refuseOffsetsTopic(request);
  const scanned = await checkInTurn(call, () => scanRestored(payload, directory.scans, askerOf(call, 'writes')));
  requireWanted(call);
  return { reply: { endOffset: await replicas.leadership(request).restore(request, payload, scanned) } };
}

/** By connection, resolves when its last waiting write has been appended or refused. */
const lastWrites = new WeakMap<Session, Promise<void>>();

/**
 * A connection has one check under way at most. What waits behind it is unanswered, and so is bounded by the listener's
 * back-pressure. The caller must await a promise at once, and append with no other await, for the next check follows.
 */
function checkInTurn<T>({ connection, cancellation }: Call, checkBatch: () => T | Promise<T>): T | Promise<T> {
  const before = lastWrites.get(connection);
  const checking = before
    ? before.then(() => (cancellation.cancelled ? Promise.reject(withdrawn()) : checkBatch()))
    : checkBatch();
  if (!(checking instanceof Promise)) return checking;
  const leave = (): void => void (lastWrites.get(connection) === last && lastWrites.delete(connection));
  // A cancellation may outlive the write, and must not keep its batch. The caller appends between these two steps.
  const forget = (): void => (cancellation.onCancel = undefined);
  const last: Promise<void> = checking.then(forget, forget).then(leave);
  lastWrites.set(connection, last);
  return checking;
}

/** The id of the batch's transaction, if it has one. A batch that failed its scan has none, and is refused later. */
function transactionOf({ value }: Scanned<'produced'>, id: string | undefined): string | undefined {
  if (!value || !batch.isTransactional(value.bytes)) return undefined;
  if (id !== undefined) return id;
  throw new LogtopicError('INVALID_BATCH', 'A transactional batch needs a transactional id in its request.', {
    details: { transactionalId: null },
  });
}

/** Only the coordinator knows a transaction's other topics, and only this broker the sender's rights. */
function authorizerOf(session: Session, request: Request<'produce'>): ((topic: string) => void) | undefined {
  if (session.principal?.rights.mayEverywhere('produce') ?? true) return undefined;
  return (topic) => void session.authorize('produce', { ...request, topic });
}

function requireWanted({ connection, cancellation }: Call): void {
  connection.requireLive();
  // Its sender may have gone on without it, over another connection.
  if (cancellation.cancelled) throw withdrawn();
}

function refuseOffsetsTopic({ topic }: { topic: string }): void {
  if (topic !== OFFSETS_TOPIC) return;
  throw new LogtopicError('FORBIDDEN', `Only brokers write to ${OFFSETS_TOPIC}. Commit through a group instead.`);
}

/** The end that a conflict names must be committed, or a failover could still take it back. */
async function confirmConflict(error: unknown, partition: Partition, { cancellation }: Call): Promise<never> {
  if (!hasCode(error, 'OFFSET_CONFLICT')) throw error;
  const endOffset = Number(error.details.endOffset);
  if (partition.highWatermark < endOffset) {
    await partition.waitForCommit(endOffset, CONFLICT_WAIT_MS, cancellation);
    partition.ended.throwIfAborted();
  }
  if (partition.highWatermark >= endOffset) throw error;
  throw new LogtopicError('LEADER_NOT_READY', 'The last records are not committed yet. Try again shortly.');
}
