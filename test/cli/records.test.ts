import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { Broker } from '../../broker/main.ts';
import { brokerWith, clientOf, numbered, recordsOf, textsOf } from '../client/support.ts';
import { CLI, logtopic } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';

let broker: Broker;
beforeAll(async () => void (broker = await startBroker({ logLevel: 'silent' })));
afterAll(() => broker.stop());

const run = (line: string, input?: string | Uint8Array, url = broker.url) =>
  logtopic(line.split(' '), { input, env: { LOGTOPIC_URL: url } });
const stored = (topic: string) => textsOf(clientOf(broker.url).consume({ topic, untilEnd: true }));

async function fill(topic: string, values: string[]) {
  const producer = clientOf(broker.url).producer({ topic });
  await producer.write(values);
  await producer.close();
}

function start(line: string) {
  const child = spawn(process.execPath, [CLI, ...line.split(' '), '--url', broker.url]);
  onTestFinished(() => void child.kill('SIGKILL'));
  const seen = { stdout: '', stderr: '' };
  child.stdout.on('data', (chunk) => (seen.stdout += chunk));
  child.stderr.on('data', (chunk) => (seen.stderr += chunk));
  return { child, seen, exited: once(child, 'close').then(([code]) => code) };
}

describe('produce and consume', () => {
  test('give a file back byte for byte', async () => {
    const lines = numbered(150_000).map((line, i) => (i % 7 === 0 ? '' : `${line} ünï`));
    const bytes = Buffer.concat([Buffer.from(`${lines.join('\n')}\n`), Buffer.from('not UTF-8: \xff\n\n', 'latin1')]);
    const file = join(tempDir(), 'text');
    writeFileSync(file, bytes);
    const produced = await run(`produce text ${file} --compression zstd`);
    expect(produced).toMatchObject({ code: 0, stdout: '', stderr: 'logtopic: 150002 records were stored in text.\n' });
    const consumed = await run('consume text --until-end');
    expect([consumed.code, consumed.bytes.equals(bytes)]).toEqual([0, true]);
  });

  test('pass JSON Lines through unchanged, and into a topic with fewer partitions', async () => {
    const { url } = await brokerWith({ topics: [{ name: 'wide', partitions: 2 }, { name: 'narrow' }] });
    const timestamp = Date.now();
    const records = [
      { partition: 1, offset: 0, timestamp, key: 'k', value: 'two\nlines', headers: { a: 'b' } },
      {
        partition: 1,
        offset: 1,
        timestamp,
        keyBase64: '/w==',
        value: null,
        headers: [{ key: 'a', valueBase64: '/g==' }],
      },
    ];
    const text = records.map((record) => `${JSON.stringify(record)}\n`).join('');
    expect(await run('produce wide --format jsonl', `\ufeff${text.replaceAll('}\n', '}\r\n\r\n')}`, url)).toMatchObject(
      {
        code: 0,
      },
    );
    expect((await run('consume wide --until-end --format jsonl', '', url)).stdout).toBe(text);
    expect((await run('produce narrow --format jsonl', text, url)).stderr).toMatch(/modulo 1[^]*2 records were stored/);
    expect(await recordsOf(clientOf(url).consume({ topic: 'narrow', untilEnd: true }))).toHaveLength(2);

    const { partitions } = JSON.parse((await run('describe wide --json', '', url)).stdout);
    expect(partitions).toMatchObject([
      { partition: 0, leader: 0, inSync: [0], startOffset: 0, endOffset: 0 },
      { partition: 1, leader: 0, inSync: [0], startOffset: 0, endOffset: 2 },
    ]);
  });

  test('stream each line as it is typed, and end cleanly when interrupted', async () => {
    const [producer, consumer] = [start('produce live'), start('consume live')];
    for (const line of ['a\n', 'b\n']) {
      producer.child.stdin.write(line);
      await expect.poll(() => consumer.seen.stdout).toContain(line);
    }
    producer.child.kill('SIGINT');
    consumer.child.kill('SIGINT');
    expect([await producer.exited, await consumer.exited]).toEqual([130, 0]);
    expect(producer.seen.stderr).toContain('interrupted after 2 records were stored');
  });
});

describe('produce', () => {
  test.each([
    {
      topic: 'json',
      format: 'jsonl',
      input: '{"value":"a"}\n\n{"value":\n{"value":"c"}\n',
      said: /line 3: It is not JSON/,
    },
    { topic: 'long', format: 'lines', input: `a\n${'x'.repeat(1_100_000)}\nc\n`, said: /line 2: The record takes/ },
  ])('stops at a bad line of $format, and counts what was stored', async ({ topic, format, input, said }) => {
    const { code, stderr } = await run(`produce ${topic} --format ${format}`, input);
    expect(stderr).toMatch(said);
    expect(stderr).toContain('1 record was stored');
    expect([code, await stored(topic)]).toEqual([1, ['a']]);
  });

  test('fails when the broker refuses records', async () => {
    // A topic that has no leader yet turns the first attempt away, which leaves its fate in doubt.
    await fill('future', ['first']);
    const { code, stderr } = await run('produce future --format jsonl', '{"value":"a","timestamp":99999999999999}');
    expect(code).toBe(1);
    expect(stderr).toMatch(/not stored.*0 records were stored/s);
  });

  test('makes no topic for a file that is not there', async () => {
    expect(await run('produce typo absent.txt')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/no such file/),
    });
    expect(await clientOf(broker.url).topics()).not.toContain('typo');
  });
});

describe('consume', () => {
  test('takes an offset and a count', async () => {
    await fill('counted', numbered(10));
    expect((await run('consume counted --from 4 --count 2 --partition 0')).stdout).toBe('record 4\nrecord 5\n');
  });

  test('takes an age', async () => {
    const producer = clientOf(broker.url).producer({ topic: 'aged' });
    await producer.send({ value: 'old', timestamp: Date.now() - 3_600_000 });
    await producer.send('new');
    expect((await run('consume aged --from 30m --until-end')).stdout).toBe('new\n');
  });

  test('in a group resumes after the last record that it printed', async () => {
    await fill('shared', ['a', 'b', 'c']);
    expect(await run('consume shared --group g --count 2')).toMatchObject({ code: 0, stdout: 'a\nb\n' });
    expect(await run('consume shared --group g --until-end')).toMatchObject({ code: 0, stdout: 'c\n' });
  });

  test('exits quietly when its reader has seen enough', async () => {
    await fill('plenty', numbered(100_000));
    const { child, seen, exited } = start('consume plenty');
    child.stdout.once('data', () => child.stdout.destroy());
    expect([await exited, seen.stderr]).toEqual([0, '']);
  });
});
