/** Working out again, from a log's batches, what its checkpoint would have said. */
import * as batch from '../../../protocol/records/batch.ts';
import type { Uses } from '../context.ts';
import { segmentPath, withFile } from '../directory/layout.ts';
import { Producers } from '../producers/producers.ts';
import type { Segment } from '../segment/segment.ts';
import { Transactions } from '../transactions/transactions.ts';
import { planFor } from './inspection.ts';
import { scan, type ScannedBatch, type ScannedDamage } from './scanner.ts';

/** Makes up for a lost file from the batches that are still there. */
export async function relearnProducers(
  context: Uses<'clock' | 'disk' | 'logger' | 'name' | 'path' | 'producerBudget' | 'tunables'>,
  segments: readonly Segment[],
  producers: Producers,
): Promise<void> {
  context.logger.warn({ log: context.name }, 'The file of producers is lost or damaged; scanning the whole log');
  const found = new Producers(context);
  await visitBatches(context, segments, Infinity, (item) => item.kind === 'batch' && found.record(item.bytes));
  producers.import(found.export(Infinity), Infinity);
  // Retention or compaction may have removed the batches of others.
  producers.noteForgotten(0);
}

/** As of `endOffset`. A log never starts inside an open transaction, so its own batches say all. */
export async function relearnTransactions(
  context: Uses<'clock' | 'disk' | 'logger' | 'name' | 'path'>,
  segments: readonly Segment[],
  transactions: Transactions,
  endOffset = Infinity,
): Promise<void> {
  context.logger.warn({ log: context.name }, 'Scanning the log for its transactions');
  const found = new Transactions(context);
  await visitBatches(context, segments, endOffset, (item) =>
    item.kind === 'batch' ? found.record(item.bytes) : found.lose(item),
  );
  transactions.restore(found.stored);
}

async function visitBatches(
  { disk, path }: Uses<'disk' | 'path'>,
  segments: readonly Segment[],
  endOffset: number,
  visit: (item: ScannedBatch | ScannedDamage) => unknown,
): Promise<void> {
  for (const { baseOffset, summary } of segments.filter(
    ({ size, damage, baseOffset }) => size + damage.length > 0 && baseOffset < endOffset,
  )) {
    await withFile(disk.open(segmentPath(path, baseOffset, 'log'), 'read'), async (file) => {
      for await (const item of scan(file, planFor(summary))) {
        if ((item.kind === 'batch' ? batch.baseOffset(item.bytes) : item.from) >= endOffset) break;
        visit(item);
      }
    });
  }
}
