import { spawn } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { Bench } from './harness.ts';

const KEPT_OUTPUT_CHARACTERS = 16_000;
const START_LIMIT_MS = 120_000;
/** Linux reports CPU time to programs in hundredths of a second, whatever its own tick. */
const TICKS_PER_SECOND = 100;

/** A server in a process of its own, killed when its scope ends. */
export class Server {
  readonly #child: ChildProcess;
  readonly #ended: Promise<unknown>;
  #output = '';

  constructor(bench: Bench, command: string, args: readonly string[], env: Record<string, string> = {}) {
    const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#child = child;
    const keep = (text: unknown): void => {
      this.#output = (this.#output + String(text)).slice(-KEPT_OUTPUT_CHARACTERS);
    };
    child.stdout.on('data', keep);
    child.stderr.on('data', keep);
    const kill = (): void => void child.kill('SIGKILL');
    // Before the hook that removes the data directory.
    process.prependListener('exit', kill);
    this.#ended = once(child, 'close')
      .catch(keep)
      .finally(() => process.off('exit', kill));
    bench.defer(() => this.stop('SIGKILL'));
  }

  get pid(): number {
    return this.#child.pid!;
  }

  /** Waits until the server prints something that matches. */
  printed(pattern: RegExp): Promise<RegExpExecArray> {
    const streams = [this.#child.stdout!, this.#child.stderr!];
    return new Promise((resolve, reject) => {
      const fail = (what: string): void => reject(new Error(`${this.#child.spawnfile} ${what}:\n${this.#output}`));
      const timer = setTimeout(() => fail(`did not print ${pattern}`), START_LIMIT_MS).unref();
      const look = (): void => {
        const match = pattern.exec(this.#output);
        if (!match) return;
        clearTimeout(timer);
        for (const stream of streams) stream.off('data', look);
        resolve(match);
      };
      for (const stream of streams) stream.on('data', look);
      void this.#ended.then(() => fail('ended early'));
      look();
    });
  }

  /** So that `printed` sees only what comes next. */
  forgetOutput(): void {
    this.#output = '';
  }

  /** User and system time of all its threads so far. */
  cpuSeconds(): number {
    const stat = readFileSync(`/proc/${this.pid}/stat`, 'utf8');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
  }

  /** Resident memory, which leaves out the page cache: at its highest so far, and now. */
  memoryMiB(): { peak: number; now: number } {
    const status = readFileSync(`/proc/${this.pid}/status`, 'utf8');
    const read = (name: string): number => Number(new RegExp(`${name}:\\s*(\\d+)`).exec(status)![1]) / 1024;
    return { peak: read('VmHWM'), now: read('VmRSS') };
  }

  /** Gives the exit code. */
  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | null> {
    this.#child.kill(signal);
    await this.#ended;
    return this.#child.exitCode;
  }
}
