import { join } from 'node:path';
import axe from 'axe-core';
import type { Page } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import { clientOf, tokenFrom } from '../../../access/support.ts';
import { startSeaweed } from '../../../support/seaweedfs.ts';
import { cells, figure, fill, newPage, pageAt, press, shown, signIn, startSet, write } from './support.ts';

/** With this, each view is also saved there as a picture. */
const { LOGTOPIC_SCREENSHOTS: pictures } = process.env;

const LOOKS = [
  { name: 'wide-light', width: 1280, height: 800, colorScheme: 'light' },
  { name: 'wide-dark', width: 1280, height: 800, colorScheme: 'dark' },
  { name: 'phone-light', width: 360, height: 740, colorScheme: 'light' },
  { name: 'phone-dark', width: 360, height: 740, colorScheme: 'dark' },
] as const;

async function check(page: Page, view: string) {
  await page.evaluate(axe.source);
  for (const { name, colorScheme, ...size } of LOOKS) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate<axe.AxeResults>('axe.run({ preload: false })');
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect.soft(found, `${view}, ${name}`).toEqual([]);
    expect.soft(await page.evaluate('document.documentElement.scrollWidth'), `${view}, ${name}`).toBe(size.width);
    if (pictures) await page.screenshot({ path: join(pictures, `${view}-${name}.png`), fullPage: true });
  }
}

async function startShop() {
  const set = await startSet({ brokers: 3, args: ['--tokens'] });
  const token = await tokenFrom(set.dataDir, { name: 'ada', can: ['produce', 'consume', 'admin', 'manage'] });
  const client = clientOf({ url: set.url, token });
  await client.admin.createTopic('orders', { partitions: 3 });
  await client.admin.createTopic('clickstream-eu-west-mobile-and-desktop', { partitions: 3 });
  await write(client, 'orders', 300, (index) => ({
    key: `customer-${index % 7}\0`,
    value: JSON.stringify({ id: index, status: 'paid', items: [{ sku: `SKU-${index}`, quantity: 2 }] }),
  }));
  const options = { group: 'shipping', topic: 'orders', deadLetter: 'orders-dead', retry: { attempts: 1 } };
  await client.work({ ...options, untilEnd: true }, (record) => {
    if (record.text()!.includes('"SKU-7"')) throw new Error('no such address');
  }).finished;
  await client.consumeGroup({ group: 'billing', topic: 'orders' }).ready();
  return { set, token };
}

test('axe finds nothing in any view, in light and dark, and none is wider than a phone', async () => {
  const { set, token } = await startShop();
  const { page } = await newPage();
  const visit = async (fragment: string, selector: string) => {
    await page.goto(pageAt(set.url, fragment));
    await page.locator(selector).first().waitFor();
  };
  await visit('', 'input[type=password]');
  await check(page, 'sign-in');
  await signIn(page, token);
  await figure(page, 'Rate').toBe('0/s');
  await check(page, 'overview');

  await visit('view=create', 'form');
  await check(page, 'create');
  await visit('view=groups', 'table');
  await check(page, 'groups');
  await visit('group=billing', 'table');
  await check(page, 'group');
  await fill(page, { 'Reset to': 'latest' });
  await press(page, 'Preview');
  await page.locator('dialog').waitFor();
  await check(page, 'reset');

  await visit('topic=orders&count=5', 'summary');
  await press(page, 'New record');
  await press(page, 'Send');
  await shown(page, '#outcomes').toContain('Stored');
  await check(page, 'records');
  await press(page, 'Dismiss');
  await visit('topic=orders-dead', 'summary:has-text("SKU-7")');
  await page.locator('summary').click();
  await page.locator('pre').first().waitFor();
  await check(page, 'record');
  await visit('topic=orders&tab=search&text=SKU-10', '#search-state:text("Done")');
  await check(page, 'search');
  await visit('topic=orders&tab=groups', 'table');
  await check(page, 'topic-groups');
  await visit('topic=orders&tab=settings', 'form');
  await check(page, 'settings');
  await press(page, 'Delete topic');
  await page.locator('dialog').waitFor();
  await check(page, 'delete');

  set.kill(2);
  await visit('view=brokers', '.badge.bad');
  await check(page, 'brokers');
  await visit('topic=orders&tab=partitions', '.chip.down');
  await check(page, 'partitions');
  await visit('', '.badge.warn');
  await check(page, 'trouble');
  set.kill(0);
  await figure(page, 'Brokers up').toBe('unknown');
  await check(page, 'stale');
});

test("nor in a topic's archive", async () => {
  const store = await startSeaweed();
  onTestFinished(() => store.stop());
  const archive = { url: 's3://history', endpoint: store.endpoint, every: '1s' };
  const { url } = await startSet({ topics: [{ name: 'audit', archive }], env: store.env });
  await write(clientOf({ url }), 'audit', 7, () => ({ value: 'a' }));
  const { page } = await newPage();
  await page.goto(pageAt(url, 'topic=audit&tab=settings'));
  await cells(page, 'Archive', 'Start', 'End').toEqual([['0', '7']]);
  await check(page, 'archive');
});
