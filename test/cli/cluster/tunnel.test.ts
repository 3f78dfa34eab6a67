import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer as createPlainServer } from 'node:http';
import { createServer } from 'node:https';
import { connect } from 'node:net';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { WebSocketServer } from 'ws';
import type { WebSocket } from 'ws';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import { withClient } from '../../../cli/connection/connect.ts';
import type { ConnectionFlags } from '../../../cli/connection/connect.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { BrokerSet } from '../../support/broker-set.ts';
import { CLI } from '../../support/cli.ts';
import { startConsole } from '../../support/console.ts';
import { tempDir } from '../../support/temp.ts';

let set: BrokerSet;
beforeAll(async () => void (set = await startBrokerSet()));
afterAll(() => set.stop());

/** The part of an API server that `-n` uses. Each of its pods forwards to the one real broker. */
async function apiServer(topics: Record<string, object> = { orders: {}, audit: { hostedBy: 'orders' } }) {
  const state = { pods: ['orders-0', 'orders-1'], refuseWith: 0, forwards: [] as { pod: string; socket: WebSocket }[] };
  const items = Object.entries(topics).map(([name, spec]) => ({ metadata: { name }, spec }));
  const ca = await issueCa(Date.now());
  const server = createServer(
    await issueCertificate(ca, ['127.0.0.1'], 86_400_000, Date.now()),
    (request, response) => {
      const [, kind, name] = /namespaces\/shop\/(\w+)\/?([^?]*)/.exec(request.url!) ?? [];
      const status = { containerStatuses: [{ name: 'broker', state: { running: {} } }] };
      const pods = request.url!.endsWith('%3Dorders') ? state.pods.map((name) => ({ metadata: { name }, status })) : [];
      const topic = name ? items.find(({ metadata }) => metadata.name === name) : { items };
      const body = kind === 'pods' ? { items: pods } : kind === 'logtopics' ? topic : undefined;
      response.writeHead(body ? 200 : 404).end(JSON.stringify(body ?? { message: 'not found' }));
    },
  );
  const sockets = new WebSocketServer({ noServer: true });
  server.on('upgrade', (request, raw, head) => {
    const status = request.headers.authorization === 'Bearer me' ? state.refuseWith : 401;
    if (status) return void raw.end(`HTTP/1.1 ${status} No\r\n\r\n`);
    sockets.handleUpgrade(request, raw, head, (socket) => {
      state.forwards.push({ pod: /pods\/(.*)\/portforward\?ports=9480/.exec(request.url!)![1]!, socket });
      const broker = connect(Number(new URL(set.url).port), '127.0.0.1').on('error', () => {});
      for (const channel of [0, 1]) socket.send(Uint8Array.of(channel, 9480 & 0xff, 9480 >> 8));
      broker.on('data', (bytes) => socket.send(Buffer.concat([Uint8Array.of(0), bytes])));
      socket.on('message', (message: Buffer) => broker.write(message.subarray(1))).on('close', () => broker.destroy());
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());

  const kubeconfig = join(tempDir(), 'config');
  const cluster = {
    server: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    'certificate-authority-data': btoa(ca.cert),
  };
  const config = {
    'current-context': 'test',
    clusters: [{ name: 'test', cluster }],
    users: [{ name: 'test', user: { token: 'me' } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace: 'shop' } }],
  };
  writeFileSync(kubeconfig, JSON.stringify(config));
  return { state, kubeconfig, flags: { url: '', kubeconfig, viaCluster: true } satisfies ConnectionFlags };
}

test("a guest's records go through its host's pods, and on through another when one goes away", async () => {
  const { state, flags } = await apiServer();
  const values = [randomBytes(700_000), randomBytes(700_000)];
  const read = await withClient({ ...flags, set: 'audit' }, async (client) => {
    const producer = client.producer({ topic: 'audit' });
    await producer.send({ value: values[0]! });
    state.pods.shift();
    for (const { socket } of state.forwards) socket.terminate();
    await producer.send({ value: values[1]! });
    const records = [];
    for await (const batch of client.consume({ topic: 'audit', from: 'earliest', untilEnd: true })) {
      records.push(...batch.records);
    }
    return records;
  });
  expect(read.map(({ value }, index) => Buffer.compare(value, values[index]!))).toEqual([0, 0]);
  expect([state.forwards[0]!.pod, state.forwards.at(-1)!.pod]).toEqual(['orders-0', 'orders-1']);
  await expect.poll(() => state.forwards.filter(({ socket }) => socket.readyState !== socket.CLOSED)).toEqual([]);
});

test("the console's connections go through the tunnel", async () => {
  const { state, kubeconfig } = await apiServer();
  const { url, key } = await startConsole(['orders', '--kubeconfig', kubeconfig, '--no-open']);
  state.forwards.length = 0;
  const sent = await withClient({ url, token: key }, (client) => client.producer({ topic: 'relayed' }).send('a'));
  expect(sent).toMatchObject({ offset: 0 });
  expect(state.forwards).not.toEqual([]);
});

test("port-forwards go through the kubeconfig's proxy too", async () => {
  const { state, kubeconfig, flags } = await apiServer();
  const config = JSON.parse(readFileSync(kubeconfig, 'utf8'));
  const { cluster } = config.clusters[0];
  const port = Number(new URL(cluster.server).port);
  const proxy = createPlainServer().on('connect', (_, near) => {
    const far = connect(port, '127.0.0.1');
    for (const socket of [near, far]) socket.on('error', () => [near, far].forEach((each) => each.destroy()));
    near.write('HTTP/1.1 200 OK\r\n\r\n');
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  // The proxy's own port serves no API, so only the way through it works.
  const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  Object.assign(cluster, { server: `https://${address}`, 'proxy-url': `http://${address}` });
  writeFileSync(kubeconfig, JSON.stringify(config));
  await withClient(flags, (client) => client.topics());
  expect(state.forwards).not.toEqual([]);
});

test('each mistake is named with its fix', async () => {
  const { state, flags } = await apiServer({ orders: {}, logs: {} });
  const topics = (more: Partial<ConnectionFlags>) => withClient({ ...flags, ...more }, (client) => client.topics());
  await expect(topics({})).rejects.toThrow('Add --set with one of its topics: orders, logs');
  await expect(topics({ set: 'ordres' })).rejects.toThrow(
    'no LogTopic "ordres" in namespace shop. It has: orders, logs',
  );
  await expect(topics({ set: 'logs' })).rejects.toThrow('logtopic doctor logs -n shop');
  await expect(topics({ context: 'prod' })).rejects.toThrow('no context "prod". It has: test');
  await expect(topics({ namespace: 'a/b' })).rejects.toThrow('cannot name a namespace');
  state.refuseWith = 403;
  await expect(topics({ set: 'orders' })).rejects.toThrow('pods/portforward in namespace shop');
});

test("as a kubectl plugin it uses the context's namespace unasked, and its help says kubectl", async () => {
  const { state, kubeconfig } = await apiServer();
  const plugin = join(tempDir(), 'kubectl-logtopic');
  symlinkSync(CLI, plugin);
  const env = { ...process.env, KUBECONFIG: kubeconfig };
  const run = (...args: string[]) => promisify(execFile)(process.execPath, [plugin, ...args], { env });
  expect(JSON.parse((await run('groups', 'list', '--json')).stdout)).toEqual({ groups: [] });
  expect(state.forwards).not.toEqual([]);
  expect((await run('backup', '--help')).stdout).toMatch(
    /^Usage: kubectl logtopic backup[^]*^ {2}kubectl logtopic backup/m,
  );
  await expect(run('describe', '-n', 'shop', '--url', set.url)).rejects.toThrow('but not both');
});
