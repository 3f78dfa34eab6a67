import { readFileSync } from 'node:fs';
import { runInNewContext } from 'node:vm';
import { gzipSync } from 'node:zlib';
import { transform } from 'esbuild';
import { expect, test } from 'vitest';
import { bundleClient } from '../support/browser-bundle.ts';

test('the client bundles for browsers with nothing from Node, at the size that the docs state', async () => {
  const { code, warnings } = await bundleClient();
  expect(warnings).toEqual([]);
  const script = (await transform(code, { format: 'iife', globalName: 'logtopic' })).code;
  const web = { TextEncoder, TextDecoder, URL, AbortController, performance, crypto };
  expect(
    runInNewContext(`${script}; logtopic.connect().consumeGroup({ group: 'g', topic: 't' }).member`, web),
  ).toHaveLength(16);

  const page = readFileSync(new URL('../../docs/how-to/browser.md', import.meta.url), 'utf8');
  const [, minified, gzipped] = /about (\d+) KiB minified, and (\d+) KiB gzipped/.exec(page)!.map(Number);
  for (const [stated, bytes] of [
    [minified!, Buffer.byteLength(code)],
    [gzipped!, gzipSync(code).length],
  ] as const) {
    const actual = bytes / 1024;
    expect(
      Math.abs(actual / stated - 1),
      `docs/how-to/browser.md says ${stated} KiB, not ${Math.round(actual)}`,
    ).toBeLessThan(0.1);
  }
});
