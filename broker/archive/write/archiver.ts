import { isDeepStrictEqual } from 'node:util';
import type { ArchiveSettings, ArchiveStatus, PartitionSettings } from '../../../crds/partition.ts';
import { messageOf } from '../../../protocol/errors.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import { randomId } from '../../../util/random-id.ts';
import { compacts } from '../../log/retention/retention.ts';
import { problemOf, unavailable } from '../bucket/bucket.ts';
import type { Contents } from '../format/contents.ts';
import { obsolete, replacedGenerations } from '../format/deleting.ts';
import type { History, SavedTopic } from '../format/documents.ts';
import { claimKey, floorKey, FORMAT_KEY, generationKey } from '../format/keys.ts';
import type { Led } from '../led.ts';
import type { PartitionArchive } from '../partition-archive.ts';
import type { ArchiveReader } from '../read/archive-reader.ts';
import { saveTopic } from '../saved-topic.ts';
import * as rules from './rules.ts';
import { Uploader } from './uploader.ts';

const REMOVALS_A_ROUND = 200;
const MOST_DAMAGE_REPORTED = 100;
/** A coordinator's failover takes far less. */
const UNSAVED_REPORTED_MS = 60_000;

export type ArchiveReport = NonNullable<Reply<'inspect'>['replicas'][number]['archive']>;

/** One leader's care of one archive. Nothing is deleted there before a swap of the partition's status has allowed it. */
export class Archiver {
  readonly reader: ArchiveReader;
  readonly url: string;
  readonly #led: Led;
  readonly #archive: PartitionArchive;
  readonly #uploader: Uploader;
  /** The contents that were last found to be this leader's to change. */
  #owned: Contents | undefined;
  #isOwner = false;
  #cleaned = '';
  #sweepAt: number;
  #saved: { at: number; topic?: SavedTopic } = { at: -Infinity };
  /** While the coordinator gives no offsets. */
  #unsaved: { readonly since: number; readonly cause: string } | undefined;
  #holes: { of: Contents; ranges: ArchiveReport['damaged'] } | undefined;

  constructor(led: Led, settings: ArchiveSettings, history: History) {
    this.#led = led;
    this.url = settings.url;
    this.reader = led.archives.open(settings, led.spec, led.ended, history);
    this.#archive = this.reader.archive;
    this.#uploader = new Uploader(led, this.#archive);
    // Leaders may change more often than sweeps are due.
    this.#sweepAt =
      led.system.clock.elapsed() + (led.archives.tunables.archiveOrphanMs / 24) * (1 + led.system.random());
  }

  /** Below it, followers may delete and compact. */
  get removableOffset(): number {
    const { spec, restoring } = this.#led;
    // Its first generation is written once it is whole.
    if (restoring && compacts(spec.settings)) return Number.MAX_SAFE_INTEGER;
    const status = this.#status;
    return status ? rules.removableOffset(this.#uploader.standing, status, spec.settings, this.#led.wantsRoom()) : 0;
  }

  get pausesCompaction(): boolean {
    return this.#uploader.rewriting;
  }

  /** `settings` are those of the very version that is to be swapped, so that a leader with older ones expires nothing. */
  wanted(settings: PartitionSettings): ArchiveStatus | undefined {
    const { log, status, trimmedOffset, expiredOffset, system } = this.#led;
    if (!this.#isOwner || settings.archive?.url !== this.url) return status.archive;
    // A generation has nothing from before the log's start.
    const rewritten = compacts(settings) && !status.archive?.tiered ? log.startOffset : 0;
    return rules.wantedStatus(this.#uploader.standing, status.archive, {
      settings,
      least: Math.max(trimmedOffset, rewritten),
      expiredOffset,
      now: Math.min(system.clock.now(), this.#archive.now),
      drops: log.format > 1 && this.#wouldDrop(settings),
    });
  }

  report(): Omit<ArchiveReport, 'behindMs' | 'everyMs'> | undefined {
    const { contents } = this.#archive;
    if (!contents) return undefined;
    const { log, status } = this.#led;
    if (this.#holes?.of !== contents) {
      const end = rules.hasOnlyCopy(status.archive, log) && this.#status ? log.startOffset : 0;
      this.#holes = { of: contents, ranges: contents.holes(contents.floor, end) };
    }
    const damaged = [...this.#holes.ranges, ...this.reader.damaged].filter(({ to }) => to > contents.floor);
    return {
      startOffset: contents.floor,
      endOffset: rules.archivedEnds(this.#uploader.standing).all,
      sizeBytes: contents.sizeBytes,
      objects: contents.objects.length,
      damaged: damaged.slice(0, MOST_DAMAGE_REPORTED).map(({ from, to }) => ({ from, to })),
      ...this.#warning(),
    };
  }

  /** Says whether there may be more to do at once. */
  async round(settings: ArchiveSettings, everyMs: number): Promise<boolean> {
    const { archives, log, system } = this.#led;
    const archive = this.#archive;
    if (!archive.contents) await archives.lanes.listings.run(() => archive.look());
    await this.#own(settings, !this.#isOwner);
    if (log.format === 1 && this.#needsNewFormat() && this.#led.allUpgraded()) await log.raiseFormat();
    this.#led.review();
    // An idle partition makes no requests. One that writes first learns whether it still may.
    const checked = async (work: (() => Promise<unknown>) | undefined): Promise<boolean> => {
      if (!work) return false;
      const known = archive.contents;
      await this.#own(settings, system.clock.elapsed() - archive.checkedAt > everyMs);
      if (archive.contents === known) await work();
      this.#led.review();
      return true;
    };
    const done = [await checked(this.#floorToWrite()), await checked(this.#nextUpload(everyMs))];
    await checked(await this.#topicToSave(everyMs));
    return (await checked(this.#nextRemoval())) || done.includes(true);
  }

  /** The status, once it is about this archive and that is ours. */
  get #status(): ArchiveStatus | undefined {
    const { archive } = this.#led.status;
    return this.#isOwner && archive?.url === this.url ? archive : undefined;
  }

  #wouldDrop(settings: PartitionSettings): boolean {
    const { log } = this.#led;
    if (settings.archive?.keepLocalMs === undefined) return false;
    const archived = rules.archivedEnds(this.#uploader.standing).segments;
    const due = this.#led.wantsRoom() ? Infinity : (log.ages().records?.offset ?? 0);
    return Math.min(archived, due) > Math.max(log.startOffset, this.#status?.floor ?? Infinity);
  }

  #needsNewFormat(): boolean {
    return rules.hasOnlyCopy(this.#status, this.#led.log) || this.#wouldDrop(this.#led.spec.settings);
  }

  #warning(): { reason: string; message: string } | undefined {
    const { log, spec, system } = this.#led;
    if (this.#unsaved && system.clock.elapsed() - this.#unsaved.since > UNSAVED_REPORTED_MS)
      return problemOf(
        unavailable('GroupsNotSaved', `The spec and the groups' offsets are not being saved. ${this.#unsaved.cause}`),
      );
    if (!compacts(spec.settings) || !rules.hasOnlyCopy(this.#status, log)) return undefined;
    const message = `Only the archive has the records below ${log.startOffset}, so the topic cannot be compacted. Set cleanup: delete.`;
    return problemOf(unavailable('CompactionHeld', message));
  }

  async #own({ takeOverFrom }: ArchiveSettings, check: boolean): Promise<void> {
    const { archives, epoch, log } = this.#led;
    const archive = this.#archive;
    if (check) await archive.check();
    while (archive.contents !== this.#owned) {
      const owner = await archives.access.owner();
      const contents = archive.contents!;
      const status = this.#led.status.archive?.url === this.url ? this.#led.status.archive : undefined;
      const [startOffset, onlyCopy] = [status && log.startOffset, rules.hasOnlyCopy(status, log)];
      const place = `${this.url}/${archive.place.folder}`;
      this.#isOwner = false;
      const claim = rules.claimNeeded(contents, { owner, epoch, takeOverFrom, startOffset, onlyCopy, place });
      if (!claim) [this.#owned, this.#isOwner] = [contents, true];
      else {
        // The last owner's retention may have gone beyond these volumes.
        const floor = claim.term > 1 ? [floorKey({ ...claim, offset: Math.min(contents.floor, claim.offset) })] : [];
        await archive.changeHead([FORMAT_KEY, claimKey(claim), ...floor]);
        await archive.look();
      }
    }
  }

  #floorToWrite(): (() => Promise<unknown>) | undefined {
    const { head, term } = this.#archive.contents!;
    const offset = this.#status?.floor;
    if (offset === undefined || offset <= (head.floors.at(-1)?.offset ?? -1)) return undefined;
    const lower = head.floors.filter((floor) => floor.term === term);
    return () => this.#archive.changeHead([floorKey({ term, offset })], lower.map(floorKey));
  }

  #nextUpload(everyMs: number): (() => Promise<void>) | undefined {
    const { log, restoring, spec, trimmedOffset } = this.#led;
    const contents = this.#archive.contents!;
    if (!this.#status || contents.head.floors.length === 0 || (restoring && compacts(spec.settings))) return undefined;
    // What was trimmed before it was archived must not look lost.
    if (contents.endOffset < Math.min(trimmedOffset, log.startOffset)) return undefined;
    return this.#uploader.next(everyMs);
  }

  #nextRemoval(): (() => Promise<unknown>) | undefined {
    const { archives, system } = this.#led;
    const [archive, status] = [this.#archive, this.#status];
    const contents = archive.contents!;
    const { archiveOrphanMs } = archives.tunables;
    const before = archive.now - archiveOrphanMs;
    if (!status) return undefined;
    if (system.clock.elapsed() >= this.#sweepAt && !this.#uploader.rewriting) {
      this.#sweepAt = system.clock.elapsed() + archiveOrphanMs;
      this.#cleaned = '';
      return () => archives.lanes.listings.run(() => archive.removeOrphans(before));
    }
    // Most rounds must not cost a look at every object.
    const state = [contents.objects.length, contents.floor, status.generation, contents.generation?.id].join();
    if (state === this.#cleaned) return undefined;
    const objects = obsolete(contents, status.generation, this.#uploader.rewriting ? -Infinity : before);
    if (objects.length > 0) return () => archive.remove(objects.slice(0, REMOVALS_A_ROUND));
    const manifests = replacedGenerations(contents, status.generation).map(generationKey);
    if (manifests.length > 0) return () => archive.changeHead([], manifests);
    return void (this.#cleaned = state);
  }

  /** The first partition's leader saves what belongs to the whole topic. */
  async #topicToSave(everyMs: number): Promise<(() => Promise<void>) | undefined> {
    const { ended, epoch: leaderEpoch, restoring, spec, system } = this.#led;
    const at = system.clock.elapsed();
    if (spec.partition !== 0 || restoring || at - this.#saved.at < everyMs) return undefined;
    // Records must not wait for a coordinator.
    const offsets = await this.#led.groupOffsets().catch((error: unknown) => {
      this.#unsaved = { since: this.#unsaved?.since ?? at, cause: messageOf(error) };
      return undefined;
    });
    if (offsets) this.#unsaved = undefined;
    const { topic, topicId, partitions, logTopic = topic, declared, settings } = spec;
    const saved = offsets && { topic, topicId, partitions, compacted: compacts(settings), logTopic, declared, offsets };
    if (!saved || isDeepStrictEqual(saved, this.#saved.topic)) return void (this.#saved.at = at);
    return async () => {
      const writer = { term: this.#archive.contents!.term, leaderEpoch, id: randomId(system.random) };
      this.#saved.topic = undefined;
      await saveTopic(this.#archive.place.bucket, saved, writer, ended);
      this.#saved = { at, topic: saved };
    };
  }
}
