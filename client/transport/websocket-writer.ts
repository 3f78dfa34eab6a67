import { randomFillSync } from 'node:crypto';
import type { Writable } from 'node:stream';
import { giveBack, takeBuffer } from '../../util/buffer-pool.ts';
import { writeInt16, writeInt64 } from '../../protocol/bytes.ts';
import { applyMask } from './websocket-mask.ts';

const MAX_FRAME_HEADER_BYTES = 14;
const GATHER_BYTES = 16 * 1024;

const entropy = Buffer.allocUnsafeSlow(4096);
let entropyUsed = entropy.length;
const key = Buffer.alloc(4);

/** Writes a client's WebSocket frames. Masking is the only copy, and one turn's small frames share a system call. */
export class WebSocketWriter {
  readonly #socket: Writable;
  #buffer: Uint8Array | undefined;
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
    this.#buffer = undefined;
    if (!buffer || this.#socket.destroyed) return;
    let later = false;
    this.#socket.write(buffer.subarray(0, used), (error) => {
      if (later && !error) giveBack(buffer);
    });
    // If the kernel took all of it at once, the next frame can use it while it is still in the processor's cache.
    later = this.#socket.writableLength > 0;
    if (!later) giveBack(buffer);
  }

  readonly #flushGathered = (): void => {
    this.#scheduled = false;
    this.flush();
  };

  #reserve(bytes: number): Uint8Array {
    if (this.#buffer && this.#used + bytes > this.#buffer.length) this.flush();
    return (this.#buffer ??= takeBuffer(Math.max(bytes, GATHER_BYTES)));
  }
}

function writeHeader(buffer: Uint8Array, at: number, opcode: number, length: number): number {
  buffer[at] = 0x80 | opcode;
  buffer[at + 1] = 0x80 | (length < 126 ? length : length < 65_536 ? 126 : 127);
  if (length < 126) return at + 2;
  if (length < 65_536) writeInt16(buffer, at + 2, length);
  else writeInt64(buffer, at + 2, length);
  return at + (length < 65_536 ? 4 : 10);
}

/** Masks `source` into the frame whose key is at `keyAt`, `position` bytes into its data. */
function mask(source: Uint8Array, buffer: Uint8Array, keyAt: number, position: number): void {
  for (let index = 0; index < 4; index++) key[index] = buffer[keyAt + ((position + index) & 3)]!;
  applyMask(source, key, buffer, keyAt + 4 + position);
}
