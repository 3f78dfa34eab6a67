import { expect, onTestFinished, test, vi } from 'vitest';
import { JsonSender } from '../../../../broker/listeners/json/sender.ts';
import { LIMITS } from '../../../../broker/net/limits.ts';
import { startBroker } from '../../../../broker/main.ts';
import { deferred } from '../../../../util/deferred.ts';
import { pageOf, postWith, startGuarded } from '../../../access/support.ts';
import { Random } from '../../../support/random.ts';
import { openRoute, post, scrape } from '../../../support/routes.ts';

const topic = 'orders';
const READERS = 10;
const RECORD = { value: 'x'.repeat(1000) };
const sendSpan = JsonSender.prototype.send;

async function fetchedBytes(metricsUrl: string) {
  const series = Object.entries(await scrape(metricsUrl)).filter(([name]) => name.startsWith('logtopic_fetched_bytes'));
  return series.reduce((sum, [, bytes]) => sum + bytes, 0);
}

test('readers that have caught up share one fetch, until a quota must count each', async () => {
  const { url, metricsUrl, token, apply, stop } = await startGuarded({ [topic]: {} });
  onTestFinished(stop);
  const shown = await token({ name: 'page' });
  const open = () => pageOf(`${url}/v1/topics/${topic}/consume`, shown);
  const readers = await Promise.all(Array.from({ length: READERS }, open));
  let sent = 0;
  const fetchesOfOneRecord = async () => {
    const before = await fetchedBytes(metricsUrl);
    await postWith(url, topic, shown, RECORD);
    sent++;
    await expect.poll(() => readers.map(({ messages }) => messages.length)).toEqual(readers.map(() => sent));
    return Math.round(((await fetchedBytes(metricsUrl)) - before) / 1070);
  };
  await expect.poll(fetchesOfOneRecord).toBe(1);
  await apply({ [topic]: { access: { quotas: [{ identity: 'token:page', readRate: '10Mi' }] } } });
  await expect.poll(fetchesOfOneRecord).toBe(READERS);
  expect(await fetchesOfOneRecord()).toBe(READERS);
});

test('readers with different tokens share a fetch, each only while it has the right itself', async () => {
  const { url, metricsUrl, token, stop } = await startGuarded({ [topic]: {} });
  onTestFinished(stop);
  const open = async (request: Parameters<typeof token>[0]) =>
    pageOf(`${url}/v1/topics/${topic}/consume`, await token(request));
  const writer = await token({ name: 'writer', can: ['produce'] });
  const [first, ...others] = [await open({ name: 'first' }), await open({ name: 'b' }), await open({ name: 'c' })];
  const intruder = await open({ name: 'intruder', can: ['produce'] });
  await postWith(url, topic, writer, RECORD);
  await expect.poll(() => [first, ...others].map(({ messages }) => messages.length)).toEqual([1, 1, 1]);
  expect(Math.round((await fetchedBytes(metricsUrl)) / 1070)).toBe(1);
  expect([await intruder.closed, intruder.messages]).toMatchObject([1008, [{ error: { code: 'FORBIDDEN' } }]]);

  // The partition was being watched under its token.
  first.socket.close();
  await first.closed;
  await postWith(url, topic, writer, RECORD);
  await expect.poll(() => others.map(({ messages }) => messages.length)).toEqual([2, 2]);
});

test('a reader reads added partitions from their start', async () => {
  const { url, token, apply, stop } = await startGuarded({ [topic]: {} });
  onTestFinished(stop);
  const shown = await token();
  const { messages } = await pageOf(`${url}/v1/topics/${topic}/consume?from=latest`, shown);
  await apply({ [topic]: { partitions: 2 } });
  await expect.poll(async () => (await postWith(url, topic, shown, { partition: 1, value: 'new' })).status).toBe(200);
  await expect.poll(() => messages).toMatchObject([{ partition: 1, offset: 0 }]);
});

test.each([1, 2])('readers that come, stall and go get each record once and in order (seed %i)', async (seed) => {
  const random = new Random(seed);
  const broker = await startBroker({ topics: [{ name: topic, partitions: 3, durability: 'replicated' }] });
  onTestFinished(() => broker.stop());
  const readers: Awaited<ReturnType<typeof openRoute>>[] = [];
  const written: string[][] = [[], [], []];
  for (let step = 0; step < 300; step++) {
    if (step % 40 === 0) readers.push(await openRoute(broker.url, `${topic}/consume`));
    if (step % 70 === 69) readers.splice(random.int(0, readers.length - 1), 1)[0]!.socket.terminate();
    const { socket } = random.pick(readers);
    if (random.int(0, 9) === 0) socket.pause();
    if (random.int(0, 19) === 0) socket.resume();
    const partition = random.int(0, 2);
    // Sizes that are shared, that are shared but congest, and that are too large.
    const size = random.pick([10, 10, 10, 10, 5000, 20_000, 70_000]);
    const records = Array.from({ length: random.int(1, 3) }, (_, i) => ({
      key: `${step}.${i}`,
      value: 'x'.repeat(size),
    }));
    await post(broker.url, topic, records, `?partition=${partition}`);
    written[partition]!.push(...records.map(({ key }) => key));
  }
  for (const { socket, messages } of readers) {
    socket.resume();
    const keysOf = (partition: number) => messages.filter((each) => each.partition === partition).map(({ key }) => key);
    await expect.poll(() => [0, 1, 2].map(keysOf)).toEqual(written);
  }
});

test('a reader that is given shared records before its own fetch has ended does not get them twice', async () => {
  const broker = await startBroker({ topics: [{ name: topic, durability: 'replicated' }] });
  onTestFinished(() => broker.stop());
  // As when a socket is congested, each reader's own fetch goes on for a while after its last record.
  const drained = deferred();
  const send = vi.spyOn(JsonSender.prototype, 'send').mockImplementation(async function (this: JsonSender, ...args) {
    const whole = await sendSpan.apply(this, args);
    await drained.promise;
    return whole;
  });
  onTestFinished(() => send.mockRestore());
  await post(broker.url, topic, RECORD);
  const readers = await Promise.all([0, 1].map(() => openRoute(broker.url, `${topic}/consume`)));
  const allHave = async (offsets: number[]) => {
    await expect.poll(() => readers.every(({ messages }) => messages.at(-1)?.offset === offsets.at(-1))).toBe(true);
    for (const { messages } of readers) expect(messages.map(({ offset }) => offset)).toEqual(offsets);
  };
  await allHave([0]);
  await post(broker.url, topic, RECORD);
  await allHave([0, 1]);
  drained.resolve();
  await post(broker.url, topic, RECORD);
  await allHave([0, 1, 2]);
});

test('a reader that had to drop its records for one partition does not get those of another twice', async () => {
  const broker = await startBroker({ topics: [{ name: topic, partitions: 2, durability: 'replicated' }] });
  onTestFinished(() => broker.stop());
  const open = () => openRoute(broker.url, `${topic}/consume`);
  const readers = await Promise.all(Array.from({ length: LIMITS.slowJsonReaders + 4 }, open));
  const written: string[] = [];
  const write = (partition: number, size: number) => {
    const key = `${written.length}`;
    written.push(key);
    return post(broker.url, topic, { key, value: 'x'.repeat(size) }, `?partition=${partition}`);
  };
  const allServed = () =>
    expect
      .poll(() => readers.map(({ messages }) => messages.map(({ key }) => key)))
      .toEqual(readers.map(() => written));

  await write(0, 10);
  await allServed();
  for (const { socket } of readers) socket.pause();
  // More than the sockets hold, so every reader waits, and the first to wait are told to let go.
  for (let i = 0; i < 20; i++) await write(1, 100_000);
  for (const { socket } of readers) socket.resume();
  await allServed();
  for (let i = 0; i < 3; i++) {
    await write(0, 10);
    await allServed();
  }
});
