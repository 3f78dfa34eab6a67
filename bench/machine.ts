import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg, totalmem } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';

const LOOK_MS = 100;
const QUIET_CORES = 0.35;

const congestionControl = (): string => readFileSync('/proc/sys/net/ipv4/tcp_congestion_control', 'utf8').trim();

export function describeMachine(): string {
  return (
    `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ` +
    `Node ${process.version}, TCP ${congestionControl()}, load average ${loadavg()[0]!.toFixed(1)} at the start`
  );
}

const busyMs = (): number => cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys, 0);

/** So that no turn pays for the one before: writes out dirty pages, and waits a little for compilers and collectors. */
export async function settle(directory: string, limitMs: number): Promise<void> {
  await promisify(execFile)('sync', ['--file-system', directory]);
  for (let waitedMs = 0; waitedMs < limitMs; waitedMs += LOOK_MS) {
    const before = busyMs();
    await delay(LOOK_MS);
    if (busyMs() - before < QUIET_CORES * LOOK_MS) return;
  }
}

/**
 * A virtual machine may hand memory that has been free for seconds to its host, and is then slow to use it again. So
 * a write into the page cache would depend on what ran before. This uses and frees as much as the write will need.
 */
export async function touchMemory(bytes: number): Promise<void> {
  await promisify(execFile)(process.execPath, ['-e', `Buffer.alloc(${bytes}, 1)`]);
}
