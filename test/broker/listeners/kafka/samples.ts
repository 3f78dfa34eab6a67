import { apis } from '../../../../broker/listeners/kafka/codec/apis.ts';
import type { ApiName } from '../../../../broker/listeners/kafka/codec/apis.ts';
import { Reader } from '../../../../broker/listeners/kafka/codec/bytes.ts';
import type { Api } from '../../../../broker/listeners/kafka/codec/schema.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import type { Random } from '../../../support/random.ts';

export const API_NAMES = Object.keys(apis) as ApiName[];

const NUMBERS = [0, 0, 0, 0, 1, 1, -1, -1, 2, -2, 100];
const TEXTS = ['fuzz', 'fuzz', 'fuzz', '', 'consumer', 'PLAIN', 'é\n\0', '__proto__', 'x'.repeat(300)];

/** Makes up whatever a schema asks to read, so it gives a well-formed message of any kind, with awkward values. */
class Inventor extends Reader {
  readonly #random: Random;

  constructor(random: Random) {
    super(new Uint8Array(0));
    this.#random = random;
  }

  override int(size: 1 | 2 | 4) {
    const extreme = 2 ** (8 * size - 1);
    return this.#random.pick([...NUMBERS, extreme - 1, -extreme]);
  }

  override int64() {
    return this.#random.pick([...NUMBERS, 2 ** 53 - 1, 2 ** 62, -(2 ** 62)]);
  }

  override float64() {
    return this.#random.pick([...NUMBERS, 0.5, 1e300]);
  }

  override length() {
    return this.#random.chance(0.1) ? -1 : this.#random.int(0, 2);
  }

  override raw() {
    return this.#random.chance(0.5) ? buildBatch([{ value: 'v' }]) : this.#random.bytes(this.#random.int(0, 70));
  }

  override hex(size: number) {
    return Buffer.from(this.#random.bytes(size)).toString('hex');
  }

  override text() {
    return this.#random.pick(TEXTS);
  }

  override skipTags() {}
}

export function invent(random: Random, name: ApiName, side: 'request' | 'response') {
  const api: Api = apis[name];
  const inventor = new Inventor(random);
  inventor.version = random.int(...api.versions);
  for (;;) {
    try {
      return { version: inventor.version, body: api[side].codec.read(inventor) as Record<string, unknown> };
    } catch {
      // It made up a null where none may be.
    }
  }
}
