// Bare sockets, since thousands of library clients would overload the test before the broker.
import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls, createSecureContext } from 'node:tls';
import { onTestFinished } from 'vitest';
import { encodeHead, Kind } from '../../protocol/frame.ts';
import type { Rig } from './rig.ts';

/** A crowd of connections is told from a well-behaved client by its address, or by its token. */
export const OTHER_HOST = '127.0.0.2';
/** Ten times the limit of 10,000 is more than one address has ports for. */
export const MOST_SOCKETS = Math.min(
  15_000,
  Number(/open files +(\d+)/.exec(readFileSync('/proc/self/limits', 'utf8'))![1]) - 1000,
);

const PING = '\x89\x00';

/** Runs `make` so many times, a few at a time. */
export async function times<T>(count: number, make: (index: number) => Promise<T>, width = 100) {
  const made: T[] = [];
  let next = 0;
  const work = async () => {
    for (let index; (index = next++) < count;) made[index] = await make(index);
  };
  await Promise.all(Array.from({ length: width }, work));
  return made;
}

/** A client's frame, with a mask that changes nothing. */
export function frameHead(length: number, opcode = 2) {
  if (length < 126) return Buffer.from([0x80 | opcode, 0x80 | length, 0, 0, 0, 0]);
  const head = Buffer.alloc(length < 0x10000 ? 8 : 14);
  head.set([0x80 | opcode, length < 0x10000 ? 0xfe : 0xff]);
  if (length < 0x10000) head.writeUInt16BE(length, 2);
  else head.writeUInt32BE(length, 6);
  return head;
}

export function wireRequest(id: number, header: object, payload: Uint8Array = new Uint8Array(0)) {
  const head = encodeHead(Kind.request, id, header);
  return Buffer.concat([frameHead(head.length + payload.length), head, payload]);
}

export const wireRequests = (count: number, header: object, payload?: Uint8Array) =>
  Buffer.concat(Array.from({ length: count }, (_, id) => wireRequest(id, header, payload)));

export interface Peer {
  readonly socket: Socket;
  /** Of the handshake, or 0 if the broker hung up instead. */
  status: number;
  /** What has come since, if it was asked for. */
  heard: string;
}

/** Those who overload a broker. They all leave at once. */
export function crowdAt({ port, ca }: Pick<Rig, 'port' | 'ca'>, localAddress = '127.0.0.1') {
  const sockets = new Set<Socket>();
  const secureContext = ca ? createSecureContext({ ca }) : undefined;
  const leave = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(leave);

  /** Resolves once it is connected, or has been hung up on. */
  const open = (to = port, secure = secureContext !== undefined) =>
    new Promise<Socket>((resolve) => {
      const options = { host: '127.0.0.1', port: to, localAddress };
      const socket: Socket = secure ? connectTls({ ...options, secureContext }) : connect(options);
      sockets.add(socket);
      socket.on('error', () => {}).on(secure ? 'secureConnect' : 'connect', () => resolve(socket));
      socket.on('close', () => {
        sockets.delete(socket);
        resolve(socket);
      });
    });

  /** It reads nothing after the handshake unless it `listens`. */
  const webSocket = async (path: string, { token = undefined as string | undefined, listens = false } = {}) => {
    const peer: Peer = { socket: await open(), status: 0, heard: '' };
    const { socket } = peer;
    const headers = 'Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n';
    const rest = `Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n${token ? `Authorization: Bearer ${token}\r\n` : ''}`;
    socket.write(`GET ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\n${headers}${rest}\r\n`);
    if (socket.destroyed) return peer;
    await new Promise<void>((resolve) => {
      socket.on('close', resolve).on('data', (chunk: Buffer) => {
        const text = chunk.toString('latin1');
        if (listens || peer.status === 0) peer.heard = (peer.heard + text.replaceAll(PING, '')).slice(-2000);
        // Any frame shows that the peer is alive.
        if (listens && text.includes(PING)) socket.write(frameHead(0, 10));
        if (peer.status !== 0) return;
        peer.status = Number(text.slice(9, 12));
        if (!listens && peer.status === 101) socket.pause();
        resolve();
      });
    });
    return peer;
  };

  const post = (topic: string, body: Buffer) =>
    new Promise<{ status?: number | undefined; text: string }>((resolve) => {
      const path = `/v1/topics/${topic}/records`;
      const sent = request({ host: '127.0.0.1', port, localAddress, method: 'POST', path, agent: false });
      sent.on('socket', (socket) => sockets.add(socket)).on('error', ({ message }) => resolve({ text: message }));
      sent.on('response', (response) => {
        const answer = (chunks: unknown[]) =>
          resolve({ status: response.statusCode, text: chunks.join('').slice(0, 500) });
        response.toArray().then(answer, () => answer([]));
      });
      sent.end(body);
    });

  return { open, webSocket, post, leave };
}
