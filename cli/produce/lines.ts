import { LineSplitter } from './text.ts';
import type { Format } from './format.ts';

/** Each line is a value. */
export function linesFormat(raw: boolean): Format {
  const splitter = new LineSplitter(raw);
  let reading = false;
  return {
    get line() {
      return splitter.lineNumber + (reading ? 0 : 1);
    },
    *read(chunk) {
      reading = true;
      yield* chunk ? splitter.lines(chunk) : splitter.rest();
      reading = false;
    },
  };
}
