import { fstatSync } from 'node:fs';
import type { Client, ConsumedBatch, Position, Skipped } from '../client/index.ts';
import { note, withClient } from './connect.ts';
import type { ConnectionFlags } from './connect.ts';
import { interruption } from './interrupt.ts';
import { Progress } from './progress.ts';
import { printBatch } from './record-output.ts';
import { formatCount } from './table.ts';

export interface ConsumeFlags extends ConnectionFlags {
  from: Position;
  partition?: number;
  group?: string;
  count?: number;
  untilEnd?: boolean;
  format: 'lines' | 'jsonl';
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
  await withClient(flags, async (client) => {
    const source = open(client, topic, flags);
    interrupted.addEventListener('abort', source.close);
    if (!interrupted.aborted) await print(source, flags);
  });
  // Ctrl-C is how following a topic ends. Where an end was asked for, it means that the output is incomplete.
  if (interrupted.aborted && (flags.untilEnd || flags.count)) process.exitCode = interrupted.reason as number;
}

function open(client: Client, topic: string, flags: ConsumeFlags): Source {
  const { from, partition, group, untilEnd, skipExpired, skipDamaged } = flags;
  const options = { topic, from, untilEnd, skipExpired, skipDamaged, onSkip, reuseBuffers: true };
  if (group === undefined) {
    const consumer = client.consume({ ...options, partitions: partition === undefined ? undefined : [partition] });
    return { batches: consumer, close: () => consumer.close(), stopAt: () => Promise.resolve() };
  }
  const member = client.consumeGroup({ ...options, group });
  return {
    batches: member,
    close: () => member.close(),
    stopAt: (partition, offset) => member.commit({ partition, offset }),
  };
}

async function print({ batches, stopAt }: Source, { count = Infinity, format, untilEnd }: ConsumeFlags): Promise<void> {
  const terminal = process.stdout.isTTY;
  // In a pipeline, the next command may have a progress line of its own.
  const progress = untilEnd && isFile(process.stdout.fd) ? new Progress() : undefined;
  let printed = 0;
  let printedBytes = 0;
  try {
    for await (const batch of batches) {
      const { output, count: added, nextOffset } = printBatch(batch, format, count - printed, terminal);
      // A group commits the batch when the next is asked for, so it must really have left this process by then.
      await new Promise<void>((resolve, reject) =>
        process.stdout.write(output, (error) => (error ? reject(error) : resolve())),
      );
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

function isFile(descriptor: number): boolean {
  return fstatSync(descriptor).isFile();
}

function onSkip({ topic, partition, from, to, reason }: Skipped): void {
  note(`skipped ${formatCount(to - from, `${reason} offset`)} of ${topic}-${partition} (${from} to ${to - 1}).`);
}
