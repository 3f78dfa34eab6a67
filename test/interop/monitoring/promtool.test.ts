import { spawnSync } from 'node:child_process';
import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../../broker/main.ts';
import { openRoute, post } from '../../support/routes.ts';

test("a busy broker's metrics pass promtool", async () => {
  const { url, metricsUrl, stop } = await startBroker();
  onTestFinished(stop);
  await post(url, 'orders', { value: 'a' });
  await openRoute(url, 'orders/consume?group=g');
  const scrape = async () => (await fetch(metricsUrl)).text();
  await expect.poll(scrape).toContain('logtopic_group_lag_records{');
  const { status, stderr, error } = spawnSync('promtool', ['check', 'metrics'], {
    input: await scrape(),
    encoding: 'utf8',
  });
  expect({ status, stderr, error }).toEqual({ status: 0, stderr: '', error: undefined });
});
