import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { clientOf, pageOf, startGuarded } from '../access/support.ts';
import { logtopic } from '../support/cli.ts';
import { startConsole } from '../support/console.ts';
import { tempDir } from '../support/temp.ts';

let broker: Awaited<ReturnType<typeof startGuarded>>;
beforeAll(async () => void (broker = await startGuarded({ orders: {} })));
afterAll(() => broker.stop());

/** A program that notes what it is asked to open. */
function browser() {
  const program = join(tempDir(), 'browser');
  writeFileSync(program, '#!/bin/sh\nprintf %s "$*" > "$0.new" && mv "$0.new" "$0.opened"\n', { mode: 0o755 });
  const opened = async () => {
    await expect.poll(() => existsSync(`${program}.opened`)).toBe(true);
    return readFileSync(`${program}.opened`, 'utf8');
  };
  return { env: { BROWSER: program }, opened };
}

test("with no credentials it opens the broker's own page, and ends", async () => {
  const { env, opened } = browser();
  const link = `${broker.url.replace('ws', 'http')}/console/#topic=orders`;
  const result = await logtopic(['console', 'orders', '--url', broker.url], { env });
  expect(result).toMatchObject({ code: 0, stdout: `${link}\n`, stderr: '' });
  expect(await opened()).toBe(link);
});

test("the link has the token's rights, and neither the output nor the browser is given the token", async () => {
  const token = await broker.token({ name: 'ada', can: ['consume'] });
  const { env, opened } = browser();
  const { link, url, key, output, stop } = await startConsole(['--url', broker.url], { ...env, LOGTOPIC_TOKEN: token });
  const client = clientOf({ url, token: key });
  expect(await client.whoami()).toMatchObject({ identity: 'token:ada' });
  await expect(client.producer({ topic: 'orders' }).send('a')).rejects.toMatchObject({ code: 'FORBIDDEN' });
  await expect(clientOf({ url: broker.url, token: key }).whoami()).rejects.toMatchObject({ code: 'UNAUTHENTICATED' });

  const file = fileURLToPath(await opened());
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(readFileSync(file, 'utf8')).toContain(link);
  expect(readFileSync(file, 'utf8') + output()).not.toContain(token);
  expect(await stop()).toBe(0);
  expect(existsSync(file)).toBe(false);
});

test('without the key, or from a foreign page, nothing is passed on', async () => {
  const { url, key } = await startConsole(['--url', broker.url, '--no-open'], { LOGTOPIC_TOKEN: await broker.token() });
  const wire = `${url.replace('http', 'ws')}/v1/wire`;
  for (const token of [undefined, 'guess', `guess.${await broker.token()}`]) {
    const { messages, closed } = await pageOf(wire, token);
    await closed;
    expect(messages).toMatchObject([
      { error: { code: 'UNAUTHENTICATED', message: expect.stringContaining('Open the whole link') } },
    ]);
  }
  await expect(pageOf(wire, key, { origin: 'https://example.com' })).rejects.toThrow('403');
  await expect(pageOf(wire.replace('wire', 'topics/orders/consume'), key)).rejects.toThrow('400');
});

test("a token after the key takes the command's place, for that connection alone", async () => {
  const env = { LOGTOPIC_TOKEN: await broker.token({ name: 'ada' }) };
  const { url, key, stop } = await startConsole(['--url', broker.url, '--no-open'], env);
  const whoami = (token: string) => clientOf({ url, token }).whoami();
  expect(await whoami(`${key}.${await broker.token({ name: 'bob' })}`)).toMatchObject({ identity: 'token:bob' });
  const { messages, closed } = await pageOf(`${url.replace('http', 'ws')}/v1/wire`, `${key}.forged`);
  await closed;
  expect(messages).toMatchObject([{ error: { code: 'UNAUTHENTICATED', details: { relay: 'token' } } }]);
  expect(await whoami(key)).toMatchObject({ identity: 'token:ada' });
  expect(await stop()).toBe(0);
});

test('an expired token and a missing browser are reported', async () => {
  const env = { LOGTOPIC_TOKEN: await broker.token({ expiresAt: Date.now() - 3_600_000 }) };
  const refused = await logtopic(['console', '--url', broker.url, '--no-open'], { env });
  expect(refused).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('The token expired') });
  const blind = await logtopic(['console', '--url', broker.url], { env: { BROWSER: join(tempDir(), 'none') } });
  expect(blind).toMatchObject({ code: 0, stderr: expect.stringContaining('Open the link yourself') });
});
