import type { Socket } from 'node:net';

/** What a socket is read for. */
export interface Intake {
  /** Where the next read may go directly. It must stay so until the next call of either method below. */
  room(): Uint8Array | undefined;
  /** This many bytes were put at the start of `room()`. */
  filled(count: number): void;
  /** The next bytes, which are good only during this call. */
  received(bytes: Uint8Array): void;
}

/** All sockets share it, since each read is dealt with before the next is made. */
const scratch = new Uint8Array(64 * 1024);

type Handle = { useUserBuffer?: (buffer: Uint8Array) => void } | null;

/**
 * Reads a socket without allocating a buffer for each read. Node offers that as `onread`, but only for sockets that it
 * dials, so this sets the same fields on an accepted one. Under TLS, or where they have changed, it takes `data` events
 * and gives false.
 */
export function readInto(socket: Socket, intake: Intake): boolean {
  const handle = (socket as Socket & { _handle?: Handle })._handle;
  const symbols = Object.getOwnPropertySymbols(socket);
  const [buffer, callback, next] = ['kBuffer', 'kBufferCb', 'kBufferGen'].map((name) =>
    symbols.find(({ description }) => description === name),
  );
  if ('encrypted' in socket || !handle?.useUserBuffer || !buffer || !callback || !next) {
    socket.on('data', (chunk: Buffer) => intake.received(chunk));
    return false;
  }
  for (let chunk; socket.readableLength > 0 && (chunk = socket.read() as Buffer | null);) intake.received(chunk);
  const fields = socket as unknown as Record<symbol, unknown>;
  fields[callback] = (count: number, into: Uint8Array): void =>
    into === scratch ? intake.received(scratch.subarray(0, count)) : intake.filled(count);
  fields[next] = (): Uint8Array => intake.room() ?? scratch;
  fields[buffer] = scratch;
  handle.useUserBuffer(scratch);
  // These start and stop the reads themselves from now on.
  if (socket.isPaused()) socket.pause();
  else socket.resume();
  return true;
}
