import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg, totalmem } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, Option } from 'commander';
import { Bench } from './harness.ts';
import type { Mode, Results, Scenario } from './harness.ts';
import { formatFigures, formatTargets } from './report.ts';

const folder = new URL('scenarios/', import.meta.url);
const names = readdirSync(folder).flatMap((file) => (file.endsWith('.ts') ? [file.slice(0, -3)] : []));

const options = new Command('npm run bench --')
  .description('Measures real broker processes, and prints the figures and their targets as Markdown. Linux only.')
  .addOption(new Option('--only <name...>', 'run only these scenarios').choices(names))
  .option('--quick', 'smaller sizes and fewer rounds')
  .addOption(new Option('--smoke', 'tiny sizes: checks that the scenarios run, and judges nothing').conflicts('quick'))
  .option('--data <dir>', 'a directory on the disk to measure', fileURLToPath(new URL('../.cache', import.meta.url)))
  .option('--json <file>', 'also write every sample to this file')
  .parse()
  .opts<{ only?: string[]; quick?: true; smoke?: true; data: string; json?: string }>();
const mode: Mode = options.smoke ? 'smoke' : options.quick ? 'quick' : 'full';

mkdirSync(options.data, { recursive: true });
const root = mkdtempSync(join(options.data, 'bench-'));
process.on('exit', () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));
// Exiting, unlike dying of the signal, ends the servers and removes their data.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

const machine =
  `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ` +
  `Node ${process.version}, load average ${loadavg()[0]!.toFixed(1)} at the start`;
console.log(`# logtopic benchmark (${mode})\n\n${machine}. Clients and servers share the machine, over loopback.`);

const results: Record<string, Results> = {};
const failed: string[] = [];
for (const name of options.only ?? names) {
  const bench = new Bench(mode, root);
  const start = performance.now();
  try {
    const { scenario } = (await import(new URL(`${name}.ts`, folder).href)) as { scenario: Scenario };
    console.log(`\n## ${scenario.title} (${name})\n`);
    await bench.scope(() => scenario.run(bench));
  } catch (error) {
    console.error(`${name} failed:`, error);
    failed.push(name);
    continue;
  }
  results[name] = bench.results;
  const notes = [...bench.results.notes, `Took ${Math.round((performance.now() - start) / 1000)} s.`];
  console.log(`${formatFigures(bench.results.figures)}\n\n${notes.map((note) => `- ${note}`).join('\n')}`);
}

const targets = Object.values(results).flatMap((result) => result.targets);
console.log(`\n## Targets\n\n${formatTargets(targets, mode)}`);
if (options.json) writeFileSync(options.json, `${JSON.stringify({ mode, machine, results, failed }, null, 2)}\n`);
// A missed target is a finding. Only a scenario that broke, or read back the wrong data, fails the run.
if (failed.length > 0) console.error(`\nFailed: ${failed.join(', ')}`);
process.exit(failed.length > 0 ? 1 : 0);
