import type { RestartCache } from '../../system/restart-cache.ts';
import type { EpochNote } from '../rules/election/resume.ts';

/** Keeps one partition's note in the restart cache. Each change is stored before the leader acts on it. */
export class EpochNotes {
  readonly #cache: RestartCache;
  readonly #name: string;
  #note: EpochNote | undefined;

  constructor(cache: RestartCache, name: string) {
    this.#cache = cache;
    this.#name = name;
    this.#note = cache.get('epochs', name) as EpochNote | undefined;
  }

  get current(): EpochNote | undefined {
    return this.#note;
  }

  add(kind: 'voters' | 'followers', broker: number): void {
    const note = this.#note;
    if (note && !note[kind].includes(broker)) this.store({ ...note, [kind]: [...note[kind], broker] });
  }

  /** A replica that a move has taken away will never answer again, and no write that names it can still land. */
  keepOnly(brokers: readonly number[]): void {
    const note = this.#note;
    const kept = (broker: number): boolean => brokers.includes(broker);
    if (!note || (note.voters.every(kept) && note.followers.every(kept))) return;
    this.store({ ...note, voters: note.voters.filter(kept), followers: note.followers.filter(kept) });
  }

  withdraw(): void {
    if (this.#note) this.store(undefined);
  }

  store(note: EpochNote | undefined): void {
    this.#cache.set('epochs', this.#name, note);
    this.#note = note;
  }
}
