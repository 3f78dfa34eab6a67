import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { CLI } from './cli.ts';

/** Runs the built `logtopic console` until `stop`, or the end of the running test. */
export async function startConsole(args: string[], env: object = {}) {
  const child = spawn(process.execPath, [CLI, 'console', ...args], { env: { ...process.env, ...env } });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk: Buffer) => (output += chunk.toString()));
  const exited = once(child, 'close').then(([code]) => code as number | null);
  const stop = () => {
    child.kill('SIGINT');
    return exited;
  };
  onTestFinished(async () => void (await stop()));
  const link = await new Promise<string>((resolve, reject) => {
    child.stdout.once('data', (chunk: Buffer) => resolve(chunk.toString().trim()));
    void exited.then((code) => reject(new Error(`logtopic console exited with ${code}:\n${output}`)));
  });
  const { origin, hash } = new URL(link);
  return { link, url: origin, key: new URLSearchParams(hash.slice(1)).get('token') ?? '', output: () => output, stop };
}
