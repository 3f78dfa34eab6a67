import { MAX_INFLATED_BYTES } from '../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../protocol/errors.ts';

const LF = 0x0a;
const CR = 0x0d;

const startsWith = (bytes: Uint8Array, start: readonly number[]): boolean =>
  start.every((byte, i) => bytes[i] === byte);

const UTF8_BOM = [0xef, 0xbb, 0xbf];
const NOT_TEXT = [
  { magic: [0x1f, 0x8b, 0x08], what: 'compressed with gzip', fix: 'Pipe it through: gzip -dc' },
  { magic: [0x28, 0xb5, 0x2f, 0xfd], what: 'compressed with zstd', fix: 'Pipe it through: zstd -dc' },
  { magic: [0x50, 0x4b, 0x03, 0x04], what: 'a zip archive or a spreadsheet', fix: 'Unpack it, or save it as text' },
  { magic: [0xff, 0xfe, 0, 0], what: 'UTF-32', fix: 'Pipe it through: iconv -f UTF-32 -t UTF-8' },
  { magic: [0, 0, 0xfe, 0xff], what: 'UTF-32', fix: 'Pipe it through: iconv -f UTF-32 -t UTF-8' },
];

/** The input as UTF-8 with no byte order mark. Bytes that are in no encoding known here pass unchanged. */
export async function* asUtf8(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  let head: Buffer = Buffer.alloc(0);
  let convert: ((chunk: Buffer | undefined) => Buffer) | undefined;
  for await (const chunk of chunks) {
    if (convert) {
      yield convert(chunk);
      continue;
    }
    head = head.length === 0 ? chunk : Buffer.concat([head, chunk]);
    // Four bytes tell the encodings apart, but a short first line must not wait for a second.
    if (head.length >= 4 || head.includes(LF)) yield (convert = converterFor(head))(withoutBom(head));
  }
  if (!convert) yield (convert = converterFor(head))(withoutBom(head));
  yield convert(undefined);
}

function withoutBom(head: Buffer): Buffer {
  return startsWith(head, UTF8_BOM) ? head.subarray(UTF8_BOM.length) : head;
}

function converterFor(head: Buffer): (chunk: Buffer | undefined) => Buffer {
  const foreign = NOT_TEXT.find(({ magic }) => startsWith(head, magic));
  if (foreign) throw badInput(`It is ${foreign.what}. ${foreign.fix}`);
  const order = startsWith(head, [0xff, 0xfe]) ? 'le' : startsWith(head, [0xfe, 0xff]) ? 'be' : undefined;
  if (!order) {
    const guess = unmarkedUtf16(head);
    if (!guess) return (chunk) => chunk ?? Buffer.alloc(0);
    throw badInput(
      `It looks like ${guess} with no byte order mark. Pipe it through: iconv -f ${guess} -t UTF-8 ` +
        `(or add --raw to store the bytes as they are)`,
    );
  }
  const decoder = new TextDecoder(`utf-16${order}`, { fatal: true });
  return (chunk) => {
    try {
      return Buffer.from(decoder.decode(chunk, { stream: chunk !== undefined }));
    } catch {
      throw badInput('It starts as UTF-16, but from here or soon after it is not. Save it as UTF-8');
    }
  };
}

/** Mostly-ASCII text in UTF-16 has a zero in every other byte. */
function unmarkedUtf16(head: Buffer): string | undefined {
  const pairs = Math.min(head.length, 512) >> 1;
  const zeros = [0, 0];
  for (let at = 0; at < 2 * pairs; at++) if (head[at] === 0) zeros[at % 2]!++;
  if (pairs < 2 || Math.min(...zeros) > 0 || Math.max(...zeros) <= pairs * 0.7) return undefined;
  return zeros[0] === 0 ? 'UTF-16LE' : 'UTF-16BE';
}

/** Cuts chunks into lines. A line is a view of its chunk, unless it spans several. */
export class LineSplitter {
  /** Of the line last given, or being read when something failed. */
  lineNumber = 0;
  readonly #raw: boolean;
  #parts: Buffer[] = [];
  #partBytes = 0;

  /** With `raw`, only LF ends a line, and CR is data. */
  constructor(raw: boolean) {
    this.#raw = raw;
  }

  *lines(chunk: Buffer): Generator<Uint8Array, void> {
    let start = 0;
    for (let end = chunk.indexOf(LF); end >= 0; start = end + 1, end = chunk.indexOf(LF, start)) {
      this.lineNumber++;
      if (this.#partBytes === 0) {
        yield this.#line(chunk, start, end);
      } else {
        const whole = this.#join(chunk.subarray(0, end));
        yield this.#line(whole, 0, whole.length);
      }
    }
    if (start === chunk.length) return;
    this.#parts.push(chunk.subarray(start));
    this.#partBytes += chunk.length - start;
    if (this.#partBytes <= MAX_INFLATED_BYTES) return;
    this.lineNumber++;
    throw badInput(
      `It is over ${MAX_INFLATED_BYTES} bytes long, more than a record can be. Are its line ends missing?`,
    );
  }

  /** What follows the last newline. */
  *rest(): Generator<Uint8Array, void> {
    const rest = this.#join(Buffer.alloc(0));
    // A file with no LF at all may end its lines with CR alone, as old Mac programs do.
    const splitAtCr = !this.#raw && this.lineNumber === 0;
    for (let start = 0; start < rest.length;) {
      const found = splitAtCr ? rest.indexOf(CR, start) : -1;
      const end = found < 0 ? rest.length : found;
      this.lineNumber++;
      yield this.#line(rest, start, end);
      start = end + 1;
    }
  }

  #line(bytes: Buffer, start: number, end: number): Uint8Array {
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

function badInput(message: string): LogtopicError {
  return new LogtopicError('INVALID_RECORD', message);
}
