import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import type { Client } from '../../client/index.ts';
import { recordsOf } from '../client/support.ts';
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

test('the service invoices orders at the latest price, sets bad ones aside, and commits all as it stops', async () => {
  await client.send('prices', { key: 'tea', value: '200' });
  await client.send('prices', { key: 'tea', value: '250' });
  const service = spawn(process.execPath, ['--import', 'tsx', example('service/main.ts')], { env: env() });
  onTestFinished(() => void service.kill('SIGKILL'));
  const orders = [{ id: 'A0' }, { id: 'A1', item: 'tea', quantity: 3 }, { id: 'A2', item: 'jam', quantity: 1 }];
  for (const order of orders) await client.send('orders', { partition: 3, value: JSON.stringify(order) });

  const invoices = await recordsOf(client.consume({ topic: 'invoices' }), 1);
  expect(invoices.map((record) => record.json())).toEqual([{ order: 'A1', totalCents: 750 }]);
  const dead = await recordsOf(client.consume({ topic: 'orders-dead' }), 2);
  const facts = ['offset', 'attempts', 'error'];
  expect(dead.map((record) => facts.map((fact) => record.header(`logtopic-dead-${fact}`)))).toEqual([
    ['0', '1', expect.stringContaining('does not fit the schema')],
    ['2', '5', 'There is no price for jam.'],
  ]);

  service.kill('SIGTERM');
  expect(await once(service, 'exit')).toEqual([0, null]);
  const { members, partitions } = await client.groups.describe('billing');
  expect([members, partitions[3]!.offset]).toEqual([[], 3]);
});
