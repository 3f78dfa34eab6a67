import { LogtopicError } from '../../../protocol/errors.ts';
import { writeIdentity } from '../directory/identity.ts';
import { asStorageError } from '../directory/layout.ts';
import type { Log, OffsetRange, StableRead } from '../log.ts';
import type { Given } from '../parts.ts';
import { TRANSACTIONS_FORMAT } from '../state/checkpoint.ts';

type Needs = Given<
  'disk' | 'identity' | 'name' | 'path' | 'space',
  {
    checkpointer: 'save';
    lifecycle: 'exclusively' | 'fail';
    offsets: 'stableOffset' | 'startOffset';
    progress: 'cleanedOffset';
    transactions: 'aborted' | 'doubtful' | 'endOffset' | 'used';
  }
> & { readonly reader: Pick<Log, 'read'> };

/** What of a `Log` only transactions need: its format, and reads that tell aborted batches from committed ones. */
export class TransactionalLog {
  readonly #needs: Needs;
  #format: number;

  constructor(needs: Needs) {
    this.#needs = needs;
    this.#format = needs.transactions.used ? TRANSACTIONS_FORMAT : 1;
  }

  get format(): number {
    return this.#format;
  }

  raiseFormat(): Promise<void> {
    const { checkpointer, disk, identity, lifecycle, path, space, transactions } = this.#needs;
    return lifecycle.exclusively(async () => {
      if (this.#format === TRANSACTIONS_FORMAT) return;
      await space
        .withReserve(() => writeIdentity(disk, path, identity, TRANSACTIONS_FORMAT))
        .catch(asStorageError(path));
      transactions.used = true;
      await checkpointer.save('both');
      this.#format = TRANSACTIONS_FORMAT;
    });
  }

  readStable(offset: number, maxBytes: number, across?: boolean): Promise<StableRead | undefined> {
    const { offsets, reader, transactions } = this.#needs;
    if (offset >= transactions.endOffset) return reader.read(offset, offsets.stableOffset, maxBytes, across);
    return this.#readAmongTransactions(offset, maxBytes);
  }

  async #readAmongTransactions(offset: number, maxBytes: number): Promise<StableRead | undefined> {
    const { lifecycle, name, offsets, progress, reader, transactions } = this.#needs;
    const doubt = transactions.doubtful.find(({ to }) => to > Math.max(offset, offsets.startOffset));
    if (doubt && doubt.from <= offset) throw inDoubt(name, offset, doubt);
    const stableOffset = Math.min(offsets.stableOffset, doubt?.from ?? Infinity);
    // Compaction has dropped the aborted batches below there, and may go on to their markers.
    const from = Math.max(offset, progress.cleanedOffset);
    // Opening the log again builds the index anew.
    const { aborted, limit } = await transactions.aborted.overlapping(from, stableOffset).catch((error: unknown) => {
      throw lifecycle.fail(error);
    });
    const read = await reader.read(offset, limit, maxBytes);
    return read && { ...read, aborted };
  }
}

function inDoubt(name: string, offset: number, { from, to }: OffsetRange): LogtopicError {
  const message =
    `Cannot read ${name} at offset ${offset}: nothing says which records from ${from} to ${to - 1} were committed, since ` +
    `their markers may be damaged on the broker's disk. Resume from ${to} to go on without them.`;
  return new LogtopicError('DATA_DAMAGED', message, { details: { from, to } });
}
