import { setImmediate } from 'node:timers/promises';
import { takeBuffer } from '../../../util/buffer-pool.ts';
import { collectYoungGarbage } from '../../system/collect-garbage.ts';

/** Node's HTTP client allocates twice for all that it receives. */
const COLLECT_AFTER_BYTES = 4 * 1024 * 1024;
let uncollected = 0;

/** Reads an answer's body of at most `most` bytes into a pooled buffer. Gives `undefined` if it is longer. */
export async function readBody(body: AsyncIterable<Uint8Array>, most: number): Promise<Uint8Array | undefined> {
  const bytes = takeBuffer(most);
  let size = 0;
  for await (const piece of body) {
    if (size + piece.length > most) return undefined;
    bytes.set(piece, size);
    size += piece.length;
    if ((uncollected += piece.length) >= COLLECT_AFTER_BYTES) {
      uncollected = 0;
      collectYoungGarbage();
    }
    // Node would otherwise drain megabytes from each socket in one turn, while producers wait.
    await setImmediate();
  }
  return bytes.subarray(0, size);
}
