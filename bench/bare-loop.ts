import { once } from 'node:events';
import { statSync } from 'node:fs';
import { createConnection } from 'node:net';
import { timed } from './harness.ts';
import type { Bench } from './harness.ts';
import { Server } from './server.ts';

/** Sends the files over and over on a blocking socket, so that nothing runs between the calls. */
const SENDER = `
  import { fstatSync, openSync } from 'node:fs';
  import { createServer } from 'node:net';
  import { sendFileNow, stopPacing } from ${JSON.stringify(new URL('../dist/broker/system/libc.js', import.meta.url))};
  const [passes, ...paths] = process.argv.slice(1);
  const files = paths.map((path) => openSync(path, 'r'));
  const server = createServer((socket) => {
    socket._handle.setBlocking(true);
    stopPacing(socket._handle.fd);
    for (let pass = 0; pass < Number(passes); pass++) {
      for (const file of files) {
        for (let at = 0, { size } = fstatSync(file); at < size; ) at += sendFileNow(socket._handle.fd, file, at, size - at);
      }
    }
    socket.end();
  }).listen(0, '127.0.0.1', () => console.log('port', server.address().port, 'is open'));`;

/** The most that this machine moves from the page cache to another process, in MB/s, with the sender's CPU in s/GB. */
export async function prepareBareLoop(
  bench: Bench,
  files: string[],
  passes: number,
): Promise<() => Promise<Record<'cpu' | 'rate', number>>> {
  const sender = new Server(bench, process.execPath, ['--input-type=module', '-e', SENDER, `${passes}`, ...files]);
  const port = Number((await sender.printed(/port (\d+) is open/))[1]);
  const expected = passes * files.reduce((sum, file) => sum + statSync(file).size, 0);
  const buffer = Buffer.alloc(2 * 2 ** 20);
  return async () => {
    let bytes = 0;
    const onread = { buffer, callback: (count: number): boolean => (bytes += count) > 0 };
    const cpuBefore = sender.cpuSeconds();
    const seconds = await timed(() => once(createConnection({ host: '127.0.0.1', port, onread }), 'close'));
    if (bytes !== expected) throw new Error(`The bare loop moved ${bytes} of ${expected} bytes`);
    return { cpu: (sender.cpuSeconds() - cpuBefore) / (bytes / 1e9), rate: bytes / 1e6 / seconds };
  };
}
