import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const CODE = 'access bench broker charts cli client console crds examples kube operator protocol test util'.split(' ');

const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
const all = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, found]) => found!);
const withoutCodeBlocks = (markdown: string) => markdown.replace(/^ *```[^]*?^ *```/gm, '');

function filesIn(folder: string): string[] {
  return readdirSync(join(ROOT, folder), { withFileTypes: true }).flatMap((entry) => {
    if (entry.name === 'node_modules' || entry.name.startsWith('.')) return [];
    return entry.isDirectory() ? filesIn(join(folder, entry.name)) : [join(folder, entry.name)];
  });
}

/** The anchors that GitHub makes of a page's headings. */
function anchorsOf(page: string) {
  return all(withoutCodeBlocks(read(page)), /^#+ (.*)$/gm).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

/** Whether a path from the repository's root exists, and has its `#anchor` if it names one. */
function resolves(target: string) {
  const [path, anchor] = target.split('#') as [string, string?];
  return existsSync(join(ROOT, path)) && (anchor === undefined || anchorsOf(path).includes(anchor));
}

function linksOf(page: string) {
  return all(withoutCodeBlocks(read(page)), /\]\((?!\w+:)([^)\s]+)\)/g).map((link) =>
    link.startsWith('#') ? page + link : join(dirname(page), link),
  );
}

function expectAllToResolve(files: string[], targetsOf: (file: string) => string[]) {
  const named = files.flatMap((file) => targetsOf(file).map((target) => ({ file, target })));
  expect(named).not.toEqual([]);
  expect(named.filter(({ target }) => !resolves(target))).toEqual([]);
}

const pages = ['README.md', ...['docs', 'examples'].flatMap(filesIn).filter((file) => file.endsWith('.md'))];

test('every relative link in the manual leads to a file and a heading that exist', () => {
  expectAllToResolve(pages, linksOf);
});

test('every page of the manual that the source or the chart names exists', () => {
  const files = CODE.flatMap(filesIn).filter((file) => /\.(ts|js|json|yaml|txt|tpl|html)$/.test(file));
  expectAllToResolve(files, (file) => all(read(file), /\b(docs\/[\w/.-]*\w(?:#[\w-]+)?)/g));
});

test('every source path that the manual names exists', () => {
  const path = new RegExp(`(?<![\\w/.-])((?:${CODE.join('|')})/(?:[\\w-]+/)*(?:[\\w.-]+\\.\\w+)?)(?![\\w/-])`, 'g');
  expectAllToResolve(pages, (page) => all(read(page), path));
});
