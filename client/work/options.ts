import type { ConsumedRecord } from '../consumer/consumed-batch.ts';
import type { GroupConsumeOptions } from '../group/options.ts';
import { choice, duration, invalid, topicName, wholeNumber } from '../options.ts';
import type { Checked } from '../options.ts';
import type { Producible } from '../producer/record.ts';
import type { Order } from './backlog.ts';

/** What zod, valibot, ArkType and others have in common; see standardschema.dev. */
export interface StandardSchema<T = unknown> {
  readonly '~standard': {
    readonly validate: (value: unknown) => Validated<T> | Promise<Validated<T>>;
  };
}

type Validated<T> =
  | { readonly value: T; readonly issues?: undefined }
  | {
      readonly issues: readonly {
        readonly message: string;
        readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
      }[];
    };

export interface RetryOptions {
  /** How often a record is tried in all. Default 5; may be `Infinity`. */
  attempts?: number | undefined;
  /** The wait before the second attempt. Each later one is twice as long, less up to half. Default 100. */
  delayMs?: number | undefined;
  /** The longest wait. Default 30,000. */
  maxDelayMs?: number | undefined;
}

export interface WorkOptions<T = unknown> extends Omit<GroupConsumeOptions, 'commit' | 'reuseBuffers' | 'maxRecords'> {
  /** How many handlers may run at once, over all partitions. Default 1. */
  concurrency?: number | undefined;
  /** What runs one at a time and in order: records of the same `key` (the default), of the same `partition`, or `none`. */
  order?: Order | undefined;
  retry?: RetryOptions | undefined;
  /** The topic for records that keep failing. Without one, such a record stops the worker. */
  deadLetter?: string | undefined;
  /**
   * What handlers send through their context, dead letters and the group's offsets are committed together, many records
   * to a transaction. A failed attempt's sends never show. Whatever else a handler does may still happen again.
   */
  exactlyOnce?: boolean | undefined;
  /** Checks each value as JSON, and types `record.json()`. A value that fails is not retried. */
  schema?: StandardSchema<T> | undefined;
  /** Told of each failed attempt, before the retry or the dead letter. If it throws, the worker stops. */
  onError?: ((error: unknown, record: ConsumedRecord, context: { attempt: number }) => void) | undefined;
}

export interface WorkContext {
  /** Aborts when the partition may have another owner, after which nothing that the handler does is counted. */
  readonly signal: AbortSignal;
  /** 1 for the first. */
  readonly attempt: number;
  /** With `exactlyOnce` it resolves once the record is checked and copied, and otherwise once it is acknowledged. */
  readonly send: (topic: string, record: Producible) => Promise<void>;
}

export type WorkHandler<T = unknown> = (record: ConsumedRecord<T>, context: WorkContext) => unknown;

export type WorkSettings = Checked<Pick<WorkOptions, 'concurrency' | 'order' | 'exactlyOnce'> & RetryOptions>;

export function workSettings(options: WorkOptions, handler: unknown): WorkSettings {
  const { concurrency = 1, order = 'key', retry = {}, deadLetter, schema, exactlyOnce = false } = options;
  if (typeof exactlyOnce !== 'boolean') throw invalid('exactlyOnce', exactlyOnce, 'true or false');
  if (typeof handler !== 'function') throw invalid('The second argument of work', handler, 'a function');
  if (typeof retry !== 'object' || retry === null) throw invalid('retry', retry, 'an object such as { attempts: 5 }');
  if (deadLetter !== undefined && [options.topic].flat().includes(topicName(deadLetter))) {
    throw invalid('deadLetter', deadLetter, 'a topic that this worker does not read');
  }
  if (schema !== undefined && typeof schema?.['~standard']?.validate !== 'function') {
    throw invalid('schema', schema, 'a Standard Schema, such as one of zod or valibot');
  }
  const { attempts = 5, delayMs = 100, maxDelayMs = Math.max(delayMs, 30_000) } = retry;
  return {
    concurrency: wholeNumber('concurrency', concurrency, 1, 100_000),
    exactlyOnce,
    order: choice('order', order, ['key', 'partition', 'none']),
    attempts: attempts === Infinity ? attempts : wholeNumber('retry.attempts', attempts, 1),
    delayMs: duration('retry.delayMs', delayMs),
    maxDelayMs: duration('retry.maxDelayMs', maxDelayMs),
  };
}
