import { CODECS, requireCodec } from '../../protocol/codecs/codecs.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCH_BYTES } from '../../protocol/frame.ts';
import { nameCheck } from '../mistakes.ts';
import type { Warn } from '../mistakes.ts';
import { choice, duration, invalid, wholeNumber } from '../options.ts';
import type { Checked } from '../options.ts';

export type Acks = 'all' | 'leader' | 'none';

export interface ProducerOptions {
  topic: string;
  /** Where records go that name no partition. By default a key decides, and keyless batches take turns. */
  partition?: number | undefined;
  /** Default `all`. The others may lose or repeat records when a leader fails. */
  acks?: Acks | undefined;
  /** Whether a retry can never store a record twice. Needs `acks: 'all'`, and is then the default. */
  idempotent?: boolean | undefined;
  /** Default `none`. */
  compression?: Codec | undefined;
  /** The size, before compression, at which a batch is full. Default 256 KiB. */
  batchBytes?: number | undefined;
  /** The longest that a batch waits for more records. Default 0: until the next turn of the event loop. */
  lingerMs?: number | undefined;
  /** How much may be unacknowledged before callers wait. Default 32 MiB. */
  bufferBytes?: number | undefined;
  /** How long a buffered record is retried. Default 120,000; `Infinity` never gives up. */
  deliveryTimeoutMs?: number | undefined;
  /** How long records are retried while a full volume refuses them. Default: until `deliveryTimeoutMs`. */
  diskFullTimeoutMs?: number | undefined;
  /** Gives up all that is unacknowledged, and closes the producer. */
  signal?: AbortSignal | undefined;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface SendOptions extends Abortable {
  /** Store the record only if it gets this offset. Otherwise OFFSET_CONFLICT has the real end in `details.endOffset`. */
  expectOffset?: number | undefined;
}

export type ProducerSettings = Checked<Omit<ProducerOptions, 'topic' | 'partition' | 'signal'>>;

export function settingsOf(options: ProducerOptions): ProducerSettings {
  const acks = choice('acks', options.acks ?? 'all', ['all', 'leader', 'none']);
  const { idempotent = acks === 'all' } = options;
  if (idempotent && acks !== 'all') throw invalid('acks', acks, "'all' for an idempotent producer");
  const compression = choice('compression', options.compression ?? 'none', CODECS);
  requireCodec(compression);
  const lingerMs = duration('lingerMs', options.lingerMs ?? 0);
  return {
    acks,
    idempotent,
    compression,
    lingerMs,
    batchBytes: wholeNumber('batchBytes', options.batchBytes ?? 256 * 1024, 1, MAX_BATCH_BYTES),
    bufferBytes: wholeNumber('bufferBytes', options.bufferBytes ?? 32 * 1024 * 1024, 1),
    deliveryTimeoutMs: duration('deliveryTimeoutMs', options.deliveryTimeoutMs ?? lingerMs + 120_000, lingerMs + 1),
    diskFullTimeoutMs: duration('diskFullTimeoutMs', options.diskFullTimeoutMs ?? Infinity),
  };
}

/** The size, before compression, at which a batch for a topic with this limit is full. */
export function batchLimit({ batchBytes, compression }: ProducerSettings, maxBatchBytes: number): number {
  // Data that does not compress grows a little; snappy's bound of one sixth is the worst.
  return Math.min(batchBytes, compression === 'none' ? maxBatchBytes : Math.floor(maxBatchBytes * 0.85) - 128);
}

const checkSendNames = nameCheck<SendOptions>(
  'send has no option',
  { signal: true, expectOffset: true },
  Object.fromEntries(['key', 'headers', 'partition', 'timestamp'].map((name) => [name, 'Put it in the record.'])),
);

export function checkSendOptions(warn: Warn, options: SendOptions, idempotent: boolean): void {
  checkSendNames(warn, options);
  if (options.expectOffset === undefined) return;
  wholeNumber('expectOffset', options.expectOffset, 0);
  if (!idempotent) {
    const message = 'expectOffset needs an idempotent producer, or a retry would conflict with its own record.';
    throw new LogtopicError('INVALID_ARGUMENT', message);
  }
}
