import assert from 'node:assert/strict';
import type { Log } from '../../../../broker/log/log.ts';
import { readSlice } from '../../../../broker/system/slice.ts';
import * as batch from '../../../../protocol/records/batch.ts';
import { decodeRecords } from '../../../../protocol/records/records.ts';
import type { Random } from '../../../support/random.ts';
import { textOf } from '../../cluster.ts';
import type { Cluster } from '../../cluster.ts';

export interface Entry {
  readonly topic: string;
  readonly partition: number;
  readonly key: string;
  /** No two are the same. */
  readonly value: string;
  readonly transfer: Transfer;
  /** Once it is acknowledged. */
  offset?: number;
}

export interface Transfer {
  readonly number: number;
  readonly entries: Entry[];
  /** What its application knows. Nothing may show of one that is still `open`. */
  state: 'open' | 'unknown' | 'committed' | 'aborted';
  /** Whether anyone has read any of it. */
  shown?: boolean;
}

export interface Read {
  readonly offset: number;
  readonly key: string | null;
  readonly value: string | null;
}

const SHARED_KEYS = 3;
export const nameOf = ({ topic, partition }: { topic: string; partition: number }) => `${topic}-${partition}`;

/** What the applications did and were told, and the promises that readers and replicas are held to. */
export class TransactionLedger {
  readonly transfers: Transfer[] = [];
  /** Those that the transfers write to. */
  readonly names: string[];
  readonly #cluster: Cluster;
  readonly #entries = new Map<string, Entry>();
  /** By partition: stored batches of transactions whose markers are not known to be committed, and those markers. */
  readonly #unended = new Map<string, { producerId: string; offset: number; markers: number[] }[]>();
  readonly #markers: { name: string; producerId: string; offset: number }[] = [];

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.names = cluster.names.filter((name) => /^(orders|ledger)-/.test(name));
    cluster.watchers.commit = (broker, name, log) => this.#checkStable(broker.host, name, log);
    cluster.watchers.marker = (name, { producerId }, offset) => {
      this.#markers.push({ name, producerId, offset });
      for (const each of this.#unended.get(name) ?? []) if (each.producerId === producerId) each.markers.push(offset);
    };
  }

  /** Some have only keys that later ones supersede, so that compaction leaves their markers bare. */
  draw(random: Random) {
    const transfer: Transfer = { number: this.transfers.length, entries: [], state: 'open' };
    const sharing = random.pick([0, 0.5, 1]);
    for (let left = random.int(1, 4); left > 0; left--) {
      const { topic, partition } = this.#cluster.spec(random.pick(this.names));
      const value = `t${transfer.number}.${left}`;
      const key = random.chance(sharing) ? `k${random.int(1, SHARED_KEYS)}` : value;
      transfer.entries.push({ topic, partition, key, value, transfer });
      this.#entries.set(value, transfer.entries.at(-1)!);
    }
    this.transfers.push(transfer);
    return transfer;
  }

  settle(transfer: Transfer, state: Transfer['state']) {
    this.#cluster.note('app', `transfer ${transfer.number} is ${state}`);
    if (state === 'aborted' && transfer.shown)
      this.#cluster.fail(`Transfer ${transfer.number} was read, and then said to be aborted.`);
    transfer.state = state;
  }

  /** A leader has acknowledged a transactional batch. */
  stored(name: string, producerId: string, offset: number) {
    const markers = this.#markers.flatMap((each) =>
      each.name === name && each.producerId === producerId && each.offset > offset ? each.offset : [],
    );
    this.#unended.set(name, [...(this.#unended.get(name) ?? []), { producerId, offset, markers }]);
  }

  read(who: string, name: string, { offset, value }: Read) {
    const entry = this.#entries.get(value!);
    const fail = (what: string) => this.#cluster.fail(`${who} has ${value} at ${name}:${offset}, ${what}.`);
    if (!entry) return fail('which no transfer sent');
    const { state } = entry.transfer;
    if (state === 'open' || state === 'aborted') return fail(`of a transaction that is ${state}`);
    if (nameOf(entry) !== name || entry.offset !== offset) return fail(`a repeat of ${nameOf(entry)}:${entry.offset}`);
    entry.transfer.shown = true;
  }

  /** Those of the partition that must show, since their transactions were committed or have shown elsewhere. */
  due(name: string) {
    const committed = this.transfers.filter(({ state, shown }) => state === 'committed' || shown);
    return committed.flatMap(({ entries }) => entries.filter((entry) => nameOf(entry) === name));
  }

  requireWhole(who: string, name: string, found: readonly Read[], { startOffset = 0, compacted = false }) {
    for (const { offset, key, value, transfer } of this.due(name)) {
      const isThere = found.some(
        (each) => each.value === value || (compacted && each.key === key && each.offset > offset!),
      );
      const how = transfer.state === 'committed' ? 'was committed' : 'shows elsewhere';
      assert.ok(
        isThere || offset! < startOffset,
        `${who} lacks ${value} at ${name}:${offset}, whose transaction ${how}.`,
      );
    }
  }

  #checkStable(host: string, name: string, log: Log) {
    const committed = this.#cluster.highWatermark(name);
    const unended = this.#unended.get(name)?.filter(({ markers }) => markers.every((offset) => offset >= committed));
    if (unended) this.#unended.set(name, unended);
    for (const { offset } of unended ?? []) {
      if (Math.max(log.stableOffset, log.startOffset, log.cleanedOffset) <= offset || log.damaged.length > 0) continue;
      const state = `starts at ${log.startOffset}, is compacted to ${log.cleanedOffset} and stable to ${log.stableOffset}`;
      this.#cluster.fail(`${host}'s ${name} ${state}, but the transaction at ${offset} has no committed marker.`);
    }
  }
}

/** Reads a replica as Kafka's consumer does with `read_committed`: it drops a producer's batches up to an abort marker. */
export async function readAsKafkaDoes(log: Log) {
  const found: Read[] = [];
  for (let next = log.startOffset; next < log.stableOffset;) {
    const from = Math.max(next, log.startOffset);
    const read = await log.readStable(from, 300).catch((error: unknown) => {
      if (log.startOffset <= from) throw error;
      return 'expired' as const;
    });
    if (read === 'expired') continue;
    if (!read) break;
    const aborted = (read.aborted ?? []).toSorted((a, b) => a.firstOffset - b.firstOffset);
    const aborting = new Set<string>();
    for (const bytes of batch.batchesIn(await readSlice(read.slice))) {
      next = batch.endOffset(bytes);
      while (aborted[0] && aborted[0].firstOffset < next) aborting.add(aborted.shift()!.producerId);
      const records = decodeRecords(bytes);
      if (batch.isControl(bytes)) {
        if (records[0]?.key![3] === 0) aborting.delete(batch.producerId(bytes));
      } else if (!batch.isTransactional(bytes) || !aborting.has(batch.producerId(bytes))) {
        found.push(...records.map(({ offset, key, value }) => ({ offset, key: textOf(key), value: textOf(value) })));
      }
    }
  }
  return found;
}
