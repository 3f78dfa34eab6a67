import { execFile, spawn } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { vi } from 'vitest';
import { freePorts } from '../support/apache-kafka.ts';
import { program } from '../support/programs.ts';

/** The oldest that the chart allows, the last with the older prices of CEL rules, and the newest. */
export const VERSIONS = ['1.29.4', '1.33.4', '1.34.3'];

export type ApiServer = Awaited<ReturnType<typeof startApiServer>>;

/** Runs a program to its end, whatever its exit code. */
export function execute(file: string, args: string[], options: { env?: object; input?: string; cwd?: string } = {}) {
  return new Promise<{ ok: boolean; stdout: string; stderr: string }>((resolve) => {
    const settings = { env: { ...process.env, ...options.env }, cwd: options.cwd, maxBuffer: 64 * 1024 * 1024 };
    const child = execFile(file, args, settings, (error, stdout, stderr) => resolve({ ok: !error, stdout, stderr }));
    child.stdin?.on('error', () => {}).end(options.input);
  });
}

/** A real API server and its etcd on loopback, with no controllers and no nodes. The caller must `stop` it. */
export async function startApiServer(version = VERSIONS.at(-1)!) {
  const programs = { etcd: program('etcd'), apiServer: program('kube-apiserver', version) };
  const dir = mkdtempSync(join(tmpdir(), 'logtopic-apiserver-'));
  const write = (name: string, text: string) => (writeFileSync(join(dir, name), text), join(dir, name));
  const [port, clientPort, peerPort] = await freePorts(3);
  const [etcd, peer] = [`http://127.0.0.1:${clientPort}`, `http://127.0.0.1:${peerPort}`];
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const key = write('accounts.key', privateKey.export({ type: 'sec1', format: 'pem' }) as string);

  let output = '';
  const start = (file: string, flags: object) => {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const child = spawn(file, args, { stdio: ['ignore', 'ignore', 'pipe'] });
    child.stderr.setEncoding('utf8').on('data', (text: string) => (output = (output + text).slice(-5000)));
    return { child, ended: once(child, 'close') };
  };
  const processes = [
    start(programs.etcd, {
      'data-dir': join(dir, 'etcd'),
      'listen-client-urls': etcd,
      'advertise-client-urls': etcd,
      'listen-peer-urls': peer,
      'initial-advertise-peer-urls': peer,
      'initial-cluster': `default=${peer}`,
    }),
    start(programs.apiServer, {
      'etcd-servers': etcd,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'endpoint-reconciler-type': 'none',
      'secure-port': port,
      'cert-dir': dir,
      'token-auth-file': write('tokens.csv', `${token},admin,admin,system:masters\n`),
      'authorization-mode': 'RBAC',
      'service-account-issuer': 'https://kubernetes.default.svc',
      'service-account-key-file': key,
      'service-account-signing-key-file': key,
      'service-cluster-ip-range': '10.96.0.0/16',
    }),
  ];
  const cluster = { server: `https://127.0.0.1:${port}`, 'certificate-authority': join(dir, 'apiserver.crt') };
  const kubeconfig = write(
    'kubeconfig',
    JSON.stringify({
      clusters: [{ name: 'test', cluster }],
      users: [{ name: 'test', user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
      'current-context': 'test',
    }),
  );
  const env = { KUBECONFIG: kubeconfig, KUBECACHEDIR: join(dir, 'cache'), HOME: dir };
  const kubectl = (args: string[], input?: string) => execute(program('kubectl'), args, { env, input });
  const helm = (args: string[]) => execute(program('helm'), args, { env });
  const stop = async () => {
    for (const { child } of processes) child.kill('SIGKILL');
    await Promise.all(processes.map(({ ended }) => ended));
    rmSync(dir, { recursive: true, force: true });
  };

  const isUp = async () => {
    if (processes.some(({ child }) => child.exitCode !== null)) throw new Error('a process ended');
    return (await kubectl(['get', '--raw', '/readyz'])).ok && (await kubectl(['get', 'namespace', 'default'])).ok;
  };
  try {
    await vi.waitUntil(isUp, { timeout: 300_000, interval: 1000 });
  } catch (cause) {
    await stop();
    throw new Error(`Kubernetes ${version} did not start:\n${output}`, { cause });
  }
  return { dir, env, kubeconfig, kubectl, helm, stop };
}
