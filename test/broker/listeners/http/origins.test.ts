import { expect, test } from 'vitest';
import { OriginPolicy } from '../../../../broker/listeners/http/origins.ts';
import { refusalOf, startListener } from '../harness.ts';

const local = new OriginPolicy('127.0.0.1', ['https://App.example.com/']);

test.each([
  {},
  { host: 'localhost:9480' },
  { host: '[::1]:9480', origin: 'http://127.0.0.1:3000' },
  { origin: 'https://shop.localhost' },
  { origin: 'file://' },
  { host: 'app.example.com', origin: 'https://app.example.com' },
])('lets in %j', (headers) => {
  expect(() => local.check(headers)).not.toThrow();
});

test.each([
  { origin: 'https://other.example' },
  { origin: 'http://app.example.com' },
  { origin: 'https://app.example.com:8443' },
  { origin: 'http://localhost.other.example' },
  { origin: 'http://127.0.0.1.other.example' },
  { origin: 'null' },
  { origin: '' },
  { host: 'other.example:9480' },
  { host: 'other.example:9480', origin: 'http://other.example:9480' },
])('keeps out %j', (headers) => {
  expect(() => local.check(headers)).toThrow(expect.objectContaining({ code: 'FORBIDDEN' }));
});

test('a broker that listens beyond loopback answers to addresses and to its own names, as they change', () => {
  const policy = new OriginPolicy('0.0.0.0', [], ['Logs.example.com']);
  expect(() => policy.check({ host: 'orders-1.orders-brokers.shop.svc:9480' })).toThrow('access.hosts');
  policy.configure({ origins: ['https://shop.example.com'], hosts: ['*.orders-brokers.shop.svc'] });
  policy.check({ host: 'orders-1.orders-brokers.shop.svc:9480', origin: 'https://shop.example.com' });
  policy.check({ host: '10.1.2.3:9480', origin: 'http://10.1.2.3:9480' });
  policy.check({ host: 'logs.example.com', origin: 'https://logs.example.com' });
  expect(() => policy.check({ host: '10.1.2.3:9480', origin: 'http://10.1.2.3:8000' })).toThrow('Pages from');
  expect(() => policy.check({ host: 'other.example', origin: 'http://other.example' })).toThrow('Pages from');
  policy.configure({ origins: [], hosts: [] });
  expect(() => policy.check({ origin: 'https://shop.example.com' })).toThrow('access.origins');
  expect(() => policy.check({ origin: 'https://other.example' })).toThrow('--allow-origin');
});

test.each(['*', 'example.com', 'https://*.example.com', 'https://example.com/app'])('%s is no origin', (origin) => {
  expect(() => new OriginPolicy('127.0.0.1', [origin])).toThrow('is not an origin');
});

test('every route refuses a foreign page', async () => {
  const { url, seen } = await startListener();
  const origin = 'https://other.example';
  for (const path of ['/v1/wire', '/v1/wire?broker=1', '/v1/topics/t/produce', '/v1/topics/t/consume']) {
    expect(await refusalOf(url + path, { origin })).toMatchObject({ status: 403, code: 'FORBIDDEN' });
  }
  const posted = await fetch(`${url.replace('ws', 'http')}/v1/topics/t/records`, {
    method: 'POST',
    headers: { origin },
  });
  expect([posted.status, posted.headers.get('access-control-allow-origin'), seen.sessions]).toEqual([403, null, 0]);
});
