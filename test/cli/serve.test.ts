import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { hasLinuxCalls } from '../../broker/system/libc.ts';
import { Client } from '../../client/client.ts';
import { secureRandom } from '../../client/environment.ts';
import { nodeTransport } from '../../client/transport/node-transport.ts';
import { systemClock } from '../../util/clock.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import type { BrokerSetOptions } from '../support/broker-set.ts';
import { logtopic } from '../support/cli.ts';
import { openRoute, post, scrape } from '../support/routes.ts';
import { tempDir } from '../support/temp.ts';

async function serve(options?: BrokerSetOptions) {
  const set = await startBrokerSet(options);
  onTestFinished(async () => void (await set.stop()));
  return set;
}

function connect(url: string) {
  const client = new Client({ transport: nodeTransport, clock: systemClock, random: secureRandom }, { url });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return client;
}

async function readAll(url: string, topic: string) {
  const values: (string | null)[] = [];
  for await (const { records } of connect(url).consume({ topic, untilEnd: true })) {
    for (const record of records) values.push(record.text());
  }
  return values;
}

const pathsUsed = async (metricsUrl: string) =>
  Object.keys(await scrape(metricsUrl)).flatMap(
    (name) => /^logtopic_fetched_bytes_total\{path="(\w+)"/.exec(name)?.[1] ?? [],
  );

describe('one broker', () => {
  test('after kill -9 in the middle of producing, every acknowledged record is there, in order', async () => {
    const dataDir = tempDir();
    const topics = [{ name: 'orders', segment: { size: '256Ki' } }];
    const before = await serve({ dataDir, topics });
    const producer = connect(before.url).producer({ topic: 'orders', batchBytes: 4096, bufferBytes: 65_536 });
    const valueAt = (offset: number) => String(offset).padEnd(100, '.');
    const endless = function* () {
      for (let offset = 0; ; offset++) yield valueAt(offset);
    };
    producer.write(endless()).catch(() => {});
    await expect.poll(() => producer.acknowledged).toBeGreaterThan(10_000);
    await before.stop('SIGKILL');

    const after = await serve({ dataDir, topics, env: { LOGTOPIC_SENDFILE: 'off' } });
    const values = await readAll(after.url, 'orders');
    expect(values.length).toBeGreaterThanOrEqual(producer.acknowledged);
    expect(values.findIndex((value, offset) => value !== valueAt(offset))).toBe(-1);
    expect(new Set(await pathsUsed(after.brokers[0]!.metricsUrl))).toEqual(new Set(['copy']));
  });

  test('keeps a second broker out of its data, stops cleanly on SIGTERM, and keeps its broker count', async () => {
    const dataDir = tempDir();
    const set = await serve({ dataDir });
    await post(set.url, 'orders', { value: 'a' });
    const second = await logtopic(['serve', '--data', dataDir, '--port', '0']);
    expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining('another broker is using it') });
    expect(await readAll(set.url, 'orders')).toEqual(['a']);
    expect(await pathsUsed(set.brokers[0]!.metricsUrl)).toEqual([hasLinuxCalls ? 'sendfile' : 'copy']);

    const reader = await openRoute(set.url, 'orders/consume');
    expect([await set.stop(), await reader.closed]).toEqual([0, 1001]);
    const files = readdirSync(dataDir);
    const wider = await logtopic(['serve', '--data', dataDir, '--port', '0', '--brokers', '3']);
    expect(wider).toMatchObject({ code: 1, stderr: expect.stringContaining('was made for one broker, not 3') });
    expect(readdirSync(dataDir)).toEqual(files);
  });

  test('applies an edit of its file live, and keeps the old settings after a bad one', async () => {
    const set = await serve({ topics: [{ name: 'orders', maxBatchSize: '1Ki' }] });
    const large = { value: 'x'.repeat(2000), partition: 0 };
    expect(set.output()).toContain('orders: replicas is capped at 1');
    expect(await post(set.url, 'orders', large)).toMatchObject({ status: 413 });
    const reader = await openRoute(set.url, 'orders/consume');

    await set.setTopics([{ name: 'orders', partitions: 2 }, { name: 'added' }]);
    await expect.poll(() => post(set.url, 'orders', { ...large, partition: 1 })).toMatchObject({ status: 200 });
    await expect.poll(() => post(set.url, 'added', large)).toMatchObject({ status: 200 });
    await expect.poll(() => reader.messages).toMatchObject([{ partition: 1 }]);

    expect(await set.setTopics([{ name: 'orders', maxBatchSize: '1Ki' }])).toContain('cannot shrink');
    const verdict = set.nextLine(/not applied/);
    writeFileSync(set.topicsFile, 'kind: [');
    expect(await verdict).toContain(`${set.topicsFile}:1: This is not valid YAML`);
    expect(await post(set.url, 'orders', large)).toMatchObject({ status: 200 });
  });

  test('refuses a file with a mistake before it touches the data', async () => {
    const dir = tempDir();
    const file = join(dir, 'orders.yaml');
    writeFileSync(file, 'apiVersion: logtopic.dev/v1\nkind: LogTopic\nmetadata: {name: a}\nspec: {retension: {}}\n');
    const result = await logtopic(['serve', '-f', file, '--data', join(dir, 'data'), '--port', '0']);
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining('Did you mean spec.retention?') });
    expect(readdirSync(dir)).toEqual(['orders.yaml']);
  });
});

describe('three brokers', () => {
  test('serve through any address, hand over on SIGTERM, come back when killed, and end with their parent', async () => {
    const set = await serve({
      brokers: 3,
      topics: [{ name: 'orders', partitions: 3, brokers: { failoverTimeout: '10s' } }],
    });
    const { brokers } = set;
    expect(new Set([set.pid, ...brokers.map(({ pid }) => pid)]).size).toBe(4);
    const [writer, reader] = [await openRoute(set.url, 'orders/produce'), await openRoute(set.url, 'orders/consume')];
    const round = async (value: string) => {
      writer.send([0, 1, 2].map((partition) => ({ partition, value })));
      await expect.poll(() => reader.messages.filter((record) => record.value === value).length).toBe(3);
    };
    const total = async (pattern: RegExp, ...among: number[]) => {
      const scrapes = await Promise.all(among.map((broker) => scrape(brokers[broker]!.metricsUrl)));
      const series = scrapes.flatMap((each) => Object.entries(each)).filter(([name]) => pattern.test(name));
      return series.reduce((sum, [, value]) => sum + value, 0);
    };
    const handOvers = () => total(/elections_total\{topic="orders",cause="hand-over"/, 0, 2);
    const ready = (broker: number) => fetch(new URL('/readyz', brokers[broker]!.metricsUrl)).then(({ ok }) => ok);
    await round('first');
    await expect.poll(() => total(/partition_leader\{topic="orders"/, 1)).toBe(1);
    const before = await handOvers();

    for (const [broker, signal] of [
      [1, 'SIGTERM'],
      [2, 'SIGKILL'],
    ] as const) {
      const { pid, url } = brokers[broker]!;
      const restarted = set.nextLine(new RegExp(`broker ${broker} pid`));
      process.kill(pid, signal);
      await round(signal);
      await restarted;
      expect(brokers[broker]).toMatchObject({ url, pid: expect.toSatisfy((now) => now !== pid) });
      await expect.poll(() => ready(broker)).toBe(true);
      if (signal === 'SIGTERM') expect(await handOvers()).toBeGreaterThan(before);
    }
    await expect.poll(() => writer.messages.map(({ offsets }) => offsets?.[2].offset)).toEqual([0, 1, 2]);
    expect(reader.messages).toHaveLength(9);

    await set.stop('SIGKILL');
    for (const broker of [0, 1, 2]) await expect(ready(broker)).rejects.toThrow();
  });

  test('make a topic once when all are asked for it at the same time, and stop together', async () => {
    const set = await serve({ brokers: 3 });
    const replies = await Promise.all(set.brokers.map(({ url }) => post(url, 'orders', { value: url })));
    expect(replies.map(({ offsets }) => offsets[0].offset).sort()).toEqual([0, 1, 2]);
    expect(await set.stop()).toBe(0);
  });
});
