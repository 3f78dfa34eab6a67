import { describe, expect, test } from 'vitest';
import { CsvFormat } from '../../../cli/produce/csv.ts';
import type { Format, InputOptions } from '../../../cli/produce/format.ts';
import { documentsFormat, recordsFormat } from '../../../cli/produce/json.ts';

type Options = Omit<InputOptions, 'note'>;
const FENCE = '```';

/** Each record as `KEY=VALUE` or its value, then any notes, then any failure. It must not matter how the bytes arrive. */
async function read(make: (options: InputOptions) => Format, input: string | Buffer, options: Options = {}) {
  const bytes = Buffer.from(input);
  const outcomes = [];
  for (const chunkBytes of bytes.length > 10_000 ? [70_000, Infinity] : [1, 7, Infinity]) {
    const [records, notes]: [string[], string[]] = [[], []];
    const format = make({ ...options, note: (text) => notes.push(text) });
    const take = async (chunk: Buffer | undefined) => {
      for (const record of await format.read(chunk)) {
        const { key, value } = record instanceof Uint8Array ? { key: undefined, value: record } : record;
        records.push(`${key ? `${String(key)}=` : ''}${Buffer.from(value!).toString()}`);
      }
    };
    try {
      for (let at = 0; at < bytes.length; at += chunkBytes) await take(bytes.subarray(at, at + chunkBytes));
      await take(undefined);
    } catch (error) {
      notes.push(`line ${format.line}: ${(error as Error).message}`);
    }
    outcomes.push([...records, ...notes]);
  }
  for (const outcome of outcomes) expect(outcome).toEqual(outcomes[0]);
  return outcomes[0]!;
}

describe('JSON documents', () => {
  const [a, b] = ['{"id":12345678901234567890,"n":1.50,"s":"a \\" ] // é\u00A0"}', '{"list":[1,{"x":null}]}'];
  const indented = '{\n  "list": [\n    1,\n    { "x": null }\n  ]\n}';

  test.each([
    ['on lines', `${a}\n${b}\n`],
    ['with CRLF, blank lines and no last line end', `${a}\r\n \r\n${b}`],
    ['in one array', `[${a},${b}]\n`],
    ['in an indented array', `[\n  ${a},\n  ${indented}\n]\n`],
    ['in indented arrays that were joined', `[\n${a}\n]\n\uFEFF[\n${b}\n]`],
    ['indented, one after another', `${a}\n${indented}\n`],
    ['on lines that end in commas', `${a},\n${b},\n`],
    ['with commas after last items', `[${a},{"list":[1,{"x":null,},],},]`],
    ['with comments', `// exported\n[${a},${b}] // two\n`],
    ['in a Markdown fence', `${FENCE}json\n[${a},${b}]\n${FENCE}\n`],
    ['with no-break spaces between tokens', `${a}\n\u00A0{"list":\u00A0[1,{"x":null}]}`],
  ])('%s are stored as written, less white space', async (_, input) => {
    expect(await read(documentsFormat, input)).toEqual([a, b]);
  });

  test.each([
    ['[1, 2]\n[]\n["a"]\n', ['[1,2]', '[]', '["a"]']],
    ['[[1,2],[3]]', ['[1,2]', '[3]']],
    ['"text"\n7\ntrue\nnull\n[1]', ['"text"', '7', 'true', 'null', '[1]']],
    ['[]', []],
    ['', []],
  ])('%j holds %j', async (input, want) => {
    expect(await read(documentsFormat, input)).toEqual(want);
  });

  test('an array too long to hold is read as it comes', async () => {
    const items = Array.from({ length: 12 }, (_, i) => `"${String(i).repeat(100_000)}"`);
    expect(await read(documentsFormat, `[${items.join(',')}]`)).toEqual(items);
  });

  test.each([
    ['{}\n{"a": 1 2}\n{}', /^line 2: It is not JSON/],
    ['{}\n{"a": tr\nue}', /^line 2: It is not JSON/],
    ['{}\n{"a": 1\n{"b": 2}\n', /^line 2: It is not JSON/],
    ['{}\n{"a": "open\n"}\n', /^line 2: It is not JSON/],
    ['[\n{},\n', /no closing \]/],
    [Buffer.from('{}\n"\xe9"', 'latin1'), /^line 2: It is not UTF-8/],
  ])('%j stops at its fault', async (input, said) => {
    expect(await read(documentsFormat, input)).toEqual(['{}', expect.stringMatching(said)]);
  });

  test('a field gives the key', async () => {
    const documents = ['{"c":{"id":"a7"}}', '{"c.id":8}', '{"c":{"id":12345678901234567890}}'];
    expect(await read(documentsFormat, documents.join('\n'), { keyField: 'c.id' })).toEqual([
      `a7=${documents[0]}`,
      `8=${documents[1]}`,
      expect.stringMatching(/^line 3: Its "c.id".* below 2\^53/),
    ]);
    expect(await read(documentsFormat, '{}', { keyField: 'constructor' })).toEqual([
      expect.stringMatching(/is missing/),
    ]);
  });

  test('whole records are read in the same forms', async () => {
    const input = `${FENCE}jsonl\n// exported\n[{"key":"a","value":"1",},\n{"value":"2"}]\n${FENCE}`;
    expect(await read((options) => recordsFormat(options, undefined), input)).toEqual(['a=1', '2']);
  });
});

describe('CSV', () => {
  const csv = (options: InputOptions) => new CsvFormat(options);
  const clean = 'id,name,sum\n007,Zoë,1.50\nA2,"Al ""B"", Jr",\n';
  const want = ['{"id":"007","name":"Zoë","sum":"1.50"}', '{"id":"A2","name":"Al \\"B\\", Jr","sum":""}'];
  const separated = (by: string) => clean.replace(/,(?! Jr)/g, by);

  test.each([
    ['commas', clean],
    ['semicolons', separated(';')],
    ['tabs', separated('\t')],
    ['bars', separated('|')],
    ['a hint at the delimiter', `sep=;\n${separated(';')}`],
    ['a space after each comma', separated(', ')],
    ['CRLF and CR', clean.replace('\n', '\r\n').replace('0\n', '0\r')],
    ['no last line end, nor last cell', clean.slice(0, -2)],
    ['empty rows', `\n${clean.replace('0\n', '0\n,,\n  \n')},,\n`],
    ['an empty last column', clean.replaceAll('\n', ',\n')],
    ['a Markdown fence', `${FENCE}csv\n${clean}${FENCE}\n`],
  ])('with %s gives objects of text', async (_, input) => {
    expect(await read(csv, input)).toEqual(want);
  });

  test.each([
    ['Orders,,\n,,\n', 3],
    ['Orders of March\nExported by:,Al\n\n', 4],
  ])('the title %j is passed over, with a note', async (title, line) => {
    const note = expect.stringContaining(`the header is on line ${line} (id, name, sum)`);
    expect(await read(csv, title + clean)).toEqual([...want, note]);
  });

  test.each([
    ['n;sum\na;1,5\nb;2,25\n', {}, ['{"n":"a","sum":"1,5"}', '{"n":"b","sum":"2,25"}']],
    ['note\na;b\nc\nd\n', {}, ['{"note":"a;b"}', '{"note":"c"}', '{"note":"d"}']],
    ['b,1,__proto__\n5" nail,"two\nlines",x\n', {}, ['{"b":"5\\" nail","1":"two\\nlines","__proto__":"x"}']],
    ['ID,n\na7,1\n', { keyField: 'id' }, ['a7={"ID":"a7","n":"1"}']],
    ['a,b;c\n1,2;3\n', { delimiter: ';' }, ['{"a,b":"1,2","c":"3"}']],
    ['by,Al\na,b\n1,2\n', { headerLine: 2 }, ['{"a":"1","b":"2"}']],
    ['a,b\n', {}, []],
    ['', {}, []],
  ])('%j with %j', async (input, options, records) => {
    expect(await read(csv, input, options)).toEqual(records);
  });

  test.each([
    ['a,b;c\n1,2;3\n', {}, /could be separated by "," or by ";"/],
    [',a,b\n0,1,2\n', {}, /^line 2: Column 1 has a value, but no name/],
    ['a,a\n1,2\n', {}, /^line 1: Two columns are named "a"/],
    ['a,b\n"1,2\n', {}, /^line 2: It is not CSV/],
    ['a,b\n1,2\n', { keyField: 'id' }, /none of the columns, which are: a, b/],
    ['a,b\n,2\n', { keyField: 'a' }, /^line 2: Its "a" is empty/],
    [Buffer.from('a\n\xe9\n', 'latin1'), {}, /save it as "CSV UTF-8"/],
  ])('%j with %j is refused, with the cause', async (input, options, said) => {
    expect(await read(csv, input, options)).toEqual([expect.stringMatching(said)]);
  });

  test('a long file is read as it comes, up to the line of a fault', async () => {
    const rows = await read(csv, `a,b\n"x\ny",0\n${'some text,1\n'.repeat(10_000)}too,many,cells\n`);
    expect([rows.length, rows.at(-1)]).toEqual([10_002, expect.stringMatching(/^line 10004: Column 3/)]);
  });
});
