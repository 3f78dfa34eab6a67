import { expect, onTestFinished, test } from 'vitest';
import { readBack } from '../../../cli/bench/run.ts';
import type { BenchResult } from '../../../cli/bench/run.ts';
import { startGuarded } from '../../access/support.ts';
import { brokerWith, clientOf, recordsOf } from '../../client/support.ts';
import { logtopic } from '../../support/cli.ts';

const bench = (url: string, line: string) => logtopic(['bench', ...line.split(' '), '--url', url]);
const stored = (url: string, topic: string) => recordsOf(clientOf(url).consume({ topic, untilEnd: true }));

test('it writes the records asked for, and reads them back from every partition', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'scratch', partitions: 3 }] });
  const { code, stdout } = await bench(url, 'scratch --records 500 --size 100 --in-flight 20 --json');
  expect(code).toBe(0);
  const result = JSON.parse(stdout) as BenchResult;
  expect(result).toMatchObject({ topic: 'scratch', size: 100, write: { records: 500 }, read: { records: 500 } });
  expect(result.ackLatencyMs.p50).toBeLessThanOrEqual(result.ackLatencyMs.p99);
  const records = await stored(url, 'scratch');
  expect(records.map(({ value }) => value?.length)).toEqual(Array(500).fill(100));
  expect(new Set(records.map(({ partition }) => partition)).size).toBe(3);
});

test('it refuses a topic that holds records, and with --append counts only its own', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'orders', partitions: 2 }] });
  await clientOf(url).producer({ topic: 'orders' }).send({ value: 'paid', partition: 1 });
  const refused = await bench(url, 'orders --records 10');
  expect(refused).toMatchObject({ code: 1, stdout: '', stderr: expect.stringMatching(/already holds.*--append/) });
  expect(await stored(url, 'orders')).toHaveLength(1);

  const { code, stdout } = await bench(url, 'orders --records 10 --size 1 --in-flight 1 --append');
  expect(code).toBe(0);
  expect(stdout).toMatch(/^10 records of 1 byte .*RECORDS\/S +MB\/S\nwrite .*\nread .*p50.*p99/s);
  expect(await stored(url, 'orders')).toHaveLength(11);
});

test.each([
  ['prices', /is compacted/],
  ['scratch --size 2000000 --records 5', /maxBatchSize/],
  ['scratch --records 0', /from 1 to/],
  ['scratch --size 1k', /from 1 to/],
  ['missing', /missing/],
])('it refuses "bench %s", and writes nothing', async (line, message) => {
  const { url } = await brokerWith({ topics: [{ name: 'scratch' }, { name: 'prices', cleanup: 'compact' }] });
  expect(await bench(url, line)).toMatchObject({ code: 1, stdout: '', stderr: expect.stringMatching(message) });
  expect([await stored(url, 'scratch'), await stored(url, 'prices')]).toEqual([[], []]);
});

test('it writes nothing with a token that could not read it back', async () => {
  const broker = await startGuarded({ scratch: {} });
  onTestFinished(broker.stop);
  const run = async (can: ('produce' | 'consume')[]) =>
    bench(broker.url, `scratch --records 10 --token ${await broker.token({ can, topics: ['scratch'] })}`);
  expect(await run(['produce'])).toMatchObject({ code: 1, stderr: expect.stringContaining('consume right') });
  // This would be refused, had the first run left records.
  expect(await run(['produce', 'consume'])).toMatchObject({ code: 0 });
});

test("reading back passes over others' records, and names one that is changed or missing", async () => {
  const client = clientOf((await brokerWith()).url);
  const producer = client.producer({ topic: 'mixed' });
  await Promise.all(['other', '0', 'other', '1'].map((value) => producer.send(value)));
  const source = await client.describe('mixed').then(({ topic, topicId }) => ({ topic, topicId }));
  const check = (...offsets: number[]) => {
    const written = { byPartition: new Map([[0, [0, 1]]]), offsets: Float64Array.from(offsets) };
    const values = (index: number) => Buffer.from(String(index));
    return readBack(client, source, written, values, () => {});
  };
  expect(await check(1, 3)).toBe(2);
  await expect(check(1, 2)).rejects.toThrow('offset 2 of mixed-0 came back changed');
  await expect(check(1, 4)).rejects.toThrow('offset 4 of mixed-0 did not come back');
});
