import { OFFSETS_TOPIC } from '../../../../crds/partition.ts';
import { Channel } from '../../../../protocol/channel.ts';
import { hasCode, LogtopicError } from '../../../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../../../protocol/messages/operations.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { splitProducerId } from '../../../../protocol/records/batch.ts';
import { sleep, within } from '../../../../util/clock.ts';
import type { Cluster } from '../../cluster.ts';
import { KAFKA_PATH } from '../kafka-session.ts';
import { nameOf } from './ledger.ts';
import type { Entry, TransactionLedger, Transfer } from './ledger.ts';

const COORDINATOR = `${OFFSETS_TOPIC}-0`;
const COUNTED = { topic: 'orders', partition: 0 };
const NO_ANSWER = new LogtopicError('TIMEOUT', 'No answer.');

/**
 * A producer of Kafka's transaction version 1 or 2. Each transfer also moves its group's offset on by one, so the
 * transfers that were committed must have counted 0, 1, 2 and so on, whoever had the id.
 */
export class KafkaProducer {
  readonly environment: ReturnType<Cluster['environment']>;
  stopping = false;
  readonly #cluster: Cluster;
  readonly #ledger: TransactionLedger;
  readonly #id: string;
  readonly #version: 1 | 2;
  readonly #counts: Map<Transfer, number>;
  readonly #random;
  readonly #channels = new Map<number, Promise<Channel>>();
  readonly #sequences = new Map<string, number>();
  #producer: Reply<'transactionInit'> | undefined;

  constructor(
    cluster: Cluster,
    ledger: TransactionLedger,
    host: string,
    id: string,
    version: 1 | 2,
    counts: Map<Transfer, number>,
  ) {
    this.environment = cluster.environment(host);
    this.#cluster = cluster;
    this.#ledger = ledger;
    this.#id = id;
    this.#version = version;
    this.#counts = counts;
    this.#random = cluster.random.fork();
  }

  /** Ends once it is stopped or fenced. */
  async run(pauseMs: number) {
    const { clock } = this.environment;
    while (!this.stopping) {
      const request = { id: this.#id, timeoutMs: 4 * this.#cluster.timeoutMs, current: this.#producer };
      const started = await this.#retry(COORDINATOR, 'transactionInit', request).catch((error: LogtopicError) => error);
      if (hasCode(started, 'PRODUCER_FENCED')) break;
      if (started instanceof LogtopicError) continue;
      this.#use(started);
      try {
        const { offsets, unstable } = await this.#retry(COORDINATOR, 'classicOffsets', { group: this.#id });
        if (unstable.length > 0) continue;
        for (let count = offsets[0]?.offset ?? 0; !this.stopping;) {
          if (await this.#transfer(count)) count++;
          await sleep(clock, this.#random.next() * pauseMs);
        }
      } catch (error) {
        if (!(error instanceof LogtopicError) || hasCode(error, 'BAD_REQUEST', 'INVALID_BATCH', 'INTERNAL'))
          throw error;
      }
    }
    for (const opening of this.#channels.values()) opening.then((channel) => channel.close(), ignore);
  }

  #use(producer: Reply<'transactionInit'>) {
    if (producer.epoch !== this.#producer?.epoch) this.#sequences.clear();
    this.#producer = producer;
  }

  /** After a throw, only a new epoch is safe. */
  async #transfer(count: number) {
    const [random, ledger, { clock }] = [this.#random, this.#ledger, this.environment];
    const transaction = { id: this.#id, ...this.#producer! };
    const adds = this.#version === 2;
    const transfer = ledger.draw(random);
    this.#counts.set(transfer, count);
    if (!adds)
      await this.#retry(COORDINATOR, 'transactionAdd', {
        ...transaction,
        partitions: transfer.entries.map(({ topic, partition }) => ({ topic, partition })),
      });

    if (random.chance(0.15)) {
      // The abort races the first batch.
      this.#send(transfer.entries[0]!, 1).catch(ignore);
      await sleep(clock, random.next() * 4);
      await this.#retry(COORDINATOR, adds ? 'transactionEnd' : 'transactionEndInEpoch', {
        ...transaction,
        commit: false,
      });
      throw NO_ANSWER;
    }
    for (const entry of transfer.entries) {
      entry.offset = await this.#send(entry);
      if (random.chance(0.06)) await sleep(clock, random.next() * 3 * this.#cluster.timeoutMs);
    }
    const offsets = [{ ...COUNTED, offset: count + 1 }];
    let attempts = 0;
    const counted = () => void attempts++;
    await this.#retry(
      COORDINATOR,
      'transactionOffsets',
      { ...transaction, adds, commit: { group: this.#id, member: '', generation: -1, offsets } },
      counted,
    );
    if (!adds && attempts > 1) throw NO_ANSWER;

    const commit = random.chance(0.75);
    if (commit) ledger.settle(transfer, 'unknown');
    const { committed, next } = await this.#retry(
      COORDINATOR,
      adds ? 'transactionEnd' : 'transactionEndInEpoch',
      { ...transaction, commit },
      counted,
    );
    // The listener answers that with a fencing: the outcome may be that of a transaction which a late request opened.
    if (!adds && next?.epoch !== transaction.epoch) throw NO_ANSWER;
    ledger.settle(transfer, committed ? 'committed' : 'aborted');
    if (!next || (!adds && attempts > 2)) throw NO_ANSWER;
    this.#use(next);
    return committed;
  }

  async #send({ topic, partition, key, value }: Entry, most?: number) {
    const name = nameOf({ topic, partition });
    const { producerId, epoch } = this.#producer!;
    const sequence = this.#sequences.get(name) ?? 0;
    this.#sequences.set(name, sequence + 1);
    const producer = { ...splitProducerId(producerId), epoch, sequence, transactional: true };
    const payload = buildBatch([{ key, value }], { timestamp: Math.floor(this.environment.clock.now()), producer });
    const request = {
      topic,
      partition,
      acks: 'all',
      transactionalId: this.#id,
      verifyOnly: this.#version === 1,
    } as const;
    return (await this.#retry(name, 'produce', request, ignore, payload, most)).baseOffset;
  }

  async #retry<O extends Operation>(
    name: string,
    op: O,
    request: Request<O>,
    attempted = ignore,
    payload?: Uint8Array,
    most = 6,
  ) {
    const { timeoutMs } = this.#cluster;
    const { clock } = this.environment;
    for (let left = most - 1; ; left--) {
      const broker = this.#cluster.status(name)?.leader ?? 0;
      const url = `ws://broker-${broker}${KAFKA_PATH}`;
      if (!this.#channels.has(broker))
        this.#channels.set(broker, Channel.open({ ...this.environment, url, connectTimeoutMs: timeoutMs }));
      const opening = this.#channels.get(broker)!;
      try {
        attempted();
        const answer = await within(
          clock,
          timeoutMs,
          opening.then((channel) => channel.call(op, request, { payload: payload?.slice() })),
        );
        if (!answer) throw NO_ANSWER;
        return answer.reply;
      } catch (error) {
        if (
          hasCode(error, 'TIMEOUT', 'CONNECTION_LOST', 'CONNECTION_REFUSED', 'CLOSED') &&
          this.#channels.delete(broker)
        )
          opening.then((channel) => channel.close(), ignore);
        if (left === 0 || !(error instanceof LogtopicError && error.retriable)) throw error;
      }
      await sleep(clock, timeoutMs / 4);
    }
  }
}

function ignore() {}
