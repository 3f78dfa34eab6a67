import type { Reply } from '../../protocol/messages/operations.ts';
import { addToSequence, joinProducerId } from '../../protocol/records/batch.ts';
import type { Clock } from '../../util/clock.ts';
import type { Log } from '../log/log.ts';

type Active = Reply<'activeProducers'>['producers'][number];

/** Those with an open transaction come first, however long they have been silent. */
export function activeProducers(log: Log, most: number, clock: Clock): Active[] {
  const found = new Map<string, Active>();
  for (const { producerId, epoch, firstOffset, openedAt } of log.openTransactions()) {
    if (found.size === most) break;
    found.set(producerId, {
      producerId,
      epoch,
      lastSequence: -1,
      transactionStart: firstOffset,
      lastTimestamp: Math.floor(clock.now() - clock.elapsed() + openedAt),
    });
  }
  for (const { idHigh, idLow, epoch, sequence, baseOffset, endOffset } of log.lastBatches(most)) {
    const producerId = joinProducerId(idHigh, idLow);
    const lastSequence = addToSequence(sequence, endOffset - baseOffset - 1);
    found.set(producerId, { ...found.get(producerId), producerId, epoch, lastSequence });
  }
  return [...found.values()].slice(0, most);
}
