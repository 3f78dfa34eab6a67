import { LogtopicError } from '../../protocol/errors.ts';
import type { System } from '../system/system.ts';
import { isOutOfSpace, RESERVE_FILE, withFile } from './layout.ts';
import { Serial } from './serial.ts';
import type { LogTunables } from './tunables.ts';

const MIB = 1024 * 1024;

/** The watch on a volume's free space. Between measurements it counts down by what it admits. */
export class Space {
  totalBytes = 0;
  freeBytes = 0;
  full = false;
  readonly #system: System;
  readonly #path: string;
  readonly #tunables: LogTunables;
  readonly #reserveChanges = new Serial();
  #hasReserve: boolean | undefined;
  /** Running totals. */
  #admitted = 0;
  #settled = 0;
  /** How much had been written when the last measurement began. */
  #counted = 0;

  constructor(system: System, path: string, tunables: LogTunables) {
    this.#system = system;
    this.#path = path;
    this.#tunables = tunables;
  }

  /** Free, less what is on its way to the disk. */
  get leftBytes(): number {
    return this.freeBytes - (this.#admitted - this.#counted);
  }

  get minFreeBytes(): number {
    const { totalBytes } = this;
    return this.#tunables.minFreeBytes ?? Math.min(Math.max(totalBytes / 50, 4 * MIB), 1024 * MIB, totalBytes / 8);
  }

  /** Throws DISK_FULL, or counts the bytes as used; they must then be settled. `urgent` ones may use more of the margin. */
  admit(bytes: number, urgent: boolean): void {
    const left = this.leftBytes;
    if (urgent ? left - bytes >= this.minFreeBytes / 4 : !this.full && left - bytes >= this.minFreeBytes / 2) {
      this.#admitted += bytes;
      if (left - bytes < this.minFreeBytes) this.#setFull(true);
      return;
    }
    const details = { freeBytes: Math.max(0, left), totalBytes: this.totalBytes };
    throw new LogtopicError(
      'DISK_FULL',
      `The broker's volume is nearly full (${details.freeBytes} of ${details.totalBytes} bytes free), so it takes no ` +
        'records. Reads go on, and writes resume by themselves once there is room: grow the volume, or shorten retention.',
      { details },
    );
  }

  /** Admitted bytes were written, or never will be. */
  settle(bytes: number): void {
    this.#settled += bytes;
  }

  async measure(): Promise<void> {
    await this.#reserveChanges.run(async () => {
      await this.#read();
      if (await this.#keepReserve()) await this.#read();
    });
    // Some slack, so that a volume at the limit does not flap.
    this.#setFull(this.leftBytes < this.minFreeBytes * (this.full ? 1.125 : 1));
  }

  /** If the job runs out of space, gives up the reserve and runs it once more. */
  async withReserve<T>(job: () => Promise<T>): Promise<T> {
    try {
      return await job();
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      this.#setFull(true);
      await this.#reserveChanges.run(() => this.#dropReserve());
      return job();
    }
  }

  async #read(): Promise<void> {
    const settled = this.#settled;
    ({ totalBytes: this.totalBytes, freeBytes: this.freeBytes } = await this.#system.disk.space(this.#path));
    this.#counted = settled;
  }

  /** Gives whether it made the file. */
  async #keepReserve(): Promise<boolean> {
    const { disk } = this.#system;
    const path = `${this.#path}/${RESERVE_FILE}`;
    const bytes = Math.floor(Math.min(this.#tunables.reserveBytes, this.totalBytes / 16));
    this.#hasReserve ??= ((await disk.size(path)) ?? 0) >= bytes;
    if (this.#hasReserve || this.leftBytes < bytes + this.minFreeBytes * 1.125) return false;
    try {
      await withFile(disk.open(path, 'create'), (file) => file.write([new Uint8Array(bytes)], 0));
      this.#hasReserve = true;
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      await this.#dropReserve();
    }
    return this.#hasReserve;
  }

  async #dropReserve(): Promise<void> {
    this.#hasReserve = false;
    await this.#system.disk.remove(`${this.#path}/${RESERVE_FILE}`);
  }

  #setFull(full: boolean): void {
    if (full === this.full) return;
    this.full = full;
    const fields = { path: this.#path, freeBytes: this.leftBytes, totalBytes: this.totalBytes };
    if (full) this.#system.logger.error(fields, 'The volume is nearly full; refusing writes until there is room');
    else this.#system.logger.info(fields, 'The volume has room again; taking writes');
  }
}
