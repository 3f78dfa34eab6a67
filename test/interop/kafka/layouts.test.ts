import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { strFromU8, unzipSync } from 'fflate';
import { beforeAll, expect, test } from 'vitest';
import { apis } from '../../../broker/listeners/kafka/codec/apis.ts';
import { Reader } from '../../../broker/listeners/kafka/codec/bytes.ts';
import type { Api } from '../../../broker/listeners/kafka/codec/schema.ts';
import { KAFKA_VERSION, kafkaClassPath } from './jars.ts';

/** Of Kafka's `common/message/*.json`. */
interface Message {
  apiKey?: number;
  type: string;
  validVersions: string;
  flexibleVersions: string;
  fields: Field[];
  commonStructs?: { name: string; fields: Field[] }[];
}

interface Field {
  type: string;
  versions: string;
  nullableVersions?: string;
  taggedVersions?: string;
  fields?: Field[];
}

/** One read, and for a length whether it may stand for null. */
type Step = [read: string, nullable?: boolean];

const READS: Record<string, string[]> = {
  bool: ['int8'],
  uuid: ['hex4', 'hex2', 'hex2', 'hex2', 'hex6'],
  string: ['length16', 'text'],
  bytes: ['length32', 'raw'],
  records: ['length32', 'raw'],
};
/** With two, the reads show where a list's item ends. */
const ITEMS = 2;

let messages: Message[];

beforeAll(async () => {
  const jar = readFileSync(join(dirname(await kafkaClassPath()), `kafka-clients-${KAFKA_VERSION}.jar`));
  const files = unzipSync(jar, { filter: ({ name }) => /^common\/message\/.*\.json$/.test(name) });
  messages = Object.values(files).map((bytes) => JSON.parse(strFromU8(bytes).replace(/^\s*\/\/.*$/gm, '')));
});

function isIn(range = 'none', version: number) {
  const [first, last = first] = range.replace('+', '-Infinity').split('-').map(Number);
  return first! <= version && version <= last!;
}

function stepsOf(message: Message, version: number, fields = message.fields): Step[] {
  const present = fields.filter((field) => isIn(field.versions, version) && !isIn(field.taggedVersions, version));
  const steps = present.flatMap((field): Step[] => {
    const nullable = isIn(field.nullableVersions, version);
    const type = field.type.replace('[]', '');
    const inner = field.fields ?? message.commonStructs?.find(({ name }) => name === type)?.fields;
    const reads = (mayBeNull: boolean): Step[] =>
      inner
        ? stepsOf(message, version, inner)
        : (READS[type] ?? [type]).map((read, at) => [read, at === 0 && mayBeNull]);
    if (type === field.type) return inner && nullable ? [['int8'], ...reads(false)] : reads(nullable);
    return [['length32', nullable], ...Array.from({ length: ITEMS }, () => reads(false)).flat()];
  });
  return isIn(message.flexibleVersions, version) ? [...steps, ['tags']] : steps;
}

/** Notes what one of our codecs reads. The length that is its `nullAt`th read stands for null. */
class Tracer extends Reader {
  readonly reads: string[] = [];
  nullAt = -1;

  #note<T>(read: string, value: T) {
    this.reads.push(read);
    return value;
  }

  override int = (size: number) => this.#note(`int${8 * size}`, 0);
  override int64 = () => this.#note('int64', 0);
  override float64 = () => this.#note('float64', 0);
  override hex = (size: number) => this.#note(size === 8 ? 'int64' : `hex${size}`, '');
  override text = () => this.#note('text', '');
  override raw = () => this.#note('raw', new Uint8Array(0));
  override skipTags = () => this.#note('tags', undefined);
  /** The count of tagged fields, where a codec knows some. */
  override varint = () => this.#note('tags', 0);
  override length = (size: number) => this.#note(`length${8 * size}`, this.reads.length === this.nullAt ? -1 : ITEMS);
}

function trace(api: Api, side: 'request' | 'response', version: number, nullAt = -1) {
  const tracer = Object.assign(new Tracer(new Uint8Array(0)), { version, nullAt });
  tracer.flexible = version >= api.flexibleSince;
  api[side].codec.read(tracer);
  return tracer.reads;
}

test.each<[string, Api]>(Object.entries(apis))(
  "%s is laid out as Kafka's schemas say, in every version",
  (name, api) => {
    for (const side of ['request', 'response'] as const) {
      const message = messages.find(({ apiKey, type }) => apiKey === api.key && type === side)!;
      for (let version = api.versions[0]; version <= api.versions[1]; version++) {
        const what = `the ${side} of version ${version}`;
        // Kafka too advertises the first versions of Produce, and then refuses them.
        expect(isIn(message.validVersions, version) || (name === 'produce' && version < 3), what).toBe(true);
        const steps = stepsOf(message, version);
        expect(trace(api, side, version), what).toEqual(steps.map(([read]) => read));
        for (const [at, [, nullable]] of side === 'request' ? steps.entries() : []) {
          if (nullable) expect(() => trace(api, side, version, at), `a null in ${what}`).not.toThrow();
        }
      }
    }
  },
);
