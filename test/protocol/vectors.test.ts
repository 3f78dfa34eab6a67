import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../protocol/records/batch-check.ts';
import { crc32c } from '../../protocol/records/crc32c.ts';
import { murmur2, partitionForKey } from '../../protocol/records/murmur2.ts';
import { decodeRecords } from '../../protocol/records/records.ts';
import { startBrokerSet } from '../support/broker-set.ts';

const vectors = JSON.parse(readFileSync(new URL('../../docs/reference/wire-vectors.json', import.meta.url), 'utf8'));
const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString();

test('the published checksums and partitions hold', () => {
  for (const { text, crc } of vectors.crc32c) expect(crc32c(Buffer.from(text))).toBe(Number.parseInt(crc, 16));
  for (const { key, ...want } of vectors.keys) {
    expect({ murmur2: murmur2(Buffer.from(key)) | 0, partitionOf12: partitionForKey(key, 12) }).toEqual(want);
  }
});

test.each(vectors.batches as { name: string; hex: string }[])(
  'the published $name batch has the records',
  ({ hex }) => {
    const bytes = Buffer.from(hex, 'hex');
    checkBatch(bytes);
    const records = decodeRecords(bytes).map(({ timestamp, key, value, headers }) => ({
      timestamp,
      key: text(key),
      value: text(value),
      headers: headers.map((header) => ({ key: header.key, value: text(header.value) })),
    }));
    expect(records).toEqual(vectors.records);
  },
);

test('the records are built into the published batch', () => {
  expect(Buffer.from(buildBatch(vectors.records)).toString('hex')).toBe(vectors.batches[0].hex);
});

test('a broker holds the published conversation with a bare WebSocket', async () => {
  const set = await startBrokerSet({ topics: [{ name: 'vectors', replicas: 1 }] });
  onTestFinished(() => set.stop().then(() => {}));
  const socket = new WebSocket(`${set.url}/v1/wire`);
  await once(socket, 'open');
  for (const { name, request, hex, reply, error, payload = '' } of vectors.conversation) {
    const sent = Buffer.from(hex, 'hex');
    expect(JSON.parse(sent.toString('utf8', 9, 9 + sent.readUInt32BE(5)))).toEqual(request);
    socket.send(sent);
    const [answer] = (await once(socket, 'message')) as [Buffer];
    const end = 9 + answer.readUInt32BE(5);
    expect(
      {
        kind: answer[0],
        id: answer.readUInt32BE(1),
        header: JSON.parse(answer.toString('utf8', 9, end)),
        payload: answer.toString('hex', end),
      },
      name,
    ).toMatchObject({ kind: reply ? 2 : 3, id: sent.readUInt32BE(1), header: reply ?? error, payload });
  }
  socket.close();
});
