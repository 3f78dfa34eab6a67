import { BoundedMap } from '../../../../util/bounded-map.ts';
import * as batch from '../../../../protocol/records/batch.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';

/** By then a producer has given the batch up or stored it elsewhere, where it may since have been forgotten. */
const REFUSAL_MS = 15 * 60_000;
const MAX_REFUSALS = 20_000;

interface Refusal {
  readonly epoch: number;
  readonly sequence: number;
  readonly retriable: boolean;
  readonly at: number;
}

/** One batch of an idempotent producer, from its arrival until it is answered. */
export interface OpenBatch {
  readonly key: string;
  readonly epoch: number;
  readonly sequence: number;
  readonly resume: Request<'produce'>['resume'];
}

/**
 * Kafka lets a producer that it does not know go on from any sequence, and some clients rely on that. But a batch that
 * was stored ahead of an earlier one would shut that out for good. So this keeps, for all connections to a broker,
 * which producers have a batch that is unanswered or was refused.
 */
export class OpenBatches {
  readonly #unanswered = new Map<string, number>();
  /** Each producer's earliest, by partition, oldest first. */
  readonly #refused = new BoundedMap<string, Refusal>(MAX_REFUSALS);

  /** Gives `undefined` unless the batch has a producer. Else `stored` or `refused` must follow. */
  open(topic: string, partition: number, bytes: Uint8Array): OpenBatch | undefined {
    if (bytes.length < batch.BATCH_HEADER_BYTES || !batch.hasProducer(bytes)) return undefined;
    const key = `${batch.producerIdHigh(bytes)}/${batch.producerIdLow(bytes)}/${partition}/${topic}`;
    const [epoch, sequence] = [batch.producerEpoch(bytes), batch.baseSequence(bytes)];
    const unanswered = this.#unanswered.get(key) ?? 0;
    this.#unanswered.set(key, unanswered + 1);
    const refusal = this.#refusalOf(key);
    const order = refusal ? compare({ epoch, sequence }, refusal) : -1;
    const blocked = unanswered > 0 || (order > 0 && epoch === refusal!.epoch);
    return { key, epoch, sequence, resume: blocked ? undefined : order === 0 ? 'repeated' : 'first' };
  }

  stored({ key }: OpenBatch): void {
    this.#close(key);
    if (this.#refused.size > 0) this.#refused.delete(key);
  }

  /** Gives the refusal of an earlier batch of the same producer, if there is one. */
  refused(open: OpenBatch, retriable: boolean): { readonly retriable: boolean } | undefined {
    const { key, epoch, sequence } = open;
    this.#close(key);
    const earlier = this.#refusalOf(key);
    if (earlier && epoch <= earlier.epoch && compare(open, earlier) !== 0) {
      if (epoch < earlier.epoch) return undefined;
      if (compare(open, earlier) > 0) return earlier;
    }
    this.#refused.set(key, { epoch, sequence, retriable, at: performance.now() });
    return undefined;
  }

  #close(key: string): void {
    const left = this.#unanswered.get(key)! - 1;
    if (left > 0) this.#unanswered.set(key, left);
    else this.#unanswered.delete(key);
  }

  #refusalOf(key: string): Refusal | undefined {
    const refusal = this.#refused.size > 0 ? this.#refused.get(key) : undefined;
    return refusal && performance.now() - refusal.at < REFUSAL_MS ? refusal : undefined;
  }
}

/** Sequences wrap at 2^31, so the nearer way round counts. */
function compare(a: Pick<Refusal, 'epoch' | 'sequence'>, b: Refusal): number {
  return a.epoch - b.epoch || ((a.sequence - b.sequence) << 1) >> 1;
}
