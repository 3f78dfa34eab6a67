import { fstatSync } from 'node:fs';
import type { Client, ConsumedBatch, ConsumedRecord, ConsumeOptions, Consumer } from '../../client/index.ts';
import type { Position, Skipped } from '../../client/index.ts';
import { systemClock } from '../../util/clock.ts';
import { withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { interruption } from '../terminal/interrupt.ts';
import { note } from '../terminal/messages.ts';
import { onReaderGone } from './reader-gone.ts';
import { lastRecords } from './tail.ts';
import { Progress } from '../terminal/progress.ts';
import { printBatch, printRecords, TABLE_HEADING } from './print.ts';
import type { OutputFormat, Printing } from './print.ts';
import { formatCount } from '../terminal/format.ts';

export interface ConsumeFlags extends ConnectionFlags {
  from: Position;
  partition?: number;
  group?: string;
  count?: number;
  untilEnd?: boolean;
  tail?: number;
  until?: Date | number;
  key?: string;
  grep?: RegExp;
  format?: OutputFormat;
  skipExpired?: boolean;
  skipDamaged?: boolean;
}

interface Source {
  readonly batches: AsyncIterable<ConsumedBatch>;
  /** Ends the loop once the batch in hand is printed. */
  readonly close: () => void;
  /** The loop is about to be left with only part of a batch printed. */
  readonly stopAt: (partition: number, offset: number) => Promise<unknown>;
}

export async function consume(topic: string, flags: ConsumeFlags): Promise<void> {
  if (flags.count === 0) return;
  const interrupted = interruption();
  const terminal = process.stdout.isTTY;
  const printing = { format: flags.format ?? (terminal ? 'table' : 'lines'), terminal, wanted: filterOf(flags) };
  await withClient(flags, async (client) => {
    const options = optionsOf(topic, flags);
    const wanted = printing.wanted ?? (() => true);
    const tail =
      flags.tail === undefined
        ? undefined
        : await lastRecords(client, { ...options, signal: interrupted }, flags.tail, wanted);
    const source = open(client, { ...options, offsets: tail?.offsets, topicId: tail?.topicId }, flags);
    interrupted.addEventListener('abort', source.close);
    onReaderGone(source.close);
    if (!interrupted.aborted) await print(tail?.records ?? [], source, printing, flags);
  }).catch((error: unknown) => {
    if (error !== interrupted.reason) throw error;
  });
  // Ctrl-C is how following a topic ends. Where an end was asked for, it means that the output is incomplete.
  const hasEnd = flags.untilEnd || flags.count || flags.until !== undefined;
  if (interrupted.aborted && hasEnd) process.exitCode = interrupted.reason as number;
}

function isBefore(record: ConsumedRecord, until: Date | number): boolean {
  return typeof until === 'number' ? record.offset < until : record.timestamp < until.getTime();
}

function filterOf({ key, grep, until }: ConsumeFlags): Printing['wanted'] {
  if ((key ?? grep ?? until) === undefined) return undefined;
  const keyBytes = key === undefined ? undefined : Buffer.from(key);
  return (record) =>
    (until === undefined || isBefore(record, until)) &&
    (!keyBytes || (record.key !== null && keyBytes.equals(record.key))) &&
    (!grep || (record.value !== null && grep.test(record.text()!)));
}

function optionsOf(topic: string, flags: ConsumeFlags): ConsumeOptions {
  const { from, partition, until, skipExpired, skipDamaged } = flags;
  const untilEnd = flags.untilEnd || typeof until === 'number' || (until && until.getTime() <= Date.now());
  const partitions = partition === undefined ? undefined : [partition];
  return { topic, from, partitions, untilEnd, skipExpired, skipDamaged, onSkip, reuseBuffers: true };
}

function open(client: Client, options: ConsumeOptions, { group, until }: ConsumeFlags): Source {
  if (group !== undefined) {
    const member = client.consumeGroup({ ...options, group });
    return {
      batches: member,
      close: () => member.close(),
      stopAt: (partition, offset) => member.commit({ partition, offset }),
    };
  }
  const consumer = client.consume(options);
  const batches = until === undefined ? consumer : upTo(consumer, until, options.untilEnd ?? false);
  return { batches, close: () => consumer.close(), stopAt: () => Promise.resolve() };
}

/** Ends each partition at its first batch that has nothing before the limit, and the loop at a time still to come. */
async function* upTo(consumer: Consumer, until: Date | number, ends: boolean): AsyncGenerator<ConsumedBatch, void> {
  const waitMs = ends ? undefined : Number(until) - Date.now();
  const timer = waitMs === undefined ? undefined : systemClock.after(waitMs, () => consumer.close());
  try {
    for await (const batch of consumer) {
      yield batch;
      if (ends && !batch.records.some((record) => isBefore(record, until))) consumer.seek('latest', batch.partition);
    }
  } finally {
    timer?.cancel();
  }
}

async function print(
  first: readonly ConsumedRecord[],
  { batches, stopAt }: Source,
  printing: Printing,
  { count = Infinity, untilEnd }: ConsumeFlags,
): Promise<void> {
  // In a pipeline, the next command may have a progress line of its own.
  const progress = untilEnd && fstatSync(process.stdout.fd).isFile() ? new Progress() : undefined;
  let printed = Math.min(first.length, count);
  let printedBytes = 0;
  if (printing.format === 'table') await write(TABLE_HEADING);
  if (printed > 0) await write(printRecords(first.slice(0, printed), printing));
  if (printed === count) return;
  try {
    for await (const batch of batches) {
      const { output, count: added, nextOffset } = printBatch(batch, printing, count - printed);
      // A group commits the batch when the next is asked for, so it must really have left this process by then.
      await write(output);
      printed += added;
      printedBytes += output.length;
      progress?.update(printedBytes, formatCount(printed, 'record'));
      if (printed < count) continue;
      await stopAt(batch.partition, nextOffset);
      break;
    }
  } finally {
    progress?.clear();
  }
}

function write(output: Uint8Array | string): Promise<void> {
  return new Promise((resolve, reject) => process.stdout.write(output, (error) => (error ? reject(error) : resolve())));
}

function onSkip({ topic, partition, from, to, reason }: Skipped): void {
  note(`skipped ${formatCount(to - from, `${reason} offset`)} of ${topic}-${partition} (${from} to ${to - 1}).`);
}
