import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { acmeAuthority } from '../support/acme.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import { logtopic } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';

test.each(['no CA', 'only an intermediate'])('brokers with a public name and %s replicate', async (given) => {
  const { intermediate, issue } = await acmeAuthority();
  const { 'tls.crt': cert, 'tls.key': key } = await issue(['orders.example.com']);
  const dir = tempDir();
  const args = Object.entries({ cert, key, ...(given !== 'no CA' && { ca: intermediate }) }).flatMap(([name, pem]) => {
    writeFileSync(join(dir, name), pem);
    return [`--tls-${name}`, join(dir, name)];
  });
  const set = await startBrokerSet({ brokers: 2, topics: [{ name: 'orders', replicas: 2, minInSync: 2 }], args });
  onTestFinished(async () => void (await set.stop()));

  const env = { LOGTOPIC_URL: set.url, LOGTOPIC_CA: intermediate, LOGTOPIC_TLS_SERVER_NAME: 'orders.example.com' };
  expect(await logtopic(['produce', 'orders'], { input: 'one\n', env })).toMatchObject({ code: 0 });
  if (given === 'no CA') return;
  // The name belongs to LOGTOPIC_URL, and to no other address.
  const other = await logtopic(['produce', 'orders', '--url', set.brokers[1]!.url], { input: 'two\n', env });
  expect(other).toMatchObject({ code: 1, stderr: expect.stringContaining("does not match certificate's altnames") });
});
