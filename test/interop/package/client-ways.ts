/** The ways in which an application loads the client, tried in a project that has installed it. */
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startBroker } from '../../../broker/main.ts';
import { connect } from '../../../client/index.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { launchChromium, servePages } from '../../support/chromium.ts';
import { program } from '../../support/programs.ts';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const TOOLS = join(ROOT, '.cache', 'package-tools');
const TOOL_VERSIONS = ['jest@30', 'publint@0.3', '@arethetypeswrong/cli@0.18'];
const NODES = ['20', '22', '24'];

const run = (cwd: string, command: string, ...args: string[]) => promisify(execFile)(command, args, { cwd });

async function tool(name: string) {
  const path = join(TOOLS, 'node_modules', '.bin', name);
  if (existsSync(path)) return path;
  mkdirSync(TOOLS, { recursive: true });
  await run(TOOLS, 'npm', 'install', '--prefix', '.', '--no-audit', '--no-fund', '--ignore-scripts', ...TOOL_VERSIONS);
  return path;
}

/** Reads a record of each codec with a worker, writes one, and meets one of our errors. */
const app = (url: string) => `
async function app() {
  const client = connect('${url}');
  const seen = [];
  const group = 'app-' + Math.random();
  await client.work({ group, topic: 'codecs', untilEnd: true }, (record) => seen.push(record.json().codec)).finished;
  await client.producer({ topic: 'out', compression: 'snappy' }).send('x'.repeat(5000));
  await client.send('out', { value: 'x'.repeat(5000) }, { expectOffset: 0 }).catch((error) => {
    seen.push(error instanceof LogtopicError && error.code);
  });
  await client.close();
  return seen.join(' ');
}
`;
const EXPECTED = `${CODECS.join(' ')} OFFSET_CONFLICT`;

const TYPED = `
export async function typed(): Promise<number> {
  await using client = connect('ws://127.0.0.1:9480');
  const worker = client.work<{ cents: number }>({ group: 'g', topic: 't' }, (record) => record.json().cents.toFixed());
  await worker.finished;
  // @ts-expect-error A record needs a value.
  await client.send('t', { key: new LogtopicError('CLOSED', '').code });
  return (await client.table({ topic: 't' })).size;
}
`;

export function worksInEveryWay(name: string, project: string, tarball: () => string, attwArgs: string[]) {
  const elsewhere = mkdtempSync(join(tmpdir(), 'logtopic-bundle-'));
  const imports = `import { connect, LogtopicError } from '${name}';`;
  const requires = `const { connect, LogtopicError } = require('${name}');`;
  const bundle = (entry: string, outfile: string, format: 'esm' | 'cjs') =>
    build({
      absWorkingDir: project,
      entryPoints: [entry],
      outfile,
      format,
      platform: 'node',
      bundle: true,
      logLevel: 'silent',
    });
  let broker: Awaited<ReturnType<typeof startBroker>>;

  beforeAll(async () => {
    broker = await startBroker({ logLevel: 'silent' });
    await using client = connect(broker.url);
    for (const codec of CODECS) {
      const value = JSON.stringify({ codec, padding: 'compressible '.repeat(500) });
      await client.producer({ topic: 'codecs', compression: codec }).send(value);
    }
    const body = app(broker.url);
    const files = {
      'app.mjs': `${imports}${body}app().then(console.log);`,
      'app.cjs': `${requires}${body}app().then(console.log);`,
      'app.test.cjs': `${requires}${body}test('app', async () => expect(await app()).toBe('${EXPECTED}'), 60000);`,
      'page.mjs': `${imports}${body}app().catch(String).then((text) => (document.title = text));`,
      'typed.mts': imports + TYPED,
      'typed.cts': imports + TYPED,
    };
    for (const [file, text] of Object.entries(files)) writeFileSync(join(project, file), text);
    await bundle('app.mjs', join(elsewhere, 'esm.mjs'), 'esm');
    await bundle('app.mjs', join(elsewhere, 'esm.cjs'), 'cjs');
    await bundle('app.cjs', join(elsewhere, 'cjs.cjs'), 'cjs');
  });
  afterAll(async () => {
    await broker.stop();
    rmSync(elsewhere, { recursive: true });
  });

  describe.each(NODES)('on Node %s', (major) => {
    const node = () => (process.version.startsWith(`v${major}.`) ? process.execPath : program('node', major));

    test.each([
      { way: 'an ES module', file: join(project, 'app.mjs') },
      { way: 'CommonJS', file: join(project, 'app.cjs') },
      { way: 'a bundle of ES modules', file: join(elsewhere, 'esm.mjs') },
      { way: 'a bundle of ES modules as CommonJS', file: join(elsewhere, 'esm.cjs') },
      { way: 'a bundle of CommonJS', file: join(elsewhere, 'cjs.cjs') },
    ])('works from $way', async ({ file }) => {
      expect(await run(elsewhere, node(), file)).toEqual({ stdout: `${EXPECTED}\n`, stderr: '' });
    });

    test('works from Jest', async () => {
      const config = JSON.stringify({ rootDir: project, testRegex: 'app\\.test\\.cjs$', transform: {} });
      const { stderr } = await run(project, node(), await tool('jest'), '--runInBand', '--config', config);
      expect(stderr).toMatch(/Tests: +1 passed/);
    });
  });

  test('works in a browser', async () => {
    const options = { absWorkingDir: project, entryPoints: ['page.mjs'], bundle: true, write: false } as const;
    const { outputFiles } = await build({ ...options, format: 'esm', platform: 'browser' });
    const pages = { '/': '<script type="module" src="/page.js"></script>', '/page.js': outputFiles[0]!.text };
    const tab = await (await launchChromium()).newPage();
    await tab.goto(await servePages(pages));
    await expect.poll(() => tab.title()).toBe(EXPECTED);
  });

  test('has types that the compiler, publint and attw accept', async () => {
    const tsc = join(ROOT, 'node_modules/typescript/bin/tsc');
    const node = ['--types', 'node', '--typeRoots', join(ROOT, 'node_modules/@types')];
    const strict = ['--strict', '--noEmit', '--module', 'nodenext', '--target', 'es2022', '--lib', 'es2022', ...node];
    const outcome = (running: Promise<unknown>) =>
      running.then(
        () => 'passed',
        (error) => `${error.stdout}${error.stderr}`,
      );
    expect(await outcome(run(project, process.execPath, tsc, ...strict, 'typed.mts', 'typed.cts'))).toBe('passed');
    expect(await outcome(run(project, await tool('publint'), 'run', tarball(), '--strict'))).toBe('passed');
    expect(await outcome(run(project, await tool('attw'), tarball(), ...attwArgs))).toBe('passed');
  });
}
