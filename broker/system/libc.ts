import { createRequire } from 'node:module';
import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import type * as Koffi from 'koffi';

/** The system calls that Node lacks. Failures look like Node's own: an Error with an errno `code`. */

const koffi = createRequire(import.meta.url)('koffi') as typeof Koffi;
const libc = koffi.load(null);

/** The signatures below take `off_t` to be 64 bits wide, and macOS has another `sendfile` and no `posix_fadvise`. */
export const hasLinuxCalls = process.platform === 'linux' && process.arch.endsWith('64');

type Call = Koffi.KoffiFunc<(...args: unknown[]) => number>;

function declare(signature: string): () => Call {
  let call: Call | undefined;
  return () => (call ??= libc.func(signature) as Call);
}

const flock = declare('int flock(int fd, int operation)');
const fcntl = declare('int fcntl(int fd, int command, long argument)');
const fadvise = declare('int posix_fadvise(int fd, int64_t offset, int64_t length, int advice)');
const sendfile = declare('long sendfile(int socket, int file, void *offset, size_t count)');
const send = declare('long send(int socket, const void *bytes, size_t count, int flags)');
const mmap = declare('intptr_t mmap(intptr_t at, size_t length, int protection, int flags, int fd, int64_t offset)');
const munmap = declare('int munmap(intptr_t at, size_t length)');
const mincore = declare('int mincore(intptr_t at, size_t length, void *pages)');
const setsockopt = declare('int setsockopt(int socket, int level, int name, const void *value, uint32_t length)');
const poll = declare('int poll(void *descriptors, unsigned long count, int timeout)');
const syncfs = declare('int syncfs(int fd)');
const mallocTrim = declare('int malloc_trim(size_t keep)');
const schedYield = declare('int sched_yield()');
const getpagesize = declare('int getpagesize()');
const syscall = declare('long syscall(long number, long a, long b, long c, long d, long e)');
const getrlimit = declare('int getrlimit(int resource, void *limits)');

const RLIMIT_NOFILE = process.platform === 'linux' ? 7 : 8;
const POLLOUT = 4;
const POLLERR_OR_POLLHUP = 8 | 16;
const LOCK_EX_NB = 2 | 4;
const F_DUPFD_CLOEXEC = 1030;
const POSIX_FADV_DONTNEED = 4;
const PROT_READ = 1;
const MAP_SHARED = 1;
const MSG_NOSIGNAL = 0x4000;
const MSG_MORE = 0x8000;
const IPPROTO_TCP = 6;
const TCP_CONGESTION = 13;
const TCP_NOTSENT_LOWAT = 25;
const { EAGAIN, EINTR } = constants.errno;

export function failure(syscall: string, errno: number): NodeJS.ErrnoException {
  const code = getSystemErrorName(-errno);
  return Object.assign(new Error(`${code}: ${syscall} failed`), { code, errno: -errno, syscall });
}

/** False if another open file holds the lock. The kernel frees it when the descriptor closes. */
export function tryLock(descriptor: number): boolean {
  if (flock()(descriptor, LOCK_EX_NB) === 0) return true;
  const errno = koffi.errno();
  if (errno === EAGAIN) return false;
  throw failure('flock', errno);
}

/** Whether the reader of a pipe or socket has closed it. */
export function isHungUp(descriptor: number): boolean {
  const asked = Int32Array.of(descriptor, 0);
  const events = new Int16Array(asked.buffer, 4);
  events[0] = POLLOUT;
  return poll()(asked, 1, 0) > 0 && (events[1]! & POLLERR_OR_POLLHUP) !== 0;
}

/** The soft limit on open files, which Node raises to the hard one as it starts. */
export function descriptorLimit(): number {
  const limits = process.arch.endsWith('64') ? new BigUint64Array(2) : new Uint32Array(2);
  return getrlimit()(RLIMIT_NOFILE, limits) === 0 ? Number(limits[0]) : Infinity;
}

/** Linux only. Like `dup`, but child processes do not inherit the copy. */
export function duplicate(descriptor: number): number {
  const copy = fcntl()(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw failure('dup', koffi.errno());
  return copy;
}

/** Linux only. Runs on the thread pool, since it may start writing dirty pages. */
export function dropPages(descriptor: number, position: number, length: number): Promise<void> {
  return new Promise((resolve, reject) => {
    fadvise().async(descriptor, position, length, POSIX_FADV_DONTNEED, (error: Error | null, errno) => {
      if (error || errno !== 0) reject(error ?? failure('posix_fadvise', errno));
      else resolve();
    });
  });
}

/** Linux only. Runs on the thread pool. */
export function syncFileSystem(descriptor: number): Promise<void> {
  return new Promise((resolve, reject) => {
    syncfs().async(descriptor, (error: Error | null, result) => {
      if (error || result !== 0) reject(error ?? failure('syncfs', koffi.errno()));
      else resolve();
    });
  });
}

/** Runs on the thread pool. Rejects where the C library is not glibc. */
export function trimHeap(): Promise<void> {
  return new Promise((resolve, reject) => {
    mallocTrim().async(0, (error: Error | null) => (error ? reject(error) : resolve()));
  });
}

let pageBytes: number | undefined;
let residency = new Uint8Array(1024);

/** Linux only. Whether reading the range would touch no disk. When the kernel will not say, the answer is no. */
export function isCached(descriptor: number, position: number, size: number): boolean {
  pageBytes ??= getpagesize()();
  const start = position - (position % pageBytes);
  const length = position + size - start;
  const pages = Math.ceil(length / pageBytes);
  if (pages > residency.length) residency = new Uint8Array(pages);
  const address = mmap()(0, length, PROT_READ, MAP_SHARED, descriptor, start);
  if (address === -1) return false;
  const answered = mincore()(address, length, residency) === 0;
  munmap()(address, length);
  if (!answered) return false;
  for (let page = 0; page < pages; page++) if ((residency[page]! & 1) === 0) return false;
  return true;
}

/** The number of bytes that the socket took (0 at the end of the file), or `full` if it has no room. */
export type Sent = number | 'full';

function outcome(syscall: string, result: number): Sent | NodeJS.ErrnoException {
  if (result >= 0) return result;
  const errno = koffi.errno();
  return errno === EAGAIN || errno === EINTR ? 'full' : failure(syscall, errno);
}

function offsetAt(position: number): BigInt64Array {
  return BigInt64Array.of(BigInt(position));
}

/** Linux only. Sends bytes that more will follow at once, so that they share a packet with what comes next. */
export function sendAhead(socket: number, bytes: Uint8Array): Sent {
  const sent = outcome('send', send()(socket, bytes, bytes.length, MSG_MORE | MSG_NOSIGNAL));
  if (sent instanceof Error) throw sent;
  return sent;
}

/** Linux only. Blocks while the disk reads, so it is for cached ranges. */
export function sendFileNow(socket: number, file: number, position: number, size: number): Sent {
  const sent = outcome('sendfile', sendfile()(socket, file, offsetAt(position), size));
  if (sent instanceof Error) throw sent;
  return sent;
}

/** Linux only. Runs on the thread pool: both descriptors must stay open until it settles. */
export function sendFileLater(socket: number, file: number, position: number, size: number): Promise<Sent> {
  const offset = offsetAt(position);
  return new Promise((resolve, reject) => {
    sendfile().async(socket, file, offset, size, (error: Error | null, result) => {
      const sent = error ?? outcome('sendfile', result);
      // Touching `offset` here keeps its memory alive while the other thread uses it.
      offset[0] = 0n;
      if (sent instanceof Error) reject(sent);
      else resolve(sent);
    });
  });
}

/** Linux only. Picks Reno, which every kernel has and which sends without timers. If that fails, nothing changes. */
export function stopPacing(socket: number): void {
  setsockopt()(socket, IPPROTO_TCP, TCP_CONGESTION, Buffer.from('reno'), 4);
}

/** Linux only. The socket is full once it holds this much that it has not begun to send. If that fails, nothing changes. */
export function limitUnsent(socket: number, bytes: number): void {
  setsockopt()(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, Int32Array.of(bytes), 4);
}

/** Where the bytes lie, for as long as they are kept from the collector. */
export function addressOf(bytes: ArrayBufferView): bigint {
  return koffi.address(bytes);
}

type Word = number | bigint;

/** Linux only. Gives the result, or the negated errno. */
export function systemCall(number: number, a: Word, b: Word, c: Word, d: Word): number {
  const result = syscall()(number, a, b, c, d, 0);
  return result < 0 ? -koffi.errno() : result;
}

/** As `systemCall`, on the thread pool. */
export function systemCallLater(number: number, a: Word, b: Word, c: Word, d: Word): Promise<number> {
  return new Promise((resolve, reject) => {
    syscall().async(number, a, b, c, d, 0, (error: Error | null, result) => {
      if (error) reject(error);
      else resolve(result < 0 ? -koffi.errno() : result);
    });
  });
}

/** Lets any thread that waits for this processor run. */
export function yieldProcessor(): void {
  schedYield()();
}
