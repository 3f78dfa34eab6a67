import { readFileSync } from 'node:fs';
import type { Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { range } from '../../../../util/collections.ts';
import { deferred } from '../../../../util/deferred.ts';
import { clientOf } from '../../../access/support.ts';
import { logtopic } from '../../../support/cli.ts';
import { fill, follow, newPage, open, pageAt, press, seek, shown } from './support.ts';
import { startOne, startSet, texts, values, write } from './support.ts';

const NOON = Date.parse('2025-06-30T12:00:00Z');
const listed = (page: Page) => texts(page, '#records .value');
const menu = (page: Page) => page.getByRole('form', { name: 'Seek' }).getByRole('combobox');

async function stored(url: string, topic: string) {
  const { stdout } = await logtopic(['consume', topic, '--url', url, '--until-end', '--format', 'jsonl']);
  return stdout.split('\n').flatMap((line) => (line ? [JSON.parse(line)] : []));
}

test('the tail shows all of 30 records, however they lie in six partitions, and says when there are more', async () => {
  const { url, client } = await startOne({ orders: 6 });
  const recordAt = (index: number) => ({ value: `v${index}`, partition: index < 25 ? 3 : index % 6, timestamp: index });
  await write(client, 'orders', 30, recordAt);
  const page = await open(url, 'topic=orders');
  await listed(page).toEqual(values(0, 30).reverse());
  await shown(page, '#extent').toBe('All 30 records, newest first');

  await write(client, 'orders', 220, (index) => ({ ...recordAt(30 + index), partition: 1 }));
  await listed(page).toEqual(values(150, 250).reverse());
  await shown(page, '#extent').toBe('The last 100 records, newest first');
  await follow(page, 'Older');
  await listed(page).toEqual(values(50, 150).reverse());
  await page.goBack();
  await fill(page, { Records: '3' });
  await press(page, 'Seek');
  await listed(page).toEqual(['v249', 'v248', 'v247']);
});

test('pages go both ways over the gaps of transactions, and leave out what is aborted or open', async () => {
  const { url, client } = await startOne({ orders: 2 });
  for (const turn of range(5)) {
    await client.transaction(async (tx) => {
      for (const index of range(5).map((each) => 5 * turn + each)) {
        await tx.send('orders', { value: `v${index}`, partition: index % 2, timestamp: NOON + index });
      }
    });
    const aborted = client.transaction(async (tx) => {
      await Promise.all(range(150).map((index) => tx.send('orders', { value: 'aborted', partition: index % 2 })));
      throw new Error('undone');
    });
    await expect(aborted).rejects.toThrow('undone');
  }
  const [sent, mayEnd] = [deferred(), deferred()];
  const pending = client.transaction(async (tx) => {
    await tx.send('orders', { value: 'v25', partition: 1 });
    sent.resolve();
    await mayEnd.promise;
  });
  await sent.promise;

  const page = await open(url, 'topic=orders&count=10');
  await listed(page).toEqual(values(15, 25).reverse());
  await shown(page, '.notes').toBe('An open transaction holds back the newest records of partition 1.');
  mayEnd.resolve();
  await pending;
  await listed(page).toEqual(values(16, 26).reverse());
  for (const [link, from, to] of [
    ['Older', 6, 16],
    ['Older', 0, 6],
    ['Newer', 6, 16],
  ] as const) {
    await follow(page, link);
    await listed(page).toEqual(values(from, to).reverse());
  }
  await seek(page, 'earliest');
  await listed(page).toEqual(values(0, 10));
  for (const [link, from, to] of [
    ['Newer', 10, 20],
    ['Newer', 20, 26],
    ['Older', 10, 20],
  ] as const) {
    await follow(page, link);
    await listed(page).toEqual(values(from, to));
  }
  await page.reload();
  await listed(page).toEqual(values(10, 20));
  await seek(page, '0 / 10');
  await shown(page, '.notes').toBe('Partition 0 has no record to read at offset 10. These are the next.');
  await texts(page, '#records details:first-of-type .value').toEqual(['v6']);
});

test('seek takes back what the page prints, and the partition menu always says what is shown', async () => {
  const { url, client } = await startOne({ orders: 4, audit: 1 });
  await write(client, 'orders', 4_323, (index) => ({
    value: `v${index}`,
    partition: 3,
    timestamp: NOON + 60_000 * index,
  }));
  await client.send('orders', { value: 'other', partition: 0, timestamp: NOON });
  const page = await open(url, 'topic=orders');
  await shown(page, '.place').toContain('3 / 4321');
  await seek(page, '3 / 4321');
  await listed(page).toEqual(['v4321', 'v4322']);
  expect(await menu(page).inputValue()).toBe('3');
  await seek(page, (await page.locator('summary .faint').last().textContent())!);
  await listed(page).toEqual(['v4322']);

  await seek(page, 'soon');
  await shown(page, '[role=alert]').toContain('"soon" is not a position');
  await menu(page).selectOption('0');
  await listed(page).toEqual([]);
  await press(page, 'Tail');
  await listed(page).toEqual(['other']);
  await press(page, 'Pause');
  await menu(page).selectOption('1');
  await shown(page, '#extent').toBe('No records to show');
  await page.goBack();
  await listed(page).toEqual(['other']);
  expect(await menu(page).inputValue()).toBe('0');

  await page.goto(pageAt(url, 'topic=audit&partition=3'));
  await shown(page, '[role=alert]').toContain('Topic audit has no partition 3');
  expect(await menu(page).inputValue()).toBe('3');
});

test('markup stays text, hidden characters show, and JSON is indented with its numbers intact', async () => {
  const { url, client } = await startOne({ orders: 1 });
  const markup = (name: string) => `"><img src=x onerror="document.title='${name}'"><b>${name}</b>&amp;`;
  const json = '{"id":12345678901234567890,"tags":[],"at":{"a":"x,y"}}';
  await client.send('orders', { key: 'a\0b', value: json });
  await client.send('orders', {
    key: markup('key'),
    value: markup('value'),
    headers: { [markup('name')]: markup('h') },
  });
  await client.groups.reset(markup('group'), [{ topic: 'orders', to: 'earliest' }]);
  const page = await open(url, 'topic=orders', { permissions: ['clipboard-read', 'clipboard-write'] });
  await texts(page, '#records .key').toEqual([markup('key'), 'a‹NUL›b']);

  await page.locator('summary').last().press('Enter');
  await shown(page, '#tail-state').toBe('Paused');
  await shown(page, 'pre').toContain(
    '{\n  "id": 12345678901234567890,\n  "tags": [],\n  "at": {\n    "a": "x,y"\n  }\n}',
  );
  await press(page, 'Copy value');
  await expect.poll(() => page.evaluate('navigator.clipboard.readText()')).toBe(json);
  await page.locator('summary').first().click();
  await shown(page, 'pre').toContain(`${markup('value')}\n${markup('name')}: ${markup('h')}`);
  expect(await page.locator('main :is(img, b)').count()).toBe(0);
  await follow(page, 'Groups');
  await follow(page, markup('group'));
  await shown(page, 'h1').toBe(markup('group'));
  expect(await page.locator('main :is(img, b)').count()).toBe(0);
});

test('copy works on a page that came over plain HTTP, which has no clipboard API', async () => {
  const set = await startSet({ args: ['--allow-host', 'broker.test'] });
  await clientOf({ url: set.url }).send('orders', 'paid');
  const { page } = await newPage({}, ['--host-resolver-rules=MAP broker.test 127.0.0.1']);
  await page.goto(pageAt(set.url.replace('127.0.0.1', 'broker.test'), 'topic=orders'));
  await page.locator('summary').click();
  await press(page, 'Copy value');
  await shown(page, '#outcomes p').toBe('Copied.');
  expect(await page.evaluate('isSecureContext')).toBe(false);
  await page.getByLabel('Offset or time').press('Control+V');
  await expect.poll(() => page.getByLabel('Offset or time').inputValue()).toBe('paid');
});

test('a download has whole records, which produce takes back', async () => {
  const { url, client } = await startOne({ orders: 1, copy: 1 });
  await client.send('orders', { key: 'large', value: 'ü'.repeat(200_000), headers: { trace: 'a' } });
  await client.send('orders', { key: Uint8Array.of(0xff), value: Uint8Array.of(0, 0xfe) });
  await client.send('orders', { key: 'gone', value: null });
  const page = await open(url, 'topic=orders');
  await listed(page).toEqual(['null', 'hex00 fe', `${'ü'.repeat(128)}…`]);
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download')]);
  const input = readFileSync(await download.path());
  expect(await logtopic(['produce', 'copy', '--url', url, '--format', 'jsonl'], { input })).toMatchObject({ code: 0 });
  const copies = await stored(url, 'copy');
  expect(copies).toHaveLength(3);
  expect(copies).toEqual(await stored(url, 'orders'));
  await page.locator('summary').last().click();
  await shown(page, 'pre').toContain('cut short: 400,000 bytes in all');
});

test('a double click sends one record, even a slow one, and a value may be null', async () => {
  const { url } = await startOne({ orders: 1 });
  const page = await open(url, 'topic=orders');
  await press(page, 'New record');
  await fill(page, { Key: 'k', Value: '<i>grüß</i>', Headers: 'no colon' });
  await press(page, 'Send');
  await shown(page, '#outcomes p').toContain('as name: value');
  await fill(page, { Headers: 'trace: a:1' });
  await page.getByRole('button', { name: 'Send' }).dblclick();
  await shown(page, '#outcomes p').toBe('Stored in orders, partition 0, at offset 0.');
  // The second half of a double click, after the first has been answered.
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });

  await page.getByLabel('Null value').check();
  await press(page, 'Send');
  await listed(page).toEqual(['null', '<i>grüß</i>']);
  expect(await stored(url, 'orders')).toMatchObject([
    { key: 'k', value: '<i>grüß</i>', headers: { trace: 'a:1' } },
    { key: 'k', value: null },
  ]);
});

test('the outcome of a send shows though the topic was changed meanwhile, and each topic keeps its draft', async () => {
  const set = await startSet({ topics: [{ name: 'orders' }, { name: 'audit' }] });
  const page = await open(set.url, 'topic=orders');
  await press(page, 'New record');
  await fill(page, { Value: 'late' });
  set.freeze(set.pid);
  await press(page, 'Send');
  await follow(page, 'Topics');
  await follow(page, 'audit');
  await shown(page, '#outcomes p').toBe('Sending to orders…');
  set.thaw();
  await shown(page, '#outcomes p').toBe('Stored in orders, partition 0, at offset 0.');
  expect(await page.locator('textarea').count()).toBe(0);
  await follow(page, 'Show');
  await listed(page).toEqual(['late']);
  expect(await page.locator('textarea').first().inputValue()).toBe('late');
});

test('a dead letter links to its origin, and can be sent back', async () => {
  const { url, client } = await startOne({ orders: 2, 'orders-dead': 1 });
  await write(client, 'orders', 3, (index) => ({ key: 'k', value: `v${index}`, headers: { trace: 't' } }));
  const options = { group: 'billing', topic: 'orders', deadLetter: 'orders-dead', retry: { attempts: 1 } };
  await client.work({ ...options, untilEnd: true }, (record) => {
    if (record.text() === 'v1') throw new Error('no such card');
  }).finished;
  const page = await open(url, 'topic=orders-dead');
  await page.locator('summary').click();
  await shown(page, 'pre').toContain('logtopic-dead-error: no such card');
  await press(page, 'Send back');
  await press(page, 'Send');
  await shown(page, '#outcomes p').toMatch(/^Stored in orders, partition \d, at offset 3/);
  await page.getByRole('link', { name: /^orders \d \/ 1$/ }).click();
  await listed(page).toEqual(['v1', 'v2', 'v1']);
  const [, original, , again] = await stored(url, 'orders');
  expect(again).toEqual({ ...original, offset: 3 });
});
