import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { kafkaClassPath } from '../test/interop/kafka/jars.ts';
import { beforeTransactions, firstRelease } from '../test/interop/release/release.ts';
import { program } from '../test/support/programs.ts';
import type { SystemName } from './harness.ts';
import { natsServer } from './systems/nats.ts';

/** Reno is in every kernel, and is what logtopic's brokers pick for loopback by themselves. */
const SET_UP = `
  PATH=$PATH:/usr/sbin ip link set lo up && echo reno >/proc/sys/net/ipv4/tcp_congestion_control &&
  unset KUBECONFIG && exec "$@" --host-network`;

/** Nothing can be downloaded from inside the namespace. */
export async function installPeers(systems: readonly SystemName[], scenarios: readonly string[]): Promise<void> {
  if (systems.includes('Kafka')) await kafkaClassPath();
  if (systems.includes('NATS')) await natsServer();
  if (scenarios.includes('archive')) program('weed');
  if (scenarios.includes('single-records')) await firstRelease();
  if (scenarios.includes('no-transactions')) await beforeTransactions();
}

/** Runs this command again in a network namespace, where all systems have one congestion control. Gives its exit code. */
export async function runInNamespace(): Promise<number> {
  const namespaces = process.getuid?.() === 0 ? ['--net'] : ['--net', '--map-root-user'];
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const child = spawn('unshare', [...namespaces, 'sh', '-c', SET_UP, 'sh', ...command], { stdio: 'inherit' });
  for (const signal of ['SIGINT', 'SIGTERM'] as const) process.on(signal, () => child.kill(signal));
  const [code] = (await once(child, 'exit')) as [number | null];
  return code ?? 1;
}
