import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { drawChart } from './chart.ts';
import type { Mode, Results } from './harness.ts';
import { headlinesOf } from './headlines.ts';
import { formatReport } from './report.ts';

/** One scenario's run. */
export interface Outcome extends Results {
  readonly name: string;
  readonly title: string;
  readonly mode: Mode;
  readonly machine: string;
  /** Milliseconds since 1970. */
  readonly endedAt: number;
  readonly seconds: number;
}

export function saveOutcomes(outcomes: readonly Outcome[], folder: string, json = join(folder, 'results.json')): void {
  for (const each of [folder, dirname(json)]) mkdirSync(each, { recursive: true });
  writeFileSync(json, `${JSON.stringify({ outcomes }, null, 2)}\n`);
  writeFileSync(join(folder, 'results.md'), formatReport(outcomes));
  writeFileSync(join(folder, 'ratios.svg'), drawChart(headlinesOf(outcomes)));
}

/** The latest of each scenario, by name. */
export function loadOutcomes(files: readonly string[]): Map<string, Outcome> {
  const all = files.flatMap((file) => {
    const { outcomes } = JSON.parse(readFileSync(file, 'utf8')) as { outcomes?: Outcome[] };
    if (!Array.isArray(outcomes)) throw new Error(`${file} was not written by the benchmark`);
    return outcomes;
  });
  return new Map(all.sort((a, b) => a.endedAt - b.endedAt).map((outcome) => [outcome.name, outcome]));
}
