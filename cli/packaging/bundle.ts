/**
 * A build step: joins the compiled command into a few files in `dist/bundle`. Finding and loading its 470 modules one
 * by one takes a third of a broker's start, and 10 MiB. Programs that import the package get the plain modules.
 */
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { NOTICES, noticesOf } from './licences.ts';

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

writeFileSync(join(outdir, NOTICES), noticesOf(root, metafile));

const current = new Set([NOTICES, ...Object.keys(metafile.outputs).map((file) => basename(file))]);
for (const file of readdirSync(outdir)) if (!current.has(file)) rmSync(join(outdir, file));
