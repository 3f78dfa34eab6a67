/** Where a log starts, and how far it is committed. The start never passes the high watermark. */
export class LogOffsets {
  readonly #onChange: () => void;
  #startOffset: number;
  #highWatermark: number;

  constructor(stored: { startOffset: number; highWatermark: number }, onChange: () => void) {
    this.#startOffset = stored.startOffset;
    this.#highWatermark = stored.highWatermark;
    this.#onChange = onChange;
  }

  get startOffset(): number {
    return this.#startOffset;
  }

  get highWatermark(): number {
    return this.#highWatermark;
  }

  commit(offset: number): void {
    if (offset <= this.#highWatermark) return;
    this.#highWatermark = offset;
    this.#onChange();
  }

  advanceStart(offset: number): void {
    const start = Math.min(offset, this.#highWatermark);
    if (start <= this.#startOffset) return;
    this.#startOffset = start;
    this.#onChange();
  }

  truncate(endOffset: number): void {
    this.#startOffset = Math.min(this.#startOffset, endOffset);
    this.#highWatermark = Math.min(this.#highWatermark, endOffset);
  }

  restartAt(offset: number): void {
    this.#startOffset = this.#highWatermark = offset;
  }
}
