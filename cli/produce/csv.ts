import { Parser } from 'csv-parse';
import { MAX_INFLATED_BYTES } from '../../protocol/codecs/codecs.ts';
import { messageOf } from '../../protocol/errors.ts';
import { CSV_OPTIONS, delimiterOf, headerIndex, isBlank } from './csv-layout.ts';
import type { Row } from './csv-layout.ts';
import { badInput } from './format.ts';
import type { Format, InputOptions, InputRecord } from './format.ts';

/** How much is read before the delimiter and the header are settled. */
const HEAD_CHARACTERS = 64 * 1024;
const OTHER_HEADER = 'If the header is on another line, say which with --header-line.';

/** Each row becomes a JSON object of text, under the names in the header. */
export class CsvFormat implements Format {
  line = 1;
  readonly #options: InputOptions;
  readonly #decoder = new TextDecoder('utf-8', { fatal: true });
  #head = '';
  #parser: Parser | undefined;
  #rows: Row[] = [];
  #nextLine = 1;
  #header: Row | undefined;
  #keyColumn: number | undefined;
  #last: Row | undefined;

  constructor(options: InputOptions) {
    this.#options = options;
  }

  async read(chunk: Buffer | undefined): Promise<Iterable<InputRecord>> {
    this.line = this.#nextLine;
    let text = this.#decode(chunk);
    if (!this.#parser) {
      text = this.#head += text;
      if (chunk && text.length < HEAD_CHARACTERS) return [];
      this.#parser = this.#open(this.#options.delimiter ?? delimiterOf(text.slice(0, HEAD_CHARACTERS)));
    }
    const parser = this.#parser;
    const failure = await new Promise((resolve) => {
      parser.removeAllListeners('error').on('error', resolve);
      if (chunk) parser.write(text, resolve);
      else parser.end(text, () => resolve(parser.errored));
    });
    return this.#records(this.#rows.splice(0), failure, chunk === undefined);
  }

  #decode(chunk: Buffer | undefined): string {
    try {
      return this.#decoder.decode(chunk, { stream: chunk !== undefined });
    } catch {
      throw badInput('From here or soon after, it is not UTF-8. In the spreadsheet, save it as "CSV UTF-8".');
    }
  }

  #open(delimiter: string): Parser {
    const take = (cells: string[]): null => {
      const row = { cells, line: this.#nextLine };
      this.#nextLine += cells.join().split(/\r\n?|\n/).length;
      if (!isBlank(row) && row.line >= (this.#options.headerLine ?? 1)) this.#rows.push(row);
      return null;
    };
    return new Parser({ ...CSV_OPTIONS, delimiter, max_record_size: MAX_INFLATED_BYTES, on_record: take }).resume();
  }

  *#records(rows: Row[], failure: unknown, atEnd: boolean): Generator<InputRecord, void> {
    if (!this.#header && rows.length > 0) rows = this.#takeHeader(rows);
    for (const row of rows) {
      this.line = row.line;
      this.#last = row;
      yield this.#record(row);
    }
    this.line = this.#nextLine;
    if (failure) throw badInput(`It is not CSV: ${messageOf(failure)}.`);
    const last = this.#last;
    if (atEnd && last && /^((grand )?totals?|sum):?$/i.test(last.cells[0]!)) {
      this.#options.note(`line ${last.line} looks like a row of totals, and is a record like the others.`);
    }
  }

  #takeHeader(rows: Row[]): Row[] {
    const { headerLine, keyField, note } = this.#options;
    const index = headerLine === undefined ? headerIndex(rows.slice(0, 100)) : 0;
    const header = (this.#header = rows[index]!);
    const names = header.cells.filter((name) => name !== '');
    this.line = header.line;
    if (index > 0) note(`the header is on line ${header.line} (${names.join(', ')}). ${OTHER_HEADER}`);
    const twice = names.find((name, i) => names.indexOf(name) !== i);
    if (twice !== undefined)
      throw badInput(`Two columns are named ${JSON.stringify(twice)}. Rename one. ${OTHER_HEADER}`);
    if (keyField !== undefined) {
      const name =
        names.find((one) => one === keyField) ?? names.find((one) => one.toLowerCase() === keyField.toLowerCase());
      if (name === undefined) throw badInput(`--key-field names none of the columns, which are: ${names.join(', ')}.`);
      this.#keyColumn = header.cells.indexOf(name);
    }
    return rows.slice(index + 1);
  }

  #record({ cells }: Row): InputRecord {
    const header = this.#header!;
    const stray = cells.findIndex((cell, column) => cell !== '' && !header.cells[column]);
    if (stray >= 0) {
      throw badInput(
        `Column ${stray + 1} has a value, but no name in the header on line ${header.line}. Name it, or put quotes ` +
          `around values that hold the delimiter. ${OTHER_HEADER}`,
      );
    }
    // By hand, since an object would move names that look like numbers to the front.
    const fields = header.cells.flatMap((name, column) =>
      name === '' ? [] : `${JSON.stringify(name)}:${JSON.stringify(cells[column] ?? '')}`,
    );
    const key = this.#keyColumn === undefined ? undefined : (cells[this.#keyColumn] ?? '');
    if (key === '') throw badInput(`Its ${JSON.stringify(this.#options.keyField)} is empty, and --key-field needs it.`);
    return { key, value: `{${fields.join(',')}}` };
  }
}
