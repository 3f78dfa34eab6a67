import { startBroker } from 'logtopic/broker';
import { connect } from 'logtopic/client';
import { expect, onTestFinished, test } from 'vitest';
import { startBilling } from '../service/billing.ts';

test('an order becomes an invoice', async () => {
  // A real broker in this process, on a free port, with its data in a temporary directory.
  const topics = [{ name: 'orders' }, { name: 'invoices' }, { name: 'prices', cleanup: 'compact' } as const];
  const broker = await startBroker({ topics });
  onTestFinished(() => broker.stop());
  await using client = connect(broker.url);
  await client.send('prices', { key: 'tea', value: '250' });
  await startBilling(client);

  await client.send('orders', JSON.stringify({ id: 'A1', item: 'tea', quantity: 3 }));

  const invoices: unknown[] = [];
  for await (const batch of client.consume({ topic: 'invoices' })) {
    invoices.push(...batch.records.map((record) => record.json()));
    break;
  }
  expect(invoices).toEqual([{ order: 'A1', totalCents: 750 }]);
});
