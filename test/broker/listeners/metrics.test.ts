import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { startMetricsServer } from '../../../broker/listeners/metrics-server.ts';
import { Metrics } from '../../../broker/listeners/metrics.ts';
import { OriginPolicy } from '../../../broker/listeners/origins.ts';
import { startBroker } from '../../../broker/main.ts';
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
    [`logtopic_partition_damaged_ranges${partition}`]: 0,
  });
  const fetched = Object.keys(series).find((name) => name.startsWith('logtopic_fetched_bytes_total{path="copy"'))!;
  expect(series[fetched]).toBe(series[`logtopic_partition_size_bytes${partition}`]);
  expect(series.logtopic_fsync_duration_seconds_count).toBeGreaterThan(0);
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

test('the manual lists exactly the metrics that exist', async () => {
  const names = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name]) => name).sort();
  const manual = readFileSync(new URL('../../../docs/metrics.md', import.meta.url), 'utf8');
  expect(names(manual, /^\| `(\w+)`/gm)).toEqual(names(await newMetrics().render({}), /^# TYPE (\S+)/gm));
});
