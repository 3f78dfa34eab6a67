import type { Client } from '../../client/client.ts';
import type { ProducerRecord } from '../../client/producer/record.ts';
import type { Address } from '../address.ts';
import type { Done } from '../session/outcomes.ts';
import type { Place } from './row.ts';

const TIMEOUT_MS = 30_000;

export function addressOf(topic: string, { partition, offset }: Place): Address {
  return { topic, partition: String(partition), from: String(offset) };
}

export async function send(client: Client, topic: string, record: ProducerRecord): Promise<Done> {
  const producer = client.producer({ topic, deliveryTimeoutMs: TIMEOUT_MS });
  try {
    const stored = await producer.send(record);
    const text = `Stored in ${topic}, partition ${stored.partition}, at offset ${stored.offset}.`;
    return { text, link: addressOf(topic, stored) };
  } finally {
    // It would only repeat the failure.
    await producer.close().catch(() => {});
  }
}
