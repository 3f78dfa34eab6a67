import { groupBy } from '../../../../util/collections.ts';

export interface Read {
  readonly offset: number;
  readonly key: string | null;
  readonly value: string | null;
}

export interface Sent {
  readonly key: string;
  readonly value: string | null;
  readonly transactional: boolean;
  /** Set once it is acknowledged, and its transaction is known to have committed. */
  offset?: number;
  aborted?: boolean;
  /** A recovery has reported that it may be lost. */
  excused?: boolean;
}

/** What was sent to one partition, and so what any stretch of it must hold. */
export class Ledger {
  readonly #sent: Sent[] = [];
  readonly #byValue = new Map<string | null, Sent>();
  readonly #compacted: boolean;

  constructor(compacted: boolean) {
    this.#compacted = compacted;
  }

  get size() {
    return this.#sent.length;
  }

  send(sent: Sent) {
    this.#sent.push(sent);
    this.#byValue.set(sent.value, sent);
    return sent;
  }

  /** Excuses what was sent so far and lies from `offset` on, and the transaction whose marker may. */
  lose(offset: number) {
    const below = this.#sent.filter((sent) => sent.transactional && (sent.offset ?? Infinity) < offset);
    const last = below.at(-1);
    for (const sent of this.#sent) if (sent === last || (sent.offset ?? Infinity) >= offset) sent.excused = true;
  }

  /**
   * Says what is wrong with these records, if they are all that lay from `from` up to `to`. A `table` was read at one
   * moment, so it must also give each key as it then was.
   */
  fault(records: readonly Read[], from: number, to: number, table: boolean) {
    const byOffset = new Map(records.map((record) => [record.offset, record]));
    const byKey = groupBy(records, ({ key }) => key);
    for (const { offset, value } of records) {
      const sent = this.#byValue.get(value);
      if (value !== null && (!sent || sent.aborted))
        return `offset ${offset} holds ${value}, which was never committed`;
    }
    const latest = new Map<string, Sent>();
    for (const sent of this.#sent) {
      const { offset = -1, key, value, excused } = sent;
      if (offset < from || offset >= to || excused) continue;
      const found = byOffset.get(offset);
      if (found && (found.key !== key || found.value !== value))
        return `offset ${offset} has changed to ${found.value}`;
      if (offset > (latest.get(key)?.offset ?? -1)) latest.set(key, sent);
      if (!found && !this.#compacted) return `offset ${offset} is missing, of ${from} to ${to}`;
    }
    for (const [key, { offset = 0, value }] of table && this.#compacted ? latest : []) {
      const last = byKey.get(key)?.at(-1);
      if (last && last.offset < offset)
        return `key ${key} is back at offset ${last.offset}, though ${offset} replaced it`;
      const mayBeDeleted = (sent: Sent) =>
        sent.key === key &&
        sent.value === null &&
        !sent.aborted &&
        (sent.excused || (sent.offset ?? Infinity) > offset);
      if (!last && value !== null && !this.#sent.some(mayBeDeleted))
        return `key ${key} is missing, of offset ${offset}`;
    }
    return undefined;
  }
}
