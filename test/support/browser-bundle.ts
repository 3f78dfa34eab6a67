import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

/** `logtopic/client` as the example page bundles it: with no polyfill, alias or external, so a Node import fails. */
export async function bundleClient() {
  const { outputFiles, warnings } = await build({
    entryPoints: [fileURLToPath(new URL('../../examples/live-page/client.ts', import.meta.url))],
    bundle: true,
    minify: true,
    format: 'esm',
    platform: 'browser',
    write: false,
  });
  return { code: outputFiles[0]!.text, warnings };
}
