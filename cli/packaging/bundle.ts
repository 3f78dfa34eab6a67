/**
 * A build step: joins the compiled command into a few files in `dist/bundle`. Finding and loading its 470 modules one
 * by one takes a third of a broker's start, and 10 MiB. Programs that import the package get the plain modules.
 */
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

/** What a broker loads at its start, less native code. The other dependencies stay in `node_modules`. */
const JOINED = [
  'commander',
  'crc-32',
  'fastest-levenshtein',
  'fzstd',
  'snappyjs',
  'pino',
  'prom-client',
  'ws',
  'yaml',
  'zod',
];
const NOTICES = 'LICENSES.txt';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const outdir = join(root, 'dist', 'bundle');
const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')) as Record<string, object>;
const dependencies = Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies });

const { metafile } = await build({
  absWorkingDir: root,
  // `serve` looks for the second beside its own code.
  entryPoints: { main: 'dist/cli/main.js', child: 'dist/broker/local/child.js' },
  outdir,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  external: dependencies.filter((name) => !JOINED.includes(name)),
  // The CommonJS libraries need it for Node's own modules.
  banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  metafile: true,
  logLevel: 'warning',
});

/** A library's licence must travel with each copy of its code. */
function noticeOf(folder: string): string {
  const read = (file: string): string => readFileSync(join(root, folder, file), 'utf8');
  const { name, version } = JSON.parse(read('package.json')) as { name: string; version: string };
  const file = readdirSync(join(root, folder)).find((each) => /^licen[cs]e/i.test(each));
  if (!file) throw new Error(`${name} has no licence file, so its code cannot be copied into dist/bundle.`);
  return `===== ${name} ${version} =====\n\n${read(file).trim()}\n`;
}

const libraries = Object.keys(metafile.inputs).flatMap(
  (file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? [],
);
writeFileSync(join(outdir, NOTICES), [...new Set(libraries)].sort().map(noticeOf).join('\n'));

const current = new Set([NOTICES, ...Object.keys(metafile.outputs).map((file) => basename(file))]);
for (const file of readdirSync(outdir)) if (!current.has(file)) rmSync(join(outdir, file));
