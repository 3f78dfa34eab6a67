import { execFile } from 'node:child_process';
import { ftruncateSync, readFileSync } from 'node:fs';
import { open, unlink } from 'node:fs/promises';
import { availableParallelism, cpus, loadavg, totalmem } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';

const LOOK_MS = 100;
const QUIET_CORES = 0.35;
const WARM_LEAD_BYTES = 128 * 2 ** 20;
/** Callers count only the records' values. */
const WARM_MARGIN = 1.3;
const RELEASE_MS = 20;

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

const freeBytes = (): number => 1024 * Number(/MemFree: +(\d+)/.exec(readFileSync('/proc/meminfo', 'utf8'))![1]);

/**
 * A virtual machine may hand memory that is free, even for a moment, to its host, and is then over ten times as slow to
 * use it again. So a write into the page cache would measure the host. This holds as many bytes as `work` will take, as
 * the cached pages of a file that has none on disk, and frees them just ahead of their use.
 */
export async function withWarmMemory<T>(directory: string, bytes: number, work: () => Promise<T>): Promise<T> {
  const path = join(directory, 'warm-memory');
  const file = await open(path, 'w+');
  let timer: NodeJS.Timeout | undefined;
  try {
    await unlink(path);
    const needed = Math.ceil(WARM_MARGIN * bytes);
    const lead = Math.min(WARM_LEAD_BYTES, needed);
    let held = needed + lead;
    await file.truncate(held);
    for (const piece = Buffer.allocUnsafe(2 ** 21); (await file.read(piece)).bytesRead > 0;);
    const wanted = freeBytes() + lead;
    const release = (): void => {
      held = Math.max(0, held - Math.max(0, wanted - freeBytes()));
      ftruncateSync(file.fd, held);
    };
    release();
    timer = setInterval(release, RELEASE_MS);
    return await work();
  } finally {
    clearInterval(timer);
    await file.close();
  }
}
