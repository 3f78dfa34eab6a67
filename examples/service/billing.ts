import type { Client, ConsumedRecord, ProducerRecord } from 'logtopic/client';

interface Order {
  id: string;
  quantity: number;
  unitCents: number;
}

/** Writes an invoice for each order. Run as many as you like: the group shares the partitions among them. */
export function startBilling(client: Client): { done: Promise<void>; stop: () => void } {
  const invoices = client.producer({ topic: 'invoices' });
  const orders = client.consumeGroup({
    group: 'billing',
    topic: 'orders',
    onAssigned: (partitions) => console.error(`got partitions ${partitions.map((p) => p.partition).join(', ')}`),
  });

  async function run(): Promise<void> {
    for await (const batch of orders) {
      // The batch is committed when this body ends, so the invoices must be stored by then.
      await invoices.write(batch.records.flatMap(invoiceFor));
      await invoices.flush();
    }
  }
  return { done: run(), stop: () => orders.close() };
}

/** After a crash an order may come twice. The key lets readers tell that its two invoices are one. */
function invoiceFor(record: ConsumedRecord): ProducerRecord[] {
  try {
    const { id, quantity, unitCents } = JSON.parse(record.text() ?? '') as Order;
    if (typeof id !== 'string' || !Number.isInteger(quantity * unitCents)) throw new Error('it lacks a field');
    return [{ key: id, value: JSON.stringify({ order: id, totalCents: quantity * unitCents }) }];
  } catch (error) {
    // Throwing would bring the same record back after every restart.
    console.error(`skipped order ${record.partition}:${record.offset}: ${String(error)}`);
    return [];
  }
}
