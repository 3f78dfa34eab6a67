import { once } from 'node:events';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import type { ClientOptions } from 'ws';
import { createNetContext } from '../../../broker/net/context.ts';
import type { Limits } from '../../../broker/net/limits.ts';
import { OriginPolicy } from '../../../broker/listeners/http/origins.ts';
import { HttpListener } from '../../../broker/listeners/http/listener.ts';
import type { Session } from '../../../broker/service/session.ts';
import type { File } from '../../../broker/system/disk.ts';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { createLogger } from '../../../broker/system/node-system.ts';
import { nodeTransport } from '../../../client/transport/node-transport.ts';
import { decodeFrame, encodeHead, Kind } from '../../../protocol/frame.ts';
import type { Frame } from '../../../protocol/frame.ts';
import { tempDir } from '../../support/temp.ts';

export const MIB = 1024 * 1024;

/** Every four bytes hold their own position, so bytes from anywhere else never pass for the right ones. */
export async function patternFile(size: number) {
  const path = join(tempDir(), 'segment');
  const bytes = Buffer.from(new Uint32Array(size / 4).map((_, index) => index + 1).buffer);
  const file = await nodeDisk.open(path, 'create');
  await file.write([bytes], 0);
  await file.sync();
  onTestFinished(() => file.close());
  return { path, bytes, file };
}

interface Options {
  file?: File;
  old?: boolean;
  sendfile?: boolean;
  limits?: Partial<Limits>;
  broker?: number;
  peers?: Record<number, string>;
}

/**
 * The real listener on a real socket, before a session that tests can steer: a fetch gives `maxBytes` of the file from
 * position `offset`, and a produce is answered when the test says so.
 */
export async function startListener({ file, old = false, sendfile = true, limits, broker = 0, peers }: Options = {}) {
  const seen = {
    ready: true,
    slices: 0,
    sessions: 0,
    fetches: 0,
    sent: {} as Record<string, number>,
    dropped: [] as string[],
    unanswered: [] as (() => void)[],
  };
  const sessions = new Set<object>();
  const call = async (op: string, request: { offset: number; maxBytes: number }) => {
    if (op === 'produce') await new Promise<void>((resolve) => seen.unanswered.push(resolve));
    if (op !== 'fetch') return { reply: { broker } };
    seen.fetches++;
    if (!file) return { reply: {}, payload: new Uint8Array(request.maxBytes) };
    seen.slices++;
    return {
      reply: {},
      payload: { file, position: request.offset, size: request.maxBytes, old, release: () => seen.slices-- },
    };
  };
  const net = createNetContext({
    sendfile,
    limits,
    logger: createLogger({ level: 'silent' }),
    meter: {
      connected: () => () => {},
      refused: () => {},
      shortOfMemory: () => {},
      dropped: (reason) => seen.dropped.push(reason),
      sent: (path, source, bytes) => (seen.sent[`${path} ${source}`] = (seen.sent[`${path} ${source}`] ?? 0) + bytes),
    },
  });
  const listener = new HttpListener(net, new OriginPolicy('127.0.0.1', []));
  const url = `ws://127.0.0.1:${await listener.listen('127.0.0.1', 0)}`;
  listener.serve({
    broker,
    ready: () => seen.ready,
    transportFor: () => nodeTransport,
    urlOf: (peer) => peers?.[peer],
    limitsReads: () => false,
    requireRead: () => {},
    inflate: (batch) => Promise.resolve(batch),
    openSession() {
      const session = { call, close: () => sessions.delete(session) && seen.sessions-- };
      sessions.add(session);
      seen.sessions++;
      return session as unknown as Session;
    },
  });
  onTestFinished(() => listener.close());
  return { url, listener, net, seen };
}

/** A `ws` client of the wire protocol, which shares no framing code with the broker's send path. */
export async function openWire(url: string, { query = '', ...options }: ClientOptions & { query?: string } = {}) {
  const socket = new WebSocket(`${url}/v1/wire${query}`, options);
  onTestFinished(() => socket.terminate());
  const replies: Frame[] = [];
  let nextId = 1;
  socket.on('message', (bytes: Buffer) => replies.push(decodeFrame(bytes)));
  const closed = new Promise<number>((resolve) => socket.on('close', resolve));
  const [[handshake]] = await Promise.all([once(socket, 'upgrade'), once(socket, 'open')]);
  socket.on('error', () => {});
  const request = (header: object, payload = new Uint8Array(0)) =>
    socket.send(Buffer.concat([encodeHead(Kind.request, nextId++, header), payload]));
  const topicPartition = { topic: 't', partition: 0 };
  return {
    socket,
    replies,
    closed,
    request,
    /** Unlike a plain close, this makes the broker close its descriptor at once. */
    reset: () => void handshake.socket.resetAndDestroy(),
    ping: () => request({ op: 'ping' }),
    fetch: (offset: number, maxBytes: number) =>
      request({ op: 'fetch', ...topicPartition, offset, maxBytes, waitMs: 0 }),
    produce: (size: number) => request({ op: 'produce', ...topicPartition, acks: 'all' }, new Uint8Array(size)),
  };
}

/** The status and body with which a WebSocket is refused. */
export function refusalOf(url: string, options: ClientOptions = {}) {
  const socket = new WebSocket(url, options);
  return new Promise<{ status?: number; code: string; message: string }>((resolve, reject) => {
    socket.on('error', reject).on('open', () => {
      socket.terminate();
      reject(new Error('The WebSocket was accepted.'));
    });
    socket.on('unexpected-response', (_, response) => {
      response
        .toArray()
        .then((chunks) => resolve({ status: response.statusCode, ...JSON.parse(chunks.join('')).error }), reject);
    });
  });
}
