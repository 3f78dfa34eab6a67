import { constants } from 'node:os';
import { addressOf, hasLinuxCalls, systemCall, systemCallLater } from './libc.ts';

/** The C library has no functions for these. Both processors are little-endian, as the layouts below assume. */
const NUMBERS = {
  x64: { setup: 206, submit: 209, events: 208 },
  arm64: { setup: 0, submit: 2, events: 4 },
}[process.arch as string];

export const MOST_WRITES = 64;
export const MOST_PARTS = 32;

const IOCB_CMD_PWRITEV = 8n;
/** In words of 64 bits: the pointers to the `iocb`s, those, their `io_event`s, and their `iovec`s. */
const [IOCB, EVENT, IOVEC] = [8, 4, 2];
const IOCBS_AT = MOST_WRITES;
const EVENTS_AT = IOCBS_AT + MOST_WRITES * IOCB;
const IOVECS_AT = EVENTS_AT + MOST_WRITES * EVENT;
const WORDS = IOVECS_AT + MOST_WRITES * MOST_PARTS * IOVEC;

export interface Write {
  readonly descriptor: number;
  readonly parts: readonly Uint8Array[];
  readonly position: number;
}

/** A context of Linux's AIO, used only because `io_submit` makes ordinary writes to several files in one call. */
export class WriteRing {
  readonly #context: bigint;
  readonly #words = new BigInt64Array(WORDS);
  readonly #start = addressOf(this.#words);
  /** The kernel knows their bytes only by address, so they must be kept from the collector. */
  #underWay: readonly Write[] = [];

  private constructor(context: bigint) {
    this.#context = context;
    for (let at = 0; at < MOST_WRITES; at++) this.#words[at] = this.#address(IOCBS_AT + at * IOCB);
  }

  /** Gives `undefined` where there is no AIO, it is forbidden, or the host's `fs.aio-max-nr` is used up. */
  static open(): WriteRing | undefined {
    const made = new BigInt64Array(1);
    if (!hasLinuxCalls || !NUMBERS || systemCall(NUMBERS.setup, MOST_WRITES, addressOf(made), 0, 0) < 0)
      return undefined;
    // A seccomp profile may allow one of the calls and not another.
    const allowed = [NUMBERS.submit, NUMBERS.events].every((call) => systemCall(call, made[0]!, 0, 0, 0) === 0);
    return allowed ? new WriteRing(made[0]!) : undefined;
  }

  /**
   * Gives the bytes written, or the negated errno, for as many of the first writes as the kernel took. One call may be
   * under way at a time, and after a rejection there must be no other.
   */
  async submit(writes: readonly Write[]): Promise<number[]> {
    this.#describe((this.#underWay = writes));
    const { submit, events } = NUMBERS!;
    const taken = Math.max(0, await systemCallLater(submit, this.#context, writes.length, this.#start, 0));
    // Writes to the page cache have ended by now. Some network and FUSE file systems end them later.
    let ended = Math.max(0, systemCall(events, this.#context, 0, taken, this.#address(EVENTS_AT)));
    while (ended < taken) {
      const count = await systemCallLater(events, this.#context, 1, taken, this.#address(EVENTS_AT + ended * EVENT));
      if (count < 0 && count !== -constants.errno.EINTR) throw new Error(`io_getevents failed with errno ${-count}`);
      ended += Math.max(0, count);
    }
    const results = this.#underWay.slice(0, taken).map(() => 0);
    for (let at = EVENTS_AT; at < EVENTS_AT + taken * EVENT; at += EVENT)
      results[Number(this.#words[at])] = Number(this.#words[at + 2]);
    this.#underWay = [];
    return results;
  }

  #describe(writes: readonly Write[]): void {
    const words = this.#words;
    let iovec = IOVECS_AT;
    writes.forEach(({ descriptor, parts, position }, index) => {
      const iocb = IOCBS_AT + index * IOCB;
      words[iocb] = BigInt(index);
      words[iocb + 2] = IOCB_CMD_PWRITEV | (BigInt(descriptor) << 32n);
      words[iocb + 3] = this.#address(iovec);
      words[iocb + 4] = BigInt(parts.length);
      words[iocb + 5] = BigInt(position);
      for (const part of parts) {
        words[iovec++] = addressOf(part);
        words[iovec++] = BigInt(part.length);
      }
    });
  }

  #address(word: number): bigint {
    return this.#start + BigInt(8 * word);
  }
}
