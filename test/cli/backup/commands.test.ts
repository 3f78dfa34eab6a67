import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { BrokerSet } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';

const COMPACTED = { cleanup: 'compact', segment: { size: '1Mi', time: '1s' }, compaction: { maxLag: '1s' } } as const;

let set: BrokerSet;
let client: Client;

beforeAll(async () => {
  const topics = [
    { name: 'orders', partitions: 2, timestamps: 'append' as const },
    { name: 'copy', partitions: 2, timestamps: 'append' as const },
    { name: 'table', ...COMPACTED },
    { name: 'table-copy', cleanup: 'compact' as const },
  ];
  set = await startBrokerSet({ brokers: 3, topics });
  client = connect({ url: set.url });
});

afterAll(async () => {
  await client.close();
  await set.stop();
});

const run = (...args: string[]) => logtopic([...args, '--url', set.url]);

async function write(topic: string, ...values: string[]) {
  const producer = client.producer({ topic, compression: 'zstd' });
  for (const value of values) await producer.send({ key: value[0]!, value, headers: { trace: value } });
  await producer.close();
}

async function read(topic: string) {
  const records = [];
  for await (const batch of client.consume({ topic, from: 'earliest', untilEnd: true })) {
    for (const { partition, offset, timestamp, key, value, headers } of batch.records) {
      records.push(JSON.stringify({ partition, offset, timestamp, key, value, headers }));
    }
  }
  return records.sort();
}

test('two backups and a restore bring back records, append times and group positions', async () => {
  const directory = join(tempDir(), 'new', 'orders');
  await write('orders', 'a1', 'b1', 'c1', 'd1', 'e1');
  await client.groups.reset('billing', [{ topic: 'orders', to: 'latest' }]);
  expect((await run('backup', 'orders', directory)).code).toBe(0);
  await write('orders', 'a2', 'd2');
  const second = await run('backup', 'orders', directory, '--json');
  expect(JSON.parse(second.stdout)).toMatchObject({ records: 2, totalRecords: 7, groups: 1 });
  expect((await logtopic(['dump', directory])).code).toBe(0);

  expect(await run('restore', directory, 'table')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Set partitions: 2'),
  });
  expect(await run('restore', directory, 'copy')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('restored 7 records'),
  });
  expect(await read('copy')).toEqual(await read('orders'));
  const topicsOf = async () => (await client.groups.list()).find(({ group }) => group === 'billing')!.topics;
  expect(await topicsOf()).toEqual(['orders']);
  expect((await run('restore', directory, 'copy', '--shared-groups', 'move')).code).toBe(0);
  const { partitions } = await client.groups.describe('billing');
  const positions = (topic: string) => partitions.filter((one) => one.topic === topic).map(({ offset }) => offset);
  expect(positions('copy')).toEqual(positions('orders'));

  const path = join(directory, 'backup.json');
  const manifest = readFileSync(path, 'utf8');
  writeFileSync(path, manifest.replace('"billing"', '"shipping"'));
  expect((await run('restore', directory, 'copy')).stderr).toContain('is damaged, or was edited');
  writeFileSync(path, manifest.replace('"format": 1', '"format": 2'));
  expect((await run('backup', 'orders', directory)).stderr).toContain('Use a newer logtopic');
});

test("compaction's gaps are kept", async () => {
  const directory = tempDir();
  await write('table', 'a1', 'b1', 'a2', 'c1', 'c2');
  await expect.poll(async () => (await read('table')).length, { interval: 250 }).toBe(3);
  expect((await run('backup', 'table', directory)).code).toBe(0);
  expect((await run('restore', directory, 'table-copy')).code).toBe(0);
  expect(await read('table-copy')).toEqual(await read('table'));
});

test('the doctor finds no fault in a whole set, and names a broker that is frozen', async () => {
  const diagnose = async () => {
    const { code, stdout } = await run('doctor', 'orders', '--json');
    const { findings } = JSON.parse(stdout) as { findings: { code: string }[] };
    // The disk of the machine that runs the tests may be filling.
    return { code, findings: findings.filter((finding) => finding.code !== 'DiskFilling') };
  };
  await expect.poll(diagnose).toEqual({ code: 0, findings: [] });
  const restarted = set.nextLine(/broker 2 pid/);
  process.kill(set.brokers[2]!.pid, 'SIGSTOP');
  const { code, findings } = await diagnose().finally(() => process.kill(set.brokers[2]!.pid, 'SIGKILL'));
  await restarted;
  expect(code).toBe(1);
  expect(findings[0]).toMatchObject({ code: 'BrokerDown', subject: 'broker 2' });
});
