import { execFile } from 'node:child_process';
import { runInNewContext } from 'node:vm';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import snappy from 'snappyjs';
import { describe, expect, test } from 'vitest';
import { CCtx, EndDirective } from 'zstd-napi/binding.js';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { concat } from '../../protocol/bytes.ts';
import { CODECS, compress, decompress } from '../../protocol/codecs/codecs.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { native as browser } from '../../protocol/native/browser.ts';
import { native as node } from '../../protocol/native/node.ts';
import { Random } from '../support/random.ts';
import { randomText, thrownBy, utf8 } from './samples.ts';

const PACKED = ['gzip', 'snappy', 'lz4', 'zstd'] as const;
const MiB = 1024 * 1024;
const random = new Random(1);
const text = utf8(randomText(random, 60_000).padEnd(200_000, 'x'));
const same = (a: Uint8Array | undefined, b: Uint8Array) => a !== undefined && Buffer.compare(a, b) === 0;

/** As Kafka's Java client writes it: with no size in its header. */
function streamedZstd(input: Uint8Array) {
  const context = new CCtx();
  const output = new Uint8Array(input.length + 1024);
  const [, first] = context.compressStream2(output, input, EndDirective.flush);
  const [, second] = context.compressStream2(output.subarray(first), new Uint8Array(0), EndDirective.end);
  return output.subarray(0, first + second);
}

describe.each([
  { name: 'Node', platform: node },
  { name: 'a browser', platform: browser },
])('in $name', ({ platform }) => {
  const inflate = (codec, input: Uint8Array, limit = 8 * MiB) =>
    platform.loadCompressor(codec).decompress(input, limit, false);

  test.each(PACKED)('%s gives back small, large and incompressible input', (codec) => {
    for (const input of [utf8('a'), text, random.bytes(70_000), new Uint8Array(5 * MiB).fill(7)]) {
      expect(same(inflate(codec, compress(codec, input)), input)).toBe(true);
    }
  });

  test.each(PACKED)('%s stops one byte past its limit', (codec) => {
    const packed = compress(codec, text);
    expect(inflate(codec, packed, text.length)?.length).toBe(text.length);
    expect(inflate(codec, packed, text.length - 1)).toBeUndefined();
  });

  test.each(PACKED)('%s refuses input that is cut anywhere, or has bytes after its end', (codec) => {
    const packed = compress(codec, text.subarray(0, 600));
    for (let length = 0; length < packed.length; length++) {
      // Snappy's framing has no end mark. There, it is the batch's record count that finds a cut between blocks.
      if (codec === 'snappy' && length === 16) continue;
      expect(() => inflate(codec, packed.subarray(0, length)), `cut at ${length}`).toThrow();
    }
    expect(() => inflate(codec, concat([packed, Uint8Array.of(0, 0, 1)]))).toThrow();
  });

  test('zstd with no size in its header is read, limited, and refused when cut between blocks', () => {
    const packed = streamedZstd(text);
    expect(same(inflate('zstd', packed), text)).toBe(true);
    expect(inflate('zstd', packed, 1000)).toBeUndefined();
    expect(() => inflate('zstd', packed.subarray(0, -3))).toThrow(/cut off/);
  });

  test('zstd that asks for a window of a gigabyte is refused', () => {
    const packed = streamedZstd(text);
    packed[5] = (30 - 10) << 3;
    expect(() => inflate('zstd', packed)).toThrow(/memory|window/);
  });

  test('snappy with no framing is read, unless it lies about its size', () => {
    expect(same(inflate('snappy', snappy.compress(text)), text)).toBe(true);
    expect(() => inflate('snappy', Uint8Array.of(0xff, 0xff, 0xff, 0x01, 0, 97))).toThrow(/claims to hold/);
    expect(() => inflate('snappy', Uint8Array.of(9, 0, 97))).toThrow();
    expect(() => inflate('snappy', Uint8Array.of(9, 0xfc, 0xff, 0xff, 0xff, 0x7e, 97))).toThrow();
  });

  test('lz4 with blocks that depend on each other is refused, as Kafka would', () => {
    const packed = compress('lz4', text);
    packed[4] &= ~0x20;
    expect(() => inflate('lz4', packed)).toThrow(/depend on each other/);
  });
});

test('an unknown codec is named, with the choices', () => {
  expect(thrownBy(() => compress('brotli' as Codec, text))).toMatchObject({
    code: 'UNSUPPORTED_CODEC',
    message: 'There is no codec "brotli". Use one of none, gzip, snappy, lz4, zstd.',
  });
});

test.each(PACKED)('bytes that are not %s are an invalid batch', (codec) => {
  expect(thrownBy(() => decompress(codec, text))).toMatchObject({ code: 'INVALID_BATCH', details: { codec } });
});

async function runBuilt(script: string) {
  const prelude = `const built = (name) => import(${JSON.stringify(new URL('../../dist/protocol/', import.meta.url))} + name);`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', prelude + script]);
  return JSON.parse(stdout);
}

test('input that would inflate to a gigabyte is refused in a fraction of that memory', async () => {
  const result = await runBuilt(`
    const { compress, decompress } = await built('codecs/codecs.js');
    const repeat = (part, times) => Buffer.concat(Array(times).fill(part));
    const [gzip, snappy, lz4, zstd] = ${JSON.stringify(PACKED)}.map((codec) => compress(codec, new Uint8Array(4 << 20)));
    const bombs = {
      gzip: () => repeat(gzip, 256),
      snappy: () => Buffer.concat([snappy, ...Array(255).fill(snappy.subarray(16))]),
      lz4: () => Buffer.concat([lz4.subarray(0, 7), repeat(lz4.subarray(7, -4), 256), lz4.subarray(-4)]),
      zstd: () => repeat(zstd, 256),
    };
    const codes = Object.entries(bombs).map(([codec, bomb]) => {
      try { decompress(codec, bomb()); } catch (error) { return error.code; }
    });
    console.log(JSON.stringify({ codes, peakMiB: process.resourceUsage().maxRSS / 1024 }));`);
  expect(result.codes).toEqual(PACKED.map(() => 'TOO_LARGE'));
  expect(result.peakMiB).toBeLessThan(512);
});

test('binaries load only on first use; without them, CRC and snappy fall back and writing the rest says what to do', async () => {
  const result = await runBuilt(`
    let attempts = 0;
    process.dlopen = () => { attempts++; throw new Error('no binary here'); };
    const { buildBatch } = await built('records/batch-builder.js');
    const { checkBatch } = await built('records/batch-check.js');
    const atStart = attempts;
    const outcomes = ${JSON.stringify(CODECS)}.map((codec) => {
      try { return checkBatch(buildBatch([{ value: 'x'.repeat(999) }], { codec })).recordCount; }
      catch (error) { return error.code + ': ' + error.message; }
    });
    console.log(JSON.stringify({ atStart, outcomes }));`);
  expect(result).toEqual({
    atStart: 0,
    outcomes: [
      ...[1, 1, 1],
      expect.stringMatching(/^UNSUPPORTED_CODEC: lz4 needs the binary of lz4-napi/),
      expect.stringMatching(/^UNSUPPORTED_CODEC: zstd needs .*no binary here.*npm rebuild zstd-napi/),
    ],
  });
});

test("the browser's bundle reads every codec and writes three, with nothing of Node", async () => {
  const contents = `
    import { buildBatch } from './dist/protocol/records/batch-builder.js';
    import { batchesIn } from './dist/protocol/records/batch.js';
    import { decodeRecords } from './dist/protocol/records/records.js';
    report({
      read: [...batchesIn(Uint8Array.from(given))].map((batch) => new TextDecoder().decode(decodeRecords(batch)[0].value)),
      written: codecs.map((codec) => {
        try { return buildBatch([{ value }], { codec }); } catch (error) { return error.code; }
      }),
    });`;
  const bundle = await build({ stdin: { contents, resolveDir: '.' }, bundle: true, platform: 'browser', write: false });
  const value = 'déjà vu 😀 '.repeat(99);
  const given = concat(CODECS.map((codec) => buildBatch([{ value }], { codec })));
  const { read, written } = await new Promise<{ read: string[]; written: Uint8Array[] }>((report) => {
    runInNewContext(bundle.outputFiles[0].text, { TextEncoder, TextDecoder, given, value, codecs: CODECS, report });
  });
  expect([...read]).toEqual(CODECS.map(() => value));
  const plain = buildBatch([{ value }]);
  expect(same(written[0], plain)).toBe(true);
  expect(same(decompress('gzip', Uint8Array.from(written[1].subarray(61))), plain.subarray(61))).toBe(true);
  expect(same(decompress('snappy', Uint8Array.from(written[2].subarray(61))), plain.subarray(61))).toBe(true);
  expect([...written.slice(3)]).toEqual(['UNSUPPORTED_CODEC', 'UNSUPPORTED_CODEC']);
});
