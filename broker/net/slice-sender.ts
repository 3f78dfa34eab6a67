import { close, closeSync, readSync } from 'node:fs';
import type { Socket } from 'node:net';
import { giveBack, takeBuffer } from '../../util/buffer-pool.ts';
import type { FileSlice } from '../system/disk.ts';
import {
  duplicate,
  hasLinuxCalls,
  isCached,
  limitUnsent,
  sendAhead,
  sendFileLater,
  sendFileNow,
  stopPacing,
} from '../system/libc.ts';
import type { Sent } from '../system/libc.ts';
import type { NetMeter, SendSource } from '../system/meter.ts';
import { runsOf, sizeOf } from '../system/slice.ts';
import { coldLimiter } from '../system/thread-pool.ts';
import type { Account } from './memory-budget.ts';
import { descriptorOf } from './socket-internals.ts';

/** When the socket is full, this much goes through Node, whose write callback then tells us that there is room. */
const NUDGE_BYTES = 4096;
const COPY_BYTES = 256 * 1024;
const SMALL_COPY_BYTES = 16 * 1024;
/** The kernel keeps pages that a socket still refers to, so each drop also covers what was sent just before. */
const DROP_BEHIND_BYTES = 16 * 1024 * 1024;
const MAX_SHARED_BYTES = 64 * 1024;
/**
 * By default the kernel takes 4 MiB for a peer that does not read. A few hundred of those use up the host's memory for
 * TCP, and then every connection crawls. Bytes that are on their way do not count against this limit.
 */
const UNSENT_BYTES = 256 * 1024;

interface SharedRead {
  readonly slice: FileSlice;
  readonly source: SendSource;
  readonly bytes: Promise<Buffer>;
}

/** A socket that has nothing buffered, and that nobody else writes to until the slice is sent. */
export interface Sink {
  readonly socket: Socket;
  readonly account: Account;
  /** Resolves once the kernel has taken all of the bytes. */
  write(bytes: Uint8Array): Promise<void> | undefined;
}

export class ShortFileError extends Error {
  constructor({ position, size }: FileSlice) {
    super(`The file ended inside the ${size} bytes at position ${position} that were being sent.`);
  }
}

/** Sends runs of files to sockets: by `sendfile` where it can, and by reading and writing elsewhere. */
export class SliceSender {
  readonly #meter: NetMeter;
  readonly #sendfile: boolean;
  /** The small read under way. Readers that share no tail, as with a token each, wake together for the same bytes. */
  #reading: SharedRead | undefined;

  constructor(meter: NetMeter, sendfile: boolean) {
    this.#meter = meter;
    this.#sendfile = sendfile && hasLinuxCalls;
  }

  prepare(socket: Socket): void {
    if (!hasLinuxCalls || socket.destroyed || socket.remoteAddress === undefined) return;
    limitUnsent(descriptorOf(socket), UNSENT_BYTES);
    // BBR arms a timer for each packet, which on loopback costs more than `sendfile` itself and protects no network.
    if (/^(::ffff:)?127\.|^::1$/.test(socket.remoteAddress)) stopPacing(descriptorOf(socket));
  }

  /** Sends `head`, then the slice. After a failure the frame is unfinished, so the connection must end. */
  async send(sink: Sink, head: Uint8Array, slice: FileSlice): Promise<void> {
    const startedAt = performance.now();
    const source = sourceOf(slice);
    const direct = this.#sendfile && source !== 'unknown' && !('encrypted' in sink.socket);
    if (!direct) await copy(sink, head, slice);
    // Read-ahead makes much of a replay look cached, but it still has no claim on the event loop.
    else await sendFile(sink, head, slice, source === 'cache' && !slice.old);
    this.#meter.sent(direct ? 'sendfile' : 'copy', source, slice.size, (performance.now() - startedAt) / 1000);
    if (slice.old) await forget(slice);
    if (slice.rest) for (const run of slice.rest) await this.send(sink, head.subarray(0, 0), run);
  }

  /** For a reader inside the broker: `head` and the slice as one message. It releases the slice. */
  async read(head: Uint8Array, slice: FileSlice): Promise<Uint8Array> {
    try {
      const startedAt = performance.now();
      const shared = slice.size <= MAX_SHARED_BYTES && !slice.rest ? this.#share(slice) : undefined;
      const source = shared?.source ?? sourceOf(slice);
      const message = shared ? Buffer.concat([head, await shared.bytes]) : await readAfter(head, slice);
      this.#meter.sent('copy', source, sizeOf(slice), (performance.now() - startedAt) / 1000);
      for (const run of runsOf(slice)) if (run.old) await forget(run);
      return message;
    } finally {
      slice.release();
    }
  }

  #share(slice: FileSlice): SharedRead {
    const last = this.#reading?.slice;
    if (last?.file === slice.file && last.position === slice.position && last.size === slice.size)
      return this.#reading!;
    const source = sourceOf(slice);
    const bytes = readAfter(new Uint8Array(0), slice).finally(() => {
      if (this.#reading?.slice === slice) this.#reading = undefined;
    });
    return (this.#reading = { slice, source, bytes });
  }
}

async function readAfter(head: Uint8Array, slice: FileSlice): Promise<Buffer> {
  const message = Buffer.allocUnsafe(head.length + sizeOf(slice));
  message.set(head);
  let at = head.length;
  for (const run of runsOf(slice)) {
    const count = await run.file.read(message.subarray(at, (at += run.size)), run.position);
    if (count < run.size) throw new ShortFileError(run);
  }
  return message;
}

function sourceOf({ file: { descriptor }, position, size }: FileSlice): SendSource {
  if (!hasLinuxCalls || descriptor === undefined) return 'unknown';
  return isCached(descriptor, position, size) ? 'cache' : 'disk';
}

async function forget({ file, position, size }: FileSlice): Promise<void> {
  const from = Math.max(0, position - DROP_BEHIND_BYTES);
  // This is only advice to the kernel: the reader has its bytes either way.
  await file.dropCache(from, position + size - from).catch(() => {});
}

function fileOf(slice: FileSlice): number {
  if (slice.file.descriptor === undefined) throw new ShortFileError(slice);
  return slice.file.descriptor;
}

async function sendFile(sink: Sink, head: Uint8Array, slice: FileSlice, onEventLoop: boolean): Promise<void> {
  const taken = head.length === 0 ? 0 : onEventLoop ? sendAhead(descriptorOf(sink.socket), head) : 'full';
  if (taken !== head.length) await sink.write(head.subarray(taken === 'full' ? 0 : taken));
  const end = slice.position + slice.size;
  for (let at = slice.position; at < end;) {
    const sent = onEventLoop
      ? sendFileNow(descriptorOf(sink.socket), fileOf(slice), at, end - at)
      : await sendCold(sink.socket, slice, at, end - at);
    if (sent !== 'full') at += sent;
    if (at === end) return;
    const nudge = Buffer.allocUnsafe(Math.min(NUDGE_BYTES, end - at));
    const count = onEventLoop ? readSync(fileOf(slice), nudge, 0, nudge.length, at) : await slice.file.read(nudge, at);
    if (count < nudge.length) throw new ShortFileError(slice);
    at += count;
    await sink.write(nudge);
  }
}

/** After a failure the plain read goes on: it needs no descriptor, and tells the log if the disk is at fault. */
function sendCold(socket: Socket, slice: FileSlice, at: number, size: number): Promise<Sent> {
  return coldLimiter.run(() => sendOnCopies(descriptorOf(socket), fileOf(slice), at, size).catch((): Sent => 0));
}

/** The other thread gets descriptors of its own, which still name the same socket and file if ours are closed. */
async function sendOnCopies(socket: number, file: number, position: number, size: number): Promise<Sent> {
  const socketCopy = duplicate(socket);
  let fileCopy: number | undefined;
  try {
    fileCopy = duplicate(file);
    return await sendFileLater(socketCopy, fileCopy, position, size);
  } finally {
    closeSync(socketCopy);
    // The last close of a deleted file frees its blocks, which can take a while.
    if (fileCopy !== undefined) close(fileCopy, () => {});
  }
}

/** The buffer is held for as long as the peer takes, so it is a small one unless memory is plentiful. */
async function copy(sink: Sink, head: Uint8Array, slice: FileSlice): Promise<void> {
  const { account } = sink;
  const large = head.length + slice.size > SMALL_COPY_BYTES && !account.budget.isAbove('roomy');
  const buffer = large
    ? takeBuffer(COPY_BYTES)
    : Buffer.allocUnsafe(Math.min(SMALL_COPY_BYTES, head.length + slice.size));
  // TLS keeps a copy of its own.
  account.add('unsent', 2 * buffer.length);
  try {
    let filled = 0;
    if (head.length < buffer.length && head.length < COPY_BYTES / 2) {
      buffer.set(head);
      filled = head.length;
    } else await sink.write(head);
    const end = slice.position + slice.size;
    for (let at = slice.position; at < end; filled = 0) {
      const count = Math.min(buffer.length - filled, end - at);
      if ((await slice.file.read(buffer.subarray(filled, filled + count), at)) < count) throw new ShortFileError(slice);
      at += count;
      await sink.write(buffer.subarray(0, filled + count));
    }
  } finally {
    account.add('unsent', -2 * buffer.length);
  }
  // Only now is the buffer surely free: after a failure, Node may still refer to it.
  giveBack(buffer);
}
