import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { clusterWords } from '../../cli/flags/cluster.ts';
import { KubeApi } from '../../kube/api.ts';
import { choose } from '../../kube/kubeconfig/choose.ts';
import { loadKubeconfig } from '../../kube/kubeconfig/files.ts';
import { proxyFor } from '../../kube/kubeconfig/proxy.ts';
import { signIn, signInByFileOrPod } from '../../kube/kubeconfig/sign-in.ts';
import { tempDir } from '../support/temp.ts';

const cluster = { server: 'https://127.0.0.1:1', 'insecure-skip-tls-verify': true };

test.each([
  ['api.example.com', 'example.com', false],
  ['example.com', 'Example.com', false],
  ['example.com', '.example.com', true],
  ['api.example.com', '*.example.com', false],
  ['badexample.com', 'example.com', true],
  ['api.example.com', 'example.com:443', false],
  ['api.example.com:6443', 'example.com:443', true],
  ['10.1.2.3', '10.0.0.0/8', false],
  ['11.1.2.3', '10.0.0.0/8,10.0.0.0/99,.3', true],
  ['[fd00::1]', 'fd00::/8', false],
  ['[fd00::1]:6443', '[fd00::1]:6443', false],
  ['[fd00::1]', 'fd00::1', false],
  ['[::1]', '', false],
  ['localhost', '', false],
  ['example.com', ' , ', true],
])('%s with NO_PROXY=%j takes the proxy: %s', (host, NO_PROXY, taken) => {
  const proxy = proxyFor(new URL(`https://${host}`), undefined, { HTTPS_PROXY: 'proxy.test:3128', NO_PROXY });
  expect(proxy?.href).toBe(taken ? 'http://proxy.test:3128/' : undefined);
});

test('a pod with no kubeconfig uses its service account', () => {
  const dir = tempDir();
  for (const [name, text] of [
    ['token', 'x'],
    ['namespace', 'shop\n'],
  ] as const)
    writeFileSync(join(dir, name), text);
  const env = { HOME: dir, KUBERNETES_SERVICE_HOST: 'fd00::1', KUBERNETES_SERVICE_PORT: '443' };
  expect(choose(loadKubeconfig(undefined, env), {}, env, dir)).toMatchObject({
    cluster: { server: 'https://[fd00::1]:443', 'certificate-authority': join(dir, 'ca.crt') },
    user: { tokenFile: join(dir, 'token') },
    namespace: 'shop',
  });
  expect(() => choose(loadKubeconfig(undefined, env), {}, {}, dir)).toThrow('There is no kubeconfig');
});

test("the operator follows its kubeconfig's tokenFile as that is replaced", async () => {
  const dir = tempDir();
  const config = {
    'current-context': 'a',
    clusters: [{ name: 'a', cluster }],
    users: [{ name: 'a', user: { tokenFile: 'token' } }],
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
  };
  writeFileSync(join(dir, 'config'), JSON.stringify(config));
  writeFileSync(join(dir, 'token'), 'first');
  const access = signInByFileOrPod(join(dir, 'config'));
  writeFileSync(join(dir, 'token'), 'second');
  expect((await access.credentials()).headers).toEqual({ authorization: 'Bearer second' });
});

test('a plugin runs once for many requests, and again when its token expires or is refused', async () => {
  const runs = join(tempDir(), 'runs');
  const apiVersion = 'client.authentication.k8s.io/v1beta1';
  const output = JSON.stringify({ apiVersion, status: { token: 'x', expirationTimestamp: '2200-01-01T00:00:00Z' } });
  const exec = {
    apiVersion,
    command: 'sh',
    args: ['-c', 'printf . >>"$0"; echo "$1"', runs, output],
    interactiveMode: 'Never',
  };
  const access = signIn({ cluster, user: { exec }, namespace: '' }, process.env);
  const runsAfterUse = async () => (
    await Promise.all([access.credentials(), access.credentials()]),
    readFileSync(runs).length
  );
  expect([await runsAfterUse(), await runsAfterUse()]).toEqual([1, 1]);
  access.refused!();
  expect(await runsAfterUse()).toBe(2);
  onTestFinished(() => void vi.useRealTimers());
  vi.setSystemTime('2201-01-01');
  expect(await runsAfterUse()).toBe(3);
});

test("signing in takes none of a request's time, and a 401 is passed on to it", async () => {
  const server = createServer((_, response) => response.writeHead(401).end('{"message": "expired"}'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const refused = vi.fn();
  const credentials = () => Promise.resolve((vi.advanceTimersByTime(3_600_000), {}));
  const api = new KubeApi({
    server: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    credentials,
    refused,
  });
  onTestFinished(() => void (vi.useRealTimers(), api.close(), server.close()));
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  await expect(api.call('GET', '/')).rejects.toThrow('answered 401');
  expect(refused).toHaveBeenCalledOnce();
});

test('a suggested command goes to the same cluster as the same user, and shows no token', () => {
  const flags = {
    namespace: 'shop',
    context: 'a',
    insecureSkipTlsVerify: true,
    kubeToken: 'x',
    as: 'b',
    asGroup: ['c', 'd'],
  };
  expect(clusterWords(flags).join(' ')).toBe('--context a --insecure-skip-tls-verify --as b --as-group c --as-group d');
});
