import { median } from './harness.ts';
import type { Figure, Goal } from './harness.ts';
import { headlinesOf } from './headlines.ts';
import type { Outcome } from './saved.ts';

/** Three significant digits. */
export function round(value: number): string {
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

function formatFigures(figures: readonly Figure[]): string {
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

export const goalText = (goal: Goal): string => ('atLeast' in goal ? `≥ ${goal.atLeast}` : `≤ ${goal.atMost}`);

export function formatTargets(outcomes: readonly Outcome[]): string {
  return table(
    ['Ratio', 'Of medians', 'Range by round', 'Target', 'Result'],
    outcomes.flatMap(({ targets, mode }) =>
      targets.map(({ label, ratio, ratios, goal, met }) => [
        label,
        round(ratio),
        range(ratios),
        goalText(goal),
        mode === 'smoke' ? 'not judged' : met ? 'met' : 'MISSED',
      ]),
    ),
  );
}

export function formatOutcome(outcome: Outcome): string {
  const { name, title, mode, seconds, figures, targets, notes } = outcome;
  const tables = [targets.length > 0 && formatTargets([outcome]), figures.length > 0 && formatFigures(figures)];
  const lines = [...new Set(notes), `A ${mode} run of \`--only ${name}\`, which took ${seconds} s.`];
  return [`## ${title}`, ...tables.filter(Boolean), lines.map((line) => `- ${line}`).join('\n')].join('\n\n');
}

export function formatReport(outcomes: readonly Outcome[]): string {
  const machines = [...new Set(outcomes.map(({ machine }) => `- ${machine}`))];
  const parts = [
    '# logtopic benchmark',
    'Clients and servers share the machine, over loopback.',
    machines.join('\n'),
    '## Headline ratios',
    '![Each ratio beside its target](ratios.svg)',
    formatTargets(headlinesOf(outcomes)),
    ...outcomes.map(formatOutcome),
  ];
  return `${parts.join('\n\n')}\n`;
}
