import { setImmediate } from 'node:timers/promises';
import type { Span } from '../../../client/consumer/consumed-batch.ts';
import { systemClock, within } from '../../../util/clock.ts';
import type { RecordCursor } from '../../../protocol/records/records.ts';
import type { WebSocketConnection } from '../websocket/connection.ts';
import { inflatedSize } from './inner-fetch.ts';
import type { Fetched } from './inner-fetch.ts';
import { recordsIn, textPieces, wholeText } from './texts.ts';
import type { ReadContext } from './shared-tails.ts';
import type { AuthenticatedSession } from '../authenticated-session.ts';
import type { Reservation } from '../../net/work-queue.ts';

const CHUNK_CHARACTERS = 64 * 1024;
/** Of a record that is made in pieces, many of which are tiny. */
const CHUNK_PIECES = 2048;
/** A batch that inflates to no more needs no turn of its own. */
const SMALL_INFLATED_BYTES = 1024 * 1024;
/** The part of the budget that a reader may keep as its own while its peer is slow. */
const KEPT_PART = 1 / 8;

export interface Delivery {
  readonly partition: number;
  /** Whether the reader still wants these records. */
  wanted(): boolean;
  /** All before this offset has been sent. */
  sent(offset: number): void;
  /** No other message may be sent from the call until the result is called. */
  readonly occupy: () => () => void;
}

/** One fetch of one JSON reader: the memory for it, and its records' way to the peer. */
export class JsonSender {
  readonly #context: ReadContext;
  readonly #session: AuthenticatedSession;
  readonly #connection: WebSocketConnection;
  #job: Reservation | undefined;
  /** Counted as the connection's own, so that a slow peer keeps nobody from their turn. */
  #keptBytes = 0;
  /** For how long others have waited while this waited for its peer. */
  #blockingMs = 0;

  constructor(context: ReadContext, session: AuthenticatedSession, connection: WebSocketConnection) {
    this.#context = context;
    this.#session = session;
    this.#connection = connection;
  }

  /** Waits for the memory to fetch in. Gives nothing if there is none for now. */
  async fetch(mostBytes: number, fetch: () => Promise<Fetched>): Promise<Fetched | undefined> {
    const { account, caller } = this.#session;
    if (!this.#context.backend.limitsReads(caller.identity)) {
      await this.#reserve(mostBytes);
      const fetched = await fetch();
      this.#job?.resize(fetched.bytes);
      return fetched;
    }
    // A quota may hold this fetch for minutes, so it must not take one of the few turns.
    if (!account.take('json', mostBytes)) return undefined;
    const fetched = await fetch().finally(() => account.add('json', -mostBytes));
    this.#keep(fetched.bytes);
    return fetched;
  }

  /** False if it has stopped early. What is left must then be fetched again. */
  async send(span: Span, delivery: Delivery): Promise<boolean> {
    const inflatedBytes = inflatedSize(span);
    if (inflatedBytes === 0) return this.#sendRecords(span, delivery);
    if (inflatedBytes > SMALL_INFLATED_BYTES || !this.#job) await this.#reserve(inflatedBytes);
    else this.#job.resize(this.#job.bytes + inflatedBytes);
    const bytes = await this.#context.backend.inflate(span.bytes, this.#session.caller.identity);
    this.#job?.resize(Math.max(0, this.#job.bytes - inflatedBytes) + bytes.length);
    const whole = await this.#sendRecords({ ...span, bytes }, delivery);
    if (this.#job) this.#job.resize(Math.max(0, this.#job.bytes - bytes.length));
    else this.#keep(-Math.min(this.#keptBytes, bytes.length));
    return whole;
  }

  /** Leaves the queue, if it is waiting. */
  withdraw(): void {
    if (this.#job?.state === 'waiting') this.#job.release();
  }

  release(): void {
    this.#job?.release();
    this.#keep(-this.#keptBytes);
  }

  async #sendRecords(span: Span, delivery: Delivery): Promise<boolean> {
    const connection = this.#connection;
    const texts: string[] = [];
    let size = 0;
    const flush = (offset: number): void => {
      if (texts.length > 0) connection.sendTexts(texts.splice(0));
      size = 0;
      delivery.sent(offset);
    };
    if (!delivery.wanted()) return false;
    for (const cursor of recordsIn(span)) {
      const text = wholeText(cursor, delivery.partition);
      if (text === undefined) {
        flush(cursor.offset);
        await this.#sendInPieces(cursor, delivery);
      } else {
        texts.push(text);
        if ((size += text.length) < CHUNK_CHARACTERS) continue;
      }
      flush(cursor.offset + 1);
      if (!(await this.#waitForPeer(true)) || !delivery.wanted()) return false;
    }
    flush(span.nextOffset);
    return this.#waitForPeer(true);
  }

  async #sendInPieces(cursor: RecordCursor, { partition, occupy }: Delivery): Promise<void> {
    const connection = this.#connection;
    const vacate = occupy();
    let chunk = '';
    let pieces = 0;
    try {
      for (const piece of textPieces(cursor, partition)) {
        if ((chunk += piece).length < CHUNK_CHARACTERS && ++pieces < CHUNK_PIECES) continue;
        connection.sendFragment(chunk, false);
        [chunk, pieces] = ['', 0];
        await setImmediate();
        if (!(await this.#waitForPeer(false))) throw this.#session.context.memory.refusal;
      }
      connection.sendFragment(chunk, true);
    } finally {
      vacate();
    }
  }

  /** False if the records must be let go. Only between two of them can the reader go on afterwards. */
  async #waitForPeer(betweenRecords: boolean): Promise<boolean> {
    const connection = this.#connection;
    if (connection.congested) await setImmediate();
    if (!connection.congested || !connection.open) return connection.open;
    const { account, context } = this.#session;
    const { memory, limits } = context;
    const room = connection.room().then(() => true);
    const bytes = this.#job?.bytes ?? 0;
    if (bytes <= KEPT_PART * memory.limit) {
      if (betweenRecords && bytes > 0 && !memory.allows(account, 'unsent', bytes)) return false;
      this.#endTurn();
      return (betweenRecords ? await this.#context.slow.keepUntil(room) : await room) && connection.open;
    }
    const allowedMs = (betweenRecords ? 1 : limits.lastTurnTicks) * limits.tickMs;
    for (let roomy: boolean | undefined; !roomy;) {
      const since = systemClock.elapsed();
      roomy = await within(systemClock, limits.tickMs, room);
      if (memory.work.contended) this.#blockingMs += Math.min(systemClock.elapsed() - since, limits.tickMs);
      if (this.#blockingMs > allowedMs) return false;
    }
    return connection.open;
  }

  async #reserve(bytes: number): Promise<void> {
    const { account, context } = this.#session;
    this.#endTurn();
    if (!this.#connection.open) throw context.memory.refusal;
    this.#job = context.memory.work.reserve(account.caller, bytes);
    await this.#job.granted;
  }

  #endTurn(): void {
    this.#keep(this.#job?.bytes ?? 0);
    this.#job?.release();
    this.#job = undefined;
  }

  #keep(bytes: number): void {
    this.#keptBytes += bytes;
    this.#session.account.add('unsent', bytes);
  }
}
