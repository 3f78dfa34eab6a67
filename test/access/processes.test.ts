import { once } from 'node:events';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { connect as connectTls } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { issueCa, issueCertificate } from '../../access/certificates.ts';
import { parsePair } from '../../access/renewal.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import { logtopic } from '../support/cli.ts';
import { scrape } from '../support/routes.ts';
import { tempDir } from '../support/temp.ts';
import { channelOf, clientOf, pageOf, replaceFile, tokenFrom } from './support.ts';

const topic = 'orders';

async function servedSerial(url: string, ca: string) {
  const socket = connectTls({ host: '127.0.0.1', port: Number(new URL(url).port), ca });
  await once(socket, 'secureConnect');
  const { serialNumber } = socket.getPeerCertificate();
  socket.destroy();
  return serialNumber;
}

test('replicas, pipes and JSON routes work under tokens and TLS, through a new certificate and new keys', async () => {
  const dir = tempDir();
  const authority = await issueCa(Date.now());
  const ca = authority.cert;
  const renew = async () => {
    const pair = await issueCertificate(authority, ['127.0.0.1'], 86_400_000, Date.now());
    replaceFile(join(dir, 'key'), pair.key);
    replaceFile(join(dir, 'cert'), pair.cert);
    return parsePair(pair)!.serialNumber;
  };
  await renew();
  replaceFile(join(dir, 'ca'), ca);
  const set = await startBrokerSet({
    brokers: 2,
    topics: [{ name: topic, partitions: 2, replicas: 2, brokers: { failoverTimeout: '1m' } }],
    args: ['--tokens', ...['cert', 'key', 'ca'].flatMap((file) => [`--tls-${file}`, join(dir, file)])],
    env: { LOGTOPIC_LOG_LEVEL: 'debug' },
  });
  onTestFinished(async () => void (await set.stop()));
  const { url, dataDir } = set;
  const data = ['--data', dataDir];
  expect([url.slice(0, 4), statSync(join(dataDir, '.keys.json')).mode & 0o777]).toEqual(['wss:', 0o600]);

  const token = (
    await logtopic(['token', 'create', '--can', 'produce,consume', '--topic', topic, ...data])
  ).stdout.trim();
  const env = { LOGTOPIC_URL: url, LOGTOPIC_TOKEN: token, LOGTOPIC_CA: ca };
  expect(await logtopic(['produce', topic], { input: 'one\n', env })).toMatchObject({ code: 0 });
  await expect(channelOf(url, token)).rejects.toThrow('LOGTOPIC_CA');
  await expect(channelOf(url.replace('wss', 'ws'), undefined)).rejects.toThrow('Connect with wss://');

  const piped = await channelOf(url, token, '?broker=1', ca);
  expect((await piped.call('metadata', {})).reply.broker).toBe(1);
  await expect(piped.call('heartbeat', { from: 0 })).rejects.toThrow('Only the brokers');
  await expect(channelOf(url, undefined, '?broker=1', ca)).rejects.toThrow('needs a token');

  // One of the two partitions is led by the other broker, which must see the caller and not a replica.
  const reader = await tokenFrom(dataDir, { can: ['consume'] });
  for (const partition of [0, 1]) {
    for (const [who, answer] of [
      [token, { offsets: [{ partition }] }],
      [reader, { error: { code: 'FORBIDDEN' } }],
    ] as const) {
      const page = await pageOf(`${url}/v1/topics/${topic}/produce?partition=${partition}`, who, { ca });
      page.socket.send('{"value": "from a page"}');
      await expect.poll(() => page.messages).toMatchObject([answer]);
    }
  }

  const client = clientOf({ url, token: () => tokenFrom(dataDir), tls: { ca } });
  const producer = client.producer({ topic });
  let sent = 3;
  const sendAnd = async <T>(look: () => T) => {
    await producer.send({ value: 'more', partition: sent++ % 2 });
    return look();
  };
  const serial = await renew();
  for (const broker of set.brokers) await expect.poll(() => sendAnd(() => servedSerial(broker.url, ca))).toBe(serial);
  await piped.call('ping', {});
  replaceFile(join(dir, 'cert'), 'half written');
  await expect.poll(set.output).toContain('Cannot use the TLS certificate');
  expect(await servedSerial(url, ca)).toBe(serial);

  expect((await logtopic(['token', 'retire', 'initial', ...data])).stderr).toContain('the only key');
  expect((await logtopic(['token', 'rotate', 'second', ...data])).code).toBe(0);
  expect((await logtopic(['token', 'retire', 'initial', ...data])).code).toBe(0);
  await expect.poll(() => sendAnd(() => piped.closed)).toBe(true);
  expect(await logtopic(['consume', topic, '--until-end'], { env })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('was retired'),
  });
  await sendAnd(() => {});

  let received = 0;
  for await (const { records } of client.consume({ topic, untilEnd: true })) received += records.length;
  expect(received).toBe(sent);
  const paths = Object.entries(await scrape(set.brokers[0]!.metricsUrl)).filter(
    ([name, bytes]) => name.includes('path=') && bytes > 0,
  );
  expect(paths.map(([name]) => /path="(\w+)"/.exec(name)![1])).toEqual(paths.map(() => 'copy'));
  expect(set.output()).not.toContain(token.split('.')[2]);
});

test('serve does not listen beyond loopback without tokens unless told to', async () => {
  const { code, stderr } = await logtopic(['serve', '--host', '0.0.0.0', '--port', '0', '--data', tempDir()]);
  expect([code, stderr]).toEqual([1, expect.stringContaining('Add --tokens, or --allow-anyone')]);
});
