import { median } from './harness.ts';
import type { Figure, Mode, Target } from './harness.ts';

/** Three significant digits. */
function round(value: number): string {
  return Number.isFinite(value) ? value.toLocaleString('en-US', { maximumSignificantDigits: 3 }) : '-';
}

function range(samples: readonly number[]): string {
  return samples.length < 2 ? '-' : `${round(Math.min(...samples))} to ${round(Math.max(...samples))}`;
}

/** Markdown that also lines up in a terminal. */
function table(headings: string[], rows: string[][]): string {
  const widths = headings.map((heading, i) => Math.max(3, heading.length, ...rows.map((row) => row[i]!.length)));
  const line = (cells: string[]): string => `| ${cells.map((cell, i) => cell.padEnd(widths[i]!)).join(' | ')} |`;
  return [headings, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

export function formatFigures(figures: readonly Figure[]): string {
  return table(
    ['Measure', 'Median', 'Unit', 'Range', 'Rounds'],
    figures.map(({ label, unit, samples }) => [
      label,
      round(median(samples)),
      unit,
      range(samples),
      `${samples.length}`,
    ]),
  );
}

export function formatTargets(targets: readonly Target[], mode: Mode): string {
  return table(
    ['Ratio', 'Of medians', 'Range by round', 'Target', 'Result'],
    targets.map(({ label, ratio, ratios, goal, met }) => [
      label,
      round(ratio),
      range(ratios),
      'atLeast' in goal ? `at least ${goal.atLeast}` : `at most ${goal.atMost}`,
      mode === 'smoke' ? 'not judged' : met ? 'met' : 'MISSED',
    ]),
  );
}
