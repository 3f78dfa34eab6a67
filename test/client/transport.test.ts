import dns from 'node:dns';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:net';
import type { AddressInfo, Server } from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { browserTransport } from '../../client/transport/browser-transport.ts';
import { nodeTransport } from '../../client/transport/node-transport.ts';
import { WebSocketReader } from '../../client/transport/websocket-reader.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES } from '../../protocol/frame.ts';
import type { Transport } from '../../protocol/transport.ts';
import { Random } from '../support/random.ts';
import { blackHole } from './support.ts';

const urlOf = (server: { address(): unknown }) => `ws://127.0.0.1:${(server.address() as AddressInfo).port}/v1/wire`;

async function listening(server: Server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return urlOf(server);
}

async function dial(transport: Transport, url: string, signal = new AbortController().signal) {
  const messages: Buffer[] = [];
  const errors: LogtopicError[] = [];
  const link = await transport.connect(
    url,
    { message: (bytes) => messages.push(Buffer.from(bytes)), progress() {}, closed: (error) => errors.push(error) },
    signal,
  );
  onTestFinished(() => link.close());
  return { link, messages, errors };
}

/** A link to the `ws` library, which checks masks and framing for us. */
async function linked(transport: Transport) {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
  await once(server, 'listening');
  onTestFinished(() => server.close());
  const accepted = once(server, 'connection');
  const near = await dial(transport, urlOf(server));
  const [far] = (await accepted) as [WebSocket];
  return { ...near, far };
}

vi.stubGlobal('WebSocket', WebSocket);

describe.each([
  { name: 'node', transport: nodeTransport },
  { name: 'browser', transport: browserTransport() },
])('the $name transport', ({ transport }) => {
  test('carries messages of every size whole and in order, and leaves the sent bytes alone', async () => {
    const { link, messages, far } = await linked(transport);
    far.on('message', (bytes: Buffer) => far.send(bytes));
    const noise = Buffer.alloc(3_000_000, Buffer.from(new Random(1).bytes(4099)));
    const untouched = Buffer.from(noise);
    const sizes = [1, 95, 125, 126, 127, 16_370, 65_535, 65_536, 300_000, 7, 2_999_000, 9, 2_999_000, 20_000];
    const sent = sizes.map((size, i) => noise.subarray(i, i + size));
    sent.forEach((bytes, i) => link.send(bytes.subarray(0, 1 + i), bytes.subarray(1 + i)));
    await expect.poll(() => messages.length).toBe(sent.length);
    expect(messages.map((bytes, i) => bytes.equals(sent[i]!))).not.toContain(false);
    expect(noise.equals(untouched)).toBe(true);
  });

  test('reports a close once, with its reason', async () => {
    const { errors, far } = await linked(transport);
    far.close(1001, 'going away');
    await once(far, 'close');
    await expect
      .poll(() => errors)
      .toMatchObject([{ code: 'CONNECTION_LOST', message: expect.stringMatching(/1001.*going away/) }]);
  });

  test('ends a connection that sends text', async () => {
    const { errors, messages, far } = await linked(transport);
    far.send('hello');
    await expect.poll(() => errors).toMatchObject([{ code: 'CONNECTION_LOST' }]);
    expect(messages).toEqual([]);
  });

  test('sends what was queued before closing, and reports nothing after', async () => {
    const { link, errors, far } = await linked(transport);
    const heard = once(far, 'message');
    link.send(Uint8Array.of(7));
    link.close();
    expect([...(await heard)[0]]).toEqual([7]);
    await once(far, 'close');
    expect(errors).toEqual([]);
  });

  test('gives up connecting when aborted, and frees the socket', async () => {
    const { url, sockets } = await blackHole();
    const controller = new AbortController();
    const dialing = dial(transport, url, controller.signal);
    await expect.poll(() => sockets.size).toBe(1);
    controller.abort(new Error('enough'));
    await expect(dialing).rejects.toThrow('enough');
    await expect.poll(() => [...sockets][0]!.destroyed).toBe(true);
  });
});

describe('the node transport', () => {
  test('answers a ping, also between the fragments of a message', async () => {
    const { messages, far } = await linked(nodeTransport);
    const pong = once(far, 'pong');
    far.send(Buffer.from('one '), { fin: false });
    far.ping('are you there');
    far.send(Buffer.from('two'), { fin: true });
    expect(String((await pong)[0])).toBe('are you there');
    await expect.poll(() => messages.map(String)).toEqual(['one two']);
  });

  test('tells a refused connection from a lost one', async () => {
    const server = createServer((socket) => socket.destroy());
    const url = await listening(server);
    await expect(dial(nodeTransport, url)).rejects.toMatchObject({ code: 'CONNECTION_LOST' });
    await once(server.close(), 'close');
    await expect(dial(nodeTransport, url)).rejects.toMatchObject({ code: 'CONNECTION_REFUSED' });
  });

  test.each([
    { status: 404, code: 'CONNECTION_LOST' },
    { status: 403, code: 'FORBIDDEN' },
  ])('quotes a server that answers $status', async ({ status, code }) => {
    const url = await listening(createHttpServer((_, response) => response.writeHead(status).end('not today')));
    const error = await dial(nodeTransport, url).catch((error) => error);
    expect(error.code).toBe(code);
    expect(error.message).toMatch(new RegExp(`${status}.*not today`));
  });

  test.each([
    { answer: 'SSH-2.0-OpenSSH\r\n', said: /not HTTP/ },
    { answer: 'HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: wrong\r\n\r\n', said: /Sec-WebSocket-Accept/ },
  ])('refuses a server that is no WebSocket: $said', async ({ answer, said }) => {
    const url = await listening(
      createServer((socket) =>
        socket
          .on('error', () => {})
          .resume()
          .write(answer),
      ),
    );
    await expect(dial(nodeTransport, url)).rejects.toThrow(said);
  });
});

describe('the frame reader', () => {
  function feed(bytes: Buffer, step: number) {
    const heard: string[] = [];
    const reader = new WebSocketReader({
      message: (message) => heard.push(message.toString()),
      control: (opcode) => heard.push(`control ${opcode}`),
    });
    for (let at = 0; at < bytes.length;) {
      const count = bytes.copy(reader.space(), 0, at, Math.min(bytes.length, at + step));
      reader.filled(count);
      at += count;
    }
    return heard;
  }

  test('gives the same messages however the bytes are cut', () => {
    const [medium, large] = ['m'.repeat(200), 'l'.repeat(70_000)];
    const parts = [[0x82, 2], 'hi', [0x82, 0], [0x82, 126, 0, 200], medium, [0x89, 0]];
    parts.push([0x82, 127, 0, 0, 0, 0, 0, 1, 0x11, 0x70], large, [0x82, 1], '!');
    const bytes = Buffer.concat(parts.map((part) => Buffer.from(part as string)));
    for (const step of [1, 2, 3, 7, 211, 65_536, bytes.length]) {
      expect(feed(bytes, step)).toEqual(['hi', '', medium, 'control 9', large, '!']);
    }
  });

  test.each([
    { name: 'a length past the limit', bytes: [0x82, 127, 0, 0, 0, 1, 0, 0, 0, 0], said: `${MAX_MESSAGE_BYTES}` },
    { name: 'a masked frame', bytes: [0x82, 0x81], said: 'masked' },
    { name: 'an extension bit', bytes: [0xc2, 1], said: 'extension' },
    { name: 'a continuation of nothing', bytes: [0x80, 1], said: 'opcode 0' },
    { name: 'a long control frame', bytes: [0x89, 126, 0, 200], said: 'control frame' },
    { name: 'endless fragments', bytes: [2, ...Array<number>(140_001).fill(0)], said: 'frames' },
  ])('refuses $name', ({ bytes, said }) => {
    expect(() => feed(Buffer.from(bytes), 4096)).toThrow(said);
  });
});

test('a dial gets the answer to a slow lookup that an abandoned dial began', async () => {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => server.close());
  await once(server, 'listening');
  const url = urlOf(server).replace('127.0.0.1', 'localhost');
  const real = dns.lookup;
  const held: (() => void)[] = [];
  const slow = vi.spyOn(dns, 'lookup').mockImplementation((...args) => held.push(() => real(...args)));
  onTestFinished(() => slow.mockRestore());

  const impatient = new AbortController();
  const abandoned = dial(nodeTransport, url, impatient.signal);
  await expect.poll(() => held).toHaveLength(1);
  impatient.abort(new Error('too slow'));
  await expect(abandoned).rejects.toThrow('too slow');
  const retry = dial(nodeTransport, url);
  await new Promise(setImmediate);
  expect(held).toHaveLength(1);
  held[0]!();
  await retry;
  // The answer is not kept, since a pod's address changes.
  const next = dial(nodeTransport, url);
  await expect.poll(() => held).toHaveLength(2);
  held[1]!();
  await next;
});
