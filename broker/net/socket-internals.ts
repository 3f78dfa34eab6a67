// All that the broker uses of a socket beyond Node's public interface. Its test fails if Node changes any of it.
import type { Socket } from 'node:net';
import type { Framer } from './framer.ts';

/** All sockets share it, since each read is dealt with before the next is made. */
const scratch = new Uint8Array(64 * 1024);

type WithHandle = Socket & { _handle?: { fd?: number; useUserBuffer?: (buffer: Uint8Array) => void } | null };

/**
 * Reads a socket without allocating a buffer for each read, which saves a third of the CPU time of large writes. Node
 * offers that as `onread`, but only for sockets that it dials, so this sets the same fields on an accepted one. Under
 * TLS, or where they have changed, it takes `data` events and gives false.
 */
export function readInto(
  socket: Socket,
  framer: Pick<Framer, 'room' | 'filled' | 'received'>,
  afterRead: () => void,
): boolean {
  const received = (bytes: Uint8Array): void => {
    framer.received(bytes);
    afterRead();
  };
  const handle = (socket as WithHandle)._handle;
  const symbols = Object.getOwnPropertySymbols(socket);
  const [buffer, callback, next] = ['kBuffer', 'kBufferCb', 'kBufferGen'].map((name) =>
    symbols.find(({ description }) => description === name),
  );
  if ('encrypted' in socket || !handle?.useUserBuffer || !buffer || !callback || !next) {
    socket.on('data', received);
    return false;
  }
  for (let chunk; socket.readableLength > 0 && (chunk = socket.read() as Buffer | null);) received(chunk);
  const fields = socket as unknown as Record<symbol, unknown>;
  fields[callback] = (count: number, into: Uint8Array): void => {
    if (into === scratch) framer.received(scratch.subarray(0, count));
    else framer.filled(count);
    afterRead();
  };
  fields[next] = (): Uint8Array => framer.room() ?? scratch;
  fields[buffer] = scratch;
  handle.useUserBuffer(scratch);
  // These start and stop the reads themselves from now on.
  if (socket.isPaused()) socket.pause();
  else socket.resume();
  return true;
}

/** Ask again after every `await`: once closed, a descriptor's number goes to the next socket or file. */
export function descriptorOf(socket: Socket): number {
  const descriptor = (socket as WithHandle)._handle?.fd;
  if (socket.destroyed || descriptor === undefined || descriptor < 0) throw new Error('The connection has ended.');
  return descriptor;
}
