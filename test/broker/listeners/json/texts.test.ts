import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { textPieces } from '../../../../broker/listeners/json/texts.ts';
import { startBroker } from '../../../../broker/main.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { recordToJson } from '../../../../protocol/records/record-json.ts';
import { decodeRecords, RecordCursor } from '../../../../protocol/records/records.ts';
import { clientOf } from '../../../access/support.ts';
import { openRoute } from '../../../support/routes.ts';

test('a record made in pieces has the text of one made at once', () => {
  const text = fc.oneof(
    fc.string({ unit: 'grapheme' }),
    fc.constantFrom('', '\uFEFFa', '"\\\n\0', `a${'é😀\x01'.repeat(9000)}`),
  );
  const data = fc.oneof(
    { arbitrary: text, weight: 12 },
    fc.constant(null),
    fc.uint8Array(),
    fc.constant(new Uint8Array(50_000).fill(255)),
  );
  const name = fc.oneof(text, fc.constantFrom('0', '1', '01', '7', '4294967294', '4294967295', '__proto__', 'a'));
  const record = fc.record({
    key: data,
    value: data,
    headers: fc.array(fc.record({ key: name, value: data }), { maxLength: 4 }),
  });
  const property = fc.property(record, (input) => {
    const batch = buildBatch([{ ...input, timestamp: 5 }]);
    const cursor = new RecordCursor().open(batch);
    cursor.next();
    return [...textPieces(cursor, 3)].join('') === JSON.stringify(recordToJson(decodeRecords(batch)[0]!, 3));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each(['none', 'zstd'] as const)(
  'large records arrive whole and in order between the replies to commits (%s)',
  async (compression) => {
    const broker = await startBroker({ topics: [{ name: 'orders', maxBatchSize: '4Mi' }] });
    onTestFinished(broker.stop);
    const producer = clientOf({ url: broker.url }).producer({ topic: 'orders', compression });
    const values = ['first', 'x'.repeat(2_000_000), 'between', '\n'.repeat(3_000_000), 'last'];
    await Promise.all(values.map((value) => producer.send(value)));
    const { socket, messages, send } = await openRoute(broker.url, 'orders/consume?group=g');
    socket.on(
      'message',
      () => 'offset' in messages.at(-1) && send({ commit: [{ partition: 0, offset: messages.at(-1).offset + 1 }] }),
    );
    await expect.poll(() => messages.at(-1)?.committed).toEqual([{ partition: 0, offset: 5 }]);
    expect(messages.filter((each) => 'offset' in each).map(({ value }, index) => value === values[index])).toEqual(
      values.map(() => true),
    );
  },
);
