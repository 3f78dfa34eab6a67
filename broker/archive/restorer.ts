import { isDeepStrictEqual } from 'node:util';
import type { RestoreSettings, RestoreStatus } from '../../crds/partition.ts';
import { hasCode } from '../../protocol/errors.ts';
import { compacts } from '../log/retention/retention.ts';
import { unavailable } from './bucket/bucket.ts';
import type { Led } from './led.ts';
import type { ArchiveReader } from './read/archive-reader.ts';
import { bridged, readCommitted } from './read/committed-batches.ts';
import { findSource, readSavedTopic } from './saved-topic.ts';

/** What a restore needs of its leader besides. */
export interface Restored {
  /** What the topic's first partition has decided for all. */
  decision(): RestoreStatus | undefined;
  isTopicEmpty(): Promise<boolean>;
  /** Resolves once the whole log is committed. */
  append(batches: Uint8Array[]): Promise<unknown>;
  trim(offset: number): Promise<unknown>;
  restoreGroups(offsets: { group: string; offset: number }[]): Promise<unknown>;
}

/**
 * Fills one partition from an archive that it only reads. All that it must remember is the log's end and the
 * partition's status, so any later leader goes on.
 */
export class Restorer {
  /** What the status should say, once the leader has swapped it. */
  wanted: RestoreStatus | undefined;
  readonly #led: Led;
  readonly #restored: Restored;
  #source: { readonly settings: RestoreSettings; readonly reader: ArchiveReader } | undefined;
  /** The log's end, unless the last offsets that were read held no record. */
  #offset = 0;

  constructor(led: Led, restored: Restored) {
    this.#led = led;
    this.#restored = restored;
  }

  get percent(): number {
    const { floor = 0, endOffset = Infinity } = this.#source?.reader.archive.contents ?? {};
    const share = (this.#led.log.endOffset - floor) / Math.max(1, endOffset - floor);
    return Math.min(100, Math.max(0, Math.floor(100 * share)));
  }

  async round(settings: RestoreSettings): Promise<boolean | 'done'> {
    const { log, spec, status } = this.#led;
    const state = status.restore;
    if (state?.done) return 'done';
    if (this.wanted && !isDeepStrictEqual(this.wanted, state)) return false;
    if (state) return this.#copy(settings, state);
    const decision = spec.partition === 0 ? await this.#decide(settings) : this.#restored.decision();
    if (!decision) return false;
    const { topicId, partitions } = decision;
    if (spec.partition > 0 && spec.partition >= partitions) return 'done';
    return this.#want({ ...(topicId && { topicId }), partitions, done: partitions === 0 || log.endOffset > 0 });
  }

  #want(state: RestoreStatus): boolean {
    this.wanted = state;
    this.#led.review();
    return false;
  }

  async #decide(settings: RestoreSettings): Promise<RestoreStatus> {
    const { archives, ended: signal, spec } = this.#led;
    if (!(await this.#restored.isTopicEmpty())) {
      this.#led.system.logger.warn({ topic: spec.topic }, 'restoreFrom has no effect, since the topic has records');
      return { partitions: 0, done: true };
    }
    const bucket = archives.access.open(settings);
    const source = await findSource(bucket, settings, { ownId: spec.topicId, signal });
    const { topic } = settings;
    if (source.partitions > spec.partitions) {
      const message = `The archive of ${topic} has ${source.partitions} partitions. Set partitions: ${source.partitions}.`;
      throw unavailable('TopicUnfit', message);
    }
    const saved = await readSavedTopic(bucket, { topic, topicId: source.topicId }, signal);
    if (compacts(spec.settings) && saved?.compacted === false) {
      const message = `${topic} was not compacted, and may have records without keys. Restore it with cleanup: delete.`;
      throw unavailable('TopicUnfit', message);
    }
    return { ...source, done: false };
  }

  async #copy(settings: RestoreSettings, state: RestoreStatus): Promise<boolean> {
    const { log, trimmedOffset } = this.#led;
    const reader = this.#readerOf(settings, state);
    const contents = reader.archive.contents ?? (await reader.archive.look());
    if (contents.head.format === 0 && log.endOffset > 0)
      throw unavailable('SourceNotFound', `${settings.url} no longer has ${reader.archive.place.folder}.`);
    const { floor = 0 } = state;
    const offset = (this.#offset = Math.max(this.#offset, log.endOffset, floor));
    const generation = log.endOffset === 0 ? contents.generation?.id : state.generation;
    // The source's retention may overtake the copy, which then starts where the source does.
    if (offset < contents.floor || generation !== state.generation) {
      const { generation: _, ...rest } = state;
      this.#offset = 0;
      return this.#want({ ...rest, floor: Math.max(floor, contents.floor), ...(generation && { generation }) });
    }
    if (floor > trimmedOffset && log.highWatermark >= floor) await this.#restored.trim(floor);
    if (offset >= contents.endOffset) return this.#finish(settings, state, offset);
    try {
      const { batches, nextOffset } = await readCommitted(reader, offset, { limit: contents.endOffset, generation });
      this.#requireFit(batches);
      await this.#restored.append(bridged(batches, log.endOffset));
      this.#offset = nextOffset;
    } catch (error) {
      if (hasCode(error, 'DATA_DAMAGED')) {
        const remedy = 'To do without them, remove restoreFrom, and run "logtopic restore --skip-damaged".';
        throw unavailable('ArchiveDamaged', `${error.message.split('. ')[0]}. Put the objects back. ${remedy}`);
      }
      if (!hasCode(error, 'OFFSET_EXPIRED')) throw error;
    }
    return true;
  }

  async #finish(settings: RestoreSettings, state: RestoreStatus, endOffset: number): Promise<boolean> {
    const { log, spec, ended, archives } = this.#led;
    await this.#restored.append(bridged([], log.endOffset, endOffset));
    if (state.floor) await this.#restored.trim(state.floor);
    const named = { topic: settings.topic, topicId: state.topicId! };
    const { offsets = [] } = (await readSavedTopic(archives.access.open(settings), named, ended)) ?? {};
    const own = offsets.filter(({ partition }) => partition === spec.partition);
    if (own.length > 0)
      await this.#restored.restoreGroups(
        own.map(({ group, offset }) => ({ group, offset: Math.min(offset, endOffset) })),
      );
    return this.#want({ ...state, done: true });
  }

  #requireFit(batches: readonly Uint8Array[]): void {
    const { settings } = this.#led.spec;
    const size = batches.reduce((most, { length }) => Math.max(most, length), 0);
    if (size > settings.maxBatchBytes)
      throw unavailable('TopicUnfit', `The archive has a batch of ${size} bytes. Raise maxBatchSize.`);
  }

  #readerOf(settings: RestoreSettings, { topicId }: RestoreStatus): ArchiveReader {
    const { archives, ended, spec } = this.#led;
    if (!isDeepStrictEqual(this.#source?.settings, settings)) {
      const log = { topic: settings.topic, topicId: topicId!, partition: spec.partition };
      this.#source = { settings, reader: archives.open(settings, log, ended) };
    }
    return this.#source!.reader;
  }
}
