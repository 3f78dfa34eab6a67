import type { Socket } from 'node:net';
import type { FileSlice } from '../system/disk.ts';
import type { Account } from './memory-budget.ts';
import { PRICES } from './prices.ts';
import type { Sink, SliceSender } from './slice-sender.ts';

/** The most that goes into one write. Finished writes are how a slow reader shows that it is still reading. */
const WRITE_BYTES = 256 * 1024;
/** From 16 KiB on, Node's TLS makes a buffer of the write's size, and keeps it for as long as the connection lasts. */
const SMALL_TLS_WRITE_BYTES = 16 * 1024 - 64;
/** Roughly what an entry costs in memory beside its bytes. */
const ENTRY_BYTES = 192;

export type Part = Uint8Array | FileSlice;

export interface OutboxEvents {
  /** Parts have left the queue. */
  drained(): void;
  failed(error: unknown): void;
}

const costOf = (part: Part): number => ENTRY_BYTES + (part instanceof Uint8Array ? part.length : 0);

/**
 * The only writer of a socket. Parts leave in the order they were added, so a frame whose parts are added together
 * never has anything else inside it. Parts added in one turn of the event loop share a write.
 */
export class Outbox implements Sink {
  readonly socket: Socket;
  readonly account: Account;
  /** Memory held by the parts that wait. */
  heldBytes = 0;
  /** Whether a write is waiting for the peer to read. */
  blocked = false;
  /** How many writes that had to wait have finished. */
  unblocked = 0;
  readonly #slices: SliceSender;
  readonly #events: OutboxEvents;
  #queue: Part[] = [];
  #pumping = false;
  #ending = false;
  #writesLarge: boolean;

  constructor(socket: Socket, account: Account, slices: SliceSender, events: OutboxEvents) {
    this.socket = socket;
    this.account = account;
    this.#writesLarge = !('encrypted' in socket);
    this.#slices = slices;
    this.#events = events;
    slices.prepare(socket);
  }

  /** Takes over releasing a slice. */
  add(part: Part): void {
    if (this.#ending || this.socket.destroyed) return release(part);
    this.#queue.push(part);
    this.#hold(costOf(part));
    if (this.#pumping) return;
    this.#pumping = true;
    // A tick runs after all pending promise callbacks, so the replies that one sync frees leave together.
    process.nextTick(() => void this.#pump());
  }

  /** Closes the sending side once everything has left. */
  end(): void {
    this.#ending = true;
    if (!this.#pumping) this.socket.end();
  }

  write(bytes: Uint8Array): Promise<void> | undefined {
    if (!this.socket.writable) throw new Error('The connection has ended.');
    if (bytes.length > SMALL_TLS_WRITE_BYTES && !this.#mayWriteLarge()) return this.#writeInPieces(bytes);
    let settle: ((error?: Error | null) => void) | undefined;
    this.socket.write(bytes, (error) => settle?.(error));
    if (this.socket.writableLength === 0 && !this.socket.errored) return undefined;
    this.blocked = true;
    return new Promise((resolve, reject) => {
      settle = (error) => {
        this.blocked = false;
        this.unblocked++;
        if (error || this.socket.destroyed) reject(error ?? new Error('The connection has ended.'));
        else resolve();
      };
    });
  }

  /** Large writes are quicker, so the first connections that need them get the memory. */
  #mayWriteLarge(): boolean {
    if (this.#writesLarge) return true;
    const giveBack = this.account.budget.takeForSpeed(this.account, PRICES.largeTlsWrites);
    if (giveBack) this.socket.once('close', giveBack);
    return (this.#writesLarge = giveBack !== undefined);
  }

  async #writeInPieces(bytes: Uint8Array): Promise<void> {
    for (let at = 0; at < bytes.length; at += SMALL_TLS_WRITE_BYTES)
      await this.write(bytes.subarray(at, at + SMALL_TLS_WRITE_BYTES));
  }

  #hold(bytes: number): void {
    this.heldBytes += bytes;
    this.account.add('unsent', bytes);
  }

  async #pump(): Promise<void> {
    let parts: Part[] = [];
    let next = 0;
    try {
      while (this.#queue.length > 0) {
        [parts, next, this.#queue] = [this.#queue, 0, []];
        while (next < parts.length) {
          const [bytes, after] = gather(parts, next);
          const following = parts[after];
          const slice = following instanceof Uint8Array ? undefined : following;
          if (slice && bytes.length <= WRITE_BYTES) await this.#slices.send(this, bytes, slice);
          else {
            for (let at = 0; at < bytes.length; at += WRITE_BYTES)
              await this.write(bytes.subarray(at, at + WRITE_BYTES));
            if (slice) await this.#slices.send(this, bytes.subarray(0, 0), slice);
          }
          for (const end = slice ? after + 1 : after; next < end; next++) {
            this.#hold(-costOf(parts[next]!));
            release(parts[next]);
          }
          this.#events.drained();
        }
      }
      this.#pumping = false;
      if (this.#ending) this.socket.end();
    } catch (error) {
      this.#ending = true;
      for (const part of [...parts.slice(next), ...this.#queue.splice(0)]) release(part);
      this.#hold(-this.heldBytes);
      this.#events.failed(error);
    }
  }
}

export function release(part: Part | undefined): void {
  if (!(part instanceof Uint8Array)) part?.release();
}

/** Joins the small parts from `start` on. Gives their bytes, and the index of the first part left out. */
function gather(parts: readonly Part[], start: number): [Uint8Array, number] {
  let end = start;
  let size = 0;
  for (let part; (part = parts[end]) instanceof Uint8Array; end++) {
    if (end > start && size + part.length > WRITE_BYTES) break;
    size += part.length;
  }
  const run = parts.slice(start, end) as Uint8Array[];
  return [run.length === 1 ? run[0]! : Buffer.concat(run, size), end];
}
