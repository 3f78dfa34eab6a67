import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { worksInEveryWay } from './client-ways.ts';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), 'logtopic-package-'));
const repository = join(scratch, 'repository');

async function run(cwd: string, command: string, ...args: string[]) {
  return (await promisify(execFile)(command, args, { cwd, maxBuffer: 64 * 1024 * 1024 })).stdout;
}

// Packing and installing both build, so they get a copy of the working tree and leave its `dist` to other tests.
beforeAll(async () => {
  const files = await run(ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const file of files.split('\0')) {
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(repository, file));
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  await run(repository, 'git', 'init', '--quiet');
  await run(repository, 'git', 'add', '.');
  await run(repository, 'git', ...identity, 'commit', '--quiet', '--message', 'Copy the working tree');
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

let packedTarball: string | undefined;

async function packed() {
  symlinkSync(join(ROOT, 'node_modules'), join(repository, 'node_modules'));
  const output = await run(repository, 'npm', 'pack', '--silent', '--pack-destination', scratch);
  return (packedTarball = join(scratch, output.trim().split('\n').at(-1)!));
}

const PROGRAM = `
import { startBroker } from 'logtopic/broker';
import { connect } from 'logtopic/client';

const broker = await startBroker();
const client = connect({ url: broker.url });
await client.producer({ topic: 'orders' }).send('from the library');
for await (const batch of client.consume({ topic: 'orders', untilEnd: true })) console.log(batch.records[0].text());
await client.close();
await broker.stop();
`;

const sources = [
  { name: 'tarball', source: packed },
  { name: 'repository', source: () => `git+${pathToFileURL(repository).href}` },
];

test.each(sources)('the package works when it is installed from a $name', async ({ name, source }) => {
  const project = join(scratch, `from-${name}`);
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), '{ "private": true, "type": "module" }');
  await run(project, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', await source());

  const bin = join(project, 'node_modules', '.bin', 'logtopic');
  const serve = spawn(bin, ['serve', '--data', 'data', '--port', '0', '--metrics-port', '0'], { cwd: project });
  const exited = once(serve, 'close');
  onTestFinished(() => void serve.kill('SIGKILL'));
  let said = '';
  serve.stderr.on('data', (chunk) => (said += chunk));
  await expect.poll(() => said).toMatch(/ready at ws:.*\n/);
  const url = /ready at (ws:\/\/[\d.]+:\d+)/.exec(said)![1]!;

  const text = 'one\n\nthree, with ü\n'.repeat(1000);
  writeFileSync(join(project, 'input.txt'), text);
  await run(project, bin, 'produce', 'orders', 'input.txt', '--compression', 'zstd', '--url', url);
  expect(await run(project, bin, 'consume', 'orders', '--until-end', '--url', url)).toBe(text);
  serve.kill('SIGTERM');
  expect((await exited)[0]).toBe(0);

  writeFileSync(join(project, 'program.js'), PROGRAM);
  expect(await run(project, process.execPath, 'program.js')).toBe('from the library\n');
});

describe('logtopic/client', () => {
  // The tarball's installation above, since making one compiles zstd.
  const project = join(scratch, 'from-tarball');
  worksInEveryWay('logtopic/client', project, () => packedTarball!, ['--entrypoints', './client']);
});

describe('logtopic-client', () => {
  const project = join(scratch, 'client-alone');
  let tarball: string;
  beforeAll(async () => {
    tarball = join(
      scratch,
      (await run(ROOT, process.execPath, 'dist/cli/packaging/client-package.js', '--pack', scratch)).trim(),
    );
    mkdirSync(project);
    writeFileSync(join(project, 'package.json'), '{ "private": true }');
    await run(project, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', tarball);
  });

  test('installs in under 5 MB, with no install script and no binary', async () => {
    expect(tarball).toMatch(/logtopic-client-\d+\.\d+\.\d+\.tgz$/);
    expect(Number.parseInt(await run(project, 'du', '-sk', 'node_modules'))).toBeLessThan(5_000_000 / 1024);
    expect(readFileSync(join(project, 'package-lock.json'), 'utf8')).not.toContain('hasInstallScript');
    expect(await run(project, 'find', 'node_modules', '-name', '*.node')).toBe('');
  });

  worksInEveryWay('logtopic-client', project, () => tarball, []);
});
