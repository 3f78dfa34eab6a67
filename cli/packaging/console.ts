/** A build step: joins the console and its libraries into the few files that a broker serves. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { NOTICES, noticesOf } from './licences.ts';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const outdir = join(root, 'dist', 'console');

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: ['main.tsx', 'style.css', 'index.html', 'icon.svg'].map((file) => `console/${file}`),
  outdir,
  tsconfig: 'console/tsconfig.json',
  loader: { '.html': 'copy', '.svg': 'copy' },
  format: 'esm',
  bundle: true,
  minify: true,
  metafile: true,
  logLevel: 'warning',
});
writeFileSync(join(outdir, NOTICES), noticesOf(root, metafile));
