import { connect } from 'logtopic/client';

// Every instance needs every key, so there is no group: each reads the whole topic, which compaction keeps small.
const client = connect();
const prices = new Map<string, string>();
try {
  for await (const batch of client.consume({ topic: 'prices', untilEnd: true })) {
    for (const record of batch.records) {
      const [key, value] = [record.keyText() ?? '', record.text()];
      if (value === null) prices.delete(key);
      else prices.set(key, value);
    }
  }
} finally {
  await client.close();
}
console.log(JSON.stringify(Object.fromEntries(prices), null, 2));
