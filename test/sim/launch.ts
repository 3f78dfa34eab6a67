import { spawnSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import type { Plugin } from 'esbuild';
import { type Edit, SAFEGUARDS } from './safeguards.ts';
import type { Safeguard } from './safeguards.ts';

// `npm run sim` and `npm run sim:safeguards`. A bundle runs faster than a loader, and can have a safeguard cut out.
const root = fileURLToPath(new URL('../..', import.meta.url));
const bundle = join(root, '.cache', `sim-${process.pid}.mjs`);
const SEEDS_TO_CATCH = Number(process.env.SEEDS_TO_CATCH ?? 5_000);

function without({ file, find, replace }: Edit): Plugin {
  const path = join(root, file);
  const source = readFileSync(path, 'utf8');
  if (!source.includes(find)) throw new Error(`${file} no longer has "${find}". Update test/sim/safeguards.ts.`);
  const contents = source.replaceAll(find, replace);
  return {
    name: 'without-safeguard',
    setup: (bundler) =>
      bundler.onLoad({ filter: /\.ts$/ }, (load) => (load.path === path ? { contents, loader: 'ts' } : null)),
  };
}

async function run(args: string[], removed?: Safeguard) {
  await build({
    entryPoints: [join(root, 'test/sim/cli.ts')],
    outfile: bundle,
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
    conditions: ['logtopic-source'],
    plugins: [removed, removed?.also].flatMap((edit) => (edit ? without(edit) : [])),
  });
  const stdio = ['ignore', removed ? 'pipe' : 'inherit', 'inherit'] as const;
  const result = spawnSync(process.execPath, ['--max-semi-space-size=64', bundle, ...args], {
    stdio: [...stdio],
    encoding: 'utf8',
  });
  rmSync(bundle);
  return result;
}

/** With words, only those whose names have one of them. */
async function proveSafeguards(words: string[]) {
  const chosen = SAFEGUARDS.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
  if (chosen.length === 0)
    throw new Error(`No safeguard's name has ${words.join(' or ')}. See test/sim/safeguards.ts.`);
  let missed = 0;
  for (const safeguard of chosen) {
    const only = safeguard.workload ? [`--${safeguard.workload}`] : [];
    const { stdout } = await run(
      [...only, '--from', String(safeguard.firstSeed ?? 1), '--seeds', String(SEEDS_TO_CATCH)],
      safeguard,
    );
    const [, seed, why] = /^Seed (\d+) failed.*\n(.*)/m.exec(stdout) ?? [];
    // The failure proves something only if the same seed passes with the safeguard in.
    const caught = seed !== undefined && (await run([...only, '--from', seed, '--seeds', '1'])).status === 0;
    if (!caught) missed++;
    console.log(`Without ${safeguard.name}: ${caught ? `seed ${seed} fails. ${why}` : 'NOT CAUGHT'}\n`);
  }
  console.log(`safeguards: ${chosen.length - missed} passed, ${missed} failed`);
  return missed === 0 ? 0 : 1;
}

const [mode, ...args] = process.argv.slice(2);
process.exitCode = mode === 'safeguards' ? await proveSafeguards(args) : ((await run(args)).status ?? 1);
