import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { segmentPath } from '../../../broker/log/directory/layout.ts';
import { connect } from '../../../client/index.ts';
import { batchesIn, codecOf, hasAppendTime, lastOffsetDelta, recordCount } from '../../../protocol/records/batch.ts';
import { checkBatch } from '../../../protocol/records/batch-check.ts';
import { CODECS, decompress } from '../../../protocol/codecs/codecs.ts';
import { murmur2 } from '../../../protocol/records/murmur2.ts';
import { native as browser } from '../../../protocol/native/browser.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import type { StoredRecord } from '../../../protocol/records/records.ts';
import { flipBit } from '../../cli/storage/stored-logs.ts';
import { TIME, randomRecords, utf8 } from '../../protocol/samples.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { Random } from '../../support/random.ts';
import { tempDir } from '../../support/temp.ts';
import { runKafka } from './jars.ts';

const SEGMENTS = fileURLToPath(new URL('Segments.java', import.meta.url));
const root = mkdtempSync(join(tmpdir(), 'logtopic-kafka-'));
afterAll(() => rmSync(root, { recursive: true, force: true }));

/** A record as Segments.java prints it, after the file's name. */
function lineOf({ offset, timestamp, key, value, headers }: StoredRecord) {
  const show = (bytes: Uint8Array | null) => (bytes ? Buffer.from(bytes).toString('base64') : '-');
  const shownHeaders = headers.map((header) => `${show(utf8(header.key))}:${show(header.value)}`).join(',');
  return [offset, timestamp, show(key), show(value), shownHeaders, key ? murmur2(key) : '-'].join(' ');
}

function linesFrom(output: string, pathPrefix: string) {
  return output.split('\n').flatMap((line) => (line.startsWith(pathPrefix) ? [line.slice(line.indexOf(' ') + 1)] : []));
}

async function consumeAll(client: ReturnType<typeof connect>, topic: string) {
  const lines: string[] = [];
  for await (const batch of client.consume({ topic, untilEnd: true })) lines.push(...batch.records.map(lineOf));
  return lines;
}

const batchesOf = (path: string) => [...batchesIn(readFileSync(path))];
const dumpLogSegments = (files: string[]) =>
  runKafka('org.apache.kafka.tools.DumpLogSegments', ['--deep-iteration', '--files', files.join(',')]);

describe('segments that a broker wrote', () => {
  const data = join(root, 'ours');
  const kinds = ['plain', 'compacted', 'stamped'] as const;
  const cases = CODECS.flatMap((codec) => kinds.map((kind) => ({ codec, kind, name: `${kind}-${codec}` })));
  const filesOf = (name: string, kind: string) =>
    readdirSync(join(data, `${name}-0`)).flatMap((file) =>
      file.endsWith(kind) ? [join(data, `${name}-0`, file)] : [],
    );
  const records = randomRecords(new Random(1), 4000).map((record, i) => ({
    ...record,
    // Half of the keys are written again later, so compaction thins batches instead of dropping them whole.
    key: utf8(i % 2 === 0 ? `unique-${i}` : `repeated-${i % 100}`),
    timestamp: Math.min(record.timestamp, TIME + 1000),
  }));
  const consumed = new Map<string, string[]>();

  beforeAll(async () => {
    const topics = cases.map(({ name, kind }): Topic => {
      const timestamps = kind === 'stamped' ? 'append' : 'create';
      const compaction = kind === 'compacted' && { cleanup: 'compact' as const, compaction: { maxLag: '1s' } };
      return { name, replicas: 1, timestamps, ...compaction };
    });
    const set = await startBrokerSet({ dataDir: data, topics });
    const client = connect({ url: set.url });
    try {
      for (const { name, codec } of cases) {
        // Batches of several sizes: some span more than one of a codec's blocks, and there are enough to be indexed.
        for (const [from, to, batchBytes] of [
          [0, 2000, 200_000],
          [2000, 3995, 8000],
          [3995, 4000, 1],
        ]) {
          const producer = client.producer({ topic: name, compression: codec, batchBytes });
          await producer.write(records.slice(from, to));
          await producer.close();
        }
        // A batch that compaction removes whole, and the last of its producer.
        for (let i = 0; i < 2; i++)
          await client.producer({ topic: name, compression: codec }).send({ key: 'last', value: 'v' });
      }
      for (const { name, kind } of cases) {
        const settled = async () => {
          consumed.set(name, await consumeAll(client, name));
          expect(consumed.get(name)!.length, name).toBe(kind === 'compacted' ? 2000 + 50 + 1 : 4002);
        };
        await vi.waitFor(settled, { interval: 500, timeout: 120_000 });
      }
    } finally {
      await client.close();
      await set.stop();
    }
  });

  test("are valid to Kafka's DumpLogSegments, indexes too", async () => {
    const logs = cases.flatMap(({ name }) => filesOf(name, '.log'));
    const indexes = cases.flatMap(({ name }) => filesOf(name, 'index')).filter((path) => readFileSync(path).length > 0);
    const { stdout, stderr } = await dumpLogSegments([...logs, ...indexes]);
    // It reports wrong offsets and index entries there. Gaps are what compaction is for.
    const complaints = stderr
      .split(/\n(?=\S)/)
      .filter((text) => text && !/^Non-consecutive offsets in \S+compacted-/.test(text));
    expect(complaints).toEqual([]);
    expect(stdout).not.toMatch(/invalid bytes/);

    const sections = stdout.split(/^Dumping /m);
    for (const { name, codec, kind } of cases) {
      const text = sections.filter((section) => section.startsWith(join(data, `${name}-0`))).join('');
      const batches = filesOf(name, '.log').flatMap(batchesOf);
      expect(text.match(/isvalid: true/g), name).toHaveLength(batches.length);
      expect(text.match(/^\| offset: /gm), name).toHaveLength(consumed.get(name)!.length);
      expect(text, name).toContain(`compresscodec: ${codec}`);
      expect(text, name).toMatch(/^offset: \d+ position: \d+/m);
      expect(text, name).toContain(kind === 'stamped' ? 'LogAppendTime' : 'CreateTime');
      const thinned = batches.some((batch) => codecOf(batch) === codec && recordCount(batch) <= lastOffsetDelta(batch));
      expect(thinned, name).toBe(kind === 'compacted');
    }
  });

  test('are no longer valid to it once a bit is flipped', async () => {
    const copy = segmentPath(tempDir(), 0, 'log');
    copyFileSync(filesOf('plain-none', '.log')[0], copy);
    flipBit(copy, 40);
    expect((await dumpLogSegments([copy])).stdout).toMatch(/isvalid: false/);
  });

  test("give Kafka's reader the records that were produced, and keys the same hashes", async () => {
    const { stdout } = await runKafka(SEGMENTS, ['read', ...cases.flatMap(({ name }) => filesOf(name, '.log'))]);
    for (const { name, kind } of cases) {
      const theirs = linesFrom(stdout, join(data, `${name}-0`));
      expect(theirs, name).toEqual(consumed.get(name));
      if (kind === 'plain') expect(theirs.slice(0, records.length), name).toEqual(records.map(lineOf));
    }
  });

  test('pass verify', async () => {
    expect(await logtopic(['verify', data])).toMatchObject({ code: 0, stdout: expect.not.stringContaining('note') });
  });
});

describe("segments that Kafka's code wrote", () => {
  const directory = join(root, 'theirs');
  const names = CODECS.flatMap((codec) => [codec, `${codec}-compacted`]);
  const fileOf = (name: string) => join(directory, `${name}.log`);
  let printed = '';

  beforeAll(async () => {
    mkdirSync(directory);
    printed = (await runKafka(SEGMENTS, ['write', directory, ...CODECS])).stdout;
  });

  test.each(names)('%s decodes to the records that Kafka reads, and dump shows them', async (name) => {
    const theirs = linesFrom(printed, fileOf(name));
    expect(theirs).toHaveLength(name.endsWith('compacted') ? 1521 : 3051);
    expect(batchesOf(fileOf(name)).flatMap((batch) => decodeRecords(batch).map(lineOf))).toEqual(theirs);
    const { code, stdout } = await logtopic(['dump', '--records', fileOf(name)]);
    expect({ code, records: stdout.match(/^ +record /gm)?.length }).toEqual({ code: 0, records: theirs.length });
  });

  test.each(CODECS)("%s batches pass the broker's check, and inflate alike in a browser", (codec) => {
    for (const batch of batchesOf(fileOf(codec)).filter((each) => !hasAppendTime(each))) {
      expect([codecOf(batch), checkBatch(batch).recordCount]).toEqual([codec, recordCount(batch)]);
      if (codec === 'none') continue;
      const inflated = browser.loadCompressor(codec).decompress(batch.subarray(61), 1 << 20, false)!;
      expect(Buffer.compare(inflated, decompress(codec, batch.subarray(61)))).toBe(0);
    }
  });

  test('are served by a broker that finds them in its data directory', async () => {
    const dataDir = tempDir();
    for (const name of names) {
      mkdirSync(join(dataDir, `${name}-0`));
      copyFileSync(fileOf(name), segmentPath(join(dataDir, `${name}-0`), 0, 'log'));
    }
    const topics = names.map((name): Topic => ({
      name,
      replicas: 1,
      cleanup: name.endsWith('compacted') ? 'compact' : 'delete',
    }));
    const set = await startBrokerSet({ dataDir, topics });
    const client = connect({ url: set.url });
    onTestFinished(async () => void (await client.close().finally(() => set.stop())));
    for (const name of names) expect(await consumeAll(client, name), name).toEqual(linesFrom(printed, fileOf(name)));
  });
});
