import { expect, test } from 'vitest';
import { cells, figure, fill, follow, open, press, shown, startOne, startSet, write } from './support.ts';

test('a topic is created, altered, trimmed and deleted, and each loss is asked about first', async () => {
  const { url, client } = await startOne();
  const page = await open(url);
  await follow(page, 'New topic');
  await fill(page, { Name: 'orders', partitions: '2', 'retention.time': 'soon' });
  await press(page, 'Create');
  await shown(page, '#outcomes p').toMatch(/^Creating the topic failed.*retention\.time/);
  await fill(page, { 'retention.time': '30d' });
  await press(page, 'Create');
  await follow(page, 'Settings');
  await cells(page, 'Settings', 'Setting', 'In force').toContainEqual(['retention.time', '30d ']);

  const settings = async () => (await client.admin.listTopics())[0];
  await fill(page, { partitions: '3', 'retention.time': '' });
  await press(page, 'Preview changes');
  await cells(page, 'Edits', 'Setting', 'From', 'To').toEqual(
    expect.arrayContaining([
      ['partitions', '2', '3'],
      ['retention.time', '30d', '7d'],
    ]),
  );
  await shown(page, 'dialog').toContain('go at once, for good');
  await page.keyboard.press('Escape');
  expect(await settings()).toMatchObject({ partitions: 2, stated: ['retention.time'] });
  await press(page, 'Preview changes');
  await press(page, 'Alter');
  await expect.poll(settings).toMatchObject({ partitions: 3, stated: [] });

  await write(client, 'orders', 10, () => ({ value: 'a', partition: 0 }));
  await fill(page, { 'Delete records before': 'latest' });
  await press(page, 'Preview trim');
  await cells(page, 'Trims', 'Partition', 'Starts at', 'Will start at').toEqual([['0', '0', '10']]);
  await client.send('orders', { value: 'came after the question', partition: 0 });
  const extent = async () => (await client.describe('orders')).partitions[0];
  expect(await extent()).toMatchObject({ startOffset: 0 });
  await press(page, 'Trim');
  await shown(page, '#outcomes p').toBe('Trimmed 10 offsets from orders.');
  expect(await extent()).toMatchObject({ startOffset: 10, endOffset: 11 });

  await press(page, 'Delete topic');
  await fill(page, { 'Type its name': 'order' });
  await press(page, 'Delete');
  await shown(page, 'dialog [role=alert]').toBe('Type orders to go on.');
  expect(await client.topics()).toEqual(['orders']);
  await fill(page, { 'Type its name': 'orders' });
  await press(page, 'Delete');
  await shown(page, 'h1').toBe('Topics');
  expect(await client.topics()).toEqual([]);
});

test('a declared topic shows its settings, and offers no change', async () => {
  const set = await startSet({ topics: [{ name: 'orders', cleanup: 'compact' }] });
  const page = await open(set.url, 'topic=orders&tab=settings');
  await cells(page, 'Settings', 'Setting', 'In force').toEqual(
    expect.arrayContaining([
      ['cleanup', 'compact '],
      ['durability', 'fsync default'],
    ]),
  );
  await shown(page, 'main .note').toContain('changes only through its LogTopic');
  expect(await page.locator('main button').count()).toBe(0);
});

test('a group shows its members, and a reset shows its effect first', async () => {
  const { url, client } = await startOne({ orders: 2 });
  await write(client, 'orders', 40, (index) => ({ value: 'a', partition: index % 2 }));
  await client.groups.reset('billing', [{ topic: 'orders', to: 5 }]);
  const member = client.consumeGroup({ group: 'billing', topic: 'orders' });
  await member.ready();
  const page = await open(url, 'group=billing');
  await cells(page, 'Members', 'State', 'Partitions', 'Lag').toEqual([['Connected', '2', '30']]);

  await fill(page, { 'Reset to': 'latest' });
  await press(page, 'Preview');
  await shown(page, 'dialog [role=alert]').toBe('It has 1 member. Stop its consumers first.');
  expect(await page.locator('dialog button').allTextContents()).toEqual(['Cancel']);
  await press(page, 'Cancel');
  await member.leave();
  await press(page, 'Preview');
  await shown(page, 'dialog > p').toBe('It will skip 30 offsets, and read 0 offsets again.');
  await cells(page, 'Offsets', 'From', 'To').toEqual([
    ['5', '20'],
    ['5', '20'],
  ]);
  await client.send('orders', 'came after the question');
  await figure(page, 'Lag').toBe('31');
  await press(page, 'Reset');
  await figure(page, 'Lag').toBe('1');
  await cells(page, 'Partitions', 'Offset').toEqual([['20'], ['20']]);
});
