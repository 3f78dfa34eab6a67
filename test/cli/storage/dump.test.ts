import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { segmentPath } from '../../../broker/log/directory/layout.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { batchAround } from '../../protocol/samples.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';
import { TIME, append, batchAt, compact, flipBit, withLog } from './stored-logs.ts';

const SIZE = batchAt(0).length;

async function dump(...args: string[]) {
  const { code, stdout } = await logtopic(['dump', '--json', ...args]);
  const rows = stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
  return { code, rows, of: (type: string) => rows.filter((row) => row.type === type) };
}

test('shows a batch and its records as text, with no control character left raw', async () => {
  const producer = { idHigh: 0x7fffffff, idLow: 0xffffffff, epoch: 0, sequence: 0 };
  const record = {
    key: Uint8Array.of(255),
    value: 'a\n\x1b[2J\x9b',
    headers: [{ key: 'h', value: 'v' }],
    timestamp: TIME,
  };
  const batch = buildBatch([record], { codec: 'zstd', producer });
  const log = await withLog(tempDir(), (opened) => Promise.resolve(opened.append(batch, 4)));
  const { code, stdout } = await logtopic(['dump', '--records', log]);
  expect(code).toBe(0);
  expect(stdout.split('\n')).toEqual([
    `segment path=${segmentPath(log, 0, 'log')} size=${batch.length}`,
    `  batch baseOffset=0 lastOffset=0 records=1 position=0 size=${batch.length} codec=zstd leaderEpoch=4 ` +
      'timestamps=create maxTimestamp=2023-11-14T22:13:20.000Z producerId=9223372036854775807 producerEpoch=0 baseSequence=0',
    '    record offset=0 timestamp=2023-11-14T22:13:20.000Z keyBase64="/w==" value="a\\n\\u001b[2J\\x9b" headers={"h":"v"}',
    '',
  ]);
});

test("shows every segment of a data directory, and indexes that point at the segments' batches", async () => {
  const data = tempDir();
  const log = await withLog(data, (opened) => append(opened, 7));
  const { of } = await dump(data, '--indexes');
  expect(of('segment').map((row) => row.path)).toEqual([segmentPath(log, 0, 'log'), segmentPath(log, 8, 'log')]);
  expect(of('batch').map((row) => row.baseOffset)).toEqual([0, 2, 4, 6, 8, 10, 12]);
  const { rows } = await dump(segmentPath(log, 8, 'index'), segmentPath(log, 8, 'timeindex'));
  const entries = [
    { offset: 11, position: SIZE },
    { offset: 13, position: 2 * SIZE },
    { offset: 11, timestamp: TIME + 11 },
    { offset: 13, timestamp: TIME + 13 },
  ];
  expect(rows.filter((row) => row.type === 'entry')).toMatchObject(entries);
  expect(of('entry').slice(-4)).toMatchObject(entries);
});

test('shows what compaction left, in the log and in a copy of the file under any name', async () => {
  const log = await withLog(tempDir(), (opened) => append(opened, 5).then(() => compact(opened)));
  const copy = join(tempDir(), 'evidence.bin');
  copyFileSync(segmentPath(log, 0, 'log'), copy);
  for (const path of [segmentPath(log, 0, 'log'), copy]) {
    const { code, of } = await dump(path, '--records');
    expect({ code, offsets: of('record').map((row) => row.offset) }).toEqual({ code: 0, offsets: [3, 4, 5, 6, 7] });
  }
});

test('shows damage in its place, goes on after it, and exits with 1', async () => {
  const log = await withLog(tempDir(), (opened) => append(opened, 3));
  flipBit(segmentPath(log, 0, 'log'), SIZE + 70);
  expect(await dump(log)).toMatchObject({
    code: 1,
    rows: [{ type: 'segment' }, { baseOffset: 0 }, { type: 'damage', from: 2, to: 4 }, { baseOffset: 4 }],
  });
});

test('says so when a file is no segment', async () => {
  const path = join(tempDir(), 'notes.txt');
  writeFileSync(path, 'plain text, '.repeat(20));
  expect(await logtopic(['dump', path])).toMatchObject({ code: 1, stderr: expect.stringMatching(/is not a segment/) });
});

test('shows bad records under a good CRC as damage', async () => {
  const path = segmentPath(tempDir(), 0, 'log');
  writeFileSync(path, batchAround([9]));
  const { code, of } = await dump(path, '--records');
  expect({ code, damage: of('damage') }).toMatchObject({ code: 1, damage: [{ from: 0, to: 1 }] });
});
