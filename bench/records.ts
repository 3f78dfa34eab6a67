import { writeFile } from 'node:fs/promises';
import { Random } from '../test/support/random.ts';

/** Values repeat after this much, which is further back than any batch reaches. */
const POOL_BYTES = 16 * 1024 * 1024;
const STATUSES = ['created', 'paid', 'packed', 'shipped', 'returned'];
const COUNTRIES = ['DE', 'US', 'BR', 'IN', 'JP', 'FR', 'NG', 'AU'];

/** JSON order events of exactly `size` bytes (100 or more), made beforehand so that making them is not measured. */
export class Values {
  readonly size: number;
  readonly #pool: Uint8Array[];
  readonly #bytes: Uint8Array;

  constructor(size: number, count = Infinity) {
    const random = new Random(size);
    this.size = size;
    const length = Math.min(count, Math.ceil(POOL_BYTES / size) | 1);
    const bytes = Buffer.from(Array.from({ length }, (_, i) => order(random, i, size)).join(''));
    this.#bytes = bytes;
    this.#pool = Array.from({ length }, (_, i) => new Uint8Array(bytes.buffer, bytes.byteOffset + i * size, size));
  }

  /** After how many records the values repeat. */
  get period(): number {
    return this.#pool.length;
  }

  /** For records whose order is not known: which of the values this is, once it is checked. */
  identify(value: Uint8Array | null): number {
    let index = 0;
    for (let at = 7; at < 14; at++) index = 10 * index + (value?.[at] ?? NaN) - 48;
    this.check(index >= 0 ? index : 0, value);
    return index;
  }

  /** What `identify` sums to over the first `count` records. */
  sumOfIds(count: number): number {
    const below = (end: number): number => (end * (end - 1)) / 2;
    return Math.floor(count / this.period) * below(this.period) + below(count % this.period);
  }

  /** One on each line, as Kafka's performance tool takes them. */
  async save(file: string): Promise<void> {
    const newline = Buffer.from('\n');
    await writeFile(file, Buffer.concat(this.#pool.flatMap((value) => [value, newline])));
  }

  /** The value of the record with this number. */
  at(index: number): Uint8Array {
    return this.#pool[index % this.#pool.length]!;
  }

  /** Throws unless `value` is that of this record. Every record's length and id are compared, and every 64th whole. */
  check(index: number, value: Uint8Array | null): void {
    // Integers and one flat array, so that this costs no more than it does in Java.
    const bytes = this.#bytes;
    const { size } = this;
    const start = ((index | 0) % this.#pool.length) * size;
    let differs = 1;
    if (value?.length === size) {
      differs = 0;
      for (let i = 0, end = (index & 63) === 0 ? size : 14; i < end; i++) differs |= value[i]! ^ bytes[start + i]!;
    }
    if (differs !== 0) throw new Error(`Record ${index} was read back with the wrong value`);
  }
}

function order(random: Random, index: number, size: number): string {
  const head =
    `{"id":${10_000_000 + index},"user":${random.int(1, 99_999)},"status":"${random.pick(STATUSES)}",` +
    `"country":"${random.pick(COUNTRIES)}","total":${random.int(100, 99_999) / 100},`;
  const items: string[] = [];
  for (let room = size - head.length - 30; room > 60; room -= items.at(-1)!.length + 1) {
    items.push(
      `{"sku":"SKU-${random.int(1, 5000)}","quantity":${random.int(1, 4)},"price":${random.int(99, 9999) / 100}}`,
    );
  }
  let text = `${head}${items.length > 0 ? `"items":[${items.join(',')}],` : ''}"trace":"`;
  while (text.length < size - 2) text += random.int(0, 15).toString(16);
  return `${text}"}`;
}
