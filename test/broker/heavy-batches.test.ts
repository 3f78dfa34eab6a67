import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { channelOf, startGuarded } from '../access/support.ts';
import { startKafkaSet } from '../support/kafka-set.ts';
import type { KafkaSet } from '../support/kafka-set.ts';
import { KafkaWire } from '../support/kafka-wire.ts';
import { inflatingTo } from '../support/odd-batches.ts';

const MIB = 1024 * 1024;
const CODECS = ['gzip', 'snappy', 'lz4', 'zstd'] as const;
const SMALL = buildBatch([{ value: 'small' }], { codec: 'zstd' });

let set: KafkaSet;
let huge: Uint8Array;

beforeAll(async () => {
  huge = inflatingTo(60 * MIB);
  set = await startKafkaSet({ topics: [...CODECS, 'wire', 'kafka', 'seek'].map((name) => ({ name })) });
});

afterAll(() => set?.stop());

async function overWire(topic: string, url = set.url, token?: string) {
  const channel = await channelOf(url, token);
  const write = async (payload: Uint8Array) =>
    (await channel.call('produce', { topic, partition: 0, acks: 'all' }, { payload: payload.slice() })).reply
      .baseOffset;
  return { channel, write, close: () => channel.close() };
}

async function overKafka(name: string) {
  const wire = await KafkaWire.open(set.kafkaPorts[0]!);
  onTestFinished(() => wire.close());
  const write = async (records: Uint8Array) => {
    const topics = [{ name, partitions: [{ partition: 0, records }] }];
    return (await wire.call('produce', 12, { acks: -1, timeoutMs: 600_000, topics })).topics[0]!.partitions[0]!
      .baseOffset;
  };
  return { write, close: () => wire.socket.resetAndDestroy() };
}

test.for([
  { topic: 'wire', open: overWire },
  { topic: 'kafka', open: overKafka },
])('a client of the $topic listener is served amid batches that inflate to 60 MiB', async ({ topic, open }) => {
  const [greedy, modest] = [await open(topic), await open(topic)];
  const flood = Array.from({ length: 200 }, () => greedy.write(huge).catch(() => 'withdrawn'));
  await flood[0];
  expect(await modest.write(SMALL)).toBeLessThan(flood.length / 2);
  greedy.close();
});

test.for(CODECS)("a connection's writes keep their order around large %s batches", async (codec) => {
  const { write } = await overWire(codec);
  const large = inflatingTo(3 * MIB, codec);
  const damaged = large.map((byte, at) => (at === 100 ? ~byte : byte));
  const batches = [large, SMALL, buildBatch([{}]), damaged, large, buildBatch([{}])];
  const outcomes = await Promise.all(batches.map((each) => write(each).catch(({ code }) => code)));
  expect(outcomes).toEqual([0, 1, 2, 'CORRUPT_BATCH', 3, 4]);
});

test('seeks into such a batch hold up no other client', async () => {
  const [greedy, modest] = [await overWire('seek'), await overWire('seek')];
  await greedy.write(huge);
  let found = 0;
  const seek = (where: object) => greedy.channel.call('offsets', { topic: 'seek', partition: 0, ...where });
  const seeks = Array.from({ length: 200 }, (_, n) =>
    seek(n % 2 ? { time: 0 } : { offset: 0 }).then(({ reply }) => (found++, reply.found)),
  );
  const settled = Promise.allSettled(seeks);
  expect(await Promise.race(seeks)).toMatchObject({ offset: 0 });
  await modest.write(SMALL);
  expect(found).toBeLessThan(seeks.length / 2);
  greedy.close();
  await settled;
});

test('a quota counts what batches inflate to, also those that were sent together', async () => {
  const quotas = [{ identity: 'token:slow', writeRate: '8Ki' }];
  const { url, token, apply, stop } = await startGuarded({ orders: { access: { quotas } } });
  onTestFinished(stop);
  const [slow, free] = [
    await overWire('orders', url, await token({ name: 'slow' })),
    await overWire('orders', url, await token()),
  ];
  const large = inflatingTo(4 * MIB);
  const [first, second] = [slow.write(large), slow.write(large)];
  expect([await first, await free.write(large), await free.write(large)]).toEqual([0, 1, 2]);
  await apply({ orders: {} });
  expect(await second).toBe(3);
});
