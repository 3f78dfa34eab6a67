import { once } from 'node:events';
import { Agent, request } from 'node:http';
import type { RequestOptions } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { startGuarded } from '../../../access/support.ts';
import { httpOf } from '../../../support/routes.ts';
import { openWire, startListener } from '../harness.ts';

async function ask(url: string, path: string, options: RequestOptions = {}) {
  const sent = request(httpOf(url) + path, options).end();
  const [response] = await once(sent, 'response');
  const { socket } = sent;
  return { status: response.statusCode, headers: response.headers, text: (await response.toArray()).join(''), socket };
}

function pool() {
  const agent = new Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  return agent;
}

test('the client port answers probes that have no token and a foreign Host', async () => {
  const { url, stop } = await startGuarded({ orders: {} });
  onTestFinished(stop);
  const headers = { host: 'balancer.example.com' };
  for (const path of ['/healthz', '/readyz', '/healthz?probe=1']) {
    expect(await ask(url, path, { headers })).toMatchObject({ status: 200, text: 'ok\n' });
  }
  expect(await ask(url, '/healthz', { method: 'HEAD', headers })).toMatchObject({ status: 200, text: '' });
  expect(await ask(url, '/console/', { headers })).toMatchObject({ status: 403 });
});

test('a broker with a replica out of sync is healthy but not ready, and does not say why', async () => {
  const { url, seen } = await startListener();
  seen.ready = false;
  expect(await ask(url, '/healthz')).toMatchObject({ status: 200 });
  expect(await ask(url, '/readyz')).toMatchObject({ status: 503, text: 'unavailable\n' });
});

test('an idle HTTP connection outlasts the time to be let in, and is promised more than a minute', async () => {
  const { url } = await startListener({ limits: { handshakeMs: 500, tickMs: 10, pingTicks: 10, silenceTicks: 1e6 } });
  const agent = pool();
  const first = await ask(url, '/v1/topics/orders/records?unknown', { method: 'POST', agent });
  expect(Number(/timeout=(\d+)/.exec(first.headers['keep-alive'])![1])).toBeGreaterThan(60);
  const { socket } = await openWire(url);
  for (let pings = 0; pings < 7; pings++) await once(socket, 'ping');
  expect((await ask(url, '/healthz', { agent })).socket).toBe(first.socket);
});

test('an idle HTTP connection is ended in the end', async () => {
  const { url } = await startListener({ limits: { idleMs: 2500, tickMs: 10 } });
  const { socket } = await ask(url, '/healthz', { agent: pool() });
  socket!.setTimeout(0);
  await once(socket!, 'end');
});
