import type { Random } from '../../support/random.ts';
import { Inode } from './inode.ts';

export class Directory {
  entries = new Map<string, Entry>();
  readonly stored = new Map<string, Entry>();
}

export type Entry = Inode | Directory;

export interface Place {
  readonly parent: Directory;
  readonly name: string;
}

/** Names that change together or not at all, as the two of a rename do. */
type Change = readonly (Place & { readonly entry: Entry | undefined })[];

export function errno(code: string, detail: string) {
  return Object.assign(new Error(`${code}: ${detail}`), { code });
}

function set(names: Map<string, Entry>, name: string, entry: Entry | undefined) {
  if (entry) names.set(name, entry);
  else names.delete(name);
}

/** The names of a simulated volume, and which of them would survive a power cut. */
export class Tree {
  /** How many changes have been made. A sync covers those made before it was called. */
  changes = 0;
  readonly #root = new Directory();
  #unsynced: { number: number; change: Change }[] = [];

  find(path: string): Entry | undefined {
    let entry: Entry | undefined = this.#root;
    for (const name of path.split('/')) {
      if (name !== '' && name !== '.') entry = entry instanceof Directory ? entry.entries.get(name) : undefined;
    }
    return entry;
  }

  directory(path: string) {
    const entry = this.find(path);
    if (entry instanceof Directory) return entry;
    throw errno(entry ? 'ENOTDIR' : 'ENOENT', path);
  }

  file(path: string) {
    const entry = this.find(path);
    if (entry instanceof Directory) throw errno('EISDIR', path);
    return entry;
  }

  place(path: string): Place {
    const slash = path.lastIndexOf('/');
    return { parent: this.directory(path.slice(0, slash + 1)), name: path.slice(slash + 1) };
  }

  change(...change: Change) {
    for (const { parent, name, entry } of change) set(parent.entries, name, entry);
    this.#unsynced.push({ number: ++this.changes, change });
  }

  /** Sets a name durably, making its parents. */
  plant(path: string, entry: Entry) {
    const names = path.split('/').filter((name) => name !== '');
    let parent = this.#root;
    for (const [index, name] of names.entries()) {
      const child = index === names.length - 1 ? entry : (parent.entries.get(name) ?? new Directory());
      if (parent.entries.get(name) !== child) {
        this.change({ parent, name, entry: child });
        this.sync(parent, this.changes);
      }
      parent = child as Directory;
    }
  }

  sync(directory: Directory, changes: number) {
    // A rename between directories also carries the other one's earlier changes.
    const directories = new Set([directory]);
    const due = new Set<Change>();
    for (const { number, change } of this.#unsynced.toReversed()) {
      if (number > changes || !change.some(({ parent }) => directories.has(parent))) continue;
      for (const { parent } of change) directories.add(parent);
      due.add(change);
    }
    for (const { change } of this.#unsynced) if (due.has(change)) this.#store(change);
    this.#unsynced = this.#unsynced.filter(({ change }) => !due.has(change));
  }

  /** Any of the unsynced changes may survive, but those to one name stay in order. */
  losePower(random: Random) {
    const survival = random.pick([0, 0.5, 0.5, 1]);
    const lost: Place[] = [];
    for (const { change } of this.#unsynced) {
      const blocked = change.some((a) => lost.some((b) => a.parent === b.parent && a.name === b.name));
      if (!blocked && random.chance(survival)) this.#store(change);
      else lost.push(...change);
    }
    this.#unsynced = [];
    const reload = (directory: Directory) => {
      directory.entries = new Map(directory.stored);
      for (const entry of directory.entries.values()) if (entry instanceof Directory) reload(entry);
    };
    reload(this.#root);
  }

  /** Every path, parents first. */
  *walk(directory = this.#root, prefix = ''): Generator<[string, Entry]> {
    for (const [name, entry] of directory.entries) {
      yield [`${prefix}/${name}`, entry];
      if (entry instanceof Directory) yield* this.walk(entry, `${prefix}/${name}`);
    }
  }

  *inodes() {
    for (const [, entry] of this.walk()) if (entry instanceof Inode) yield entry;
  }

  #store(change: Change) {
    for (const { parent, name, entry } of change) set(parent.stored, name, entry);
  }
}
