import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { parseDuration, parsePosition } from '../../../cli/flags/values.ts';
import { printBatch } from '../../../cli/consume/print.ts';
import { LinesFormat } from '../../../cli/produce/lines.ts';
import { formatTable } from '../../../cli/terminal/format.ts';
import { asUtf8 } from '../../../cli/produce/text.ts';
import { ConsumedBatch } from '../../../client/consumer/consumed-batch.ts';
import { positionFromText } from '../../../client/consumer/position-text.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';

async function linesOf(input: string | Buffer, chunkBytes: number) {
  const bytes = Buffer.from(input);
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunkBytes) chunks.push(bytes.subarray(at, at + chunkBytes));
  const splitter = new LinesFormat(false);
  const lines: Uint8Array[] = [];
  for await (const chunk of asUtf8(Readable.from(chunks))) lines.push(...splitter.read(chunk));
  return [...lines, ...splitter.read(undefined)].map((line) => Buffer.from(line).toString());
}

describe('text input', () => {
  const text = 'ä 😀\r\n\r\nlast';
  const lines = ['ä 😀', '', 'last'];

  test.each([
    { name: 'LF', input: 'ä 😀\n\nlast\n', lines },
    { name: 'CRLF and no last newline', input: text, lines },
    { name: 'CR alone', input: 'ä 😀\r\rlast\r', lines },
    { name: 'a byte order mark', input: `\ufeff${text}`, lines },
    { name: 'UTF-16LE', input: Buffer.from(`\ufeff${text}`, 'utf16le'), lines },
    { name: 'UTF-16BE', input: Buffer.from(`\ufeff${text}`, 'utf16le').swap16(), lines },
    { name: 'a CR inside a line', input: 'a\rb\nc\rd', lines: ['a\rb', 'c\rd'] },
    { name: 'only a mark', input: '\ufeff', lines: [] },
    { name: 'nothing', input: '', lines: [] },
  ])('with $name gives the same lines however it arrives', async ({ input, lines }) => {
    for (const chunkBytes of [1, 2, 5, 1000]) expect(await linesOf(input, chunkBytes)).toEqual(lines);
  });

  test.each([
    { input: gzipSync('a\n'), said: 'gzip -dc' },
    { input: Buffer.from('no mark\n', 'utf16le'), said: 'iconv -f UTF-16LE' },
    { input: Buffer.from('no mark\n', 'utf16le').swap16(), said: 'iconv -f UTF-16BE' },
    { input: Buffer.from('28b52ffd0458', 'hex'), said: 'zstd -dc' },
    { input: Buffer.from('504b03041400', 'hex'), said: 'a zip archive' },
    { input: Buffer.from('0000feff00000061', 'hex'), said: 'iconv -f UTF-32' },
    { input: Buffer.from([0xff, 0xfe, 0, 0, 0x61, 0, 0, 0]), said: 'UTF-32' },
    { input: Buffer.from([0xff, 0xfe, 0x61, 0, 0x62]), said: 'starts as UTF-16' },
  ])('that would be misread is refused: $said', async ({ input, said }) => {
    await expect(linesOf(input, 1000)).rejects.toThrow(said);
  });

  test.each([
    { name: 'Latin-1', hex: '5a6feb0a' },
    { name: 'a few zeros', hex: '00000001ff0a' },
    { name: 'Latin-1 behind a mark of UTF-8', mark: 'efbbbf', hex: '5a6feb0a' },
    { name: 'a mark that is not at the start', hex: '61626364efbbbf0afffe0a' },
  ])('passes $name unchanged', async ({ mark = '', hex }) => {
    const bytes = [...Buffer.from(mark + hex, 'hex')].map((byte) => Buffer.of(byte));
    expect((await buffer(asUtf8(Readable.from(bytes)))).toString('hex')).toBe(hex);
  });

  test('keeps CR when it is raw', () => {
    expect([...new LinesFormat(true).read(Buffer.from('a\r\n'))]).toEqual([Uint8Array.of(0x61, 0x0d)]);
  });
});

describe('a position', () => {
  const now = Date.UTC(2025, 5, 30, 12);

  test.each([
    ['latest', 'latest'],
    ['0', 0],
    ['2025', 2025],
    ['1h30m', new Date(Date.UTC(2025, 5, 30, 10, 30))],
    ['2025-06-30T14:00:00.5Z', new Date(Date.UTC(2025, 5, 30, 14, 0, 0, 500))],
    ['2025-06-30 14:00+0200', new Date(now)],
    ['2025-06-30', new Date(2025, 5, 30)],
  ])('%s is understood', (text, position) => {
    expect(positionFromText(text, now)).toEqual(position);
  });

  test.each(['', '-1', '1.5', '15 minutes', '15M', '01/02/2024', '2025-02-30', '2025-06-30T25:00', '9'.repeat(20)])(
    '%j is refused',
    (text) => expect(() => parsePosition(text)).toThrow('such as 15m'),
  );
});

test('a duration needs its unit', () => {
  expect(parseDuration('1m500ms')).toBe(60_500);
  expect(() => parseDuration('30')).toThrow('such as');
});

test('a table lines up its columns, and keeps control characters off the terminal', () => {
  const rows = [
    ['a\x1b[2J', 5],
    [null, 1234],
  ];
  expect(formatTable(['NAME', 'N'], rows)).toBe('NAME         N\na\\x1b[2J     5\n-         1234\n');
});

test('values keep their control characters in a pipe, but not on a terminal', () => {
  const span = { bytes: buildBatch([{ value: 'a\t\x1b[2J' }, { value: null }]), firstOffset: 0, nextOffset: 2 };
  const batch = new ConsumedBatch({ topic: 't', topicId: 'id' }, 0, span, 2);
  const printed = (terminal: boolean) =>
    Buffer.from(printBatch(batch, { format: 'lines', terminal }, Infinity).output).toString();
  expect([printed(false), printed(true)]).toEqual(['a\t\x1b[2J\n\n', 'a\t\\x1b[2J\n\n']);
});
