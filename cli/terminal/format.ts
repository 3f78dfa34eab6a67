export type Cell = string | number | null | undefined;

/** Aligned columns, as `kubectl get` prints them. Numbers go to the right, and a missing value is a dash. */
export function formatTable(headings: readonly string[], rows: readonly (readonly Cell[])[]): string {
  const lines = [headings, ...rows].map((row) => headings.map((_, column) => printable(String(row[column] ?? '-'))));
  const columns = headings.map((_, column) => ({
    width: lines.reduce((width, line) => Math.max(width, line[column]!.length), 0),
    numeric: rows.some((row) => typeof row[column] === 'number'),
  }));
  const pad = (text: string, column: number): string => {
    const { width, numeric } = columns[column]!;
    return numeric ? text.padStart(width) : text.padEnd(width);
  };
  return lines.map((line) => `${line.map(pad).join('  ').trimEnd()}\n`).join('');
}

/** Other people's text must not move the cursor or recolour the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`);
}

export function formatLines(lines: readonly string[]): string {
  return lines.map((line) => `${printable(line)}\n`).join('');
}

/** Nothing, if there are no lines. */
export function section(title: string, lines: readonly string[]): string[] {
  return lines.length > 0 ? ['', `${title}:`, ...lines.map((line) => `  ${line}`)] : [];
}

export function formatCount(count: number, noun?: string): string {
  const digits = String(count).replace(/\B(?=(\d{3})+$)/g, ',');
  return noun === undefined ? digits : `${digits} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatBytes(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

/** In its two largest units, such as `6d23h`. */
export function formatSeconds(seconds: number | null): string | null {
  if (seconds === null) return null;
  const whole = Math.floor(seconds);
  const count = (unit: number, within = Infinity): number => Math.floor((whole % within) / unit);
  if (whole >= 86_400) return `${count(86_400)}d${count(3_600, 86_400)}h`;
  if (whole >= 3_600) return `${count(3_600)}h${count(60, 3_600)}m`;
  return whole >= 60 ? `${count(60)}m${count(1, 60)}s` : `${Number(seconds.toFixed(1))}s`;
}

/** A producer id as Kafka's tools show it. */
export function inDecimal(producerId: string): string {
  return String(BigInt(`0x${producerId}`));
}
