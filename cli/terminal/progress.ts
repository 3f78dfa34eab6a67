import { formatBytes } from './format.ts';

const QUIET_AT_FIRST_MS = 500;
const REDRAW_MS = 100;

/** One self-replacing line on standard error. It shows only on a terminal, and only for work that takes a while. */
export class Progress {
  readonly #totalBytes: number | undefined;
  readonly #startedAt = performance.now();
  #drawAt = this.#startedAt + QUIET_AT_FIRST_MS;
  #shown = false;

  constructor(totalBytes?: number) {
    this.#totalBytes = totalBytes;
  }

  /** Cheap enough to call for every chunk. */
  update(doneBytes: number, note = ''): void {
    if (!process.stderr.isTTY) return;
    const now = performance.now();
    if (now < this.#drawAt) return;
    this.#drawAt = now + REDRAW_MS;
    const total = this.#totalBytes;
    const share = total ? ` of ${formatBytes(total)} (${Math.min(100, Math.floor((100 * doneBytes) / total))}%)` : '';
    const rate = formatBytes((1000 * doneBytes) / (now - this.#startedAt));
    const line = `${formatBytes(doneBytes)}${share}, ${rate}/s${note && `, ${note}`}`;
    process.stderr.write(`\r${line.slice(0, (process.stderr.columns || 80) - 1)}\x1b[K`);
    this.#shown = true;
  }

  /** Removes the line, so that something else can be printed. */
  clear(): void {
    if (this.#shown) process.stderr.write('\r\x1b[K');
    this.#shown = false;
  }
}
