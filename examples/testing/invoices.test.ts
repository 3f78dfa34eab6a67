import { startBroker } from 'logtopic/broker';
import { connect } from 'logtopic/client';
import { expect, onTestFinished, test } from 'vitest';
import { startBilling } from '../service/billing.ts';

test('an order becomes an invoice', async () => {
  // A real broker in this process, on a free port, with its data in a temporary directory.
  const broker = await startBroker({ topics: [{ name: 'orders', partitions: 2 }, { name: 'invoices' }] });
  const client = connect({ url: broker.url });
  const billing = startBilling(client);
  onTestFinished(async () => {
    billing.stop();
    await billing.done;
    await client.close();
    await broker.stop();
  });

  await client.producer({ topic: 'orders' }).send(JSON.stringify({ id: 'A1', quantity: 3, unitCents: 250 }));

  const invoices: unknown[] = [];
  for await (const batch of client.consume({ topic: 'invoices' })) {
    invoices.push(...batch.records.map((record) => JSON.parse(record.text()!)));
    break;
  }
  expect(invoices).toEqual([{ order: 'A1', totalCents: 750 }]);
});
