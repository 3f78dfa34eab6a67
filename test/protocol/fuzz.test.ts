import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { BATCH_HEADER_BYTES, Field, batchesIn, stampCrc } from '../../protocol/records/batch.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../protocol/records/batch-check.ts';
import { concat, writeInt32 } from '../../protocol/bytes.ts';
import { CODECS, compress, decompress } from '../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { Kind, decodeError, decodeFrame, encodeError, encodeHead } from '../../protocol/frame.ts';
import { native as browser } from '../../protocol/native/browser.ts';
import { operations } from '../../protocol/messages/operations.ts';
import { recordFromJson, recordToJson } from '../../protocol/records/record-json.ts';
import { decodeRecords, filterBatch } from '../../protocol/records/records.ts';
import { check } from '../../protocol/messages/shape.ts';
import type { Shape } from '../../protocol/messages/shape.ts';
import { Random } from '../support/random.ts';
import { batchAround, mutate, randomRecords, utf8 } from './samples.ts';

/** For a longer or a different run, set FUZZ_ROUNDS and FUZZ_SEED. */
const ROUNDS = Number(process.env.FUZZ_ROUNDS ?? 2000);
const SEED = Number(process.env.FUZZ_SEED ?? 1);
/** Inputs are a few KiB, so a parser that trusted a count or length would pass these by far. */
const MAX_ROUND_CPU_MS = 1000;
const MAX_GROWTH_MIB = 400;

/** The result, or `undefined` after a clear error. Any other error fails the test. */
function attempt<T>(parse: () => T) {
  try {
    return parse();
  } catch (error) {
    if (error instanceof LogtopicError && error.code !== 'INTERNAL' && error.message.length < 1000) return undefined;
    throw error;
  }
}

/** `round` tells whether its input was accepted. Both outcomes must occur, or the inputs reach too little. */
async function fuzz(round: (random: Random) => boolean) {
  const startBytes = process.memoryUsage.rss();
  const outcomes = new Set<boolean>();
  for (let seed = SEED; seed < SEED + ROUNDS; seed++) {
    // Node frees native buffers, and zlib's state after an error, only between turns of the event loop.
    if (seed % 50 === 0) await setImmediate();
    const start = process.cpuUsage();
    try {
      outcomes.add(round(new Random(seed)));
      expect(process.cpuUsage(start).user / 1000).toBeLessThan(MAX_ROUND_CPU_MS);
      if (seed % 50 === 0) expect((process.memoryUsage.rss() - startBytes) / 2 ** 20).toBeLessThan(MAX_GROWTH_MIB);
    } catch (cause) {
      throw new Error(`Failed with FUZZ_SEED=${seed}`, { cause });
    }
  }
  expect(outcomes).toEqual(new Set([true, false]));
}

/** Whatever the broker accepts, every reader must be able to read. */
function tryBatch(bytes: Uint8Array) {
  attempt(() => [...batchesIn(bytes)]);
  const thinned = attempt(() => filterBatch(bytes, 0, ({ offset }) => offset % 2 === 0));
  const records = attempt(() => decodeRecords(bytes));
  const checked = attempt(() => checkBatch(bytes));
  if (!checked) return false;
  expect(records).toHaveLength(checked.recordCount);
  expect(decodeRecords(thinned!)).toHaveLength(records!.filter(({ offset }) => offset % 2 === 0).length);
  for (const record of records!) recordFromJson(JSON.parse(JSON.stringify(recordToJson(record, 0))));
  return true;
}

test('changed batches, most with a matching length and CRC, are read or clearly refused', async () => {
  await fuzz((random) => {
    const bytes = mutate(random, buildBatch(randomRecords(random, random.int(1, 4)), { codec: random.pick(CODECS) }));
    if (bytes.length >= BATCH_HEADER_BYTES && random.chance(0.9)) {
      writeInt32(bytes, Field.length, bytes.length - 12);
      stampCrc(bytes);
    }
    return tryBatch(bytes);
  });
});

test('changed records inside sound compression are read or clearly refused', async () => {
  await fuzz((random) => {
    const records = randomRecords(random, random.int(1, 4)).map((record) => ({ ...record, timestamp: 0 }));
    const body = mutate(random, buildBatch(records).subarray(BATCH_HEADER_BYTES));
    const codec = random.pick(CODECS);
    return tryBatch(batchAround(compress(codec, body), { codec, count: records.length }));
  });
});

test.each(['gzip', 'snappy', 'lz4', 'zstd'] as const)(
  'changed %s is clearly refused, or read alike in Node and a browser',
  async (codec) => {
    await fuzz((random) => {
      const packed = mutate(random, compress(codec, buildBatch(randomRecords(random, random.int(1, 6)))));
      const inNode = attempt(() => decompress(codec, packed));
      // fzstd can take seconds over damaged entropy tables. Brokers refuse those, so none reaches a browser.
      if (codec === 'zstd' && !inNode) return false;
      let inBrowser: Uint8Array | undefined;
      try {
        inBrowser = browser.loadCompressor(codec).decompress(packed, 1 << 20, false);
      } catch {
        // `decompress` makes a clear error of whatever a compressor throws.
      }
      if (inNode) expect(inBrowser && Buffer.compare(inNode, inBrowser)).toBe(0);
      return inNode !== undefined;
    });
  },
);

const ODD_VALUES = [
  null,
  true,
  0,
  1,
  -1,
  0.5,
  2 ** 31,
  2 ** 53,
  '',
  'a',
  'x'.repeat(300),
  [],
  {},
  [[]],
  [{}],
  [null],
  [0],
];

/** Grows a value that has the shape, by repairing whatever the shape complains of next. */
function grow(random: Random, shape: Shape<unknown>) {
  const root: { value?: unknown } = {};
  for (let step = 0, fault; step < 2000 && (fault = shape.fault(root.value)) !== undefined; step++) {
    const [path, wanted] = fault.split(' must be ');
    const keys = ['value', ...(path.match(/\w+/g) ?? [])];
    const parent = keys.slice(0, -1).reduce((at, key) => at[key], root);
    const least = Number(/from (-?\d+)/.exec(wanted)?.[1] ?? 1);
    const text = 'a'.repeat(Number(/^(\d+) hexadecimal/.exec(wanted)?.[1] ?? 1));
    const choices = wanted.startsWith('one of ') ? wanted.slice(7).split(', ') : [least, text, true, {}, [], [{}]];
    parent[keys.at(-1)!] = structuredClone(random.pick<unknown>(choices));
  }
  return root.value as object;
}

function spoil(random: Random, value: unknown): unknown {
  if (random.chance(0.1)) return random.pick(ODD_VALUES);
  if (Array.isArray(value)) return value.map((item) => spoil(random, item));
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, spoil(random, item)]));
}

test('changed messages of every operation are read or clearly refused', async () => {
  const shapes = Object.values(operations).flatMap(({ request, reply }): Shape<unknown>[] => [request, reply]);
  const samples = shapes.map((shape) => ({ shape, header: grow(new Random(SEED), shape) }));
  for (const { shape, header } of samples) expect(shape.fault(header)).toBeUndefined();
  await fuzz((random) => {
    const { shape, header } = random.pick(samples);
    const message = concat([encodeHead(Kind.request, 1, spoil(random, header) as object), random.bytes(4)]);
    const frame = attempt(() => decodeFrame(random.chance(0.5) ? mutate(random, message) : message));
    return frame !== undefined && attempt(() => check(shape, frame.header, 'request')) !== undefined;
  });
});

test('changed error messages are read or clearly refused', async () => {
  const message = encodeError(1, new LogtopicError('NOT_LEADER', 'Ask broker 2.', { details: { leader: 2 } }));
  await fuzz((random) => attempt(() => decodeError(decodeFrame(mutate(random, message)).header)) !== undefined);
});

test('a header nested a hundred thousand deep overflows no stack', () => {
  const json = utf8(`{"topic":${'['.repeat(100_000)}${']'.repeat(100_000)}}`);
  const message = concat([Uint8Array.of(Kind.request, 0, 0, 0, 1, 0, 0, 0, 0), json]);
  writeInt32(message, 5, json.length);
  expect(attempt(() => check(operations.produce.request, decodeFrame(message).header, 'request'))).toBeUndefined();
});

test('changed JSON records are stored or clearly refused', async () => {
  await fuzz((random) => {
    const json = spoil(random, recordToJson(randomRecords(random, 1)[0], 0));
    const record = attempt(() => recordFromJson(json));
    return record !== undefined && checkBatch(buildBatch([record])).recordCount === 1;
  });
});
