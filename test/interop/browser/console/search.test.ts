import type { Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { range } from '../../../../util/collections.ts';
import { clientOf, tokenFrom } from '../../../access/support.ts';
import { fill, follow, open, press, shown, startOne, startSet, texts, values, write } from './support.ts';

const NOON = Date.parse('2025-06-30T12:00:00Z');
const BLANK = { Key: '', Text: '', Header: '', 'JSON field': '', From: '', To: '' };

async function search(page: Page, fields: Partial<typeof BLANK>) {
  await fill(page, { ...BLANK, ...fields });
  await press(page, 'Search');
}

test('it finds records by key, text, header and JSON field, over a range of time or offsets', async () => {
  const { url, client } = await startOne({ orders: 4 });
  await write(client, 'orders', 2_000, (index) => ({
    key: `k${index}`,
    value: JSON.stringify({ order: { id: index }, note: index % 700 === 0 ? 'gift wrap' : '' }),
    headers: { trace: `t${index % 900}` },
    timestamp: NOON + 60_000 * index,
  }));
  const page = await open(url, 'topic=orders&tab=search');
  const keys = () => texts(page, '#records .key');

  await search(page, { Text: 'gift wrap' });
  await keys().toEqual(['k0', 'k700', 'k1400']);
  await shown(page, '#search-state').toBe('Done');
  await shown(page, '#extent').toBe('3 matches in 2,000 records');
  await search(page, { Header: 'trace=t5' });
  await keys().toEqual(['k5', 'k905', 'k1805']);
  await search(page, { 'JSON field': 'order.id=123' });
  await keys().toEqual(['k123']);
  await search(page, { From: '2025-06-30 14:10', To: '2025-06-30 14:12' });
  await keys().toEqual(['k10', 'k11', 'k12']);
  await shown(page, '#extent').toBe('3 matches in 3 records');
  await search(page, { From: '7', To: '8' });
  await shown(page, '#extent').toBe('8 matches in 8 records');

  await search(page, { Key: 'k19' });
  await shown(page, '#extent').toBe('1 match in 2,000 records');
  const partition = Number.parseInt((await page.locator('.place').textContent())!);
  const { endOffset } = (await client.describe('orders')).partitions[partition]!;
  await page.getByLabel("Only the key's partition").check();
  await press(page, 'Search');
  await page.reload();
  await shown(page, '#extent').toBe(`1 match in ${endOffset} records of partition ${partition}`);
  await page.goBack();
  await shown(page, '#extent').toBe('1 match in 2,000 records');
  expect(await page.getByLabel("Only the key's partition").isChecked()).toBe(false);
  await search(page, { 'JSON field': 'order' });
  await shown(page, '[role=alert]').toContain('as path=value');
});

test('it holds 500 matches at a time, goes on from there, and ends after aborted records', async () => {
  const { url, client } = await startOne({ orders: 1 });
  await write(client, 'orders', 700, (index) => ({ value: `v${index}` }));
  await write(client, 'orders', 300, () => ({ value: 'other' }));
  const aborted = client.transaction((tx) =>
    tx.send('orders', 'v-aborted').then(() => Promise.reject(new Error('no'))),
  );
  await expect(aborted).rejects.toThrow('no');
  const page = await open(url, 'topic=orders&tab=search&text=v');
  await texts(page, '#records .value').toEqual(values(0, 500));
  await shown(page, '#search-state').toBe('Stopped');
  await shown(page, '#extent').toContain(' in 500 records');
  await follow(page, 'Search on');
  await texts(page, '#records .value').toEqual(values(500, 700));
  await shown(page, '#search-state').toBe('Done');
});

test('it can be stopped partway, and goes on without missing or repeating a record', async () => {
  // The quota keeps the search from ending before it is stopped.
  const slow = { name: 'orders', access: { quotas: [{ identity: '*', readRate: '200Ki' }] } };
  const set = await startSet({ topics: [slow], args: ['--tokens'] });
  const token = await tokenFrom(set.dataDir);
  const count = 12_000;
  const valueAt = (index: number) => (index % 1_000 === 0 ? `hit${index}` : 'x'.repeat(1_000));
  await write(clientOf({ url: set.url, token }), 'orders', count, (index) => ({ value: valueAt(index) }));
  const page = await open(set.url, `topic=orders&tab=search&text=hit&token=${token}`);
  await shown(page, '#records .value').toContain('hit0');
  await press(page, 'Stop');
  await shown(page, '#search-state').toBe('Stopped');
  const progress = Number(await page.locator('progress').evaluate((bar) => bar.getAttribute('value')));
  expect(progress).toBeGreaterThan(0);
  expect(progress).toBeLessThan(1);
  const first = await page.locator('#records .value').allTextContents();

  await set.setTopics([{ name: 'orders' }]);
  await follow(page, 'Search on');
  await shown(page, '#search-state').toBe('Done');
  const all = [...first, ...(await page.locator('#records .value').allTextContents())];
  expect(all).toEqual(range(count / 1_000).map((index) => `hit${1_000 * index}`));
});

test('a search that lacks a partition says so', async () => {
  const set = await startSet({ brokers: 2, topics: [{ name: 'orders', partitions: 2, replicas: 1 }] });
  await write(clientOf({ url: set.url }), 'orders', 2, (partition) => ({ value: 'a', partition }));
  set.kill(1);
  const page = await open(set.url, 'topic=orders&tab=search&text=a');
  await shown(page, '#search-state').toBe('Incomplete');
  await shown(page, '#extent').toBe('1 match in 1 record');
  await shown(page, '.notes').toContain('no answer from partition');
});
