import { readInt32 } from '../../../protocol/bytes.ts';
import { malformed } from './bytes.ts';

const SIZE_BYTES = 4;
/** Chunks below this size are joined as they come, so that a trickle cannot make an object for every byte. */
const SMALL_CHUNK_BYTES = 1024;

/** Cuts a stream into Kafka's frames, each a four-byte size and then that many bytes. */
export class FrameReader {
  /** Received and not yet given out. */
  heldBytes = 0;
  #chunks: Uint8Array[] = [];
  #size: number | undefined;

  push(chunk: Uint8Array): void {
    const last = this.#chunks.at(-1);
    if (last && last.length + chunk.length < SMALL_CHUNK_BYTES) {
      this.#chunks[this.#chunks.length - 1] = Buffer.concat([last, chunk]);
    } else this.#chunks.push(chunk);
    this.heldBytes += chunk.length;
  }

  /** Whether `next` would give a frame. Throws BAD_REQUEST as soon as a size above `maxBytes` is seen. */
  hasFrame(maxBytes: number): boolean {
    if (this.#size === undefined) {
      if (this.heldBytes < SIZE_BYTES) return false;
      this.#size = readInt32(this.#take(SIZE_BYTES), 0);
    }
    if (this.#size < 0 || this.#size > maxBytes) {
      throw malformed(`it claims ${this.#size} bytes, and the limit is ${maxBytes}. Check the port, and TLS`);
    }
    return this.heldBytes >= this.#size;
  }

  /** Only after `hasFrame`. A frame that lies within one chunk is not copied. */
  next(): Uint8Array {
    const frame = this.#take(this.#size!);
    this.#size = undefined;
    return frame;
  }

  #take(size: number): Uint8Array {
    const chunks = this.#chunks;
    const parts: Uint8Array[] = [];
    let whole = 0;
    for (let left = size; left > 0;) {
      const chunk = chunks[whole]!;
      if (chunk.length > left) {
        parts.push(chunk.subarray(0, left));
        chunks[whole] = chunk.subarray(left);
        break;
      }
      parts.push(chunk);
      left -= chunk.length;
      whole++;
    }
    if (whole > 0) chunks.splice(0, whole);
    this.heldBytes -= size;
    return parts.length === 1 ? parts[0]! : Buffer.concat(parts, size);
  }
}
