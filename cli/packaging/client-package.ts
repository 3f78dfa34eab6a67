/**
 * A build step: writes the client as CommonJS to `dist/client-cjs`, for `require('logtopic/client')`. With `--pack`,
 * it also writes `logtopic-client-VERSION.tgz`, the client alone, to the directory that follows or to the project's.
 */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import type { BuildOptions } from 'esbuild';

/** Loaded if the application has installed them. None is needed to read any codec. */
const SPEED_UPS = ['@node-rs/crc32', 'aws-crt', 'bufferutil', 'lz4-napi', 'snappy', 'zstd-napi'];
const README = `# logtopic-client

The client library of logtopic, for Node and browsers.

\`\`\`js
import { connect } from 'logtopic-client';

const client = connect('ws://127.0.0.1:9480');
await client.send('orders', { key: 'a7', value: 'paid' });
await client.close();
\`\`\`

The manual is \`docs/reference/client.md\` in the logtopic repository.
`;

type Versions = Record<string, string>;

interface Manifest {
  readonly version: string;
  readonly license: string;
  readonly engines: object;
  readonly dependencies: Versions;
  readonly optionalDependencies: Versions;
}

const root = fileURLToPath(new URL('../../..', import.meta.url));
const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')) as Manifest;
const versions = { ...manifest.dependencies, ...manifest.optionalDependencies };

/** Joins our own modules into one file, and gives the packages that it imports. */
async function bundle(entry: string, directory: string, options: BuildOptions): Promise<string[]> {
  const { metafile } = await build({
    ...options,
    absWorkingDir: root,
    entryPoints: [`dist/client/${entry}`],
    outfile: join(directory, 'client', entry),
    bundle: true,
    external: Object.keys(versions),
    metafile: true,
    logLevel: 'warning',
  });
  const imports = Object.values(metafile.outputs).flatMap((output) => output.imports.map(({ path }) => path));
  return Object.keys(versions).filter((name) => imports.some((path) => `${path}/`.startsWith(`${name}/`)));
}

/** The same declarations serve both kinds of module. The nearest package.json tells the compiler which they are. */
function declare(directory: string, type: 'commonjs' | 'module'): void {
  const filter = (path: string): boolean => path.endsWith('.d.ts') || statSync(path).isDirectory();
  for (const folder of ['client', 'protocol', 'util']) {
    cpSync(join(root, 'dist', folder), join(directory, folder), { recursive: true, filter });
  }
  writeFileSync(join(directory, 'package.json'), `${JSON.stringify({ type })}\n`);
}

async function writeCommonJs(directory: string): Promise<void> {
  await bundle('index.js', directory, { format: 'cjs', platform: 'node', define: { 'import.meta.url': '__filename' } });
  declare(directory, 'commonjs');
}

async function pack(destination: string): Promise<void> {
  const directory = mkdtempSync(join(tmpdir(), 'logtopic-client-'));
  try {
    const esm = join(directory, 'esm');
    await writeCommonJs(join(directory, 'cjs'));
    const needed = [
      ...(await bundle('index.js', esm, { format: 'esm', platform: 'node' })),
      ...(await bundle('browser.js', esm, { format: 'esm', platform: 'browser' })),
    ];
    declare(esm, 'module');
    writeFileSync(join(directory, 'package.json'), `${JSON.stringify(clientManifest(needed), null, 2)}\n`);
    writeFileSync(join(directory, 'README.md'), README);
    cpSync(join(root, 'LICENSE'), join(directory, 'LICENSE'));
    execFileSync('npm', ['pack', '--silent', '--pack-destination', destination], { cwd: directory, stdio: 'inherit' });
  } finally {
    rmSync(directory, { recursive: true });
  }
}

function clientManifest(needed: readonly string[]): object {
  const ranges = (names: readonly string[]): Versions =>
    Object.fromEntries(names.toSorted().map((name) => [name, versions[name]!]));
  return {
    name: 'logtopic-client',
    version: manifest.version,
    description: 'Produce to and consume from logtopic, from Node and browsers',
    license: manifest.license,
    engines: manifest.engines,
    type: 'commonjs',
    sideEffects: false,
    main: './cjs/client/index.js',
    types: './cjs/client/index.d.ts',
    exports: {
      '.': {
        import: { browser: './esm/client/browser.js', default: './esm/client/index.js' },
        require: './cjs/client/index.js',
      },
      './package.json': './package.json',
    },
    dependencies: ranges(needed),
    peerDependencies: ranges(SPEED_UPS),
    peerDependenciesMeta: Object.fromEntries(SPEED_UPS.map((name) => [name, { optional: true }])),
  };
}

const [mode, destination = root] = process.argv.slice(2);
if (mode === '--pack') await pack(resolve(destination));
else await writeCommonJs(join(root, 'dist', 'client-cjs'));
