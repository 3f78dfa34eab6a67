import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { issueCa, issueCertificate } from '../../../../access/certificates.ts';
import { DAY } from '../../../../crds/units.ts';
import { clientOf, replaceFile, startGuarded, tokenFrom } from '../../../access/support.ts';
import { startTraefik } from '../../../e2e/support/traefik.ts';
import { logtopic } from '../../../support/cli.ts';
import { startConsole } from '../../../support/console.ts';
import { tempDir } from '../../../support/temp.ts';
import { cells, expectEachPartitionToWork, fill, follow, newPage, pageAt, press } from './support.ts';
import { shown, signIn, startSet, texts } from './support.ts';

/** Each partition has its only replica on another broker. */
const SPREAD = { brokers: 2, topics: [{ name: 'orders', partitions: 2, replicas: 1 }] };

async function guarded(topics: Parameters<typeof startGuarded>[0]) {
  const broker = await startGuarded(topics);
  onTestFinished(broker.stop);
  return broker;
}

async function retireKey(dataDir: string) {
  await logtopic(['token', 'rotate', 'next', '--data', dataDir]);
  const [first] = (await logtopic(['token', 'keys', '--data', dataDir])).stdout.split('\n');
  await logtopic(['token', 'retire', first!, '--data', dataDir]);
}

test('it asks for a token, keeps to its rights, and says why it is refused', async () => {
  const broker = await guarded({ orders: {}, payroll: {} });
  const writer = await broker.token({ name: 'till', can: ['produce'], topics: ['orders'] });
  const reader = await broker.token({ name: 'ada', can: ['consume'], topics: ['orders'] });
  await clientOf({ url: broker.url, token: writer }).send('orders', 'paid');
  const { page, addresses } = await newPage();
  await page.goto(broker.url.replace('ws', 'http'));

  await shown(page, 'h1').toBe('This broker needs a token');
  await signIn(page, await broker.token({ expiresAt: Date.now() - 3_600_000 }));
  await shown(page, '[role=alert]').toContain('The token expired');
  await signIn(page, 'not a token');
  await shown(page, '[role=alert]').toContain('A token is one word');

  await signIn(page, writer);
  await cells(page, 'Topics', 'Topic', 'Health', 'Size', 'Lag').toEqual([['orders', 'Healthy', '72 B', 'unknown']]);
  expect(await page.getByRole('link', { name: 'New topic' }).count()).toBe(0);
  await follow(page, 'orders');
  await shown(page, 'main .note').toContain('needs the consume right');
  expect(await page.getByRole('button', { name: 'New record' }).isEnabled()).toBe(true);
  await press(page, 'Sign out');
  await page.reload();
  await shown(page, 'h1').toBe('This broker needs a token');

  await page.goto(pageAt(broker.url, `topic=orders&token=${reader}`));
  await texts(page, '#records .value').toEqual(['paid']);
  await shown(page, '#identity').toBe('token:ada');
  expect(await page.getByRole('button', { name: 'New record' }).isEnabled()).toBe(false);
  expect([page.url(), ...addresses].filter((url) => url.includes(reader) || url.includes(writer))).toEqual([]);
  await page.goto(pageAt(broker.url, 'topic=payroll'));
  await shown(page, 'main .note').toContain('you have no right on it');

  await retireKey(broker.dataDir);
  await shown(page, 'h1').toBe('This broker needs a token');
  await shown(page, '[role=alert]').toMatch(/key/);
});

test('changes are offered only on the topics that the token may manage', async () => {
  const broker = await guarded(undefined);
  const owner = clientOf({ url: broker.url, token: await broker.token({ can: ['manage'] }) });
  await owner.admin.createTopic('team-a');
  const { page } = await newPage();
  await page.goto(pageAt(broker.url, `topic=team-a&tab=settings&token=${await broker.token({ can: ['consume'] })}`));
  await shown(page, 'main .note').toBe('Changing it needs the manage right.');
  const token = await broker.token({ can: ['manage'], topics: ['team-*'] });
  await page.goto(pageAt(broker.url, `topic=team-a&tab=settings&token=${token}`));
  await texts(page, 'main h2').toEqual(['Alter', 'Trim', 'Delete']);
});

test('logtopic console signs the page in, through its relay to every broker', async () => {
  const set = await startSet({ ...SPREAD, args: ['--tokens'] });
  const temporary = tempDir();
  const env = { LOGTOPIC_TOKEN: await tokenFrom(set.dataDir), BROWSER: 'true', TMPDIR: temporary };
  const { link, url, stop } = await startConsole(['orders', '--url', set.url], env);
  const opener = () => readdirSync(temporary, { recursive: true, encoding: 'utf8' }).find((name) => /html$/.test(name));
  await expect.poll(opener).toBeDefined();
  const { page } = await newPage();
  await page.goto(pathToFileURL(join(temporary, opener()!)).href, { waitUntil: 'commit' });
  await page.waitForURL(`${url}/console/#topic=orders`);
  await expectEachPartitionToWork(page, 2);

  await press(page, 'Sign out');
  await shown(page, 'h1').toBe('This page needs its link');
  await signIn(page, link);
  await shown(page, '#tail-state').toBe('Live');
  await stop();
  await shown(page, 'main > [role=alert]').toContain('This page is stale');
});

test('when the token of logtopic console expires, the page takes a new one and keeps the draft', async () => {
  const broker = await guarded({ orders: {} });
  const { page } = await newPage();
  const env = { LOGTOPIC_TOKEN: await broker.token({ expiresAt: Date.now() + 20_000 }) };
  await page.goto((await startConsole(['orders', '--url', broker.url, '--no-open'], env)).link);
  await press(page, 'New record');
  await fill(page, { Value: 'a long letter' });

  await shown(page, 'h1').toBe('The token of logtopic console was refused');
  await shown(page, '[role=alert]').toContain('expired');
  await signIn(page, 'forged');
  await shown(page, '[role=alert]').toMatch(/^The token (?!expired)/);
  await signIn(page, await broker.token({ name: 'ada' }));
  await shown(page, '#identity').toBe('token:ada');
  await press(page, 'Send');
  await texts(page, '#records .value').toEqual(['a long letter']);
});

test('under logtopic console, the page goes on by itself once a refused token file is replaced', async () => {
  const broker = await guarded({ orders: {} });
  const file = join(tempDir(), 'token');
  writeFileSync(file, await broker.token());
  const { page } = await newPage();
  await page.goto((await startConsole(['orders', '--url', broker.url, '--no-open', '--token-file', file])).link);
  await press(page, 'New record');
  await fill(page, { Value: 'kept' });
  await retireKey(broker.dataDir);
  await shown(page, 'h1').toBe('The token of logtopic console was refused');
  replaceFile(file, await broker.token());
  await press(page, 'Send');
  await texts(page, '#records .value').toEqual(['kept']);
});

test('it works behind a reverse proxy, under a path', async () => {
  const set = await startSet(SPREAD);
  const { url } = await startTraefik(set.url.replace('ws', 'http'), '/tools/logs');
  const { page, addresses } = await newPage();
  await page.goto(`${url}/`);
  await follow(page, 'orders');
  await expectEachPartitionToWork(page, 2);
  expect(addresses.filter((address) => !address.replace(/^ws/, 'http').startsWith(`${url}/`))).toEqual([]);
});

test('it works over TLS, straight from a broker and through logtopic console', async () => {
  const authority = await issueCa(Date.now());
  const pems = { ...(await issueCertificate(authority, ['127.0.0.1'], DAY, Date.now())), ca: authority.cert };
  const directory = tempDir();
  const args = (['cert', 'key', 'ca'] as const).flatMap((name) => {
    writeFileSync(join(directory, name), pems[name]);
    return [`--tls-${name}`, join(directory, name)];
  });
  const set = await startSet({ ...SPREAD, args });
  const { page, addresses } = await newPage({ ignoreHTTPSErrors: true });
  await page.goto(pageAt(set.url, 'topic=orders'));
  await expectEachPartitionToWork(page, 2);
  expect(addresses.filter((address) => !/^(https|wss):/.test(address))).toEqual([]);

  const { link } = await startConsole(['orders', '--url', set.url, '--no-open', '--ca-file', join(directory, 'ca')]);
  await page.goto(link);
  await texts(page, '#records .value').toEqual(['in 1', 'in 0']);
});
