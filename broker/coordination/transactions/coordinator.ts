import { LogtopicError } from '../../../protocol/errors.ts';
import type { TopicPartition } from '../../../protocol/messages/fields.ts';
import { COORDINATOR_TOPIC } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { transactionAborted } from '../../../protocol/messages/transactions.ts';
import { listOf } from '../../../util/collections.ts';
import type { Caller, GroupContext } from '../groups/context.ts';
import type { ClassicCoordinator } from '../groups/kafka/classic-coordinator.ts';
import type { Registry } from '../groups/registry.ts';
import { isIdle, TransactionalIds } from './ids.ts';
import type { Entry } from './ids.ts';
import { MAX_OFFSETS_BYTES, TransactionOffsets } from './offsets.ts';
import { TRANSACTIONS_VERSION } from './records.ts';
import type { Delivery, Producer, WaitingOffset } from './records.ts';
import * as rules from './rules.ts';
import type { Verdict } from './rules.ts';

/** Of one id's entry, with its partitions and the offsets that wait. */
const MAX_ENTRY_BYTES = 256 * 1024;
/** After a take-over, an open transaction's producer gets this long to find the new coordinator. */
const GRACE_MS = 5_000;
const EXPIRE_AGAIN_MS = 250;

type Transactional = Producer & { readonly id: string };

/**
 * Serves transactional producers, and the leaders that they write to. A decision is stored before any marker is sent,
 * and every answer, a refusal too, waits for proof that this is still the coordinator. Only `#joinExpected` needs none.
 */
export class TransactionCoordinator {
  readonly #context: GroupContext;
  readonly #classic: ClassicCoordinator;
  readonly #ids: TransactionalIds;
  readonly #offsets: TransactionOffsets;

  constructor(context: GroupContext, registry: Registry, classic: ClassicCoordinator) {
    this.#context = context;
    this.#classic = classic;
    this.#ids = new TransactionalIds(context);
    this.#offsets = new TransactionOffsets(context, registry);
    for (const entry of this.#ids.all.values()) {
      // The last coordinator may have let it into these, and may still do so.
      const partitions = rules.partitionsIn(entry.record.expected ?? []);
      if (partitions.length > 0)
        this.#ids.store(entry, {
          ...rules.extended(entry.record, { partitions }, context.system.clock.now()),
          presumed: true,
        });
      const { open, startedAt = 0, timeoutMs } = entry.record;
      if (!open) continue;
      this.#offsets.replace([], open.offsets);
      // A wrong clock can end it early, but never keep it for longer than a whole timeout.
      this.#expireAfter(
        entry,
        Math.min(timeoutMs, Math.max(GRACE_MS, startedAt + timeoutMs - context.system.clock.now())),
      );
    }
  }

  topicsIn(id: string): string[] {
    const { open, lastTopics = [] } = this.#ids.all.get(id)?.record ?? {};
    return [...(open?.topics.map(({ topic }) => topic) ?? []), ...lastTopics];
  }

  async init(request: Request<'transactionInit'>, caller: Caller): Promise<Reply<'transactionInit'>> {
    const { id, timeoutMs, starter, current } = request;
    checkId(id);
    this.#requireOffered();
    for (;;) {
      const started = await this.#afterMarkers(id, caller, (entry) => {
        if (!entry) return rules.producerOf(this.#ids.add(id, { starter, timeoutMs }).record);
        const claim = rules.claimOf(entry.record, request);
        if (claim === 'fenced') throw transactionAborted(id, 'fenced', timeoutMs);
        if (claim === 'raise' ? entry.record.open : entry.record.presumed)
          return this.#decide(entry, { committed: false, cause: claim === 'raise' && !current ? 'fenced' : undefined });
        const record = claim === 'raise' ? rules.raised(entry.record, this.#ids.newProducerId, !current) : entry.record;
        this.#ids.store(entry, record.open ? record : { ...record, starter, timeoutMs, startedAt: undefined });
        return rules.producerOf(record);
      });
      if (started) return started;
    }
  }

  add(request: Request<'transactionAdd'>, caller: Caller): Promise<Reply<'transactionAdd'>> {
    return this.#extend(request, caller, (entry) => {
      const found = request.partitions.map((at) => this.#find(at));
      const unknown = found.flatMap((at, index) => (at ? [] : index));
      if (unknown.length === 0) this.#open(entry, { partitions: found as TopicPartition[] });
      return { unknown };
    });
  }

  join(request: Request<'transactionJoin'>, caller: Caller): Promise<Reply<'transactionJoin'>> {
    const { id, topic, topicId, partition, adds, allowed } = request;
    const at = { topic, topicId, partition };
    const unchecked = allowed && [...new Set(this.topicsIn(id))].filter((name) => !allowed.includes(name));
    if (unchecked?.length) return Promise.resolve({ unchecked });
    const entry = this.#ids.all.get(id);
    if (adds && request.follows && rules.isSame(request, entry?.record) && rules.holds(entry!.record.expected, at))
      return this.#joinExpected(entry!, at, caller);
    return this.#extend(request, caller, (entry) => {
      if (rules.holds(entry.record.open?.topics, at)) return {};
      if (!adds) throw rules.notOpen(id, `Partition ${topic}-${partition} was not added to an open transaction`);
      if (this.#find(at)?.topicId !== topicId)
        throw new LogtopicError('LEADER_NOT_READY', `It does not know of ${topic}-${partition} yet.`);
      this.#open(entry, { partitions: [at] });
      return {};
    });
  }

  addOffsets(request: Request<'transactionOffsets'>, caller: Caller): Promise<Reply<'transactionOffsets'>> {
    return this.#extend(request, caller, (entry) => {
      if (!request.adds && !entry.record.open) throw rules.notOpen(request.id);
      const { commits, ...reply } = this.#classic.admit(request.commit, 'transactional');
      const { group } = request.commit;
      if (!reply.fault) this.#open(entry, { offsets: commits.map((commit) => ({ ...commit, group })) });
      return reply;
    });
  }

  /** Unless it `raises` the epoch, nothing tells the next transaction from this one. */
  async end(request: Request<'transactionEnd'>, caller: Caller, raises = true): Promise<Reply<'transactionEnd'>> {
    const { id, commit, offsets } = request;
    const decides = (entry: Entry | undefined): entry is Entry =>
      !!entry && rules.decides(entry.record, request, raises);
    const answer = (entry: Entry | undefined): Reply<'transactionEnd'> => {
      if (decides(entry)) {
        const refusal = commit ? this.#offsets.refusal(entry.record.open!.offsets, offsets) : undefined;
        this.#decide(entry, refusal ?? { committed: commit }, { offsets, raises, again: request.again });
      }
      return rules.outcomeFor(id, entry?.record, request);
    };
    const entry = this.#ids.all.get(id);
    const outcome = await (decides(entry)
      ? this.#afterMarkers(id, caller, answer)
      : this.#context.map.decide(caller.cancellation, () => answer(entry)));
    if (request.awaitMarkers) await this.#ids.awaitMarkers(id, caller.cancellation);
    return outcome;
  }

  abort({ id }: Request<'transactionAbort'>, caller: Caller): Promise<Reply<'transactionAbort'>> {
    return this.#afterMarkers(id, caller, (entry) => {
      const aborted = entry?.record.open !== undefined;
      if (aborted) this.#decide(entry, { committed: false, cause: 'admin' });
      return { aborted };
    });
  }

  list({ ids, open }: Request<'transactionList'>): Reply<'transactionList'> {
    const { all } = this.#ids;
    const entries = [...new Set(ids ?? all.keys())].sort().flatMap((id) => all.get(id) ?? []);
    return {
      transactions: entries
        .filter((entry) => !open || !isIdle(entry))
        .map(({ id, record }) => rules.describe(id, record)),
    };
  }

  isDelivering(request: Request<'transactionDecided'>): Reply<'transactionDecided'> {
    return { delivering: this.#ids.markers.pendingFor(request).some(({ decision }) => decision === request.decision) };
  }

  held(request: Request<'transactionHeld'>): Reply<'transactionHeld'> {
    const coordinatorEpoch = this.#context.map.epoch;
    const entry = [...this.#ids.all.values()].find(({ record }) => record.producerId === request.producerId);
    if (this.#ids.markers.pendingFor(request).some(({ producerId }) => producerId === request.producerId))
      return { state: 'decided', id: entry?.id, coordinatorEpoch };
    if (!entry || !rules.isSame(entry.record, request) || !rules.holds(entry.record.open?.topics, request))
      return { state: 'unknown', coordinatorEpoch };
    if (request.abort && entry.record.delivering) throw concurrent(entry.id);
    if (request.abort) this.#decide(entry, { committed: false, cause: 'admin' });
    return { state: 'open', id: entry.id, coordinatorEpoch };
  }

  /** As `map.decide`, once the id's last decision has been delivered. */
  async #afterMarkers<T>(id: string, { cancellation }: Caller, decision: (entry: Entry | undefined) => T): Promise<T> {
    if (this.#ids.all.get(id)?.record.delivering) await this.#ids.awaitMarkers(id, cancellation);
    const entry = this.#ids.all.get(id);
    if (entry?.record.delivering) throw concurrent(id);
    return this.#context.map.decide(cancellation, () => decision(entry));
  }

  /**
   * The next transaction starts once the last has ended everywhere. If that raised the epoch, a late marker cannot be
   * taken for this one's, so this may be stored meanwhile, and only its answer waits.
   */
  async #extend<T>(request: Transactional, caller: Caller, change: (entry: Entry) => T): Promise<T> {
    const { id } = request;
    const checked = (entry: Entry | undefined): T => {
      rules.requireCurrent(id, entry?.record, request);
      if (entry.record.presumed) {
        // It may have begun only now.
        this.#ids.store(entry, {
          ...entry.record,
          presumed: undefined,
          startedAt: Math.floor(this.#context.system.clock.now()),
        });
        this.#expireAfter(entry, entry.record.timeoutMs);
      }
      return change(entry);
    };
    const entry = this.#ids.all.get(id);
    const earlier = entry?.record.delivering;
    if (!earlier || earlier.decision !== undefined) return this.#afterMarkers(id, caller, checked);
    const reply = await this.#context.map.decide(caller.cancellation, () => checked(entry));
    await this.#requireDelivered(entry, earlier, caller);
    return reply;
  }

  /**
   * It writes nothing. The leader's marker shows that the last decision is stored, and with it `expected`, so any later
   * coordinator sends this partition a marker too. Once that has come, the leader no longer says `follows`.
   */
  async #joinExpected(entry: Entry, at: TopicPartition, caller: Caller): Promise<Reply<'transactionJoin'>> {
    this.#context.map.throwIfEnded();
    this.#open(entry, { partitions: [at] }, false);
    await this.#requireDelivered(entry, entry.record.delivering, caller);
    return {};
  }

  async #requireDelivered(entry: Entry, earlier: Delivery | undefined, { cancellation }: Caller): Promise<void> {
    if (!earlier) return;
    if (entry.record.delivering === earlier) await this.#ids.awaitMarkers(entry.id, cancellation);
    if (entry.record.delivering === earlier) throw concurrent(entry.id);
  }

  #open(
    entry: Entry,
    added: { partitions?: readonly TopicPartition[]; offsets?: readonly WaitingOffset[] },
    store = true,
  ): void {
    const { id, record: before } = entry;
    this.#requireOffered();
    if (added.partitions?.some((at) => this.#ids.markers.isOwed(before.producerId, at))) throw concurrent(id);
    const record = rules.extended(before, added, this.#context.system.clock.now());
    const { offsets, topics } = record.open!;
    // The decision names each topic a second time.
    const stored = JSON.stringify([record.open, topics.map(({ topic }) => topic)]);
    if (
      Buffer.byteLength(stored) > MAX_ENTRY_BYTES ||
      (added.offsets && this.#offsets.sizeOf(offsets) > MAX_OFFSETS_BYTES)
    ) {
      const message = `The transaction of ${JSON.stringify(id)} has too many partitions or offsets. Split it up.`;
      throw new LogtopicError('TOO_LARGE', message, { details: { transactionalId: id } });
    }
    this.#context.map.requireRoom(1, true);
    if (store) this.#ids.store(entry, record);
    else entry.record = record;
    if (added.offsets) this.#offsets.replace(before.open?.offsets, offsets);
    if (!before.open) this.#expireAfter(entry, record.timeoutMs);
  }

  /** No earlier decision may be under way. */
  #decide(
    entry: Entry,
    verdict: Verdict,
    { offsets, again, raises = true }: Pick<Request<'transactionEnd'>, 'offsets' | 'again'> & { raises?: boolean } = {},
  ): undefined {
    const { map, meter, nextGeneration, system, timers } = this.#context;
    const { open } = entry.record;
    const { committed, cause } = verdict;
    const record = rules.decided(entry.record, verdict, raises ? undefined : nextGeneration());
    const expected = again && raises && committed ? rules.toExpect(entry.record) : undefined;
    map.together(() => {
      this.#ids.store(
        entry,
        raises ? rules.raised(record, this.#ids.newProducerId, cause === 'fenced') : record,
        expected,
      );
      if (committed) this.#offsets.commit(open!.offsets, offsets);
    });
    this.#offsets.replace(open?.offsets);
    timers.cancel(entry);
    this.#ids.deliver(entry);
    if (open) meter.transactionEnded(committed ? 'committed' : cause === 'timeout' ? 'timed-out' : 'aborted');
    if (cause) system.logger.info({ transactionalId: entry.id, cause }, 'transaction aborted');
  }

  #expireAfter(entry: Entry, delayMs: number): void {
    this.#context.timers.set(entry, delayMs, () => {
      if (entry.record.delivering) this.#expireAfter(entry, EXPIRE_AGAIN_MS);
      else this.#decide(entry, { committed: false, cause: 'timeout' });
    });
  }

  #find({ topic, partition }: Omit<TopicPartition, 'topicId'>): TopicPartition | undefined {
    const topicId =
      topic === COORDINATOR_TOPIC ? undefined : this.#context.partitions.topic(topic)?.[partition]?.spec.topicId;
    return topicId === undefined ? undefined : { topic, topicId, partition };
  }

  /** A broker that is away does not stop transactions in a set that has had them. */
  #requireOffered(): void {
    const { map, partitions } = this.#context;
    const { old, unheard } = partitions.withoutTransactions();
    const lacking = map.version < TRANSACTIONS_VERSION ? [...old, ...unheard] : old;
    if (lacking.length === 0) return;
    const why =
      old.length > 0
        ? `an earlier release runs on broker ${listOf(old)}. Finish the upgrade`
        : `broker ${listOf(unheard)} must first be heard from`;
    const message = `Transactions are offered once every broker of the set has them, and ${why}.`;
    throw new LogtopicError('LEADER_NOT_READY', message, { details: { brokers: lacking.join() } });
  }
}

/** Ids reach terminals and logs. */
function checkId(id: string): void {
  if (id !== '' && !/[\p{Cc}\p{Cs}]/u.test(id)) return;
  throw new LogtopicError(
    'INVALID_ARGUMENT',
    `${JSON.stringify(id)} cannot be a transactional id. Use text without control characters.`,
  );
}

function concurrent(id: string): LogtopicError {
  const message =
    `The last transaction of ${JSON.stringify(id)} is still being ended in a partition. Try again shortly; ` +
    '"logtopic doctor" shows partitions that take no writes.';
  return new LogtopicError('CONCURRENT_TRANSACTIONS', message, { details: { transactionalId: id } });
}
