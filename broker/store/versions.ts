import { randomUUID } from 'node:crypto';
import { link, mkdir, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { nodeDisk } from '../system/node-disk.ts';

/** Older versions are deleted. */
const KEPT_VERSIONS = 4;
const DRAFT = /^(.+)\.[0-9a-f-]{36}\.draft$/;
const ABANDONED_DRAFT_MS = 60 * 60_000;

const errno = (error: unknown): string | undefined => (error as NodeJS.ErrnoException).code;

/**
 * Documents that several processes change by compare-and-swap, with no lock that a frozen one could keep.
 * `ROOT/NAME/7.json` is version 7, and the highest counts. A version is written as a draft in `ROOT`, synced, and
 * then linked into place, which only one process can do.
 */
export class Versions {
  readonly root: string;

  constructor(root: string) {
    this.root = root;
  }

  /** Whose draft a file in the root is. A draft goes right after its swap, so one watch on the root sees them all. */
  static draftOwner(file: string): string | undefined {
    return DRAFT.exec(file)?.[1];
  }

  async prepare(): Promise<void> {
    if (await mkdir(this.root, { recursive: true })) await nodeDisk.syncDirectory(dirname(this.root));
    for (const file of await readdir(this.root)) {
      const draft = DRAFT.test(file) && (await stat(join(this.root, file)).catch(() => undefined));
      if (draft && Date.now() - draft.mtimeMs > ABANDONED_DRAFT_MS) await rm(join(this.root, file), { force: true });
    }
  }

  async names(): Promise<string[]> {
    const entries = await readdir(this.root, { withFileTypes: true });
    return entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
  }

  async newest(name: string): Promise<number> {
    return Math.max(0, ...(await this.#versions(name)));
  }

  /** Version 0 has no text: there is no such document. */
  async latest(name: string): Promise<{ version: number; text?: string }> {
    for (let missing = 0; ;) {
      const version = await this.newest(name);
      if (version === 0) return { version };
      try {
        return { version, text: await readFile(this.path(name, version), 'utf8') };
      } catch (error) {
        // It may have been overtaken and deleted since the listing.
        if (errno(error) !== 'ENOENT' || version === missing) throw error;
        missing = version;
      }
    }
  }

  /** Says whether the text became the version after `seen`. */
  async swap(name: string, seen: number, text: string): Promise<boolean> {
    const draft = join(this.root, `${name}.${randomUUID()}.draft`);
    const version = seen + 1;
    try {
      if (seen === 0) {
        await mkdir(join(this.root, name), { recursive: true });
        await nodeDisk.syncDirectory(this.root);
      }
      await writeFile(draft, text, { flag: 'wx', flush: true });
      await link(draft, this.path(name, version));
      await nodeDisk.syncDirectory(join(this.root, name));
    } catch (error) {
      if (errno(error) === 'EEXIST') return false;
      throw error;
    } finally {
      await rm(draft, { force: true });
    }
    const versions = await this.#versions(name);
    const newest = Math.max(...versions);
    for (const old of versions) if (old <= newest - KEPT_VERSIONS) await rm(this.path(name, old), { force: true });
    // A writer that was frozen for long finds its number free again. Nobody reads what it linked there.
    return version > newest - KEPT_VERSIONS;
  }

  path(name: string, version: number): string {
    return join(this.root, name, `${version}.json`);
  }

  async #versions(name: string): Promise<number[]> {
    const files = await readdir(join(this.root, name)).catch((error: unknown) => {
      if (errno(error) === 'ENOENT') return [];
      throw error;
    });
    return files.filter((file) => /^\d+\.json$/.test(file)).map((file) => Number.parseInt(file, 10));
  }
}
