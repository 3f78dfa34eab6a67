/** Earlier releases, built from this repository's history, for the tests of what must stay compatible with them. */
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, rename, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { CLI } from '../../support/cli.ts';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));

export interface Release {
  /** The folder that holds its `dist`. */
  home: string;
  cli: string;
  connect: typeof connect;
}

export const today: Release = { home: ROOT, cli: CLI, connect };

async function run(cwd: string, command: string, ...args: string[]) {
  return (await promisify(execFile)(command, args, { cwd, maxBuffer: 64 * 1024 * 1024 })).stdout;
}

export const firstRelease = () => releaseAt('90e824f');
export const beforeTransactions = () => releaseAt('f2b7f3f');

/** Builds it into `.cache/` on first use. */
async function releaseAt(commit: string): Promise<Release> {
  const lockfile = await run(ROOT, 'git', 'show', `${commit}:package-lock.json`).catch((cause: unknown) => {
    const fix = 'In a shallow clone, run "git fetch --unshallow"; without .git, clone the repository.';
    throw new Error(`This builds an earlier release, but its commit ${commit} is not in the history here. ${fix}`, {
      cause,
    });
  });
  const shares = await hasLibrariesOf(lockfile);
  const home = join(ROOT, '.cache', `release-${commit}-${shares ? 'shared' : 'own'}-libraries`);
  if (!existsSync(home)) await build(commit, home, shares);
  const client = await import(/* @vite-ignore */ pathToFileURL(join(home, 'dist/client/index.js')).href);
  return { home, cli: join(home, 'dist/cli/bin.cjs'), connect: client.connect };
}

/** Today's `node_modules` serves only while it has each of the release's libraries at the same version. */
async function hasLibrariesOf(lockfile: string) {
  const packagesOf = (text: string): Record<string, { version: string }> => JSON.parse(text).packages;
  const ours = packagesOf(await readFile(join(ROOT, 'package-lock.json'), 'utf8'));
  return Object.entries(packagesOf(lockfile)).every(([path, { version }]) => !path || ours[path]?.version === version);
}

async function build(commit: string, home: string, sharesLibraries: boolean) {
  await mkdir(join(ROOT, '.cache'), { recursive: true });
  // The folder gets its name only once whole, so an interrupted or parallel build cannot leave half of it.
  const work = await mkdtemp(join(ROOT, '.cache', 'build-'));
  try {
    await run(ROOT, 'git', 'archive', '--output', join(work, 'source.tar'), commit);
    await run(work, 'tar', '--extract', '--file', 'source.tar', '--exclude', 'test', '--exclude', 'examples');
    await rm(join(work, 'source.tar'));
    if (sharesLibraries) {
      await symlink('../../node_modules', join(work, 'node_modules'));
      await run(work, 'npm', 'run', '--silent', 'build');
    } else await run(work, 'npm', 'ci', '--no-audit', '--no-fund', '--prefer-offline');
    await rename(work, home).catch((error) => {
      if (!existsSync(home)) throw error;
    });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

/** Every field of every record, by partition and offset. */
export async function recordsOf(client: Client, topic: string) {
  const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString('latin1');
  const all: ({ partition: number; offset: number; key: string | null; value: string | null } & Record<
    string,
    unknown
  >)[] = [];
  for await (const { records } of client.consume({ topic, untilEnd: true })) {
    for (const { partition, offset, timestamp, key, value, headers } of records) {
      const pairs = headers.map((header) => [header.key, text(header.value)]);
      all.push({ partition, offset, timestamp, key: text(key), value: text(value), headers: pairs });
    }
  }
  return all.sort((a, b) => a.partition - b.partition || a.offset - b.offset);
}

/** As `TOPIC-PARTITION@OFFSET`. */
export async function offsetsOf(client: Client, group: string) {
  const { partitions } = await client.groups.describe(group);
  return partitions.map(({ topic, partition, offset }) => `${topic}-${partition}@${offset}`);
}
