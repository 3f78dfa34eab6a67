import { native } from '#native';

/**
 * Large buffers that are used again. V8 runs a full collection for every few dozen MiB of buffers that it allocates,
 * which at full speed costs more than all the rest of a write. One that is never given back is collected as usual.
 */
export const MIN_POOLED_BYTES = 4096;
const MAX_POOLED_BYTES = 8 * 1024 * 1024;
const MAX_SPARE_BYTES = 48 * 1024 * 1024;

interface Spares {
  readonly bySize: Map<number, ArrayBufferLike[]>;
  bytes: number;
}

const lent = new WeakSet<ArrayBufferLike>();
/** Held weakly, so that a process that has gone quiet gets the memory back. */
let kept: WeakRef<Spares> | undefined;

/** Held for good: the collector does not count shared memory, so what was dropped would pile up. */
const shared: Spares = { bySize: new Map(), bytes: 0 };

/** Four sizes to each doubling. */
function pooledSize(length: number): number {
  const step = 1 << (29 - Math.clz32(length));
  return Math.ceil(length / step) * step;
}

function takeSpare(spares: Spares | undefined, least: number, most: number): ArrayBufferLike | undefined {
  if (!spares) return undefined;
  for (let size = least; size <= most; size = pooledSize(size + 1)) {
    const buffer = spares.bySize.get(size)?.pop();
    if (!buffer) continue;
    spares.bytes -= size;
    return buffer;
  }
  return undefined;
}

/**
 * The contents are whatever was there before. A caller whose lengths vary should accept a spare of up to `roomBytes`,
 * or spares pile up in every size.
 */
export function takeBuffer(length: number, roomBytes = length): Uint8Array {
  if (length < MIN_POOLED_BYTES || length > MAX_POOLED_BYTES) return native.allocate(length);
  const size = pooledSize(length);
  const buffer = takeSpare(kept?.deref(), size, pooledSize(roomBytes)) ?? native.allocate(size).buffer;
  lent.add(buffer);
  return new Uint8Array(buffer, 0, length);
}

/** As `takeBuffer`, in memory that another thread may use too. */
export function takeSharedBuffer(length: number): Uint8Array {
  const size = 2 ** Math.ceil(Math.log2(Math.max(length, MIN_POOLED_BYTES)));
  const buffer = takeSpare(shared, size, size) ?? new SharedArrayBuffer(size);
  lent.add(buffer);
  return new Uint8Array(buffer, 0, length);
}

export function isLent({ buffer }: Uint8Array): boolean {
  return lent.has(buffer);
}

/**
 * Takes back the whole buffer that these bytes lie in, if `takeBuffer` lent it. Only its one owner may call this, once,
 * when nothing can read or write any part of it again.
 */
export function giveBack({ buffer }: Uint8Array): void {
  if (!lent.delete(buffer)) return;
  let spares = buffer[Symbol.toStringTag] === 'SharedArrayBuffer' ? shared : kept?.deref();
  if (!spares) kept = new WeakRef((spares = { bySize: new Map(), bytes: 0 }));
  if (spares.bytes + buffer.byteLength > MAX_SPARE_BYTES) makeRoom(spares, buffer.byteLength);
  const alike = spares.bySize.get(buffer.byteLength);
  if (alike) alike.push(buffer);
  else spares.bySize.set(buffer.byteLength, [buffer]);
  spares.bytes += buffer.byteLength;
}

/** From the size that takes the most memory, so that one that is no longer asked for cannot keep the others out. */
function makeRoom(spares: Spares, bytes: number): void {
  while (spares.bytes + bytes > MAX_SPARE_BYTES) {
    const [size, alike] = [...spares.bySize].reduce((a, b) => (a[0] * a[1].length >= b[0] * b[1].length ? a : b));
    spares.bytes -= size * alike.splice(alike.length >> 1).length;
  }
}
