import type { Client, Worker } from 'logtopic/client';
import { z } from 'zod';

const order = z.object({ id: z.string(), item: z.string(), quantity: z.int().positive() });

/** Writes an invoice for each order. Run as many as you like: the group shares the partitions among them. */
export async function startBilling(client: Client): Promise<Worker> {
  // Every instance needs every price, so each keeps the whole of that topic, which compaction keeps small.
  const prices = await client.table({ topic: 'prices' });

  const options = { group: 'billing', topic: 'orders', concurrency: 32, schema: order };
  return client.work({ ...options, retry: { attempts: 5 }, deadLetter: 'orders-dead' }, async (record, { signal }) => {
    const { id, item, quantity } = record.json();
    const price = prices.get(item);
    // The price may be on its way, so this is worth the retries. After the last, the order is a dead letter.
    if (!price) throw new Error(`There is no price for ${item}.`);
    const invoice = { order: id, totalCents: quantity * Number(price.text()) };
    // After a crash an order may come twice. The key lets readers tell that its two invoices are one.
    await client.send('invoices', { key: id, value: JSON.stringify(invoice) }, { signal });
  });
}
