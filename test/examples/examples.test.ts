import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import type { Client } from '../../client/index.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import type { BrokerSet } from '../support/broker-set.ts';

const example = (path: string) => fileURLToPath(new URL(`../../examples/${path}`, import.meta.url));
let set: BrokerSet;
let client: Client;
const env = () => ({ ...process.env, LOGTOPIC_URL: set.url });

beforeAll(async () => {
  set = await startBrokerSet({ args: ['-f', example('topics.yaml')] });
  client = connect({ url: set.url });
});

afterAll(async () => {
  await client.close();
  await set.stop();
});

test('the service invoices orders, steps over a bad one, and has committed all when it stops', async () => {
  const service = spawn(process.execPath, ['--import', 'tsx', example('service/main.ts')], { env: env() });
  onTestFinished(() => void service.kill('SIGKILL'));
  const orders = client.producer({ topic: 'orders', partition: 3 });
  await orders.send('not an order');
  await orders.send(JSON.stringify({ id: 'A1', quantity: 3, unitCents: 250 }));
  for await (const { records } of client.consume({ topic: 'invoices' })) {
    expect(records.map((record) => record.text())).toEqual(['{"order":"A1","totalCents":750}']);
    break;
  }
  service.kill('SIGTERM');
  expect(await once(service, 'exit')).toEqual([0, null]);
  const { members, partitions } = await client.groups.describe('billing');
  expect([members, partitions[3]!.offset]).toEqual([[], 2]);
});

test('the table has the last value of each key that was not deleted', async () => {
  const prices = client.producer({ topic: 'prices' });
  await prices.write([
    { key: 'tea', value: '200' },
    { key: 'cake', value: '400' },
    { key: 'tea', value: '250' },
    { key: 'cake', value: null },
  ]);
  await prices.flush();
  const args = ['--import', 'tsx', example('table/main.ts')];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: env() });
  expect(JSON.parse(stdout)).toEqual({ tea: '250' });
});
