import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { splitProducerId } from '../../protocol/records/batch.ts';
import { deferred } from '../../util/deferred.ts';
import { startGuarded } from '../access/support.ts';
import { logtopic } from '../support/cli.ts';
import { KafkaWire } from '../support/kafka-wire.ts';
import { tempDir } from '../support/temp.ts';
import { brokerWith, clientOf, numbered, proxyTo, recordsOf, textsOf } from './support.ts';

type Client = ReturnType<typeof clientOf>;

const all = (client: Client, topic: string) => textsOf(client.consume({ topic, untilEnd: true }));
const NO = new Error('no');

/** A transaction that has stored its record, and ends when told. */
async function leftOpen(
  client: Client,
  options: Parameters<Client['transaction']>[0] | object,
  topic: string,
  value: string,
) {
  const [stored, released] = [deferred(), deferred()];
  const ended = client.transaction(options, async ({ send }) => {
    await send(topic, value);
    stored.resolve();
    await released.promise;
  });
  await Promise.race([stored.promise, ended]);
  ended.catch(() => {});
  return { commit: () => (released.resolve(), ended), abort: () => (released.reject(NO), ended.catch(() => {})) };
}

test('what a transaction sends shows in every topic once it returns, and nowhere if it throws', async () => {
  const client = clientOf((await brokerWith()).url);
  const transfer = (value: string, fails = false) =>
    client.transaction({ id: 'billing-0' }, async (tx) => {
      await tx.send('invoices', value);
      await tx.send('ledger', value);
      if (fails) throw NO;
      return value;
    });
  expect(await transfer('first')).toBe('first');
  await expect(transfer('aborted', true)).rejects.toBe(NO);
  await transfer('second');
  for (const topic of ['invoices', 'ledger']) expect(await all(client, topic)).toEqual(['first', 'second']);
});

test('without untilReadable, transactions follow each other and show whole and in order', async () => {
  const client = clientOf((await brokerWith()).url);
  const values = Array.from({ length: 30 }, (_, index) => `${index}`);
  for (const value of values) {
    const fails = Number(value) % 7 === 3;
    const ended = client.transaction({ id: 'billing-0', untilReadable: false }, async ({ send }) => {
      await Promise.all([send('invoices', value), send('ledger', value)]);
      if (fails) throw NO;
    });
    await (fails ? expect(ended).rejects.toBe(NO) : ended);
  }
  const committed = values.filter((value) => Number(value) % 7 !== 3);
  for (const topic of ['invoices', 'ledger']) await expect.poll(() => all(client, topic)).toEqual(committed);
  await expect(client.transaction({ untilReadable: 'no' as never }, () => {})).rejects.toThrow(
    /untilReadable.*true or false/,
  );
});

test('an open transaction holds back what follows it, from untilEnd, latest and lag alike', async () => {
  const client = clientOf((await brokerWith()).url);
  await client.send('orders', 'before');
  await client.groups.reset('billing', [{ topic: 'orders', to: 1 }]);
  const lag = async () => (await client.groups.describe('billing')).partitions[0]!;
  const open = await leftOpen(client, {}, 'orders', 'aborted');
  const { offset } = await client.send('orders', 'behind');

  expect(await all(client, 'orders')).toEqual(['before']);
  expect(await textsOf(client.consume({ topic: 'orders', from: offset, untilEnd: true }))).toEqual([]);
  expect(await lag()).toMatchObject({ endOffset: 1, lagRecords: 0 });
  const tail = client.consume({ topic: 'orders', from: 'latest' });
  await tail.ready();

  await open.abort();
  expect(await textsOf(tail, 1)).toEqual(['behind']);
  // Only the marker is left after it.
  await client.groups.reset('billing', [{ topic: 'orders', to: offset + 1 }]);
  expect(await lag()).toMatchObject({ endOffset: offset + 2, lagRecords: 0, lagSeconds: 0 });
});

test('a seek by time passes over aborted records and markers', async () => {
  const client = clientOf((await brokerWith()).url);
  const timestamp = Date.now() - 60_000;
  await client
    .transaction(({ send }) => send('orders', { value: 'aborted', timestamp }).then(() => Promise.reject(NO)))
    .catch(() => {});
  await client.send('orders', { value: 'too early', timestamp: timestamp - 1 });
  const { offset } = await client.transaction(({ send }) => send('orders', { value: 'wanted', timestamp }));
  await client.send('orders', 'last');
  await expect.poll(() => all(client, 'orders')).toHaveLength(3);
  const [first] = await recordsOf(client.consume({ topic: 'orders', from: new Date(timestamp), untilEnd: true }));
  expect(first!.offset).toBe(offset);
});

test('a send that fails aborts its transaction, though nobody awaited it', async () => {
  const client = clientOf((await brokerWith()).url);
  let late!: () => Promise<unknown>;
  const failing = client.transaction(async ({ send }) => {
    await send('orders', 'good');
    void send('orders', new Uint8Array(2 << 20));
    late = () => send('orders', 'late');
  });
  await expect(failing).rejects.toMatchObject({ code: 'TOO_LARGE' });
  await expect(late()).rejects.toMatchObject({ code: 'INVALID_TRANSACTION_STATE' });
  await client.transaction(({ send }) => send('orders', 'next'));
  expect(await all(client, 'orders')).toEqual(['next']);
});

test('a newer client takes the id: the older one is aborted, and stays fenced', async () => {
  const { url } = await brokerWith();
  const [older, newer] = [clientOf(url), clientOf(url)];
  const open = await leftOpen(older, { id: 'billing-0' }, 'orders', 'of the zombie');
  await newer.transaction({ id: 'billing-0' }, ({ send }) => send('orders', 'of its successor'));
  await expect(open.commit()).rejects.toMatchObject({ code: 'PRODUCER_FENCED' });
  await expect(older.transaction({ id: 'billing-0' }, ({ send }) => send('orders', 'again'))).rejects.toMatchObject({
    code: 'PRODUCER_FENCED',
  });
  expect(await all(newer, 'orders')).toEqual(['of its successor']);
});

test('transactions without an id run side by side, and those with one take turns', async () => {
  const client = clientOf((await brokerWith()).url);
  const [one, other] = [await leftOpen(client, {}, 'orders', 'one'), await leftOpen(client, {}, 'orders', 'other')];
  await other.commit();
  await one.abort();
  await Promise.all(
    numbered(20).map((value) => client.transaction({ id: 'turns' }, ({ send }) => send('orders', value))),
  );
  expect(await all(client, 'orders')).toEqual(['other', ...numbered(20)]);
});

test('a transaction past its timeout is aborted, says so, and the next one works', async () => {
  const client = clientOf((await brokerWith()).url);
  await client.transaction({ id: 'slow' }, ({ send }) => send('orders', 'first'));
  const open = await leftOpen(client, { id: 'slow', timeoutMs: 1_000 }, 'orders', 'too slow');
  await client.send('orders', 'behind');
  await expect.poll(() => all(client, 'orders')).toEqual(['first', 'behind']);
  await expect(open.commit()).rejects.toMatchObject({
    code: 'TRANSACTION_ABORTED',
    message: expect.stringContaining('timeout of 1000 ms'),
  });
  await client.transaction({ id: 'slow' }, ({ send }) => send('orders', 'next'));
});

test('a commit whose answer is lost is asked for again, and is unknown if no answer ever comes', async () => {
  const { url } = await brokerWith();
  const proxy = await proxyTo(url);
  const client = clientOf(proxy.url);
  proxy.hooks.reply = (_, { request, disconnect }) => {
    if (request.header.op !== 'transactionEnd') return true;
    proxy.hooks.reply = () => true;
    return (disconnect(), false);
  };
  await client.transaction(({ send }) => send('orders', 'asked twice'));
  expect(proxy.requests('transactionEnd')).toHaveLength(2);

  const giveUp = new AbortController();
  proxy.hooks.reply = (_, { request }) => request.header.op !== 'transactionEnd' || (giveUp.abort(), false);
  const unanswered = client.transaction({ signal: giveUp.signal }, ({ send }) => send('orders', 'unanswered'));
  await expect(unanswered).rejects.toMatchObject({ code: 'TRANSACTION_UNKNOWN' });
  expect(await all(clientOf(url), 'orders')).toEqual(['asked twice', 'unanswered']);
});

test.each([
  [{ id: '' }, /id must be text of 1 to 500/],
  [{ id: 'a\nb' }, /cannot be a transactional id/],
  [{ timeoutMs: 900_001 }, /timeoutMs must be a whole number from 1 to 900000/],
  ['billing-0', /first argument of transaction must be an object/],
])('the options %j are refused', async (options, message) => {
  const client = clientOf((await brokerWith()).url);
  await expect(client.transaction(options as never, () => {})).rejects.toThrow(message);
});

test("a worker with exactlyOnce commits many records' sends and dead letters at once, and none of a failed attempt", async () => {
  const proxy = await proxyTo((await brokerWith()).url);
  const client = clientOf(proxy.url);
  await Promise.all(numbered(500).map((value, n) => client.send('orders', { key: `${n % 7}`, value })));
  const options = { group: 'billing', topic: 'orders', exactlyOnce: true, concurrency: 4, untilEnd: true };
  await client.work(
    { ...options, retry: { attempts: 2, delayMs: 0 }, deadLetter: 'unbilled' },
    async (record, { send, attempt }) => {
      if (record.offset === 13) return void send('invoices', new Uint8Array(2 << 20));
      if (record.offset === 14) return send('invoices', { value: 'in microseconds', timestamp: Date.now() * 1000 });
      await send('invoices', record.text()!);
      if (record.offset % 10 === 0 && attempt === 1) throw NO;
    },
  ).finished;

  await expect.poll(async () => (await all(client, 'invoices')).sort()).toEqual(numbered(500).toSpliced(13, 2).sort());
  const [dead, early] = (await recordsOf(client.consume({ topic: 'unbilled' }), 2)).sort((a, b) =>
    a.text()!.localeCompare(b.text()!),
  );
  expect(early!.header('logtopic-dead-error')).toContain('over an hour ahead');
  expect([dead!.text(), dead!.header('logtopic-dead-error')]).toEqual([
    'record 13',
    expect.stringContaining('accepts batches of at most'),
  ]);
  expect(proxy.requests('transactionEnd').length).toBeLessThan(250);
  expect((await client.groups.describe('billing')).partitions).toMatchObject([{ offset: 500 }]);
});

test('without exactlyOnce, a handler sends at once', async () => {
  const client = clientOf((await brokerWith()).url);
  await client.send('orders', 'one');
  await client.work({ group: 'billing', topic: 'orders', untilEnd: true }, (record, { send }) =>
    send('invoices', record),
  ).finished;
  expect(await recordsOf(client.consume({ topic: 'invoices', untilEnd: true }))).toMatchObject([{ offset: 0 }]);
  expect((await client.describe('invoices')).partitions).toMatchObject([{ endOffset: 1 }]);
});

test('a backup has committed records only, up to an open transaction, and restores them at their offsets', async () => {
  const [from, to, directory] = [await brokerWith(), await brokerWith(), tempDir()];
  const client = clientOf(from.url);
  await client.transaction(({ send }) => send('orders', 'committed'));
  await (await leftOpen(client, {}, 'orders', 'aborted')).abort();
  const open = await leftOpen(client, {}, 'orders', 'open at first');
  const run = async (...args: string[]) => expect(await logtopic(args)).toMatchObject({ code: 0 });
  await run('backup', 'orders', directory, '--url', from.url);
  await open.commit();
  await run('backup', 'orders', directory, '--url', from.url);
  await run('verify', directory);
  await run('restore', directory, '--url', to.url);

  const read = async (url: string) =>
    (await recordsOf(clientOf(url).consume({ topic: 'orders', untilEnd: true }))).map((each) => [
      each.offset,
      each.text(),
    ]);
  expect(await read(to.url)).toEqual(await read(from.url));
  expect((await read(to.url)).map(([, text]) => text)).toEqual(['committed', 'open at first']);
  expect((await logtopic(['dump', to.dataDir])).stdout).not.toContain('transactional');
  expect((await logtopic(['dump', from.dataDir])).stdout).toMatch(/marker=commit[^]*marker=abort/);
});

test('the command line and the metrics show an open transaction, and one command ends it everywhere', async () => {
  const { url, metricsUrl } = await brokerWith();
  const client = clientOf(url);
  const run = (args: string[], input?: string) => logtopic(['transactions', ...args, '--url', url], { input });
  const metrics = async () => (await fetch(metricsUrl)).text();
  const [named, other] = [
    await leftOpen(client, { id: 'billing-0' }, 'orders', 'a'),
    await leftOpen(client, {}, 'ledger', 'b'),
  ];
  expect((await run(['list', '--topic', 'orders'])).stdout).toMatch(
    /^ID .*\nbilling-0 +Ongoing +[\d.]+s +1m0s +orders-0\n$/,
  );
  expect(await metrics()).toMatch(
    /^logtopic_partition_open_transaction_seconds\{topic="orders",partition="0"\} (?!0\n)/m,
  );

  expect(await run(['abort', 'billing-0'], 'no')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Nothing was changed'),
  });
  expect(await run(['abort', '--topic', 'orders'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('both --topic and --partition'),
  });
  expect(await run(['abort', 'billing-0'], 'yes')).toMatchObject({ code: 0 });
  expect(await run(['abort', '--topic', 'ledger', '--partition', '0', '--yes'])).toMatchObject({ code: 0 });
  for (const open of [named, other]) await expect(open.commit()).rejects.toThrow('aborted by an administrator');
  expect(await metrics()).toContain('logtopic_transactions_total{outcome="aborted"} 2');
  expect(await metrics()).toContain('logtopic_partition_last_stable_offset{topic="orders",partition="0"} 2');
});

test("a token reaches only its own transactional ids, and none that wrote to another's topic", async () => {
  const broker = await startGuarded({ orders: {}, other: {} });
  onTestFinished(broker.stop);
  const as = async (topic: string, transactionalIds?: string[]) =>
    clientOf(broker.url, { token: await broker.token({ can: ['produce'], topics: [topic], transactionalIds }) });
  const write = async (client: Client, id: string | undefined, topic: string) =>
    client.transaction({ id }, ({ send }) => send(topic, 'x'));
  const limited = await as('orders', ['billing-*']);
  await write(limited, 'billing-0', 'orders');
  await write(limited, undefined, 'orders');
  await expect(write(limited, 'audit-0', 'orders')).rejects.toThrow('may not use transactional id "audit-0"');
  await expect(write(limited, 'billing-0', 'other')).rejects.toMatchObject({ code: 'FORBIDDEN' });
  await expect(write(await as('other'), 'billing-0', 'other')).rejects.toThrow('which last wrote to topic "orders"');
  await write(limited, 'billing-0', 'orders');
});

test("whoever has read a transaction's producer id can neither write into it nor add a topic to it", async () => {
  const broker = await startGuarded({ orders: {}, other: {} }, 0);
  onTestFinished(broker.stop);
  const owner = clientOf(broker.url, { token: await broker.token({ can: ['produce', 'consume'] }) });
  const open = await leftOpen(owner, { id: 'billing-0' }, 'orders', 'mine');
  const wireWith = async (claims: Parameters<typeof broker.token>[0]) => {
    const wire = await KafkaWire.open(broker.kafkaPort!);
    onTestFinished(() => wire.close());
    await wire.logIn(await broker.token(claims));
    return wire;
  };
  const admin = await wireWith({ can: ['admin'] });
  const { producerId, epoch } = (await admin.call('describeTransactions', 0, { ids: ['billing-0'] })).transactions[0]!;
  const write = async (name: string, transactionalId: string, sequence: number) => {
    const wire = await wireWith({ can: ['produce'], topics: [name], transactionalIds: [transactionalId] });
    const producer = { ...splitProducerId(producerId), epoch, sequence, transactional: true };
    const partitions = [{ partition: 0, records: buildBatch([{ value: 'theirs' }], { producer }) }];
    const { topics } = await wire.call('produce', 12, {
      transactionalId,
      acks: -1,
      timeoutMs: 60_000,
      topics: [{ name, partitions }],
    });
    return topics[0]!.partitions[0]!.error;
  };
  expect(await write('orders', 'theirs', 1)).not.toBe(0);
  expect(await write('other', 'billing-0', 0)).not.toBe(0);
  await open.commit();
  expect([await all(owner, 'orders'), await all(owner, 'other')]).toEqual([['mine'], []]);

  const both = clientOf(broker.url, { token: await broker.token({ can: ['produce'], topics: ['orders', 'other'] }) });
  await both.transaction({ id: 'billing-0' }, ({ send }) => Promise.all([send('orders', 'a'), send('other', 'b')]));
  expect(await all(owner, 'other')).toEqual(['b']);
});

test('a reader of JSON, and a group, may start at an offset that an open transaction holds back', async () => {
  const { url } = await brokerWith();
  const client = clientOf(url);
  const open = await leftOpen(client, {}, 'orders', 'held');
  await client.send('orders', 'passed over');
  const { offset } = await client.send('orders', 'wanted');
  expect((await client.groups.reset('billing', [{ topic: 'orders', to: offset }])).changes).toMatchObject([
    { to: offset },
  ]);
  const socket = new WebSocket(`${url}/v1/topics/orders/consume?from=${offset}`);
  onTestFinished(() => socket.terminate());
  let said = '';
  socket.on('message', (data: Buffer) => (said += data.toString()));
  await once(socket, 'open');
  await open.commit();
  await expect.poll(() => said).toContain('wanted');
  expect(said).not.toMatch(/held|passed over/);
});

test('a send that comes after an abort by signal is no unhandled rejection', async () => {
  const client = clientOf((await brokerWith()).url);
  const [stop, resumed, late] = [new AbortController(), deferred(), deferred()];
  const running = client.transaction({ signal: stop.signal }, async ({ send }) => {
    await send('orders', 'first');
    stop.abort(NO);
    await resumed.promise;
    void send('orders', 'late');
    late.resolve();
  });
  await expect(running).rejects.toBe(NO);
  resumed.resolve();
  await late.promise;
  expect(await all(client, 'orders')).toEqual([]);
});
