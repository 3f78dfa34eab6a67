import { execFile } from 'node:child_process';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { Broker } from '../../broker/main.ts';
import { connect } from '../../client/index.ts';
import { clientOf, recordsOf } from '../client/support.ts';
import { CLI, logtopic } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';

const EPOCH = Date.UTC(2025, 0, 1);
let broker: Broker;

beforeAll(async () => {
  const topics = [{ name: 'orders', partitions: 3 }, { name: 'odd' }, { name: 'sheet' }];
  broker = await startBroker({ logLevel: 'silent', topics });
  await using client = connect(broker.url);
  // One a second, in batches of their own. Partition 2 has only the first.
  for (let n = 0; n < 20; n++) {
    const partition = n === 0 ? 2 : n % 2;
    await client.send('orders', { partition, key: `k${n % 5}`, value: `{"n":${n}}`, timestamp: EPOCH + 1000 * n });
  }
  await client.send('odd', { key: 'a\x1b', value: '{\n  "id": 12345678901234567890\n}', timestamp: EPOCH });
  await client.send('odd', { value: Uint8Array.of(0xff), timestamp: EPOCH });
  await client.send('odd', { value: null, timestamp: -1 });
  await client.groups.reset('bill $(ing)', [{ topic: 'orders', to: 'earliest' }]);
});
afterAll(() => broker.stop());

const run = (line: string, input?: Uint8Array) =>
  logtopic(line.split(' '), { input, env: { LOGTOPIC_URL: broker.url } });

/** Runs a script in bash, with the command on its path under all its names. */
async function bash(script: string) {
  const bin = tempDir();
  writeFileSync(join(bin, 'logtopic'), `#!/bin/sh\nexec "${process.execPath}" "${CLI}" "$@"\n`, { mode: 0o755 });
  symlinkSync(CLI, join(bin, 'kubectl_complete-logtopic'));
  const env = { ...process.env, PATH: `${bin}:${process.env.PATH}`, LOGTOPIC_URL: broker.url };
  return (await promisify(execFile)('bash', ['-o', 'pipefail', '-c', script], { env, cwd: bin })).stdout;
}

test('produce takes a spreadsheet in UTF-16, with a key field and headers', async () => {
  const sheet = Buffer.from('\ufeffOrders\t\r\n\t\r\nId\tName\r\n007\tZoë\r\n', 'utf16le');
  expect(await run('produce sheet --format csv --key-field id --header from=a=b', sheet)).toMatchObject({ code: 0 });
  expect(await run('produce sheet --key k', Buffer.from('line\n'))).toMatchObject({ code: 0 });
  const records = await recordsOf(clientOf(broker.url).consume({ topic: 'sheet', untilEnd: true }));
  expect(records.map((record) => [record.keyText(), record.text(), record.header('from')])).toEqual([
    ['007', '{"Id":"007","Name":"Zoë"}', 'a=b'],
    ['k', 'line', undefined],
  ]);
});

test.each([
  { flags: '--tail 3 --until-end', want: [17, 18, 19] },
  { flags: '--tail 3 --key k0 --until-end', want: [5, 10, 15] },
  { flags: '--tail 2 --until 2025-01-01T00:00:04Z', want: [2, 3] },
  { flags: '--grep :1[23]} --partition 1 --until-end', want: [13] },
  { flags: '--partition 0 --from 2 --until 4', want: [6, 8] },
  { flags: '--partition 1 --from 2025-01-01T00:00:02Z --until 2025-01-01T00:00:07Z', want: [3, 5] },
])('consume $flags prints $want', async ({ flags, want }) => {
  const stdout = want.map((n) => `{"n":${n}}\n`).join('');
  expect(await run(`consume orders ${flags}`)).toMatchObject({ code: 0, stdout, stderr: '' });
});

test('consume prints a table on a terminal, and JSON values as JSON', async () => {
  expect((await bash('script -qec "logtopic consume odd --until-end" /dev/null')).split('\r\n')).toEqual([
    'PARTITION      OFFSET  TIME                      KEY               VALUE',
    '        0           0  2025-01-01T00:00:00.000Z  a\\x1b             {\\x0a  "id": 12345678901234567890\\x0a}',
    '        0           1  2025-01-01T00:00:00.000Z  -                 (binary, 1 byte)',
    '        0           2  -                         -                 (null)',
    '',
  ]);
  expect((await run('consume odd --until-end --format json')).stdout.split('\n')).toEqual([
    expect.stringMatching(/"offset":0,.*"value":{"id": 12345678901234567890}}$/),
    expect.stringContaining('"valueBase64":"/w=="'),
    expect.stringContaining('"value":null'),
    '',
  ]);
});

test('consume ends with its reader, though the topic is idle', async () => {
  expect(await bash('logtopic consume orders --partition 2 | head -1')).toBe('{"n":0}\n');
});

test('bash completes commands, options, topics and groups, and quotes them', async () => {
  const lines = [
    'logtopic gro',
    'logtopic consume o',
    'logtopic consume orders --format js',
    'logtopic produce x --ke',
  ];
  lines.push(`logtopic groups describe --url ${broker.url} `);
  const ask = (line: string) => `COMP_LINE='${line}' COMP_POINT=${line.length} _logtopic; echo "\${COMPREPLY[*]}"`;
  const plugin = 'node kubectl_complete-logtopic groups res';
  expect(
    (await bash(['source <(logtopic completion bash)', ...lines.map(ask), plugin].join('\n'))).split('\n'),
  ).toEqual(['groups', 'odd orders', 'jsonl json', '--key --key-field', 'bill\\ \\$\\(ing\\)', 'reset', ':4', '']);
});
