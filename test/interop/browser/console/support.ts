import type { BrowserContextOptions, Page } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';
import { startBroker } from '../../../../broker/main.ts';
import type { Client, ProducerRecord } from '../../../../client/index.ts';
import { range } from '../../../../util/collections.ts';
import { clientOf } from '../../../access/support.ts';
import { startBrokerSet } from '../../../support/broker-set.ts';
import type { BrokerSetOptions } from '../../../support/broker-set.ts';
import { launchChromium } from '../../../support/chromium.ts';

/** A page that must throw nothing and break no policy, and notes every address that it asks for. */
export async function newPage(options: BrowserContextOptions = {}, args: string[] = []) {
  const page = await (await launchChromium(args)).newPage({ timezoneId: 'Europe/Berlin', ...options });
  page.setDefaultTimeout(60_000);
  const [addresses, errors]: [string[], string[]] = [[], []];
  page.on('request', (request) => addresses.push(request.url().split('#')[0]!));
  page.on('websocket', (socket) => addresses.push(socket.url()));
  page.on('pageerror', (error) => errors.push(String(error)));
  page.on(
    'console',
    (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && errors.push(message.text()),
  );
  onTestFinished(() => void expect(errors).toEqual([]));
  return { page, addresses };
}

export const pageAt = (url: string, fragment = '') => `${url.replace('ws', 'http')}/console/#${fragment}`;

export async function open(url: string, fragment = '', options?: BrowserContextOptions) {
  const { page } = await newPage(options);
  await page.goto(pageAt(url, fragment));
  return page;
}

/** One broker in this process, on which programs may create topics. */
export async function startOne(partitions: Record<string, number> = {}) {
  const broker = await startBroker();
  onTestFinished(broker.stop);
  const client = clientOf({ url: broker.url });
  for (const [topic, count] of Object.entries(partitions)) await client.admin.createTopic(topic, { partitions: count });
  return { url: broker.url, client };
}

export async function startSet(options: BrokerSetOptions) {
  const set = await startBrokerSet(options);
  const frozen = new Set<number>();
  const thaw = () => {
    for (const pid of frozen) process.kill(pid, 'SIGCONT');
    frozen.clear();
  };
  const freeze = (pid: number) => frozen.add(pid) && process.kill(pid, 'SIGSTOP');
  onTestFinished(async () => {
    thaw();
    await set.stop();
  });
  /** It stays dead until `thaw`, since `serve` is frozen meanwhile. */
  const kill = (broker: number) => freeze(set.pid) && process.kill(set.brokers[broker]!.pid, 'SIGKILL');
  return { ...set, freeze, thaw, kill };
}

export async function write(client: Client, topic: string, count: number, recordAt: (index: number) => ProducerRecord) {
  const producer = client.producer({ topic });
  await producer.write(range(count).map(recordAt));
  await producer.close();
}

/** `v3`, `v4` and so on, without the last. */
export const values = (from: number, to: number) => range(to - from).map((index) => `v${from + index}`);

export const texts = (page: Page, selector: string) => expect.poll(() => page.locator(selector).allTextContents());

export const shown = (page: Page, selector: string) =>
  expect.poll(async () => (await page.locator(`${selector}:visible`).allTextContents()).join('\n'));

/** The cells of a table's rows, under these headings. */
export const cells = (page: Page, table: string, ...headings: string[]) =>
  expect.poll(() =>
    page.locator(`table[aria-label="${table}"] tr`).evaluateAll((rows, wanted) => {
      const [head = [], ...body] = rows.map((row) => [...row.children].map((cell) => cell.textContent));
      return body.map((row) => wanted.map((heading) => row[head.indexOf(heading)]));
    }, headings),
  );

export const figure = (page: Page, name: string) => shown(page, `.figures dt:text-is("${name}") + dd`);
export const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).click();
export const follow = (page: Page, name: string) => page.getByRole('link', { name, exact: true }).last().click();

export async function fill(page: Page, fields: Record<string, string>) {
  for (const [name, text] of Object.entries(fields)) await page.getByRole('textbox', { name, exact: true }).fill(text);
}

export async function seek(page: Page, position: string) {
  await fill(page, { 'Offset or time': position });
  await press(page, 'Seek');
}

export async function signIn(page: Page, token: string) {
  await page.locator('input[type=password]').fill(token);
  await press(page, 'Sign in');
}

/** On a topic's records: sends one to each partition, and sees it in the tail. */
export async function expectEachPartitionToWork(page: Page, count: number) {
  await figure(page, 'Health').toBe('Healthy');
  await press(page, 'New record');
  for (const partition of range(count).map(String)) {
    await page.getByLabel('To partition').selectOption(partition);
    await fill(page, { Value: `in ${partition}` });
    await press(page, 'Send');
    await texts(page, '#records .value').toContain(`in ${partition}`);
  }
}
