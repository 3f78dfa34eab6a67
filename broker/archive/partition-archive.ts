import { isDeepStrictEqual } from 'node:util';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { Limiter } from '../../util/limiter.ts';
import type { Clock } from '../../util/clock.ts';
import { unavailable } from './bucket/bucket.ts';
import type { Bucket } from './bucket/bucket.ts';
import { Contents, wholeHistory } from './format/contents.ts';
import { encodeDocument, parseDescription } from './format/documents.ts';
import type { Description, History } from './format/documents.ts';
import * as keys from './format/keys.ts';
import type { ArchiveObject, Head } from './format/keys.ts';

const REMOVALS_AT_ONCE = 4;
/** Of the latest descriptions, when those before are damaged or have just been deleted. */
const HISTORIES_TRIED = 8;

export interface ArchivePlace {
  readonly bucket: Bucket;
  /** For messages. */
  readonly url: string;
  readonly folder: string;
  readonly clock: Clock;
  readonly signal?: AbortSignal | undefined;
}

/** One partition's objects in a bucket, and what is known of them since the last look. */
export class PartitionArchive {
  readonly place: ArchivePlace;
  /** Absent until the first look. */
  contents: Contents | undefined;
  /** By `Clock.elapsed`, when the head was last listed. */
  checkedAt = -Infinity;
  readonly #history: History | undefined;
  /** A listing must not pass over a change of our own. */
  readonly #turns = new Limiter(1);
  #looking: Promise<Contents> | undefined;
  #clockOffset = 0;

  /** `history` says which objects count. Without it, or if a later leader has written, that of the latest does. */
  constructor(place: ArchivePlace, history?: History) {
    this.place = place;
    this.#history = history;
  }

  /** By the store's clock. */
  get now(): number {
    return this.place.clock.elapsed() + this.#clockOffset;
  }

  /** Lists everything anew. Those who ask before that has begun share it. */
  look(): Promise<Contents> {
    return (this.#looking ??= this.#turns.run(async () => {
      this.#looking = undefined;
      for (let head = await this.#listHead(); ;) {
        const objects = await this.#listObjects();
        const history = await this.#historyOf(objects, head);
        const before = head;
        head = await this.#listHead();
        // A generation's objects are written before its manifest, and may have been passed over.
        if (isDeepStrictEqual(head.generations, before.generations))
          return (this.contents = new Contents(head, objects, history));
      }
    }));
  }

  /** Looks again if someone else has changed the head. */
  async check(): Promise<Contents> {
    const same = await this.#turns.run(async () => isDeepStrictEqual(await this.#listHead(), this.contents?.head));
    return same ? this.contents! : this.look();
  }

  /** Gives `undefined` if it is missing or damaged. */
  async describe(object: ArchiveObject): Promise<Description | undefined> {
    const { bucket, folder, signal } = this.place;
    const bytes = await bucket.get(folder + keys.descriptionKey(object), undefined, signal);
    const description = bytes && parseDescription(bytes);
    return description?.key === keys.dataKey(object) ? description : undefined;
  }

  /** Its data must have been stored. */
  async publish(named: Omit<ArchiveObject, 'storedAt'>, description: Description): Promise<void> {
    const { bucket, folder, signal } = this.place;
    await this.#turns.run(async () => {
      const storedAt = await bucket.put(folder + keys.descriptionKey(named), [encodeDocument(description)], signal);
      this.contents!.add({ ...named, storedAt });
    });
  }

  /** Adds objects to the head, and then takes others from it. */
  async changeHead(added: readonly string[], removed: readonly string[] = []): Promise<Contents> {
    const { bucket, folder, signal } = this.place;
    return this.#turns.run(async () => {
      for (const key of added) await bucket.put(folder + key, [], signal);
      for (const key of removed) await bucket.remove(folder + key, signal);
      const { objects, history, head: before } = this.contents!;
      const head = await this.#listHead();
      // What someone else has published is left for `check` to find.
      const generations = head.generations.filter(
        (one) => added.includes(keys.generationKey(one)) || before.generations.some(({ id }) => id === one.id),
      );
      return (this.contents = new Contents({ ...head, generations }, [...objects], history));
    });
  }

  /** The description goes first, since data without one does not exist. */
  async remove(objects: readonly ArchiveObject[]): Promise<void> {
    const { bucket, folder, signal } = this.place;
    const removeOne = async (object: ArchiveObject): Promise<void> => {
      await bucket.remove(folder + keys.descriptionKey(object), signal);
      await bucket.remove(folder + keys.dataKey(object), signal);
    };
    await this.#turns.run(async () => {
      this.contents!.remove(objects);
      await forEachLimited(objects, removeOne, REMOVALS_AT_ONCE);
    });
  }

  /** Removes the data from before this time that has no description, unless nothing else has its offsets. */
  async removeOrphans(before: number): Promise<void> {
    const { bucket, folder, signal } = this.place;
    const contents = await this.look();
    const described = new Set(contents.objects.map(({ id }) => id));
    const orphans: string[] = [];
    await bucket.list(
      `${folder}data/`,
      ({ name, storedAt }) => {
        const data = keys.parseDataName(name);
        if (!data || described.has(data.id) || storedAt >= before) return;
        if (contents.endOfRun(Math.max(data.baseOffset, contents.floor), 'all') >= data.endOffset)
          orphans.push(`${folder}data/${name}`);
      },
      signal,
    );
    await forEachLimited(orphans, (key) => bucket.remove(key, signal), REMOVALS_AT_ONCE);
    // Only earlier leaders can have left any. It saves no more than money, and takes rights that a key may lack.
    await bucket.abandonUploads(folder, signal).catch(() => undefined);
  }

  async #listHead(): Promise<Head> {
    const { bucket, clock, folder, signal, url } = this.place;
    const names: string[] = [];
    const startedAt = clock.elapsed();
    this.#clockOffset = (await bucket.list(`${folder}head/`, ({ name }) => names.push(name), signal)) - clock.elapsed();
    const head = keys.parseHead(names);
    if (head.format > keys.ARCHIVE_FORMAT) {
      const formats = `has archive format ${head.format}, and this release reads up to ${keys.ARCHIVE_FORMAT}`;
      throw unavailable('FormatTooNew', `${url}/${folder} ${formats}. Run the newer release that wrote it.`);
    }
    this.checkedAt = startedAt;
    return head;
  }

  async #listObjects(): Promise<ArchiveObject[]> {
    const { bucket, folder, signal } = this.place;
    const objects: ArchiveObject[] = [];
    await bucket.list(
      `${folder}index/`,
      (listed) => {
        const object = keys.parseDescriptionName(listed);
        if (object) objects.push(object);
      },
      signal,
    );
    return objects;
  }

  async #historyOf(objects: readonly ArchiveObject[], { claims, floors }: Head): Promise<History> {
    const latestFirst = keys.latestFirst(objects);
    const [latest, own = []] = [latestFirst[0], this.#history];
    const mine = { term: claims.at(-1)?.term ?? 0, leaderEpoch: own.at(-1)?.epoch ?? -1 };
    if (!latest) return own;
    const ownCounts = own.length > 0 && keys.compareWriters(mine, latest) >= 0;
    if (ownCounts && own[0]!.startOffset <= (floors.at(-1)?.offset ?? 0)) return own;
    for (const object of latestFirst.slice(0, HISTORIES_TRIED)) {
      const description = await this.describe(object);
      if (description) return ownCounts ? wholeHistory(own, description.history) : description.history;
    }
    if (ownCounts) return own;
    const { url, folder } = this.place;
    throw unavailable('ArchiveDamaged', `The latest descriptions in ${url}/${folder} cannot be read.`);
  }
}
