import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { startMetricsServer } from '../../../broker/listeners/http/metrics-server.ts';
import { Metrics } from '../../../broker/metrics/metrics.ts';
import { OriginPolicy } from '../../../broker/listeners/http/origins.ts';
import { startBroker } from '../../../broker/main.ts';
import { OperatorMetrics } from '../../../operator/run/metrics.ts';
import { openRoute, post, scrape } from '../../support/routes.ts';

function newMetrics() {
  const metrics = new Metrics();
  onTestFinished(() => metrics.stop());
  return metrics;
}

test('a scrape shows what was produced, fetched and refused', async () => {
  const { url, metricsUrl, stop } = await startBroker();
  onTestFinished(stop);
  await post(url, 'orders', [{ value: 'a' }, { value: 'b' }]);
  await post(url, 'orders', { value: 'c', timestamp: 9e12 });
  const { messages } = await openRoute(url, 'orders/consume');
  await expect.poll(() => messages.length).toBe(2);

  const series = await scrape(metricsUrl);
  const partition = '{topic="orders",partition="0"}';
  expect(series).toMatchObject({
    logtopic_ready: 1,
    'logtopic_produced_records_total{topic="orders"}': 2,
    'logtopic_refusals_total{operation="produce",code="INVALID_TIMESTAMP"}': 1,
    'logtopic_connections{route="consume"}': 1,
    [`logtopic_partition_high_watermark${partition}`]: 2,
    [`logtopic_partition_leader${partition}`]: 1,
    [`logtopic_partition_in_sync${partition}`]: 1,
    [`logtopic_partition_writable${partition}`]: 1,
    [`logtopic_partition_replicas${partition}`]: 1,
    [`logtopic_partition_in_sync_replicas${partition}`]: 1,
    [`logtopic_partition_damaged_ranges${partition}`]: 0,
  });
  const fetched = Object.keys(series).find((name) => name.startsWith('logtopic_fetched_bytes_total{path="copy"'))!;
  expect(series[fetched]).toBe(series[`logtopic_partition_size_bytes${partition}`]);
  expect(series.logtopic_fsync_duration_seconds_count).toBeGreaterThan(0);
  expect(series.logtopic_fetch_locate_duration_seconds_count).toBeGreaterThan(0);
  expect(series.logtopic_fetch_send_duration_seconds_count).toBeGreaterThan(0);
  expect(series.logtopic_disk_free_bytes).toBeGreaterThan(0);
  expect((await fetch(new URL('/readyz', metricsUrl))).status).toBe(200);
});

test('a broker that is still recovering is healthy but not ready, and claims no full disk', async () => {
  const server = await startMetricsServer({
    host: '127.0.0.1',
    port: 0,
    origins: new OriginPolicy('127.0.0.1', []),
    metrics: newMetrics(),
    observe: () => Promise.resolve({}),
    unready: () => 'orders-0: recovering',
  });
  onTestFinished(() => server.close());
  const base = `http://127.0.0.1:${server.port}`;
  const [health, readiness] = [await fetch(`${base}/healthz`), await fetch(`${base}/readyz`)];
  expect([health.status, readiness.status, await readiness.text()]).toEqual([200, 503, 'orders-0: recovering\n']);
  const series = await scrape(`${base}/metrics`);
  expect([series.logtopic_ready, series.logtopic_disk_free_bytes]).toEqual([0, undefined]);
  expect((await fetch(`${base}/metrics`, { headers: { origin: 'https://other.example' } })).status).toBe(403);
});

test("a group's name stays text, an unknown value has no series, and a deleted group's series go", async () => {
  const metrics = newMetrics();
  const unknown = {
    offset: null,
    endOffset: null,
    lagSeconds: null,
    secondsUntilOvertaken: null,
    expiredRecords: null,
  };
  const groupLines = (text: string) => text.split('\n').filter((line) => line.startsWith('logtopic_group'));
  const lag = [{ group: 'a"} 1\nb', topic: 't', topicId: 'id', partition: 0, lagRecords: 3, ...unknown }];
  expect(groupLines(await metrics.render({ lag }))).toEqual([
    'logtopic_group_lag_records{group="a\\"} 1\\nb",topic="t",partition="0"} 3',
  ]);
  expect(groupLines(await metrics.render({}))).toEqual([]);
});

test("a topic's counters start at 0, and go with the topic", async () => {
  const metrics = newMetrics();
  const offsets = { epoch: 1, startOffset: 0, endOffset: 0, highWatermark: 0, sizeBytes: 0, appendedBytes: 0 };
  const replica = {
    topic: 't',
    topicId: 'id',
    partition: 0,
    role: 'leader' as const,
    inSync: true,
    damaged: [],
    ...offsets,
  };
  const holding = (...replicas: (typeof replica)[]) =>
    metrics.render({ report: { ready: true, disk: { totalBytes: 1, freeBytes: 1 }, replicas } });
  expect(await holding(replica)).toContain('logtopic_storage_failures_total{topic="t"} 0\n');
  metrics.meter.elected('t', 'failover');
  expect(await holding(replica)).toContain('logtopic_elections_total{topic="t",cause="failover"} 1\n');
  expect(await holding()).not.toContain('topic="t"');
});

test("a certificate's expiry is in seconds, and has no series without TLS", async () => {
  const metrics = newMetrics();
  const series = /^logtopic_certificate_expiry_timestamp_seconds (.*)/m;
  const certificate = { startsAt: 1e12, expiresAt: 2e12 };
  expect(series.exec(await metrics.render({ certificate }))?.[1]).toBe('2000000000');
  expect(await metrics.render({ certificate })).toContain('_start_timestamp_seconds 1000000000\n');
  expect(await metrics.render({})).not.toMatch(/^logtopic_certificate_/m);
});

test('the manual lists exactly the metrics that exist', async () => {
  const names = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name]) => name).sort();
  const manual = readFileSync(new URL('../../../docs/reference/metrics.md', import.meta.url), 'utf8');
  const exported = `${await newMetrics().render({})}\n${await new OperatorMetrics().registry.metrics()}`;
  const own = /^# TYPE (?!logtopic_operator_(?:process|nodejs)_)(\S+)/gm;
  expect(names(manual, /^\| `(\w+)`/gm)).toEqual(names(exported, own));
});

test("the manual gives each counter's labels, and there are no others", async () => {
  const metrics = newMetrics();
  const { meter } = metrics;
  meter.produced('t', 1, 1, 1);
  meter.refused('http', 'UNAUTHENTICATED');
  meter.compacted('t', 'done', 1, 1);
  meter.expired('t', 1);
  meter.storageFailed('t');
  meter.elected('t', 'failover');
  meter.connected('wire');
  meter.dropped('silent');
  meter.shortOfMemory('requests');
  meter.sent('copy', 'cache', 1, 1);
  const observed = { memory: { limit: 1, usage: { requests: 1 } } };
  const labelsIn = (text: string, row: RegExp, label: RegExp) =>
    Object.fromEntries([...text.matchAll(row)].map(([, name, labels]) => [name, labels!.match(label)!.sort()]));
  const manual = readFileSync(new URL('../../../docs/reference/metrics.md', import.meta.url), 'utf8');
  expect(labelsIn(await metrics.render(observed), /^(\w+)(?<!_bucket)\{(.*)\}/gm, /\w+(?==)/g)).toEqual(
    labelsIn(manual, /^\| `(?!logtopic_operator)(\w+)` +\| (`[^|]+)\|.*\|$/gm, /\w+/g),
  );
});
