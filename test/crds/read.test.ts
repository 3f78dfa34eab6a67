import { expect, test } from 'vitest';
import { readManifests, readTopics } from '../../crds/read.ts';

const topic = (name: string, spec = 'partitions: 6') =>
  `apiVersion: logtopic.dev/v1\nkind: LogTopic\nmetadata: {name: ${name}, namespace: shop}\nspec:\n  ${spec}\n`;
const list = (...items: string[]) =>
  `apiVersion: v1\nkind: List\nitems:\n${items.map((item) => `- ${item.trimEnd().replaceAll('\n', '\n  ')}\n`).join('')}`;
const read = (text: string) => readTopics([{ file: 'f', text }]).map(({ name, partitions }) => `${name}:${partitions}`);

test.each([
  ['CR line ends', `${topic('a')}---\n${topic('b')}`.replaceAll('\n', '\r')],
  ['files joined with their byte order marks', `\uFEFF${topic('a')}---\n\uFEFF${topic('b')}`],
  ['a list, as kubectl prints it', `${topic('a')}---\n${list('kind: Service', topic('b'))}`],
  [
    'no-break spaces',
    `${topic('a')}---\n${topic('b')}`.replace(/^(\s*\w+:) /gm, '$1\u00A0').replaceAll('\n ', '\n\u00A0'),
  ],
  ['a Markdown fence', `\`\`\`yaml\n${topic('a')}---\n${topic('b')}\`\`\`\n`],
  [
    'words in another case or width',
    `${topic('a', '{partitions: 6, cleanup: Compact.}')}---\n${topic('b').replace('LogT', 'ｌｏｇt')}`,
  ],
  ['merge keys', list(topic('a', '&usual {partitions: 6}'), topic('b', '<<: *usual'))],
  ['octal in another kind', `${topic('a')}---\nkind: Pod\ndefaultMode: 0644\n---\n${topic('b')}`],
])('it reads %s', (_, text) => {
  expect(read(text)).toEqual(['a:6', 'b:6']);
});

test('for a cluster, it says what kubectl would stumble over, and refuses what the API server would', () => {
  const notes: string[] = [];
  const forCluster = (text: string) =>
    readTopics([{ file: 'f', text }], { forCluster: true, note: (one) => notes.push(one) });
  expect(forCluster(`\`\`\`yaml\n${topic('a')}\`\`\`\n`)).toHaveLength(1);
  expect(notes).toEqual([expect.stringMatching(/^f has a Markdown fence .* kubectl/)]);
  expect(() => forCluster(topic('a', 'cleanup: Compact'))).toThrow(/spec.cleanup is "Compact"/);
});

test('a topic in a list keeps its metadata', () => {
  expect(readManifests([{ file: 'f', text: list(topic('a')) }])).toMatchObject([{ metadata: { namespace: 'shop' } }]);
});

test.each([
  ['UTF-16', Buffer.from(`\uFEFF${topic('a')}`, 'utf16le').toString(), /^f is UTF-16/],
  ['a no-break space in a value', topic('a', 'partitions: 6\u00A0'), /^f:5: .*no-break space/],
  ['a leading zero', topic('a', 'partitions: 010'), /^f:5: spec.partitions is "010": drop the leading 0/],
  ['a mistake in a list', list(topic('a'), topic('b', 'partitons: 6')), /^f:13: Unknown field spec.partitons/],
])('it names %s', (_, text, message) => {
  expect(() => read(text)).toThrow(message);
});
