/**
 * Waking a thread costs about as much as writing 16 KiB to the page cache, and a Kafka producer's request has such a
 * batch for each partition. So small writes that are asked for together go to one thread, as one job.
 */
import fs from 'node:fs';
import { constants } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import { sum } from '../../util/collections.ts';
import { Limiter } from '../../util/limiter.ts';
import { failure } from './libc.ts';
import { MOST_PARTS, MOST_WRITES, WriteRing } from './write-ring.ts';
import type { Write } from './write-ring.ts';

const SMALL_BYTES = 128 * 1024;
/** Fewer gain too little to be worth a ring, which makes the process some 35 ms slower to end. */
const LEAST_WRITES = 3;
const MOST_RINGS = 4;

interface Asked extends Write {
  readonly resolve: (bytesWritten: number) => void;
  readonly reject: (error: unknown) => void;
}

const lanes = new Limiter(MOST_RINGS);
const idleRings: WriteRing[] = [];
/** A ring lasts as long as the process, which would outlive a worker's. */
let ringsRefused = !isMainThread;
/** Those who write wait for it, so there is about one for each open file at most. */
let gathered: Asked[] = [];

/** As `pwritev`: gives the number of bytes written, which may be fewer than all. A group's writes are made in turn. */
export function writeSome(
  descriptor: number,
  parts: readonly Uint8Array[],
  position: number,
  mayGroup: boolean,
): Promise<number> {
  return new Promise((resolve, reject) => {
    const write = { descriptor, parts, position, resolve, reject };
    if (!mayGroup || ringsRefused || !isSmall(parts)) writeAlone(write);
    // A tick runs after all pending promise callbacks, and before any other I/O.
    else if (gathered.push(write) === 1) process.nextTick(dispatch);
  });
}

function isSmall(parts: readonly Uint8Array[]): boolean {
  return parts.length <= MOST_PARTS && sum(parts, ({ length }) => length) <= SMALL_BYTES;
}

function dispatch(): void {
  const all = gathered;
  gathered = [];
  for (let at = 0; at < all.length; at += MOST_WRITES) {
    const group = all.slice(at, at + MOST_WRITES);
    if (group.length < LEAST_WRITES) group.forEach(writeAlone);
    else lanes.run(() => writeTogether(group)).catch((error: unknown) => giveUp(group, error));
  }
}

async function writeTogether(group: readonly Asked[]): Promise<void> {
  const ring = ringsRefused ? undefined : (idleRings.pop() ?? WriteRing.open());
  ringsRefused ||= !ring;
  const results = ring ? await ring.submit(group) : [];
  if (ring) idleRings.push(ring);
  group.forEach((write, index) => {
    const result = results[index];
    if (result === undefined || result === -constants.errno.EINTR) writeAlone(write);
    // Only the caller knows whether a failed write may be made again.
    else if (result < 0) write.reject(failure('write', -result));
    else write.resolve(result);
  });
}

function giveUp(group: readonly Asked[], error: unknown): void {
  ringsRefused = true;
  for (const { reject } of group) reject(error);
}

function writeAlone({ descriptor, parts, position, resolve, reject }: Asked): void {
  try {
    fs.writev(descriptor, parts, position, (error, bytesWritten) => (error ? reject(error) : resolve(bytesWritten)));
  } catch (error) {
    reject(error);
  }
}
