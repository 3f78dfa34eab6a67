// A failure here means that this release of Node has changed what socket-internals.ts relies on. Without `readInto`
// the broker stays correct but spends half as much again on large writes. Without `descriptorOf` it cannot serve.
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import type { Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { listenOn } from '../../../broker/net/acceptor.ts';
import { descriptorOf, readInto } from '../../../broker/net/socket-internals.ts';

async function socketPair() {
  const server = createServer();
  const client = connect(await listenOn(server, '127.0.0.1', 0, '--port'), '127.0.0.1');
  const [accepted] = (await once(server, 'connection')) as [Socket];
  onTestFinished(() => {
    for (const socket of [client, accepted]) socket.destroy();
    server.close();
  });
  return { client, accepted };
}

function read(socket: Socket) {
  const reads: string[] = [];
  const state = { room: undefined as Buffer | undefined, reads };
  const framer = {
    room: () => state.room,
    filled: (count: number) => reads.push(`in place: ${state.room!.toString('latin1', 0, count)}`),
    received: (bytes: Uint8Array) => reads.push(Buffer.from(bytes).toString()),
  };
  expect(
    readInto(socket, framer, () => {}),
    `Node ${process.version} has changed a socket's private fields`,
  ).toBe(true);
  return state;
}

test("Node still reads an accepted socket straight into the broker's buffer", async () => {
  const { client, accepted } = await socketPair();
  const state = read(accepted);
  state.room = Buffer.alloc(100);
  client.write('header');
  await expect.poll(() => state.reads).toEqual(['header']);
  client.end('body');
  await once(accepted, 'end');
  expect(state.reads).toEqual(['header', 'in place: body']);
});

test('what Node had buffered comes first', async () => {
  const { client, accepted } = await socketPair();
  client.write('early');
  await expect.poll(() => accepted.readableLength).toBe(5);
  const { reads } = read(accepted);
  client.write('late');
  await expect.poll(() => reads).toEqual(['early', 'late']);
});

test('a pause still stops the reads at once, with nothing read ahead', async () => {
  const [paused, other] = [await socketPair(), await socketPair()];
  const { reads } = read(paused.accepted);
  paused.accepted.pause();
  await new Promise((resolve) => paused.client.write('held', resolve));
  other.client.write('later');
  await once(other.accepted, 'data');
  expect({ reads, bytesRead: paused.accepted.bytesRead }).toEqual({ reads: [], bytesRead: 0 });
  paused.accepted.resume();
  await expect.poll(() => reads).toEqual(['held']);
});

test.skipIf(process.platform === 'win32')("Node still shows a socket's descriptor, until it is closed", async () => {
  const { client, accepted } = await socketPair();
  writeSync(descriptorOf(accepted), 'past Node');
  expect(String(await once(client, 'data'))).toBe('past Node');
  accepted.destroy();
  expect(() => descriptorOf(accepted)).toThrow('The connection has ended.');
});
