import { randomFillSync } from 'node:crypto';
import { createRequire } from 'node:module';
import type { Writable } from 'node:stream';

type Mask = (source: Uint8Array, key: Uint8Array, output: Uint8Array, at: number, length: number) => void;

const MAX_FRAME_HEADER_BYTES = 14;
const GATHER_BYTES = 16 * 1024;
const MAX_REUSED_BYTES = 2 * 1024 * 1024;
/** Below this, the call into native code costs more than the loop. */
const NATIVE_MASK_BYTES = 96;

const maskInScript: Mask = (source, key, output, at, length) => {
  for (let index = 0; index < length; index++) output[at + index] = source[index]! ^ key[index & 3]!;
};

const maskNatively = ((): Mask => {
  try {
    return (createRequire(import.meta.url)('bufferutil') as { mask: Mask }).mask;
  } catch {
    return maskInScript;
  }
})();

const entropy = Buffer.allocUnsafeSlow(4096);
let entropyUsed = entropy.length;
const key = Buffer.alloc(4);

/** Writes a client's WebSocket frames. Masking is the only copy, and one turn's small frames share a system call. */
export class WebSocketWriter {
  readonly #socket: Writable;
  #buffer: Buffer | undefined;
  #used = 0;
  #scheduled = false;

  constructor(socket: Writable) {
    this.#socket = socket;
  }

  write(opcode: number, head: Uint8Array, payload?: Uint8Array): void {
    const length = head.length + (payload?.length ?? 0);
    const buffer = this.#reserve(MAX_FRAME_HEADER_BYTES + length);
    let at = writeHeader(buffer, this.#used, opcode, length);

    if (entropyUsed === entropy.length) {
      randomFillSync(entropy);
      entropyUsed = 0;
    }
    const keyAt = at;
    for (let index = 0; index < 4; index++) buffer[at++] = entropy[entropyUsed++]!;
    mask(head, buffer, keyAt, 0);
    if (payload) mask(payload, buffer, keyAt, head.length);
    this.#used = at + length;

    if (this.#used >= GATHER_BYTES) {
      this.flush();
    } else if (!this.#scheduled) {
      this.#scheduled = true;
      process.nextTick(this.#flushGathered);
    }
  }

  flush(): void {
    const buffer = this.#buffer;
    const used = this.#used;
    this.#used = 0;
    if (!buffer || used === 0 || this.#socket.destroyed) return;
    this.#socket.write(buffer.subarray(0, used));
    // The buffer is ours again only if the kernel took all of it at once.
    if (this.#socket.writableLength > 0 || buffer.length > MAX_REUSED_BYTES) this.#buffer = undefined;
  }

  readonly #flushGathered = (): void => {
    this.#scheduled = false;
    this.flush();
  };

  #reserve(bytes: number): Buffer {
    if (this.#buffer && this.#used + bytes > this.#buffer.length) this.flush();
    if (!this.#buffer || bytes > this.#buffer.length) {
      this.#buffer = Buffer.allocUnsafeSlow(Math.ceil(bytes / GATHER_BYTES) * GATHER_BYTES);
    }
    return this.#buffer;
  }
}

function writeHeader(buffer: Buffer, at: number, opcode: number, length: number): number {
  buffer[at] = 0x80 | opcode;
  buffer[at + 1] = 0x80 | (length < 126 ? length : length < 65_536 ? 126 : 127);
  if (length < 126) return at + 2;
  if (length < 65_536) return buffer.writeUInt16BE(length, at + 2);
  return buffer.writeUInt32BE(length, buffer.writeUInt32BE(0, at + 2));
}

/** Masks `source` into the frame whose key is at `keyAt`, `position` bytes into its data. */
function mask(source: Uint8Array, buffer: Buffer, keyAt: number, position: number): void {
  for (let index = 0; index < 4; index++) key[index] = buffer[keyAt + ((position + index) & 3)]!;
  const apply = source.length < NATIVE_MASK_BYTES ? maskInScript : maskNatively;
  apply(source, key, buffer, keyAt + 4 + position, source.length);
}
