/**
 * Where each leader epoch's records start, oldest first. A follower stores its leader's whole history, so entries
 * may lie beyond its own end. Two logs that have the same epoch at an offset are equal up to that offset.
 */
export type History = readonly { readonly epoch: number; readonly startOffset: number }[];

/** Epochs wholly below the log's start are kept up to this count, to compare with replicas that are far behind. */
const KEPT_EPOCHS = 64;

export function historyUpTo(history: History, endOffset: number): History {
  return history.filter((entry) => entry.startOffset <= endOffset);
}

/** The last epoch whose leader this log has followed up to that epoch's start, even if it then wrote nothing. */
export function matchedEpoch(history: History, endOffset: number): number {
  return history.findLast((entry) => entry.startOffset <= endOffset)?.epoch ?? 0;
}

export function withEpoch(history: History, epoch: number, log: { startOffset: number; endOffset: number }): History {
  const next = [...history.filter((entry) => entry.startOffset < log.endOffset), { epoch, startOffset: log.endOffset }];
  const lastExpired = next.findLastIndex((entry) => entry.startOffset < log.startOffset);
  return next.slice(Math.max(0, Math.min(lastExpired, next.length - KEPT_EPOCHS)));
}
