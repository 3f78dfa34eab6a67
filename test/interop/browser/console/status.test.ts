import { expect, onTestFinished, test } from 'vitest';
import { range } from '../../../../util/collections.ts';
import { clientOf } from '../../../access/support.ts';
import { startKafkaSet } from '../../../support/kafka-set.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';
import { startSeaweed } from '../../../support/seaweedfs.ts';
import { cells, figure, follow, newPage, open, pageAt, shown, startOne, startSet, texts, write } from './support.ts';

test('a lag that lacks the partitions of a dead broker is unknown, and is whole again once that is back', async () => {
  const set = await startSet({
    brokers: 3,
    topics: [{ name: 'audit' }, { name: 'orders', partitions: 5, replicas: 1 }],
  });
  const client = clientOf({ url: set.url });
  await write(client, 'orders', 5_000, (index) => ({ value: 'a', partition: index % 5 }));
  await client.groups.reset('billing', [{ topic: 'orders', to: 'earliest' }]);
  const lost = (await client.describe('orders')).partitions.filter(({ leader }) => leader === 1).length;
  const page = await open(set.url, 'view=groups');
  await cells(page, 'Groups', 'Group', 'Lag').toEqual([['billing', '5,000']]);

  set.kill(1);
  const lag = `unknown (at least ${5 - lost},000)`;
  await cells(page, 'Groups', 'Lag').toEqual([[lag]]);
  await follow(page, 'billing');
  await figure(page, 'Lag').toBe(lag);
  await follow(page, 'Topics');
  await cells(page, 'Topics', 'Topic', 'Health', 'Lag').toEqual([
    ['orders', 'Unavailable', lag],
    ['audit', 'Degraded', 'no group'],
  ]);
  await follow(page, 'orders');
  await shown(page, '#tail-state').toBe('Incomplete');
  await shown(page, '.notes').toContain('Records may be missing, since there is no answer from partition');

  set.thaw();
  await figure(page, 'Worst lag').toBe('5,000');
  await shown(page, '#tail-state').toBe('Live');
});

test('killed brokers are shown as down, and with none left the page is stale', async () => {
  const set = await startSet({ brokers: 3, topics: [{ name: 'orders', partitions: 3 }] });
  await write(clientOf({ url: set.url }), 'orders', 6, (index) => ({ value: 'a', partition: index % 3 }));
  const { page, addresses } = await newPage();
  await page.goto(pageAt(set.url, 'view=brokers'));
  await cells(page, 'Brokers', 'State', 'Leads', 'In sync', 'Disk').toEqual(
    range(3).map(() => ['Up', '1', '3', expect.stringMatching(/iB free of \d/)]),
  );

  set.kill(2);
  await cells(page, 'Brokers', 'State', 'In sync').toEqual([
    ['Up', '3'],
    ['Up', '3'],
    ['Down', '–'],
  ]);
  await shown(page, '[role=alert]').toBe('Broker 2 is down.');
  await page.goto(pageAt(set.url, 'topic=orders&tab=partitions'));
  await texts(page, '.chip.down').toEqual(range(3).map(() => 'broker 2: down'));
  await figure(page, 'Health').toBe('Degraded');
  await follow(page, 'Records');
  await shown(page, '#tail-state').toBe('Live');

  set.kill(1);
  set.kill(0);
  await shown(page, 'main > [role=alert]').toContain('This page is stale: no broker has answered since');
  await shown(page, '#tail-state').toBe('Stale');
  await texts(page, '.figures dd').toEqual(['Unknown', 'unknown', 'unknown', 'unknown']);
  await follow(page, 'Partitions');
  await texts(page, '.chip').toEqual(range(9).map(() => expect.stringMatching(/: down$/)));

  set.thaw();
  await figure(page, 'Health').toBe('Healthy');
  await cells(page, 'Partitions', 'End').toEqual([['2'], ['2'], ['2']]);
  expect(new Set(addresses.map((address) => new URL(address).host))).toEqual(new Set([new URL(set.url).host]));
});

test('a frozen broker is down too, and the others are still shown', async () => {
  const set = await startSet({ brokers: 2, topics: [{ name: 'orders', partitions: 2, replicas: 1 }] });
  const page = await open(set.url, 'topic=orders&tab=partitions');
  await figure(page, 'Health').toBe('Healthy');
  set.freeze(set.brokers[1]!.pid);
  await cells(page, 'Partitions', 'Health', 'Replicas').toEqual([
    ['UnavailableIt is on broker 1, which is down.', 'broker 1: down'],
    ['Healthy', 'broker 0: leader'],
  ]);
});

test('of many groups, the one that is furthest behind is first, under its whole name', async () => {
  const { url, client } = await startOne({ orders: 1 });
  await write(client, 'orders', 500, () => ({ value: 'a' }));
  const worst = `zz-${'long-name-'.repeat(12)}end`;
  await Promise.all(range(119).map((index) => client.groups.reset(`g${100 + index}`, [{ topic: 'orders', to: 499 }])));
  await client.groups.reset(worst, [{ topic: 'orders', to: 0 }]);
  const page = await open(url, 'topic=orders&tab=groups', { viewport: { width: 375, height: 700 } });
  await texts(page, 'tbody tr:first-child td').toEqual([worst, 'orders', '0', '500', expect.any(String), '7 d']);
  const [name, table] = await Promise.all([page.getByText(worst).boundingBox(), page.locator('.scroll').boundingBox()]);
  expect(name!.x + name!.width).toBeLessThan(table!.x + table!.width);

  await follow(page, 'Next');
  await shown(page, '.pager span').toBe('101 to 120 of 120');
  await page.goto(pageAt(url, 'view=groups'));
  await page.getByRole('searchbox').fill('G218');
  await cells(page, 'Groups', 'Group', 'Lag').toEqual([['g218', '1']]);
});

test('the overview has each rate, size and lag, the worst first, and a filter that is in the address', async () => {
  const { url, client } = await startOne({ audit: 1, orders: 2, payments: 1 });
  await write(client, 'payments', 40, () => ({ value: 'x'.repeat(1_000) }));
  await client.groups.reset('ledger', [{ topic: 'payments', to: 10 }]);
  const page = await open(url);
  await cells(page, 'Topics', 'Topic', 'Health', 'Partitions', 'Rate', 'Size', 'Lag').toEqual([
    ['payments', 'Healthy', '1', '0/s', expect.stringMatching(/^39\.\d KiB$/), '30'],
    ['audit', 'Healthy', '1', '0/s', '0 B', 'no group'],
    ['orders', 'Healthy', '2', '0/s', '0 B', 'no group'],
  ]);
  const peak = () => page.locator('.chart').getAttribute('aria-label');
  expect(await peak()).toBe('A chart whose peak is 0');
  await write(client, 'orders', 100, () => ({ value: 'a' }));
  await expect.poll(peak).toMatch(/is [1-9]/);

  await page.getByRole('searchbox').pressSequentially('ord');
  await page.reload();
  await cells(page, 'Topics', 'Topic').toEqual([['orders']]);
  await page.getByRole('searchbox').focus();
  for (const key of ['Tab', 'Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
  await shown(page, 'h1').toBe('orders');
  await page.goBack();
  await cells(page, 'Topics', 'Topic').toEqual([['orders']]);
});

test('it shows the true wait of a backfilled record, and an offset that is past the end', async () => {
  const set = await startKafkaSet({ topics: [{ name: 'orders' }] });
  onTestFinished(async () => void (await set.stop()));
  const client = clientOf({ url: set.url });
  await client.send('orders', { value: 'a', timestamp: 1 });
  await client.groups.reset('billing', [{ topic: 'orders', to: 'earliest' }]);
  const wire = await KafkaWire.open(set.kafkaPorts[0]!);
  const topics = [{ name: 'orders', partitions: [{ partition: 0, offset: 10 }] }];
  await wire.call('offsetCommit', 9, { group: 'ahead', generation: -1, topics }).finally(() => wire.close());
  await cells(await open(set.url, 'view=groups'), 'Groups', 'Group', 'Lag', 'Behind', 'Headroom').toEqual([
    ['ahead', 'past the end', '–', '–'],
    ['billing', '1', expect.stringMatching(/^\d+ s$/), '7 d'],
  ]);
});

test("a topic's settings show its archive, and one that fails makes the topic degraded", async () => {
  const store = await startSeaweed();
  onTestFinished(() => store.stop());
  const archived = (name: string, url: string) => ({ name, archive: { url, endpoint: store.endpoint, every: '1s' } });
  const { url } = await startSet({
    topics: [archived('audit', 's3://history'), archived('orders', 's3://missing')],
    env: store.env,
  });
  await write(clientOf({ url }), 'audit', 7, () => ({ value: 'a' }));
  const page = await open(url);
  await cells(page, 'Topics', 'Topic', 'Health').toEqual([
    ['orders', 'Degraded'],
    ['audit', 'Healthy'],
  ]);
  await follow(page, 'audit');
  await follow(page, 'Settings');
  await cells(page, 'Archive', 'Start', 'End').toEqual([['0', '7']]);
});
