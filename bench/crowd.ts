/** Many badly behaved connections to one broker, in a process of their own. One that is ended is made again. */
import { connect } from 'node:net';
import { WebSocket } from 'ws';
import { buildBatch } from '#built/protocol/records/batch-builder.js';
import { encodeHead, Kind } from '#built/protocol/frame.js';
import { KiB } from '../crds/units.ts';

export interface CrowdOptions {
  readonly kind: 'stalled' | 'overQuota';
  readonly count: number;
  readonly url: string;
  readonly token: string;
  /** It already holds more than a socket's buffers do. */
  readonly topic: string;
}

const IN_FLIGHT = 16;
const AT_ONCE = 20;
const AGAIN_MS = 100;

const { kind, count, url, token, topic } = JSON.parse(process.env.CROWD!) as CrowdOptions;
const target = { topic, partition: 0 };
const produce = { op: 'produce', ...target, acks: 'all' };
const fetch = { op: 'fetch', ...target, offset: 0, maxBytes: 1024 * KiB, waitMs: 0 };
const unfinished = Buffer.alloc(512 * KiB);
let nextId = 1;

/** Resolves once connected, and calls `ended` when it is no more. */
type Misbehaviour = (ended: () => void) => Promise<void>;

const overWebSocket =
  (path: string, behave: (socket: WebSocket) => void): Misbehaviour =>
  (ended) =>
    new Promise((resolve, reject) => {
      const socket = new WebSocket(url + path, {
        headers: { authorization: `Bearer ${token}` },
        // A mask of zeros spares a copy of each message.
        generateMask: (mask) => void mask.fill(0),
      });
      socket.on('error', reject).on('close', ended);
      socket.on('open', () => resolve(behave(socket)));
    });

function send(socket: WebSocket, request: object, payload: Uint8Array = new Uint8Array(0)): void {
  socket.send(Buffer.concat([encodeHead(Kind.request, nextId++, request), payload]));
}

/** Asks again as soon as it is answered, even if that is with a refusal. */
const insisting = (inFlight: number, request: object, payload?: Uint8Array): Misbehaviour =>
  overWebSocket('/v1/wire', (socket) => {
    socket.on('message', () => send(socket, request, payload));
    for (let sent = 0; sent < inFlight; sent++) send(socket, request, payload);
  });

const batchOf = (bytes: number): Uint8Array => buildBatch([{ key: null, value: new Uint8Array(bytes) }]);

const CLIENTS: Record<CrowdOptions['kind'], Misbehaviour[]> = {
  stalled: [
    (ended) =>
      new Promise((resolve, reject) => {
        const socket = connect(Number(new URL(url).port), '127.0.0.1', resolve);
        socket.on('error', reject).on('close', ended).resume().write('GET /v1/wire HTTP/1.1\r\n');
      }),
    overWebSocket('/v1/wire', (socket) => socket.send(unfinished, { fin: false })),
    overWebSocket('/v1/wire', (socket) => {
      socket.pause();
      for (let sent = 0; sent < IN_FLIGHT; sent++) send(socket, fetch);
    }),
    overWebSocket(`/v1/topics/${topic}/consume`, (socket) => socket.pause()),
  ],
  overQuota: [
    insisting(IN_FLIGHT, produce, batchOf(64 * KiB)),
    insisting(IN_FLIGHT, produce, batchOf(100)),
    insisting(1, fetch),
  ],
};

function join(client: Misbehaviour): Promise<void> {
  return client(() => setTimeout(() => void join(client).catch(() => {}), AGAIN_MS));
}

const clients = Array.from({ length: count }, (_, index) => CLIENTS[kind][index % CLIENTS[kind].length]!);
while (clients.length > 0) await Promise.all(clients.splice(0, AT_ONCE).map(join));
console.log('gathered');
