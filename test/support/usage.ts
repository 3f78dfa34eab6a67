// What a process or a directory uses, as Linux reports it.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

/** Linux reports CPU time to programs in hundredths of a second, whatever its own tick. */
const TICKS_PER_SECOND = 100;

/** User and system time of all its threads so far. */
export function cpuSeconds(pid: number): number {
  return secondsIn(readFileSync(`/proc/${pid}/stat`, 'utf8'));
}

/** The same, of a JVM's compiler threads alone. */
export function compilerSeconds(pid: number): number {
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => {
    try {
      const stat = readFileSync(`/proc/${pid}/task/${thread}/stat`, 'utf8');
      return stat.includes(' CompilerThre)') ? sum + secondsIn(stat) : sum;
    } catch {
      // The thread has just ended.
      return sum;
    }
  }, 0);
}

function secondsIn(stat: string): number {
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
}

/** Resident memory, which leaves out the page cache: at its highest so far, and now. */
export function memoryMiB(pid: number): { peak: number; now: number } {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const read = (name: string): number => Number(new RegExp(`${name}:\\s*(\\d+)`).exec(status)![1]) / 1024;
  return { peak: read('VmHWM'), now: read('VmRSS') };
}

export function descriptors(pid: number): number {
  return readdirSync(`/proc/${pid}/fd`).length;
}

/** The blocks that its files take. What is deleted meanwhile counts as nothing. */
export function diskMiB(path: string): number {
  try {
    const stats = statSync(path);
    const names = stats.isDirectory() ? readdirSync(path) : [];
    return names.reduce((sum, name) => sum + diskMiB(join(path, name)), stats.blocks / 2048);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return 0;
    throw error;
  }
}
