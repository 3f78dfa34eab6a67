import { spawn } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { cpuSeconds, memoryMiB } from '../test/support/usage.ts';
import type { Bench } from './harness.ts';

const KEPT_OUTPUT_CHARACTERS = 16_000;
const WAIT_LIMIT_MS = 300_000;

/** A server in a process of its own, killed when its scope ends. */
export class Server {
  readonly #child: ChildProcess;
  readonly #ended: Promise<unknown>;
  #output = '';

  constructor(bench: Bench, command: string, args: readonly string[], env: Record<string, string> = {}) {
    const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: 'pipe' });
    this.#child = child;
    const keep = (text: unknown): void => {
      this.#output = (this.#output + String(text)).slice(-KEPT_OUTPUT_CHARACTERS);
    };
    child.stdin.on('error', keep);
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
      const timer = setTimeout(() => fail(`did not print ${pattern}`), WAIT_LIMIT_MS).unref();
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

  /** Hears each line that it writes to standard error. */
  onLine(listener: (line: string) => void): void {
    createInterface(this.#child.stderr!).on('line', listener);
  }

  /** Writes a line to it, and gives what follows `answer: ` in its reply. */
  async ask(line: string): Promise<string> {
    this.forgetOutput();
    this.#child.stdin!.write(`${line}\n`);
    return (await this.printed(/^answer: (.*)\n/m))[1]!;
  }

  cpuSeconds(): number {
    return cpuSeconds(this.pid);
  }

  memoryMiB(): { peak: number; now: number } {
    return memoryMiB(this.pid);
  }

  /** Gives the exit code. */
  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | null> {
    this.#child.kill(signal);
    await this.#ended;
    return this.#child.exitCode;
  }
}
