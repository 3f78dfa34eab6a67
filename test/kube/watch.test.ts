import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { KubernetesStore } from '../../broker/store/kubernetes.ts';
import { inClusterAccess, KubeApi } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { listAndWatch } from '../../kube/watch.ts';
import { specOf, statusOf } from '../support/partitions.ts';
import { tempDir } from '../support/temp.ts';

const objectOf = (partition: number) => ({
  metadata: { name: `p${partition}`, resourceVersion: '1' },
  spec: specOf({ partition }),
});

/** Serves `items` a page of one at a time, and leaves watches and writes to the test. */
async function startServer() {
  const state = { items: [objectOf(0), objectOf(1)], lists: [] as URLSearchParams[], open: [] as ServerResponse[] };
  const server = createServer((request, response) => {
    const query = new URL(request.url!, 'http://localhost').searchParams;
    if (query.has('watch') || request.method !== 'GET') return void state.open.push(response);
    state.lists.push(query);
    const at = Number(query.get('continue') ?? 0);
    const metadata = { resourceVersion: '7', continue: at + 1 < state.items.length ? String(at + 1) : '' };
    response.end(JSON.stringify({ metadata, items: state.items.slice(at, at + 1) }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const api = new KubeApi({
    server: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    credentials: () => Promise.resolve({}),
  });
  onTestFinished(() => void (api.close(), server.close().closeAllConnections()));
  const next = async () => {
    await expect.poll(() => state.open.length).toBeGreaterThan(0);
    return state.open.shift()!;
  };
  return Object.assign(state, { api, next });
}

test.each([
  { how: 'ends', fails: false, end: (watch: ServerResponse) => watch.end() },
  {
    how: 'reports 410',
    fails: false,
    end: (watch: ServerResponse) => watch.write('{"type":"ERROR","object":{"code":410,"message":"old"}}\n'),
  },
  { how: 'is refused', fails: true, end: (watch: ServerResponse) => watch.writeHead(500).end('<html>') },
  { how: 'is cut', fails: true, end: (watch: ServerResponse) => watch.destroy() },
  { how: 'sends nonsense', fails: true, end: (watch: ServerResponse) => watch.write('nonsense\n') },
  { how: 'hangs', fails: false, end: (watch: ServerResponse) => watch.flushHeaders(), silenceMs: 300 },
])('a watch that $how is followed by a new list', async ({ end, fails, silenceMs }) => {
  const server = await startServer();
  const stop = new AbortController();
  const [lists, errors] = [[] as number[], [] as unknown[]];
  const done = listAndWatch({
    ...{ api: server.api, path: '/things', signal: stop.signal, silenceMs, changed() {}, removed() {} },
    listed: (objects) => lists.push(objects.length),
    failed: (error) => errors.push(error),
  });
  const watch = await server.next();
  server.items.push(objectOf(2));
  end(watch);
  await expect.poll(() => lists.at(-1)).toBe(3);
  stop.abort();
  await done;
  expect([lists[0], errors.length > 0]).toEqual([2, fails]);
  expect(server.lists.some((query) => query.has('resourceVersion'))).toBe(false);
});

test('the store reads events that are split anywhere, and reports what went while its watch was down', async () => {
  const server = await startServer();
  const seen: string[] = [];
  const store = new KubernetesStore({ kube: new KubeClient(server.api, 'shop'), set: 'orders', onWatchError() {} });
  onTestFinished(
    store.watch({
      changed: ({ spec }) => seen.push(`${spec.topic}-${spec.partition}`),
      removed: (name) => seen.push(`no ${name}`),
      listed: () => seen.push('listed'),
    }),
  );
  const watch = await server.next();
  for (const byte of Buffer.from(
    `${JSON.stringify({ type: 'ADDED', object: { ...objectOf(0), spec: specOf({ topic: 'é' }) } })}\n`,
  )) {
    watch.write(Buffer.of(byte));
  }
  server.items.pop();
  watch.end();
  await expect.poll(() => seen).toEqual(['orders-0', 'orders-1', 'listed', 'é-0', 'no orders-1', 'no é-0']);
});

test('a swap that is refused, cut or never answered has an unknown fate, and only a conflict says that it lost', async () => {
  const server = await startServer();
  const store = new KubernetesStore({ kube: new KubeClient(server.api, 'shop'), set: 'orders', onWatchError() {} });
  const outcome = async (answer: (response: ServerResponse) => unknown) => {
    const swap = store
      .swap({ spec: specOf(), version: '1' }, statusOf())
      .catch((error: { code: string }) => error.code);
    answer(await server.next());
    return swap;
  };
  expect(await outcome((response) => response.writeHead(409).end('{}'))).toBeUndefined();
  expect(await outcome((response) => response.writeHead(504).end('{}'))).toBe('STORE_UNAVAILABLE');
  expect(await outcome((response) => response.destroy())).toBe('STORE_UNAVAILABLE');
  expect(await outcome(() => {})).toBe('STORE_UNAVAILABLE');
});

test("a pod's token is read again after it has been replaced", async () => {
  const dir = tempDir();
  const access = inClusterAccess({ KUBERNETES_SERVICE_HOST: '::1' }, dir, 0);
  writeFileSync(join(dir, 'ca.crt'), 'ca');
  for (const token of ['first', 'second']) {
    writeFileSync(join(dir, 'token'), `${token}\n`);
    expect(await access.credentials()).toEqual({ ca: 'ca', headers: { authorization: `Bearer ${token}` } });
  }
  expect(access.server).toBe('https://[::1]:443');
});
