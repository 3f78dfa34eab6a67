import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { brokerWith, clientOf, textsOf } from '../../client/support.ts';
import { tempDir } from '../../support/temp.ts';

test('the client works through a proxy that ends TLS, and only if it trusts the certificate', async () => {
  const directory = tempDir();
  const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', `${request} -keyout key -out cert`.split(' '), { cwd: directory, stdio: 'ignore' });
  const [key, cert] = ['key', 'cert'].map((name) => readFileSync(join(directory, name)));
  const broker = await brokerWith();
  const proxy = createServer({ key, cert }, (near) => {
    const far = connect(Number(new URL(broker.url).port), '127.0.0.1');
    for (const socket of [near, far]) socket.on('error', () => [near, far].forEach((each) => each.destroy()));
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  const url = `https://127.0.0.1:${(proxy.address() as AddressInfo).port}`;

  await expect(clientOf(url, { connectRetryMs: 0 }).topics()).rejects.toThrow(/self.signed certificate/);
  const client = clientOf(url, { tls: { ca: cert } });
  const values = Array.from({ length: 40 }, (_, i) => `${i} `.repeat(100 * i * i));
  const producer = client.producer({ topic: 'secret' });
  await producer.write(values);
  await producer.close();
  expect(await textsOf(client.consume({ topic: 'secret', untilEnd: true }))).toEqual(values);
});
