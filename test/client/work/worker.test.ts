import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { trace } from '@opentelemetry/api';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import * as v from 'valibot';
import { afterAll, beforeAll, describe, expect, expectTypeOf, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { startBroker } from '../../../broker/main.ts';
import type { Client, ProducerRecord } from '../../../client/index.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { deferred } from '../../../util/deferred.ts';
import { brokerWith, clientOf, hurriedClientOf, proxyTo, recordsOf } from '../support.ts';

let broker: Awaited<ReturnType<typeof startBroker>>;
beforeAll(async () => void (broker = await startBroker({ logLevel: 'silent' })));
afterAll(() => broker.stop());

let topics = 0;
const keyed = (keys: string) => [...keys].map((key, i) => ({ key, value: String(i) }));
const range = (length: number) => Array.from({ length }, (_, i) => i);
const sorted = (numbers: number[]) => numbers.toSorted((a, b) => a - b);

/** A topic of its own with these records, and a group of the same name. */
async function given(records: ProducerRecord[], url = broker.url, topic = `jobs${topics++}`) {
  const client = clientOf(url);
  await Promise.all(records.map((record) => client.send(topic, record)));
  return { client, topic, source: { topic, group: topic }, committed: () => offsetsOf(client, topic) };
}

async function offsetsOf(client: Client, group: string) {
  return (await client.groups.describe(group)).partitions.map(({ offset }) => offset);
}

test('runs as many handlers at once as it may, and each key in order', async () => {
  const { client, source, committed } = await given(keyed('abcdefgh'.repeat(50)));
  const seen = new Map<string, number[]>();
  const running = new Set<string>();
  let most = 0;
  await client.work({ ...source, concurrency: 5, untilEnd: true }, async (record) => {
    const key = record.keyText()!;
    expect(running).not.toContain(key);
    most = Math.max(most, running.add(key).size);
    for (let turns = record.offset % 3; turns >= 0; turns--) await nextTurn();
    seen.set(key, [...(seen.get(key) ?? []), record.offset]);
    running.delete(key);
  }).finished;
  expect(most).toBe(5);
  expect(seen).toEqual(new Map([...'abcdefgh'].map((key, i) => [key, range(50).map((n) => 8 * n + i)])));
  expect(await committed()).toEqual([400]);
});

test('other keys go on past a slow one, and the commit stays below it', async () => {
  const { client, source, committed } = await given(keyed(`abS${'cd'.repeat(500)}`));
  const slow = deferred();
  let handled = 0;
  const worker = client.work({ ...source, concurrency: 4, commitIntervalMs: 0 }, async (record) => {
    if (record.keyText() === 'S') await slow.promise;
    handled++;
  });
  await expect.poll(() => handled).toBe(1002);
  await expect.poll(committed).toEqual([2]);
  expect(worker.assignment()).toMatchObject([{ offset: 2 }]);
  slow.resolve();
  await expect.poll(committed).toEqual([1003]);
});

test('partitions with a stuck key fetch little, and do not starve another', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'wide', partitions: 6 }] });
  const { client, source } = await given([], url, 'wide');
  const producer = client.producer({ topic: 'wide', batchBytes: 8_000 });
  const value = new Uint8Array(1_000);
  for (const partition of range(5)) await producer.write(range(1_000).map(() => ({ key: 'stuck', value, partition })));
  await producer.flush();
  let fetched = 0;
  const proxy = await proxyTo(url, { reply: ({ payload }) => void (fetched += payload.length) });
  const stuck = deferred();
  onTestFinished(() => stuck.resolve());
  let [blocked, handled] = [0, 0];
  const worker = clientOf(proxy.url).work({ ...source, concurrency: 8, prefetchBytes: 64_000 }, async (record) => {
    if (record.partition < 5) await (blocked++, stuck.promise);
    handled++;
  });
  await expect.poll(() => blocked).toBe(5);
  await producer.write(range(100).map(() => ({ value, partition: 5 })));
  await expect.poll(() => handled).toBe(100);
  expect(fetched).toBeLessThan(1_000_000);
  stuck.resolve();
  await expect.poll(() => handled).toBe(5_100);
  await worker.close();
});

test('a clean stop repeats nothing, though records had finished out of order', async () => {
  const { client, source } = await given(keyed('aaaab'.repeat(200)));
  const handled: number[] = [];
  for (const stopAt of [3, 30, 300, Infinity]) {
    const worker = client.work({ ...source, concurrency: 8, untilEnd: true }, async ({ offset }) => {
      await nextTurn();
      if (handled.push(offset) >= stopAt) void worker.close();
    });
    await worker.finished;
  }
  expect(sorted(handled)).toEqual(range(1000));
});

test('a rebalance repeats nothing', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'shared', partitions: 4 }] });
  const { client, source } = await given(keyed('abcdefghijklmnop'.repeat(100)), url, 'shared');
  const handled: number[] = [];
  const revoked = deferred();
  const held = new Set<number>();
  const first = client.work({ ...source, concurrency: 16 }, async (record) => {
    if (record.offset >= 50 && record.offset % 3 === 0) await (held.add(record.partition), revoked.promise);
    handled.push(Number(record.text()));
  });
  await expect.poll(() => held.size).toBe(4);
  let taken = 0;
  const second = clientOf(url).work(source, (record) => void (taken++, handled.push(Number(record.text()))));
  await expect.poll(async () => (await client.groups.describe('shared')).members).toHaveLength(2);
  expect(taken).toBe(0);
  revoked.resolve();
  await expect.poll(() => [handled.length >= 1600, second.assignment().length]).toEqual([true, 2]);
  await Promise.all([first.close(), second.close()]);
  expect(sorted(handled)).toEqual(range(1600));
});

test('a partition that cannot drain holds up no other in a rebalance', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'four', partitions: 4 }] });
  const { client, source } = await given(
    range(4).map((partition) => ({ partition, value: 'x' })),
    url,
    'four',
  );
  const holds = range(4).map(() => deferred());
  onTestFinished(() => holds.forEach(({ resolve }) => resolve()));
  let running = 0;
  client.work({ ...source, concurrency: 4 }, ({ partition }) => (running++, holds[partition]!.promise));
  await expect.poll(() => running).toBe(4);
  const second = clientOf(url).work(source, () => {});
  const moving = async () => (await client.groups.describe('four')).partitions.filter(({ revoking }) => revoking);
  await expect.poll(moving).toHaveLength(2);
  const { partition } = (await moving())[1]!;
  holds[partition]!.resolve();
  await expect.poll(() => second.assignment()).toEqual([{ topic: 'four', partition, offset: 1 }]);
});

test('records that wait for retries in many partitions keep no whole fetch in memory', async () => {
  const { url } = await brokerWith({ topics: [{ name: 'many', partitions: 8 }] });
  const value = new Uint8Array(100);
  const { client, source } = await given(
    range(4_000).map((i) => ({ partition: i % 8, key: 'k', value })),
    url,
    'many',
  );
  const pinned = new Map<number, number>();
  let handled = 0;
  let down = true;
  const retry = { attempts: Infinity, delayMs: 20, maxDelayMs: 20 };
  const worker = client.work({ ...source, retry, prefetchBytes: 100_000, untilEnd: true }, (record) => {
    pinned.set(record.partition, record.value!.buffer.byteLength);
    if (down) throw Object.create(null);
    handled++;
  });
  await expect.poll(() => pinned.size === 8 && [...pinned.values()].reduce((a, b) => a + b) <= 100_000).toBe(true);
  down = false;
  await worker.finished;
  expect(handled).toBe(4_000);
});

test('closing the client drains its workers first', async () => {
  const { client, source, topic } = await given(keyed('ab'));
  const [started, go] = [deferred(), deferred()];
  client.work(source, async (record) => {
    started.resolve();
    await go.promise;
    await client.send(`${topic}-out`, record);
  });
  await started.promise;
  const closing = client.close();
  go.resolve();
  await closing;
  expect(await offsetsOf(clientOf(broker.url), topic)).toEqual([1]);
});

test('a close that is aborted gives up its handlers, and their records come again', async () => {
  const { client, source, committed } = await given(keyed('ab'));
  const hanging = deferred<AbortSignal>();
  const worker = client.work(source, (record, { signal }) =>
    record.offset === 1 ? new Promise(() => hanging.resolve(signal)) : undefined,
  );
  const signal = await hanging.promise;
  await worker.close({ signal: AbortSignal.abort() });
  expect(signal.reason).toMatchObject({ code: 'CLOSED' });
  expect(await committed()).toEqual([1]);
});

test('a member that was frozen finds its signal aborted before anything else has run', async () => {
  const { source, committed } = await given(keyed('a'));
  const { client, freeze } = hurriedClientOf(broker.url);
  const aborted: boolean[] = [];
  await client.work({ ...source, untilEnd: true }, (_record, { signal }) => {
    if (aborted.length === 0) freeze(11_000);
    aborted.push(signal.aborted);
  }).finished;
  expect([aborted[0], aborted.at(-1)]).toEqual([true, false]);
  expect(await committed()).toEqual([1]);
});

describe('a member that its group has dropped does not take that for the end', () => {
  test('when a heartbeat tells it', async () => {
    const proxy = await proxyTo(broker.url);
    const { client, source, committed } = await given(keyed('a'), proxy.url);
    const aborted: boolean[] = [];
    await client.work({ ...source, untilEnd: true }, async (_record, { signal }) => {
      if (aborted.length === 0) {
        // What the coordinator answers to the waiting heartbeat of a member that it has timed out.
        proxy.hooks.reply = ({ header }) => {
          if (header.incoming === undefined) return;
          Object.assign(header, { generation: 'dropped', grants: [] });
          delete proxy.hooks.reply;
        };
        await once(signal, 'abort');
      }
      aborted.push(signal.aborted);
    }).finished;
    expect([aborted, await committed()]).toEqual([[true, false], [1]]);
  });

  test('when a commit tells it', async () => {
    const proxy = await proxyTo(broker.url);
    const { client, source, committed } = await given(keyed('ab'), proxy.url);
    const aborted: boolean[] = [];
    await client.work({ ...source, untilEnd: true }, async ({ offset }, { signal }) => {
      if (aborted.length === 0) {
        proxy.hooks.request = ({ request, refuse }) =>
          request.header.op !== 'groupHeartbeat' || (refuse(new LogtopicError('OVERLOADED', 'Not now.')), false);
        proxy.disconnect();
        await expect.poll(async () => (await client.groups.describe(source.group)).members).toEqual([]);
      } else if (offset === 1 && aborted.length === 1) {
        await once(signal, 'abort');
        delete proxy.hooks.request;
      }
      aborted.push(signal.aborted);
    }).finished;
    expect([aborted, await committed()]).toEqual([[false, true, false, false], [2]]);
  });
});

test.each([false, true])(
  'the signal aborts when another member takes the partition (untilEnd %s)',
  async (untilEnd) => {
    const { client, source } = await given(keyed('a'));
    const hanging = deferred<AbortSignal>();
    const first = client.work(
      { ...source, name: 'pod-0', untilEnd },
      (_, { signal }) => new Promise(() => hanging.resolve(signal)),
    );
    const signal = await hanging.promise;
    await clientOf(broker.url).work({ ...source, name: 'pod-0', untilEnd: true }, () => {}).finished;
    await expect(first.finished).rejects.toMatchObject({ code: 'MEMBER_FENCED' });
    expect(signal.reason).toMatchObject({ code: 'MEMBER_FENCED' });
  },
);

describe('a record that fails', () => {
  const retry = { attempts: 3, delayMs: 1 };

  test('is retried while its key waits and others go on', async () => {
    const { client, source } = await given(keyed('aab'));
    const calls: string[] = [];
    await client.work({ ...source, retry, untilEnd: true }, ({ offset }, { attempt }) => {
      calls.push(`${offset}.${attempt}`);
      if (offset === 0 && attempt < 3) throw new Error('not yet');
    }).finished;
    expect(calls).toEqual(['0.1', '2.1', '0.2', '0.3', '1.1']);
  });

  test('goes whole to the dead-letter topic, with its origin and error', async () => {
    const value = Uint8Array.of(0xff, 0);
    const { client, topic, source, committed } = await given([
      { key: 'k', value, headers: { own: 'header' }, timestamp: 1_700_000_000_000 },
      { key: 'k', value: 'fine' },
    ]);
    const errors: number[] = [];
    const deadLetter = `${topic}-dead`;
    const onError = (_error: unknown, _record: unknown, { attempt }: { attempt: number }) => void errors.push(attempt);
    await client.work({ ...source, retry, deadLetter, onError, untilEnd: true }, ({ offset }) =>
      offset === 0 ? Promise.reject(new Error('card declined')) : undefined,
    ).finished;
    const [dead, ...more] = await recordsOf(client.consume({ topic: deadLetter, untilEnd: true }));
    expect([dead!.keyText(), [...dead!.value!], dead!.timestamp, more]).toEqual([
      'k',
      [0xff, 0],
      1_700_000_000_000,
      [],
    ]);
    expect(Object.fromEntries(dead!.headers.map(({ key }) => [key, dead!.header(key)]))).toEqual({
      own: 'header',
      'logtopic-dead-topic': topic,
      'logtopic-dead-partition': '0',
      'logtopic-dead-offset': '0',
      'logtopic-dead-group': topic,
      'logtopic-dead-attempts': '3',
      'logtopic-dead-error': 'card declined',
    });
    expect([errors, await committed()]).toEqual([[1, 2, 3], [2]]);
  });

  test.each([
    { deadLetter: undefined, why: /set deadLetter/ },
    { deadLetter: '__consumer_offsets', why: /dead letter could not be stored/ },
  ])('stops the worker, uncommitted, with the dead-letter topic $deadLetter', async ({ deadLetter, why }) => {
    const { client, source, committed } = await given(keyed('abba'));
    const cause = new Error('card declined');
    const handled: number[] = [];
    const worker = client.work({ ...source, retry, deadLetter }, ({ offset }) => {
      if (offset === 1) throw cause;
      handled.push(offset);
    });
    const failure = { code: 'WORK_FAILED', cause, message: expect.stringMatching(why), details: { offset: 1 } };
    await expect(worker.finished).rejects.toMatchObject(failure);
    expect(handled).not.toContain(2);
    expect(await committed()).toEqual([1]);
  });

  test('is reported as a warning where nothing awaits the worker', async () => {
    const { source } = await given(keyed('a'));
    const warned = deferred<string>();
    clientOf(broker.url, { onWarning: warned.resolve }).work({ ...source, retry }, () =>
      Promise.reject(new Error('no')),
    );
    expect(await warned.promise).toMatch(/nothing awaits.*offset 0/);
  });
});

test.each([
  { library: 'zod', schema: z.object({ cents: z.string().transform(Number) }) },
  { library: 'valibot', schema: v.object({ cents: v.pipe(v.string(), v.transform(Number)) }) },
])('a schema of $library types and checks values, and a bad one is not retried', async ({ schema }) => {
  const { client, topic, source } = await given(['{"cents":"250"}', '{"cents":1}', '{'].map((value) => ({ value })));
  const deadLetter = `${topic}-dead`;
  const seen: number[] = [];
  await client.work({ ...source, schema, deadLetter, untilEnd: true }, (record) => {
    expectTypeOf(record.json()).toEqualTypeOf<{ cents: number }>();
    seen.push(record.json().cents);
  }).finished;
  expect(seen).toEqual([250]);
  const dead = await recordsOf(client.consume({ topic: deadLetter, untilEnd: true }));
  expect(dead.map((record) => [record.header('logtopic-dead-attempts'), record.header('logtopic-dead-error')])).toEqual(
    [
      ['1', expect.stringMatching(/does not fit the schema. cents: /)],
      ['1', expect.stringMatching(/offset 2 .* is not JSON/)],
    ],
  );
});

test.each([
  [{ concurrency: 0 }, /concurrency must be/],
  [{ order: 'keys' }, /order must be one of/],
  [{ retry: 5 }, /retry must be an object/],
  [{ retry: { attempts: 0 } }, /retry.attempts must be/],
  [{ deadLetter: 't' }, /a topic that this worker does not read/],
  [{ schema: {} }, /Standard Schema/],
])('the option %j is refused', (options, message) => {
  expect(() => clientOf(broker.url).work({ group: 'g', topic: 't', ...(options as object) }, () => {})).toThrow(
    message,
  );
});

test('a handler runs in the trace that its record was sent in, and in no other', async () => {
  const provider = new NodeTracerProvider();
  provider.register();
  onTestFinished(() => provider.shutdown());
  const { client, topic, source } = await given([]);
  const outside = AsyncResource.bind(() => client.send(topic, 'untraced'));
  const traceId = await trace.getTracer('shop').startActiveSpan('checkout', async (span) => {
    await client.send(topic, { value: 'traced', headers: { own: '1' } });
    await outside();
    return span.spanContext().traceId;
  });
  const seen: unknown[] = [];
  await client.work({ ...source, untilEnd: true }, async () => {
    await nextTurn();
    seen.push(trace.getActiveSpan()?.spanContext().traceId);
  }).finished;
  expect(seen).toEqual([traceId, undefined]);
});
