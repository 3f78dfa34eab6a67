import { setTimeout as delay } from 'node:timers/promises';
import { memoryMiB } from '../test/support/usage.ts';
import type { Bench } from './harness.ts';

export const residentMiB = (pids: number[]): number => pids.reduce((sum, pid) => sum + memoryMiB(pid).now, 0);

/** Of processes that have only just started, once they have come to rest. */
export async function idleMiB(bench: Bench, processes: readonly { pid: number }[]): Promise<number> {
  await delay(bench.size({ full: 2000, quick: 1000, smoke: 0 }));
  return residentMiB(processes.map(({ pid }) => pid));
}
