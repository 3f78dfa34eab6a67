import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Page } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import { clientOf, startGuarded } from '../../access/support.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { launchChromium } from '../../support/chromium.ts';
import { logtopic } from '../../support/cli.ts';
import { startConsole } from '../../support/console.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { tempDir } from '../../support/temp.ts';

/** A page that must throw nothing, and notes every address that it asks for. */
async function newPage() {
  const page = await (await launchChromium()).newPage({ timezoneId: 'Europe/Berlin' });
  const [addresses, errors]: [string[], Error[]] = [[], []];
  page.on('request', (request) => addresses.push(request.url().split('#')[0]!));
  page.on('websocket', (socket) => addresses.push(socket.url()));
  page.on('pageerror', (error) => errors.push(error));
  onTestFinished(() => void expect(errors).toEqual([]));
  return { page, addresses };
}

const texts = (page: Page, selector: string) => expect.poll(() => page.locator(selector).allTextContents());
const shown = (page: Page, selector: string) =>
  expect.poll(async () => (await page.locator(`${selector}:visible`).allTextContents()).join('\n'));
const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).click();
const pageAt = (url: string) => url.replace('ws', 'http');

async function seek(page: Page, position: string) {
  await page.getByLabel('Offset or time').fill(position);
  await press(page, 'Seek');
}

async function signIn(page: Page, token: string) {
  await page.getByLabel('Token').fill(token);
  await press(page, 'Sign in');
}

test('it shows the true wait of a backfilled record, and an offset that is past the end', async () => {
  const set = await startKafkaSet({ topics: [{ name: 'orders' }] });
  onTestFinished(async () => void (await set.stop()));
  const client = clientOf({ url: set.url });
  await client.producer({ topic: 'orders' }).send({ value: 'a', timestamp: 1 });
  await client.groups.reset('billing', [{ topic: 'orders', to: 'earliest' }]);
  const wire = await KafkaWire.open(set.kafkaPorts[0]!);
  const topics = [{ name: 'orders', partitions: [{ partition: 0, offset: 10 }] }];
  await wire.call('offsetCommit', 9, { group: 'ahead', generation: -1, topics }).finally(() => wire.close());
  const { page } = await newPage();
  await page.goto(pageAt(set.url));
  await texts(page, '#groups .bad').toEqual(['past the end']);
  await texts(page, '#groups tr:last-child td').toEqual(['billing', '0', '1', expect.stringMatching(/^\d+ s$/), '7 d']);
});

test('it shows replicas, throughput and lag, and follows the loss of a broker', async () => {
  const set = await startBrokerSet({ brokers: 3, topics: [{ name: 'orders', partitions: 2 }] });
  onTestFinished(async () => void (await set.stop()));
  const client = clientOf({ url: set.url });
  const producer = client.producer({ topic: 'orders' });
  const send = (partition: number, count: number) =>
    Promise.all(Array.from({ length: count }, () => producer.send({ value: 'a', partition })));
  await Promise.all([send(0, 30), send(1, 12)]);
  await client.groups.reset('billing', [{ topic: 'orders', to: 10 }]);
  const { page } = await newPage();
  await page.goto(pageAt(set.url));

  await shown(page, '#figures').toMatch(/Healthy.*Offsets kept42Replicas in sync6 of 6/);
  const leaders = (await client.describe('orders')).partitions.map(({ leader }) => String(leader));
  await texts(page, '#partitions .leader').toEqual(leaders);
  await texts(page, '#partitions td:nth-child(5)').toEqual(['30', '12']);
  await texts(page, '#groups td:nth-child(-n+3)').toEqual(['billing', '0', '22']);
  await press(page, 'billing');
  await texts(page, '#groups .part td:nth-child(3)').toEqual(['20', '2']);

  // An idle topic's axis ends at 1.
  await expect.poll(() => page.locator('#plot .line').count()).toBe(1);
  const axisTop = async () => (await page.locator('#plot text').allTextContents())[2];
  expect(await axisTop()).toBe('1');
  await send(0, 100);
  await expect.poll(async () => Number(await axisTop())).toBeGreaterThan(1);
  await shown(page, '#groups').toContain('122');

  process.kill(set.brokers[1]!.pid, 'SIGSTOP');
  onTestFinished(() => void process.kill(set.brokers[1]!.pid, 'SIGCONT'));
  await Promise.all([send(0, 1), send(1, 1)]);
  await texts(page, '#partitions .behind').toEqual(['1', '1']);
  await shown(page, '#figures').toMatch(/Degraded.*4 of 6/);
});

test('it tails, seeks by offset and time, and sends; markup stays text', async () => {
  const broker = await startGuarded({ orders: {} });
  onTestFinished(broker.stop);
  const token = await broker.token({ can: ['produce', 'consume', 'admin'] });
  const client = clientOf({ url: broker.url, token });
  const producer = client.producer({ topic: 'orders' });
  const noon = Date.parse('2025-06-30T12:00:00Z');
  await Promise.all(
    Array.from({ length: 150 }, (_, index) => producer.send({ value: `v${index}`, timestamp: noon + index * 60_000 })),
  );
  const values = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => `v${from + index}`);
  const { page } = await newPage();
  await page.goto(`${pageAt(broker.url)}/console/#token=${token}`);

  await texts(page, '#records .value').toEqual(values(50, 150).reverse());
  await seek(page, '20');
  await texts(page, '#records .value').toEqual(values(20, 120));
  await press(page, 'Next page');
  await texts(page, '#records .value').toEqual(values(120, 150));
  await seek(page, '2025-06-30 16:25');
  await texts(page, '#records .value').toEqual(values(145, 150));
  await shown(page, '#records').toContain('2025-06-30 16:25:00.000');
  await seek(page, 'soon');
  await shown(page, '#records-note').toContain('"soon" is not a position');

  await press(page, 'Tail');
  await shown(page, '#records-state').toContain('Live');
  const markup = (name: string) => `"><img src=x onerror="document.title='${name}'"><b>${name}</b>&amp;`;
  const headers = [{ key: markup('name'), value: markup('header') }];
  await producer.send({ key: markup('key'), value: markup('value'), headers });
  await client.groups.reset(markup('group'), [{ topic: 'orders', to: 'earliest' }]);
  await texts(page, '#records details:first-child :is(.key, .value)').toEqual([markup('key'), markup('value')]);
  await page.locator('#records summary').first().click();
  await texts(page, '#records pre').toEqual([
    markup('key'),
    markup('value'),
    `${markup('name')}: ${markup('header')}`,
    expect.stringMatching(/^\d+$/),
  ]);
  await texts(page, '#groups button').toEqual([markup('group')]);
  expect(await page.locator('main :is(img, b)').count()).toBe(0);
  await shown(page, '#records-state').toBe('Paused');

  await press(page, 'New record');
  await page.locator('#send-key').fill('k');
  await page.locator('#send-value').fill('<i>grüß</i>');
  await page.locator('#send-headers').fill('no colon');
  await press(page, 'Send');
  await shown(page, '#sent').toContain('as name: value');
  await page.locator('#send-headers').fill('trace: a:1');
  await press(page, 'Send');
  await shown(page, '#sent').toBe('Stored in partition 0 at offset 151.');
  const reading = ['consume', 'orders', '--url', broker.url, '--from', '151', '--until-end', '--format', 'jsonl'];
  const { stdout } = await logtopic(reading, { env: { LOGTOPIC_TOKEN: token } });
  expect(JSON.parse(stdout)).toMatchObject({ key: 'k', value: '<i>grüß</i>', headers: { trace: 'a:1' } });
});

test('it asks for a token, keeps to its rights, and says why it is refused', async () => {
  const broker = await startGuarded({ orders: {}, payroll: {} });
  onTestFinished(broker.stop);
  const writer = await broker.token({ name: 'till', can: ['produce'], topics: ['orders'] });
  const reader = await broker.token({ name: 'ada', can: ['consume'], topics: ['orders'] });
  await clientOf({ url: broker.url, token: writer }).producer({ topic: 'orders' }).send('paid');
  const { page, addresses } = await newPage();
  await page.goto(pageAt(broker.url));

  await shown(page, 'h2').toBe('This broker needs a token');
  await signIn(page, await broker.token({ expiresAt: Date.now() - 3_600_000 }));
  await shown(page, '#refusal').toContain('The token expired');
  await signIn(page, 'not a token');
  await shown(page, '#refusal').toContain('A token is one word');

  await signIn(page, writer);
  await shown(page, '#records-note').toContain('needs the consume right');
  await shown(page, '#groups-note').toContain('may not consume from topic "orders"');
  await shown(page, '#figures').toContain('Offsets kept1');
  expect(await page.getByRole('button', { name: 'New record' }).isEnabled()).toBe(true);
  await press(page, 'Sign out');
  await page.reload();
  await shown(page, 'h2').toBe('This broker needs a token');

  await page.goto(`${pageAt(broker.url)}/console/#token=${reader}`);
  await texts(page, '#records .value').toEqual(['paid']);
  await shown(page, '#identity').toBe('token:ada');
  await texts(page, '#topic option').toEqual(['orders']);
  expect(await page.getByRole('button', { name: 'New record' }).isEnabled()).toBe(false);
  expect([page.url(), ...addresses].filter((url) => url.includes(reader) || url.includes(writer))).toEqual([]);
  await page.goto(`${pageAt(broker.url)}/console/#topic=payroll`);
  await shown(page, '#problem').toMatch(/token:ada.*payroll/);
  await texts(page, '#records .value').toEqual([]);

  await logtopic(['token', 'rotate', 'next', '--data', broker.dataDir]);
  const [first] = (await logtopic(['token', 'keys', '--data', broker.dataDir])).stdout.split('\n');
  await logtopic(['token', 'retire', first!, '--data', broker.dataDir]);
  await shown(page, '#refusal').toMatch(/key/);
});

test('logtopic console signs the page in, through its relay to every broker', async () => {
  const set = await startBrokerSet({ brokers: 2, topics: [{ name: 'orders', partitions: 2 }], args: ['--tokens'] });
  onTestFinished(async () => void (await set.stop()));
  const token = (await logtopic(['token', 'create', '--can', 'produce,consume', '--data', set.dataDir])).stdout.trim();
  const producer = clientOf({ url: set.url, token }).producer({ topic: 'orders' });
  for (const partition of [0, 1]) await producer.send({ value: `in ${partition}`, partition, timestamp: partition });
  const temporary = tempDir();
  const env = { LOGTOPIC_TOKEN: token, BROWSER: 'true', TMPDIR: temporary };
  const { url, stop } = await startConsole(['orders', '--url', set.url], env);
  const opener = () => readdirSync(temporary, { recursive: true, encoding: 'utf8' }).find((name) => /html$/.test(name));
  await expect.poll(opener).toBeDefined();
  const { page } = await newPage();
  await page.goto(pathToFileURL(join(temporary, opener()!)).href, { waitUntil: 'commit' });

  await page.waitForURL(`${url}/console/#topic=orders`);
  await texts(page, '#records .value').toEqual(['in 1', 'in 0']);
  await stop();
  await shown(page, '#problem').toContain('The broker does not answer');
});
