import { LogtopicError } from '../../../protocol/errors.ts';
import { ANONYMOUS_PREFIX, MARKER_WAIT_MS, MAX_TRANSACTIONAL_IDS } from '../../../protocol/messages/transactions.ts';
import { joinProducerId } from '../../../protocol/records/batch.ts';
import type { Cancellation } from '../../partition/leadership.ts';
import { Polls, waitForNews } from '../../partition/waiting.ts';
import type { GroupContext } from '../groups/context.ts';
import { MAX_RECORDS } from '../groups/registry.ts';
import { Markers } from './markers.ts';
import { TRANSACTIONS_VERSION } from './records.ts';
import type { TransactionRecord } from './records.ts';

const HOUR_MS = 3_600_000;
const KEPT_HOURS = { named: 7 * 24, anonymous: 1, undelivered: 30 * 24 };
/** That a decision was delivered need not be stored at once, and a busy id's next change stores it for nothing. */
const LAZY_STORE_MS = 1_000;

export interface Entry {
  readonly id: string;
  record: TransactionRecord;
  /** Those who wait for its markers. */
  readonly polls: Polls;
}

/** All the transactional ids of one coordinator: it stores them, sees their decisions delivered, and forgets them. */
export class TransactionalIds {
  readonly markers: Markers;
  readonly #context: GroupContext;
  /** Those that were changed last come last. */
  readonly #entries = new Map<string, Entry>();
  #hours: number;

  constructor(context: GroupContext) {
    const { map, timers } = context;
    this.#context = context;
    this.markers = new Markers(context);
    this.#hours = [...map.entries('coordinator-time')][0]?.[1].hours ?? 0;
    for (const [[id], record] of map.entries('transaction')) {
      this.#entries.set(id, { id, record, polls: new Polls() });
      this.deliver(this.#entries.get(id)!);
    }
    // The last record, which has the version, may have been damaged.
    if (this.#entries.size > 0) map.raiseVersion(TRANSACTIONS_VERSION);
    timers.set(this, HOUR_MS, () => this.#sweep());
    map.ended.addEventListener('abort', () => this.#entries.forEach(({ polls }) => polls.wakeAll()));
  }

  get all(): ReadonlyMap<string, Entry> {
    return this.#entries;
  }

  readonly newProducerId = (): string => {
    const { random } = this.#context.system;
    return joinProducerId(Math.floor(random() * 2 ** 31), Math.floor(random() * 2 ** 32));
  };

  /** Throws unless the limits leave room. */
  add(id: string, settings: Pick<TransactionRecord, 'starter' | 'timeoutMs'>): Entry {
    const { map } = this.#context;
    const isFull = (): boolean => this.#entries.size >= MAX_TRANSACTIONAL_IDS || map.size >= MAX_RECORDS;
    if (isFull()) this.#forgetOneAnonymous();
    if (isFull()) {
      const message =
        `No room for transactional id ${JSON.stringify(id)}: a broker set keeps ${MAX_TRANSACTIONAL_IDS}, and ${MAX_RECORDS} ` +
        'together with groups, members and offsets. Each is kept for 7 days, so use the same ids from run to run.';
      throw new LogtopicError('TOO_LARGE', message, { details: { transactionalId: id } });
    }
    map.requireRoom(1, false);
    map.raiseVersion(TRANSACTIONS_VERSION);
    const entry = {
      id,
      record: { ...settings, producerId: this.newProducerId(), epoch: 0, usedAt: 0 },
      polls: new Polls(),
    };
    this.store(entry, entry.record);
    return entry;
  }

  store(entry: Entry, record: TransactionRecord, expected?: TransactionRecord['expected']): void {
    entry.record = { ...record, expected, usedAt: this.#hours };
    this.#entries.delete(entry.id);
    this.#entries.set(entry.id, entry);
    this.#context.timers.cancel(entry.polls);
    this.#context.map.set('transaction', [entry.id], entry.record);
  }

  /** Call once for each decision. */
  deliver(entry: Entry): void {
    const { delivering } = entry.record;
    if (!delivering) return;
    this.markers.deliver(delivering, this.#hours, () => {
      entry.record = { ...entry.record, delivering: undefined };
      this.#context.timers.set(entry.polls, LAZY_STORE_MS, () => this.store(entry, entry.record));
      entry.polls.wakeAll();
    });
  }

  /** Resolves when the id has no decision under way, or after a short while. */
  async awaitMarkers(id: string, cancellation: Cancellation): Promise<void> {
    const { map, system } = this.#context;
    const entry = this.#entries.get(id);
    const hasNews = (): boolean => !entry?.record.delivering || map.ended.aborted;
    await waitForNews(system.clock, [{ polls: entry?.polls, hasNews }], MARKER_WAIT_MS, cancellation);
  }

  #forgetOneAnonymous(): void {
    for (const entry of this.#entries.values()) if (isAnonymous(entry) && isIdle(entry)) return this.#forget(entry);
  }

  #forget({ id, polls }: Entry): void {
    this.#entries.delete(id);
    this.#context.timers.cancel(polls);
    this.#context.map.set('transaction', [id], null);
  }

  #sweep(): void {
    const { map, timers } = this.#context;
    timers.set(this, HOUR_MS, () => this.#sweep());
    if (map.version < TRANSACTIONS_VERSION) return;
    map.set('coordinator-time', [], { hours: ++this.#hours });
    for (const entry of this.#entries.values()) {
      const keptHours = isAnonymous(entry) ? KEPT_HOURS.anonymous : KEPT_HOURS.named;
      if (isIdle(entry) && this.#hours - entry.record.usedAt > keptHours) this.#forget(entry);
    }
    this.markers.forgetBefore(this.#hours - KEPT_HOURS.undelivered);
  }
}

const isAnonymous = ({ id }: Entry): boolean => id.startsWith(ANONYMOUS_PREFIX);
export const isIdle = ({ record }: Entry): boolean => !record.open && !record.delivering;
