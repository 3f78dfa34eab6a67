interface Unstable {
  readonly firstUnstableOffset: number;
  commit(highWatermark: number): void;
}

/** Where a log starts, and how far it is committed. The start never passes the last stable offset. */
export class LogOffsets {
  readonly #transactions: Unstable;
  readonly #onChange: () => void;
  readonly #limit: (start: number) => number;
  #startOffset: number;
  #highWatermark: number;

  constructor(
    stored: { startOffset: number; highWatermark: number },
    transactions: Unstable,
    onChange: () => void,
    limit: (start: number) => number,
  ) {
    this.#limit = limit;
    this.#startOffset = stored.startOffset;
    this.#highWatermark = stored.highWatermark;
    this.#transactions = transactions;
    this.#onChange = onChange;
    transactions.commit(stored.highWatermark);
  }

  get startOffset(): number {
    return this.#startOffset;
  }

  get highWatermark(): number {
    return this.#highWatermark;
  }

  get firstUnstableOffset(): number {
    return this.#transactions.firstUnstableOffset;
  }

  /** Only a loss of records can leave a transaction open that began before the start. */
  get stableOffset(): number {
    const { firstUnstableOffset } = this.#transactions;
    return firstUnstableOffset < this.#highWatermark
      ? Math.max(firstUnstableOffset, this.#startOffset)
      : this.#highWatermark;
  }

  commit(offset: number): void {
    if (offset <= this.#highWatermark) return;
    this.#highWatermark = offset;
    this.#transactions.commit(offset);
    this.#onChange();
  }

  advanceStart(offset: number): void {
    if (offset <= this.#startOffset) return;
    const start = this.#limit(Math.min(offset, this.stableOffset));
    if (start <= this.#startOffset) return;
    this.#startOffset = start;
    this.#onChange();
  }

  truncate(endOffset: number): void {
    this.#startOffset = Math.min(this.#startOffset, endOffset);
    this.#highWatermark = Math.min(this.#highWatermark, endOffset);
    this.#transactions.commit(this.#highWatermark);
  }

  restartAt(offset: number): void {
    this.#startOffset = this.#highWatermark = offset;
  }
}
