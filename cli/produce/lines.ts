import { MAX_INFLATED_BYTES } from '../../protocol/codecs/codecs.ts';
import { badInput } from './format.ts';
import type { Format } from './format.ts';

const LF = 0x0a;
const CR = 0x0d;

/** Each line is a value. It is a view of its chunk, unless it spans several. */
export class LinesFormat implements Format {
  line = 1;
  readonly #raw: boolean;
  #parts: Buffer[] = [];
  #partBytes = 0;

  /** With `raw`, only LF ends a line, and CR is data. */
  constructor(raw: boolean) {
    this.#raw = raw;
  }

  read(chunk: Buffer | undefined): Iterable<Uint8Array> {
    return chunk ? this.#lines(chunk) : this.#rest();
  }

  *#lines(chunk: Buffer): Generator<Uint8Array, void> {
    let start = 0;
    for (let end = chunk.indexOf(LF); end >= 0; start = end + 1, end = chunk.indexOf(LF, start)) {
      if (this.#partBytes === 0) {
        yield this.#value(chunk, start, end);
      } else {
        const whole = this.#join(chunk.subarray(0, end));
        yield this.#value(whole, 0, whole.length);
      }
      this.line++;
    }
    if (start === chunk.length) return;
    this.#parts.push(chunk.subarray(start));
    this.#partBytes += chunk.length - start;
    if (this.#partBytes <= MAX_INFLATED_BYTES) return;
    throw badInput(
      `It is over ${MAX_INFLATED_BYTES} bytes long, more than a record can be. Are its line ends missing?`,
    );
  }

  /** What follows the last newline. */
  *#rest(): Generator<Uint8Array, void> {
    const rest = this.#join(Buffer.alloc(0));
    // A file with no LF at all may end its lines with CR alone, as old Mac programs do.
    const splitAtCr = !this.#raw && this.line === 1;
    for (let start = 0; start < rest.length;) {
      const found = splitAtCr ? rest.indexOf(CR, start) : -1;
      const end = found < 0 ? rest.length : found;
      yield this.#value(rest, start, end);
      this.line++;
      start = end + 1;
    }
  }

  #value(bytes: Buffer, start: number, end: number): Uint8Array {
    const length = end - start - (!this.#raw && end > start && bytes[end - 1] === CR ? 1 : 0);
    return new Uint8Array(bytes.buffer, bytes.byteOffset + start, length);
  }

  #join(last: Buffer): Buffer {
    const whole = Buffer.concat([...this.#parts, last]);
    this.#parts = [];
    this.#partBytes = 0;
    return whole;
  }
}
