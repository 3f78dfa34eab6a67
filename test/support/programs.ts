/** Real programs from conda-forge, installed under `.cache/` on first use. */
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const CACHE = fileURLToPath(new URL('../../.cache/programs', import.meta.url));

const PACKAGES = {
  etcd: ['etcd', '3.4.16'],
  helm: ['kubernetes-helm', '4.2.0'],
  'kube-apiserver': ['kubernetes-server', '1.34.3'],
  node: ['nodejs', '22'],
  kubectl: ['kubernetes-client', '1.34.3'],
  weed: ['seaweedfs', '4.18'],
} as const;

/** The program's path. */
export function program(name: keyof typeof PACKAGES, version: string = PACKAGES[name][1]) {
  const [from] = PACKAGES[name];
  const prefix = join(CACHE, `${from}-${version}`);
  const path = join(prefix, 'bin', name);
  if (existsSync(path)) return path;
  mkdirSync(dirname(prefix), { recursive: true });
  // They find their libraries by relative paths, so they can move, and an install that is cut short is never taken for a whole one.
  const partial = `${prefix}.${process.pid}`;
  try {
    execFileSync('micromamba', ['create', '-q', '-y', '-p', partial, '-c', 'conda-forge', `${from}=${version}`]);
  } catch (cause) {
    throw new Error(`Cannot install ${from} ${version}. It needs micromamba on the PATH, and conda-forge.`, { cause });
  }
  // Test files run side by side, and another may have come first.
  if (existsSync(path)) rmSync(partial, { recursive: true });
  else renameSync(partial, prefix);
  return path;
}
