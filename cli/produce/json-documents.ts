import { MAX_INFLATED_BYTES } from '../../protocol/codecs/codecs.ts';
import { badInput } from './format.ts';

/** One JSON text, not yet checked, without the white space between its tokens. Numbers and escapes stay as written. */
export interface JsonDocument {
  readonly bytes: Buffer;
  /** Where it starts. */
  readonly line: number;
}

const TAB = 0x09;
const LF = 0x0a;
const CR = 0x0d;
const SPACE = 0x20;
const QUOTE = 0x22;
const COMMA = 0x2c;
const SLASH = 0x2f;
const COLON = 0x3a;
const OPEN_LIST = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_LIST = 0x5d;
const BACKTICK = 0x60;
const OPEN = 0x7b;
const CLOSE = 0x7d;
/** What joining files, or copying from a page, leaves between tokens. */
const INVISIBLE = ['\uFEFF', '\u00A0'].map((text) => Buffer.from(text));
/** A first line that is an array is held up to this size, to see whether other documents follow it. */
const HELD_BYTES = 1024 * 1024;

const isPunctuation = (byte: number | undefined): boolean =>
  byte === COMMA || byte === COLON || byte === OPEN || byte === OPEN_LIST;

/**
 * Splits a stream into documents, whether they come one to a line, indented, or as the items of an array. It passes
 * over `//` comments, Markdown fences and a comma after a last item. Parsers that stream give no document's own text.
 */
export class JsonSplitter {
  line = 1;
  #out = Buffer.allocUnsafe(64 * 1024);
  #size = 0;
  #startLine = 1;
  #depth = 0;
  #in: 'tokens' | 'string' | 'escape' | 'comment' = 'tokens';
  #previous = 0;
  /** Whether an outermost array holds documents, or is one. */
  #arrays: 'undecided' | 'hold documents' | 'are documents';
  #inArray = false;
  #held: { readonly line: number; readonly items: JsonDocument[]; bytes: number } | undefined;
  #ready: JsonDocument[] = [];

  /** Without `mayBeArrays`, no document is an array. */
  constructor(mayBeArrays: boolean) {
    this.#arrays = mayBeArrays ? 'undecided' : 'hold documents';
  }

  *documents(chunk: Buffer): Generator<JsonDocument, void> {
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at]!;
      if (this.#in === 'string' && byte !== QUOTE && byte !== BACKSLASH && byte >= SPACE) this.#push(byte);
      else this.#take(byte);
      this.#previous = byte;
      if (this.#ready.length > 0) yield* this.#ready.splice(0);
    }
  }

  *rest(): Generator<JsonDocument, void> {
    const unclosed = this.#inArray && this.#depth === 0;
    this.#endDocument();
    this.#releaseHeld();
    yield* this.#ready.splice(0);
    if (unclosed) throw badInput('The array has no closing ]. Was the file cut short?');
  }

  #take(byte: number): void {
    if (byte === LF || byte === CR) return this.#endLine(byte);
    if (this.#in === 'comment') return;
    if (this.#in === 'tokens') return this.#token(byte);
    this.#push(byte);
    if (this.#in === 'escape') this.#in = 'string';
    else if (byte === BACKSLASH) this.#in = 'escape';
    else if (byte === QUOTE) this.#in = 'tokens';
  }

  #endLine(byte: number): void {
    // No string goes on past its line, so the document is broken, and the next must not be taken for its rest.
    if (this.#depth === 0 || this.#in === 'string' || this.#in === 'escape') this.#endDocument();
    this.#in = 'tokens';
    if (this.#inArray) this.#releaseHeld();
    if (byte === CR || this.#previous !== CR) this.line++;
  }

  #token(byte: number): void {
    const last = this.#out[this.#size - 1];
    if (byte === SPACE || byte === TAB) return;
    if (byte === SLASH && this.#previous === SLASH) {
      this.#size -= this.#out[this.#size - 2] === SPACE ? 2 : 1;
      this.#in = 'comment';
    } else if (byte === BACKTICK && this.#size === 0) {
      this.#in = 'comment';
    } else if (this.#depth === 0 && this.#inArray && (byte === COMMA || byte === CLOSE_LIST)) {
      this.#endDocument();
      this.#inArray = byte === COMMA;
    } else if (this.#size === 0) {
      this.#begin(byte);
    } else if (byte === CLOSE || byte === CLOSE_LIST) {
      if (last === COMMA) this.#size--;
      this.#push(byte);
      if (--this.#depth <= 0) this.#endDocument();
    } else if (byte === OPEN || byte === OPEN_LIST) {
      // After a value, it can only be the start of the next document, and this one lacks its end.
      if (!isPunctuation(last)) return (this.#endDocument(), this.#begin(byte));
      this.#push(byte);
      this.#depth++;
    } else {
      // Two words must not become one.
      const apart = this.#previous <= SPACE && !isPunctuation(last) && !isPunctuation(byte);
      if (apart) this.#push(SPACE);
      this.#push(byte);
      if (byte === QUOTE) this.#in = 'string';
      else if (byte >= 0x80) this.#dropInvisible();
    }
  }

  #begin(byte: number): void {
    if (byte === COMMA) return;
    if (this.#held && !this.#inArray && byte !== SLASH && byte < 0x80) this.#heldWasDocument();
    if (byte === OPEN_LIST && !this.#inArray && this.#arrays !== 'are documents') {
      this.#inArray = true;
      if (this.#arrays === 'undecided') this.#held = { line: this.line, items: [], bytes: 0 };
      return;
    }
    this.#startLine = this.line;
    this.#push(byte);
    if (byte === QUOTE) this.#in = 'string';
    else if (byte === OPEN || byte === OPEN_LIST) this.#depth = 1;
  }

  #dropInvisible(): void {
    const tail = this.#out.subarray(Math.max(0, this.#size - 3), this.#size);
    const found = INVISIBLE.find((bytes) => tail.subarray(-bytes.length).equals(bytes));
    if (!found) return;
    this.#size -= found.length;
    const last = this.#out[this.#size - 1];
    if (last !== undefined && last !== SPACE && !isPunctuation(last)) this.#push(SPACE);
  }

  #endDocument(): void {
    if (this.#size === 0) return;
    const document = { bytes: Buffer.from(this.#out.subarray(0, this.#size)), line: this.#startLine };
    this.#size = this.#depth = 0;
    if (!this.#held) {
      if (this.#arrays === 'undecided') this.#arrays = 'are documents';
      return void this.#ready.push(document);
    }
    this.#held.items.push(document);
    if ((this.#held.bytes += document.bytes.length) > HELD_BYTES) this.#releaseHeld();
  }

  #releaseHeld(): void {
    if (!this.#held) return;
    this.#ready = this.#ready.concat(this.#held.items);
    this.#held = undefined;
    this.#arrays = 'hold documents';
  }

  #heldWasDocument(): void {
    const { items, line } = this.#held!;
    const text = `[${items.map(({ bytes }) => bytes.toString('latin1')).join(',')}]`;
    this.#ready.push({ bytes: Buffer.from(text, 'latin1'), line });
    this.#held = undefined;
    this.#arrays = 'are documents';
  }

  #push(byte: number): void {
    if (this.#size === this.#out.length) {
      if (this.#size >= MAX_INFLATED_BYTES) {
        const message = `The document from line ${this.#startLine} on is over ${MAX_INFLATED_BYTES} bytes long, more than a record can be.`;
        throw badInput(message);
      }
      this.#out = Buffer.concat([this.#out], 2 * this.#size);
    }
    this.#out[this.#size++] = byte;
  }
}
