/**
 * One TCP connection to a pod, through the API server. Each WebSocket message starts with its channel: 0 for data,
 * 1 for an error. The first two bytes of each channel repeat the port. The library's own forwarder has no flow control.
 */
import { once } from 'node:events';
import { createServer } from 'node:net';
import type { AddressInfo, Socket } from 'node:net';
import { WebSocket } from 'ws';
import type { ClientOptions } from 'ws';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import type { KubeClient } from './client.ts';
import { pathOf } from './kinds.ts';

const DATA = Uint8Array.of(0);

export interface Forward {
  /** On 127.0.0.1. It takes one connection, and then stops listening. */
  readonly port: number;
  /** What the node said went wrong, if anything. */
  readonly failure: () => string | undefined;
  close(): void;
}

export async function forward(kube: KubeClient, pod: string, port: number, signal: AbortSignal): Promise<Forward> {
  const remote = await open(kube, pod, port, signal);
  let failure: string | undefined;
  let local: Socket | undefined;
  const server = createServer({ noDelay: true });
  const close = (): void => {
    server.close();
    local?.destroy();
    remote.terminate();
  };
  const unread = [2, 2];
  remote.on('message', (message: Buffer) => {
    const channel = message[0] ?? -1;
    const bytes = message.subarray(1 + (unread[channel] ?? 0));
    if (channel !== 0 && channel !== 1) return;
    unread[channel] = Math.max(0, unread[channel]! - (message.length - 1));
    if (bytes.length === 0) return;
    if (channel === 1) {
      failure = bytes.toString('utf8', 0, 500);
      close();
    } else if (local?.write(bytes) === false) remote.pause();
  });
  remote.on('close', () => (local ? local.end() : server.close()));
  server.once('connection', (socket) => {
    local = socket;
    server.close();
    socket.on('error', close).on('close', close);
    socket.on('drain', () => remote.resume());
    socket.on('data', (bytes) => {
      socket.pause();
      remote.send(Buffer.concat([DATA, bytes]), () => socket.resume());
    });
    remote.resume();
  });
  try {
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return { port: (server.address() as AddressInfo).port, failure: () => failure, close };
  } catch (error) {
    close();
    throw error;
  }
}

/** Resolves to a paused socket. */
async function open(
  { api: { access }, namespace }: KubeClient,
  pod: string,
  port: number,
  signal: AbortSignal,
): Promise<WebSocket> {
  const credentials = (await access.credentials()) as ClientOptions;
  signal.throwIfAborted();
  const url = `${access.server.replace(/^http/, 'ws')}${pathOf('Pod', namespace, pod)}/portforward?ports=${port}`;
  const socket = new WebSocket(url, 'v4.channel.k8s.io', { ...credentials, perMessageDeflate: false });
  let status: number | undefined;
  socket.on('error', () => {});
  socket.on('open', () => socket.pause());
  socket.on('unexpected-response', (_request, response) => {
    status = response.statusCode;
    socket.terminate();
  });
  try {
    await once(socket, 'open', { signal });
    return socket;
  } catch (cause) {
    socket.terminate();
    signal.throwIfAborted();
    if (status === 401) access.refused?.();
    if (status === 401 || status === 403) {
      const message = `Kubernetes answered ${status} to a port-forward to pod ${pod}. You need "get" and "create" on pods/portforward in namespace ${namespace}.`;
      throw new LogtopicError('FORBIDDEN', message, { details: { status } });
    }
    if (status === 404) throw new LogtopicError('CONNECTION_REFUSED', `There is no pod ${pod} at present.`);
    const reason = status === undefined ? messageOf(cause) : `Kubernetes answered ${status}`;
    throw new LogtopicError('CONNECTION_LOST', `Cannot forward a port of pod ${pod}: ${reason}.`, { cause });
  }
}
