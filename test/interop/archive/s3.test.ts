/** What the archive assumes of S3, against a real server, and behind a proxy that fails as Amazon documents. */
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { CreateMultipartUploadCommand, ListMultipartUploadsCommand } from '@aws-sdk/client-s3';
import { afterAll, expect, test } from 'vitest';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import { s3Access } from '../../../broker/archive/bucket/access.ts';
import type { Bucket } from '../../../broker/archive/bucket/bucket.ts';
import { S3Bucket } from '../../../broker/archive/bucket/s3.ts';
import { range } from '../../../util/collections.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import { KEYS } from '../../support/seaweedfs.ts';
import { hangUp, newPrefix, proxyTo, s3Failure, withSeaweed } from './support.ts';

const MIB = 2 ** 20;
const directory = await mkdtemp(join(tmpdir(), 'logtopic-s3-'));
afterAll(() => rm(directory, { recursive: true }));
const ca = await issueCa(Date.now());
const store = withSeaweed(async () => {
  const tls = { cert: join(directory, 'cert'), key: join(directory, 'key') };
  const { cert, key } = await issueCertificate(ca, ['127.0.0.1'], 86_400_000, Date.now());
  writeFileSync(tls.cert, cert);
  writeFileSync(tls.key, key);
  return { tls };
});

const open = (settings = {}, keys = KEYS) =>
  new S3Bucket({ url: `s3://history/${newPrefix()}`, endpoint: store.endpoint, ...settings }, () =>
    Promise.resolve(keys),
  );

async function namesIn(bucket: Bucket, prefix = '') {
  const names: string[] = [];
  await bucket.list(prefix, ({ name }) => names.push(name));
  return names;
}

test('a listing goes on past its first thousand keys', async () => {
  const bucket = open();
  const names = range(1_010).map((n) => `${n}`.padStart(4, '0'));
  await forEachLimited(names, (name) => bucket.put(`many/${name}`, []), 16);
  expect(await namesIn(bucket, 'many/')).toEqual(names);
  expect(await bucket.folders('')).toEqual(['many']);
});

test.each([0, 8 * MIB, 8 * MIB + 1, 19 * MIB])(
  'an object of %i bytes goes in equal parts with no checksum that stores refuse',
  async (size) => {
    const proxy = await proxyTo(store);
    const [bucket, bytes] = [open({ endpoint: proxy.endpoint }), randomBytes(size)];
    const storedAt = await bucket.put('object', [bytes.subarray(0, 1_000), bytes.subarray(1_000)]);
    expect(Math.abs(storedAt - Date.now())).toBeLessThan(5_000);
    const sizes = proxy.requests
      .filter(({ method }) => method === 'PUT')
      .map(({ headers }) => Number(headers['content-length']));
    expect(sizes).toEqual(
      range(Math.max(1, Math.ceil(size / 8 / MIB))).map((n) => Math.min(8 * MIB, size - n * 8 * MIB)),
    );
    expect(Buffer.compare((await bucket.get('object'))!, bytes)).toBe(0);
    await bucket.remove('object');
    await bucket.remove('object');
    expect(await bucket.get('object')).toBeUndefined();
    const headers = proxy.requests.flatMap((request) => Object.keys(request.headers));
    expect(headers.filter((name) => /checksum|trailer|encoding|expect/.test(name))).toEqual([]);
  },
);

test('a range is cut short at the end, and is never mistaken for the whole object', async () => {
  const proxy = await proxyTo(store);
  const bucket = open({ endpoint: proxy.endpoint });
  await bucket.put('object', [Buffer.from('0123456789')]);
  const read = async (from: number, to: number) => Buffer.from((await bucket.get('object', [from, to]))!).toString();
  expect([await read(2, 5), await read(8, 20), await read(10, 20)]).toEqual(['234', '89', '']);
  proxy.answer = (_, response) => response.writeHead(200, { 'content-length': 10 }).end('0123456789');
  await expect(read(2, 5)).rejects.toMatchObject({ details: { reason: 'StoreRefuses' } });
});

test('a prefix may have any printable characters', async () => {
  const bucket = open({ url: `s3://history/${newPrefix()}/a b+c%20&<é>?#=(1)` });
  await bucket.put('x/object', [Buffer.from('one')]);
  expect([await namesIn(bucket), await bucket.folders(''), (await bucket.get('x/object'))?.length]).toEqual([
    ['x/object'],
    ['x'],
    3,
  ]);
});

test('a request that is throttled is sent again', async () => {
  const proxy = await proxyTo(store);
  const bucket = open({ endpoint: proxy.endpoint });
  proxy.answer = (_, response) => proxy.requests.length < 3 && s3Failure(response, 503, 'SlowDown');
  await bucket.put('object', [Buffer.from('one')]);
  expect(await namesIn(bucket)).toEqual(['object']);
});

test('an upload that fails inside a 200 has failed, and leaves no parts', async () => {
  const proxy = await proxyTo(store);
  const prefix = newPrefix();
  const bucket = open({ url: `s3://history/${prefix}`, endpoint: proxy.endpoint });
  proxy.answer = ({ method, url }, response) =>
    method === 'POST' && url!.includes('uploadId') && s3Failure(response, 200, 'InternalError');
  await expect(bucket.put('object', [new Uint8Array(9 * MIB)])).rejects.toMatchObject({ code: 'ARCHIVE_UNAVAILABLE' });
  const uploads = async () =>
    (await store.client.send(new ListMultipartUploadsCommand({ Bucket: 'history', Prefix: prefix }))).Uploads ?? [];
  expect([await namesIn(bucket), await uploads()]).toEqual([[], []]);

  // As a broker leaves it when it is killed.
  await store.client.send(new CreateMultipartUploadCommand({ Bucket: 'history', Key: `${prefix}/object` }));
  expect(await uploads()).toHaveLength(1);
  await bucket.abandonUploads('');
  expect(await uploads()).toEqual([]);
});

test.each([
  ['nothing', ''],
  ['a page', '<html><body>Sign in</body></html>'],
  ['half a listing', '<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>tests/a</Ke'],
  ['an error', '<Error><Code>InternalError</Code></Error>'],
])('a 200 that holds %s is no empty listing', async (_, body) => {
  const proxy = await proxyTo(store);
  proxy.answer = (_request, response) => response.end(body);
  await expect(namesIn(open({ endpoint: proxy.endpoint }))).rejects.toMatchObject({ code: 'ARCHIVE_UNAVAILABLE' });
});

test('each failure has its reason, and none shows a credential', async () => {
  const proxy = await proxyTo(store);
  const through = (answer: typeof proxy.answer) => ((proxy.answer = answer), open({ endpoint: proxy.endpoint }));
  const cases: [string, () => Bucket][] = [
    ['AccessDenied', () => open({}, { ...KEYS, secretAccessKey: 'wrong' })],
    ['AccessDenied', () => through((_, response) => s3Failure(response, 403, 'InvalidAccessKeyId', KEYS.accessKeyId))],
    ['NoSuchBucket', () => open({ url: 's3://missing' })],
    ['ClockSkewed', () => through((_, response) => s3Failure(response, 403, 'RequestTimeTooSkewed'))],
    ['Throttled', () => through((_, response) => s3Failure(response, 503, 'SlowDown'))],
    ['StoreUnreachable', () => through(hangUp)],
    ['StoreUnreachable', () => open({ endpoint: store.secureEndpoint })],
  ];
  for (const [reason, bucket] of cases) {
    const error = await namesIn(bucket()).catch((thrown: unknown) => thrown);
    expect(error).toMatchObject({ code: 'ARCHIVE_UNAVAILABLE', retriable: true, details: { reason } });
    for (const secret of Object.values(KEYS)) expect(inspect(error, { depth: 9 })).not.toContain(secret);
  }
  expect(await namesIn(open({ endpoint: store.secureEndpoint, ca: ca.cert }))).toEqual([]);
});

test('a changed Secret is used with no restart, and the last one while it cannot be read', async () => {
  let secret: Record<string, string> | undefined = { AWS_ACCESS_KEY_ID: KEYS.accessKeyId };
  let reads = 0;
  const read = () => (reads++, secret ? Promise.resolve(secret) : Promise.reject(new Error('The API is away.')));
  const bucket = s3Access(() => Promise.resolve('owner'), read).open({
    url: 's3://history/none',
    endpoint: store.endpoint,
    secretName: 'keys',
  });
  await expect(namesIn(bucket)).rejects.toThrow('The Secret keys lacks AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY');
  secret = { ...secret, AWS_SECRET_ACCESS_KEY: `${KEYS.secretAccessKey}\n` };
  await expect.poll(() => namesIn(bucket), { interval: 500 }).toEqual([]);
  [secret, reads] = [undefined, 0];
  await expect.poll(async () => (await namesIn(bucket), reads), { interval: 500 }).toBe(1);
  expect(await namesIn(bucket)).toEqual([]);
});
