import { connect } from '../../client/index.ts';

/** A topic's records as they are now, with keys and values as text. */
export async function readTopic(url: string | string[], topic: string) {
  const client = connect({ url });
  const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString();
  const found = [];
  try {
    for await (const { records } of client.consume({ topic, untilEnd: true })) {
      for (const { offset, key, value } of records) found.push({ offset, key: text(key), value: text(value) });
    }
  } finally {
    await client.close();
  }
  return found;
}
