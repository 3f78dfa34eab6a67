import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../protocol/errors.ts';
import { CACHE_SECTIONS, noRestartCache } from './restart-cache.ts';
import type { CacheSection, RestartCache } from './restart-cache.ts';
import type { Logger } from './system.ts';

/** An image can change within a pod, and must not take another release's entries for its own. */
const VERSION = 'v1';
const NO_CACHE = 'cannot keep the restart cache, so a restart will have to wait for the Kubernetes API';

/** One file for each entry. Nothing is synced: the directory is in memory, and goes with the host's boot. */
export function openRestartCache(directory: string | undefined, logger: Logger): RestartCache {
  if (!directory) return noRestartCache;
  const root = join(directory, VERSION);
  try {
    for (const section of CACHE_SECTIONS) mkdirSync(join(root, section), { recursive: true, mode: 0o700 });
    return new FileCache(root, logger);
  } catch (error) {
    logger.warn({ directory, error: messageOf(error) }, NO_CACHE);
    return noRestartCache;
  }
}

class FileCache implements RestartCache {
  readonly #root: string;
  readonly #logger: Logger;
  #discarded = false;

  constructor(root: string, logger: Logger) {
    this.#root = root;
    this.#logger = logger;
  }

  get(section: CacheSection, name: string): unknown {
    const path = join(this.#root, section, name);
    return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : undefined;
  }

  set(section: CacheSection, name: string, value: unknown): void {
    if (this.#discarded) return;
    const [path, draft] = [join(this.#root, section, name), join(this.#root, 'draft')];
    try {
      if (value === undefined) return rmSync(path, { force: true });
      writeFileSync(draft, JSON.stringify(value), { mode: 0o600 });
      renameSync(draft, path);
    } catch (error) {
      this.#discard(error);
    }
  }

  names(section: CacheSection): string[] {
    return this.#discarded ? [] : readdirSync(join(this.#root, section));
  }

  /** A stale entry is worse than none. If even this fails, it throws, and the caller does not act. */
  #discard(error: unknown): void {
    const discarded = `${this.#root}.discarded`;
    rmSync(discarded, { recursive: true, force: true });
    // In one step, so that a kill leaves no part of it behind.
    if (existsSync(this.#root)) renameSync(this.#root, discarded);
    this.#discarded = true;
    this.#logger.warn({ directory: this.#root, error: messageOf(error) }, NO_CACHE);
    rmSync(discarded, { recursive: true, force: true });
  }
}
