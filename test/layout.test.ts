import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const SOURCE = [
  'util',
  'protocol',
  'client',
  'crds',
  'kube',
  'access',
  'broker',
  'operator',
  'cli',
  'console',
  'bench',
];
const MOST_FILES = 20;

function crowded(folder: string): string[] {
  const entries = readdirSync(join(ROOT, folder), { withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile()).length;
  const below = entries.filter((entry) => entry.isDirectory()).flatMap(({ name }) => crowded(join(folder, name)));
  return files > MOST_FILES ? [`${folder} has ${files} files`, ...below] : below;
}

test(`no source folder holds more than ${MOST_FILES} files`, () => {
  expect(SOURCE.flatMap(crowded)).toEqual([]);
});
