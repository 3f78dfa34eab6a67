import { readInt32, readInt64, writeInt32, writeInt64 } from '../../../protocol/bytes.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import type { Disk } from '../../system/disk.ts';
import { unlessFull, unlessUnreadable, withFile } from '../directory/layout.ts';

const HEADER_BYTES = 16;
const LEAST_BYTES = 1024;
const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { ignoreBOM: true });

interface Copy {
  readonly path: string;
  /** Undefined if the file is missing, or its name may not be durable. */
  size: number | undefined;
  /** 0 if it is not valid. */
  sequence: number;
  text: string | undefined;
}

export function mirrorNames(name: string): [string, string] {
  return [`${name}.0`, `${name}.1`];
}

/**
 * A small text kept in two files, each overwritten in place, so that a save needs no directory sync and, unless the
 * text has outgrown its padding, no new space:
 *
 *     CRC-32C of all up to the padding: u32 | length of the text: u32 | sequence: u64 | text | zeros
 *
 * One copy is written only while the other is durable, so a power cut spoils at most one. A `save` writes both: after
 * it, damage to either cannot bring an older text back. Calls must not overlap.
 */
export class MirroredFile {
  readonly #disk: Disk;
  readonly #directory: string;
  /** The next to be written comes first. */
  #copies: [Copy, Copy];
  #sequence: number;

  private constructor(disk: Disk, directory: string, copies: [Copy, Copy]) {
    this.#disk = disk;
    this.#directory = directory;
    this.#copies = copies;
    this.#sequence = Math.max(copies[0].sequence, copies[1].sequence);
  }

  /** Changes nothing. The text is `undefined` if neither copy is valid. */
  static async read(disk: Disk, directory: string, name: string): Promise<string | undefined> {
    return (await readCopies(disk, directory, name))[0].text;
  }

  /** Also makes the text that it gives durable, in both copies. The directory must have been synced. */
  static async open(disk: Disk, directory: string, name: string): Promise<[MirroredFile, string | undefined]> {
    const [newer, older] = await readCopies(disk, directory, name);
    // After a crash or a failed sync the newer may be only in the page cache, so the older must outlive it.
    const file = new MirroredFile(disk, directory, [newer, older]);
    const { text } = newer;
    if (text !== undefined && text !== older.text) {
      await file.saveOneCopy(text);
      await file.saveOneCopy(text).catch(unlessFull);
    }
    return [file, text];
  }

  async save(text: string): Promise<void> {
    await this.saveOneCopy(text);
    await this.saveOneCopy(text);
  }

  /** Durable too, but damage may bring the text before it back. */
  async saveOneCopy(text: string): Promise<void> {
    const [copy, other] = this.#copies;
    const body = encoder.encode(text);
    const used = HEADER_BYTES + body.length;
    const bytes = new Uint8Array(used <= (copy.size ?? 0) ? used : Math.max(LEAST_BYTES, 2 * used));
    writeInt32(bytes, 4, body.length);
    writeInt64(bytes, 8, ++this.#sequence);
    bytes.set(body, HEADER_BYTES);
    writeInt32(bytes, 0, crc32c(bytes, 4, used));
    await withFile(this.#disk.open(copy.path, copy.size === undefined ? 'create' : 'write'), async (file) => {
      await file.write([bytes], 0);
      await file.sync();
    });
    if (copy.size === undefined) await this.#disk.syncDirectory(this.#directory);
    copy.size = Math.max(copy.size ?? 0, bytes.length);
    this.#copies = [other, copy];
  }
}

/** The newer comes first. */
async function readCopies(disk: Disk, directory: string, name: string): Promise<[Copy, Copy]> {
  let failure: { error: unknown } | undefined;
  const unreadable = (error: unknown): undefined => {
    failure = { error };
    return unlessUnreadable(error);
  };
  const read = async (path: string): Promise<Copy> => parseCopy(path, await disk.readFile(path).catch(unreadable));
  const names = mirrorNames(name);
  const [a, b] = await Promise.all([read(`${directory}/${names[0]}`), read(`${directory}/${names[1]}`)]);
  // One copy stands in for the other, but a failed read is no proof that the text is lost.
  if (failure && (a.text ?? b.text) === undefined) throw failure.error;
  return a.sequence >= b.sequence ? [a, b] : [b, a];
}

function parseCopy(path: string, bytes: Uint8Array | undefined): Copy {
  const invalid = { path, size: bytes?.length, sequence: 0, text: undefined };
  if (!bytes || bytes.length < HEADER_BYTES) return invalid;
  const used = HEADER_BYTES + (readInt32(bytes, 4) >>> 0);
  if (used > bytes.length || crc32c(bytes, 4, used) !== readInt32(bytes, 0) >>> 0) return invalid;
  return { ...invalid, sequence: readInt64(bytes, 8), text: decoder.decode(bytes.subarray(HEADER_BYTES, used)) };
}
