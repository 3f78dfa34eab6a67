/** Hands records to the person: as a file, or on the clipboard. */
import { recordToJson } from '../../protocol/records/record-json.ts';
import type { StoredRecord } from '../../protocol/records/records.ts';
import { counted, formatBytes } from '../format.ts';
import type { Done } from '../session/outcomes.ts';
import type { Row } from './row.ts';
import { wholeRecord } from './source.ts';
import type { Source } from './source.ts';

const MAX_FILE_BYTES = 256 * 1024 * 1024;
/** The browser needs the file's address until it has begun to save it. */
const KEEP_FILE_MS = 30_000;

/** As `consume --format jsonl` prints it, and `produce --format jsonl` takes it. */
export function jsonLineOf(record: StoredRecord, partition: number): string {
  return `${JSON.stringify(recordToJson(record, partition))}\n`;
}

export async function download(source: Source, rows: readonly Row[]): Promise<Done> {
  const lines: string[] = [];
  let sizeBytes = 0;
  for (const row of rows) {
    lines.push(jsonLineOf(await wholeRecord(source, row), row.partition));
    if ((sizeBytes += lines.at(-1)!.length) > MAX_FILE_BYTES) {
      throw new Error(`These records take over ${formatBytes(MAX_FILE_BYTES)}. Show fewer, or use: logtopic consume`);
    }
  }
  const href = URL.createObjectURL(new Blob(lines, { type: 'application/jsonl' }));
  const name = `${source.topic}.jsonl`;
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
  return { text: `${name} has ${counted(rows.length, 'record')}.` };
}

export async function copy(text: string): Promise<Done> {
  if (isSecureContext) await navigator.clipboard.writeText(text);
  else {
    // A page that came over plain HTTP has no `navigator.clipboard`.
    const fill = (event: ClipboardEvent): void => {
      event.clipboardData?.setData('text/plain', text);
      event.preventDefault();
    };
    document.addEventListener('copy', fill);
    const copied = document.execCommand('copy');
    document.removeEventListener('copy', fill);
    if (!copied) throw new Error('The browser refused. Select the text instead.');
  }
  return { text: 'Copied.' };
}
