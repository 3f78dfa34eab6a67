import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { CLI, logtopic } from '../../support/cli.ts';
import { post } from '../../support/routes.ts';
import { tempDir } from '../../support/temp.ts';

test('serve starts on a volume with no byte free, serves reads, and takes writes once there is room', async () => {
  // The mount lives in a namespace of its own. The shell starts a broker for each line that it reads.
  const dir = tempDir();
  const namespace = process.getuid?.() === 0 ? ['--mount'] : ['--user', '--map-root-user', '--mount'];
  const script =
    'mount -t tmpfs -o size=32m tmpfs "$1" && while read go; do "$2" "$3" serve --data "$1" --port 0; done';
  const shell = spawn('unshare', [...namespace, 'sh', '-c', script, 'sh', dir, process.execPath, CLI]);
  const filler = `/proc/${shell.pid}/root${dir}/filler`;
  let output = '';
  shell.stderr.on('data', (chunk) => (output += String(chunk)));
  const signalBroker = () => {
    const pid = /broker 0 pid (\d+)/.exec(output)?.[1];
    if (pid) process.kill(Number(pid));
  };
  onTestFinished(async () => {
    signalBroker();
    shell.stdin.end();
    if (shell.exitCode === null) await once(shell, 'close');
  });
  const start = async () => {
    shell.stdin.write('\n');
    await expect.poll(() => output).toContain('ready at');
    return /ready at (\S+)/.exec(output)![1]!;
  };

  await post(await start(), 'orders', { value: 'a' });
  signalBroker();
  await expect.poll(() => output).toContain('logtopic: stopped');
  output = '';
  expect(() => writeFileSync(filler, Buffer.alloc(40e6))).toThrow('ENOSPC');

  const url = await start();
  expect(await logtopic(['consume', 'orders', '--until-end', '--url', url])).toMatchObject({ code: 0, stdout: 'a\n' });
  rmSync(filler);
  expect(await post(url, 'orders', { value: 'b' })).toMatchObject({ offsets: [{ offset: 1 }] });
});
