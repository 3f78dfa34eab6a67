import type { CompactionProgress } from './compaction/compaction-progress.ts';
import type { LogContext } from './context.ts';
import type { LogSettings } from './log.ts';
import type { Producers } from './producers/producers.ts';
import type { SegmentAccess } from './segment/segment-access.ts';
import type { SegmentList } from './segment/segment-list.ts';
import type { SegmentSource } from './segment/segment-source.ts';
import type { Checkpointer } from './state/checkpointer.ts';
import type { Lifecycle } from './state/lifecycle.ts';
import type { LogOffsets } from './state/offsets.ts';
import type { Transactions } from './transactions/transactions.ts';
import type { SegmentWriter } from './write/segment-writer.ts';

/** The owners of one log's state. */
interface Parts {
  access: SegmentAccess;
  checkpointer: Checkpointer;
  hold: {
    readonly offset: number;
    readonly earlyStart: number;
    allow(offset: number, early: boolean): boolean;
    limit(offset: number): number;
  };
  lifecycle: Lifecycle;
  offsets: LogOffsets;
  producers: Producers;
  progress: CompactionProgress;
  segments: SegmentList;
  source: SegmentSource;
  transactions: Transactions;
  writer: SegmentWriter;
}

type Shared = LogContext & { readonly settings: () => LogSettings };

/** What a module is given: the `Keys` of its log's context, and of each part only the `Members` that it names. */
export type Given<Keys extends keyof Shared, Members extends { [Part in keyof Parts]?: keyof Parts[Part] }> = Pick<
  Shared,
  Keys
> & {
  readonly [Part in keyof Members & keyof Parts]: Pick<Parts[Part], Members[Part] & keyof Parts[Part]>;
};
