import { once } from 'node:events';
import { createServer } from 'node:net';
import type { AddressInfo, Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { startBroker } from '../../broker/main.ts';
import type { BrokerOptions } from '../../broker/main.ts';
import { Client } from '../../client/client.ts';
import { connect } from '../../client/index.ts';
import type { ConnectOptions, ConsumedBatch, ConsumedRecord } from '../../client/index.ts';
import { nodeTransport } from '../../client/transport/node-transport.ts';
import { systemClock } from '../../util/clock.ts';
import type { Clock } from '../../util/clock.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import { decodeFrame, encodeError, encodeHead, Kind } from '../../protocol/frame.ts';
import { Random } from '../support/random.ts';

/** A broker for the running test. */
export async function brokerWith(options: BrokerOptions = {}) {
  const broker = await startBroker({ logLevel: 'silent', ...options });
  onTestFinished(broker.stop);
  return broker;
}

function closedAfterTest(client: Client) {
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return client;
}

const PATIENT = { connectRetryMs: 60_000 };

export function clientOf(url: string | string[], options: ConnectOptions = {}) {
  return closedAfterTest(connect({ url, ...PATIENT, ...options }));
}

/**
 * A client whose clock can be put forward. `skip` fires all its timers, so skip more than the longest that matters;
 * `freeze` fires none, as when a process has just woken.
 */
export function hurriedClientOf(url: string) {
  const timers = new Map<object, () => void>();
  let skippedMs = 0;
  const clock: Clock = {
    now: () => Date.now(),
    elapsed: () => performance.now() + skippedMs,
    after(delayMs, callback) {
      const cancel = () => (timers.delete(timer), timer.cancel());
      const fire = () => (cancel(), callback());
      const timer = systemClock.after(delayMs, fire);
      timers.set(timer, fire);
      return { cancel };
    },
  };
  const freeze = (ms: number) => void (skippedMs += ms);
  const skip = (ms: number) => {
    freeze(ms);
    for (const timer of [...timers.keys()]) timers.get(timer)?.();
  };
  const client = new Client({ transport: nodeTransport, clock, random: new Random(1).next }, { url, ...PATIENT });
  return { client: closedAfterTest(client), skip, freeze, timers };
}

/** A client whose timers of three seconds or more never fire, so that a slow machine cannot use up its patience. */
export function unhurriedClientOf(url: string) {
  const clock: Clock = {
    ...systemClock,
    after: (delayMs, callback) => (delayMs < 3_000 ? systemClock.after(delayMs, callback) : { cancel() {} }),
  };
  return closedAfterTest(new Client({ transport: nodeTransport, clock, random: new Random(1).next }, { url }));
}

export const numbered = (count: number, from = 0) => Array.from({ length: count }, (_, i) => `record ${from + i}`);

/** Reads to the loop's end, or until there are at least `count` records. */
export async function recordsOf(batches: AsyncIterable<ConsumedBatch>, count = Infinity) {
  const records: ConsumedRecord[] = [];
  for await (const batch of batches) {
    for (const record of batch.records) records.push(record);
    if (records.length >= count) break;
  }
  return records;
}

export async function textsOf(batches: AsyncIterable<ConsumedBatch>, count?: number) {
  return (await recordsOf(batches, count)).map((record) => record.text());
}

/** Accepts connections and never says a word, as an address behind a firewall seems to. */
export async function blackHole() {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => sockets.add(socket.on('error', () => {}).resume()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { url: `ws://127.0.0.1:${(server.address() as AddressInfo).port}`, sockets };
}

export interface Message {
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- tests read and rewrite any operation's fields
  header: any;
  payload: Uint8Array;
}

export interface Exchange {
  request: Message;
  /** Ends the client's connection without a close frame. */
  disconnect: () => void;
  refuse: (error: LogtopicError) => void;
}

export interface ProxyHooks {
  /** Gives false to keep the request from the broker. */
  request?: (exchange: Exchange) => boolean | void;
  /** May change the reply, or give false to drop it. Errors pass without it. */
  reply?: (reply: Message, exchange: Exchange) => boolean | void;
  /** The address to advertise for a broker. By default it is one that never answers. */
  advertise?: (broker: number) => string;
}

/** The only way to a broker set, as a port-forward is, which can also tamper with what passes. */
export async function proxyTo(url: string, hooks: ProxyHooks = {}) {
  const nowhere = await blackHole();
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
  await once(server, 'listening');
  const requests: Message[] = [];
  const paths: string[] = [];
  const muted = new Set<WebSocket>();

  server.on('connection', (near, { url: path }) => {
    paths.push(path!);
    const far = new WebSocket(`${url}${path}`);
    const opened = new Promise((resolve) => far.on('open', resolve));
    const exchanges = new Map<number, Exchange>();
    const disconnect = () => [near, far].forEach((socket) => socket.terminate());
    for (const socket of [near, far]) socket.on('error', disconnect).on('close', disconnect);

    near.on('message', (bytes: Buffer) => {
      if (muted.has(near) || near.readyState !== WebSocket.OPEN) return;
      const { kind, id, header, payload } = decodeFrame(bytes);
      if (kind === Kind.request) {
        const exchange: Exchange = {
          request: { header, payload },
          disconnect,
          refuse: (e) => near.send(encodeError(id, e)),
        };
        requests.push(exchange.request);
        exchanges.set(id, exchange);
        if (hooks.request?.(exchange) === false) return;
      }
      void opened.then(() => far.send(bytes));
    });
    far.on('message', (bytes: Buffer) => {
      if (muted.has(near)) return;
      const { kind, id, header, payload } = decodeFrame(bytes);
      if (kind !== Kind.reply) return near.send(bytes);
      const reply: Message = { header, payload };
      for (const each of reply.header.brokers ?? []) each.url = hooks.advertise?.(each.broker) ?? nowhere.url;
      if (hooks.reply?.(reply, exchanges.get(id)!) === false) return;
      near.send(Buffer.concat([encodeHead(kind, id, reply.header), reply.payload]));
    });
  });
  const disconnect = () => server.clients.forEach((socket) => socket.terminate());
  onTestFinished(() => {
    disconnect();
    server.close();
  });
  return {
    url: `ws://127.0.0.1:${(server.address() as AddressInfo).port}`,
    hooks,
    paths,
    disconnect,
    connections: () => server.clients.size,
    requests: (op: string) => requests.filter(({ header }) => header.op === op),
    /** The connections that are open now stay open, and carry nothing more. */
    mute: () => server.clients.forEach((socket) => muted.add(socket)),
  };
}
