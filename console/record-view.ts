import { html } from './dom.ts';
import type { Child } from './dom.ts';
import { formatCount, formatTime } from './format.ts';
import type { Excerpt, Row } from './rows.ts';

const SUMMARY_CHARACTERS = 300;

/** One line that opens to show the whole record. */
export function recordView(row: Row): HTMLElement {
  const summary = html(
    'summary',
    { class: 'columns' },
    html('span', { class: 'place' }, `${row.partition} / ${row.offset}`),
    html('span', { class: 'faint' }, formatTime(row.timestamp)),
    html('span', { class: 'key' }, ...content(row.key, SUMMARY_CHARACTERS)),
    html('span', { class: 'value' }, ...content(row.value, SUMMARY_CHARACTERS)),
  );
  const details = html('details', {}, summary);
  details.addEventListener('toggle', () => details.append(whole(row)), { once: true });
  return details;
}

function content(field: Excerpt | null, characters?: number): Child[] {
  const tag = (text: string): HTMLElement => html('span', { class: 'tag' }, text);
  if (field === null || field.sizeBytes === 0) return [tag(field ? 'empty' : 'null')];
  // Isolated, so that right-to-left marks in it cannot reorder what stands beside it.
  const text = html('bdi', {}, field.text.slice(0, characters));
  const rest =
    field.clipped && !characters ? [' ', tag(`cut short: ${formatCount(field.sizeBytes)} bytes in all`)] : [];
  return [...(field.binary ? [tag('hex')] : []), text, ...rest];
}

function whole({ key, value, headers, headerCount, timestamp }: Row): HTMLElement {
  const entry = (name: string, ...lines: Child[][]): HTMLElement[] => [
    html('dt', {}, name),
    html('dd', {}, ...lines.map((line) => html('pre', {}, ...line))),
  ];
  const lines = headers.map((header) => [...content(header.key), ': ', ...content(header.value)]);
  if (headerCount > headers.length) lines.push([`and ${formatCount(headerCount - headers.length)} more`]);
  return html(
    'dl',
    {},
    ...entry('Key', content(key)),
    ...entry('Value', content(value)),
    ...(lines.length > 0 ? entry('Headers', ...lines) : []),
    ...entry('Timestamp', [String(timestamp)]),
  );
}
