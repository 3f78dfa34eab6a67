/** Works out, from its first rows, how a spreadsheet has saved a table. */
import { parse } from 'csv-parse/sync';
import { badInput } from './format.ts';

export interface Row {
  readonly cells: readonly string[];
  readonly line: number;
}

const DELIMITERS = [',', ';', '\t', '|'];

export const CSV_OPTIONS = {
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  // An inch mark in a cell that is not quoted.
  relax_quotes: true,
  trim: true,
};

/** Whether it says nothing: it is empty, a Markdown fence, or Excel's hint at the delimiter. */
export function isBlank({ cells, line }: Row): boolean {
  const [first = '', ...others] = cells;
  if (others.some((cell) => cell !== '')) return false;
  return first === '' || /^```\w*$/.test(first) || (line === 1 && /^sep=.?$/i.test(first));
}

/** The one that splits the most rows into the same number of cells. */
export function delimiterOf(head: string): string {
  const hint = /^"?sep=(.)"?[\r\n]/i.exec(head)?.[1];
  if (hint) return hint;
  const [best, second] = DELIMITERS.map((delimiter) => {
    const rows = parse(head, { ...CSV_OPTIONS, delimiter, skip_records_with_error: true, to: 100 });
    const { value: width, count } = commonest(rows.map(({ length }) => length).filter((length) => length > 1));
    const whole = rows.filter((cells) => cells.some((cell) => cell !== '')).length;
    // A comma in a few values does not make a table of one column wider.
    const fits = count >= whole / 2 && rows.some((cells, i) => i < whole / 2 && cells.length === width);
    return { delimiter, width, count: fits ? count : 0 };
  }).sort((a, b) => b.count - a.count || b.width - a.width);
  if (best!.count === 0) return ',';
  if (best!.count > second!.count || best!.width > second!.width) return best!.delimiter;
  const names = [best!, second!].map(({ delimiter }) => JSON.stringify(delimiter)).join(' or by ');
  throw badInput(`Its cells could be separated by ${names}. Say which with --delimiter.`);
}

/** The index of the first row that is not a title, a note on the export, or a row of headings over groups of columns. */
export function headerIndex(rows: readonly Row[]): number {
  const width = commonest(rows.map(({ cells }) => cells.findLastIndex((cell) => cell !== '') + 1)).value;
  const isTitle = ({ cells }: Row): boolean => {
    const filled = cells.filter((cell) => cell !== '').length;
    return cells[0] !== '' && width > 1 && (filled <= width / 2 || (filled === 2 && cells[0]!.endsWith(':')));
  };
  return Math.max(
    0,
    rows.findIndex((row) => !isTitle(row)),
  );
}

/** The larger wins a tie. */
function commonest(values: readonly number[]): { value: number; count: number } {
  const counts = new Map<number, number>();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  const [value = 0, count = 0] = [...counts].sort((a, b) => b[1] - a[1] || b[0] - a[0])[0] ?? [];
  return { value, count };
}
