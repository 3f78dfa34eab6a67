import { hasCode } from '../../../protocol/errors.ts';
import { randomId } from '../../../util/random-id.ts';
import type { OffsetRange } from '../../log/log.ts';
import { compacts } from '../../log/retention/retention.ts';
import { generationKey, SEGMENT, TAIL } from '../format/keys.ts';
import type { Generation } from '../format/keys.ts';
import type { Led } from '../led.ts';
import type { PartitionArchive } from '../partition-archive.ts';
import * as rules from './rules.ts';
import { Thinned, upload } from './upload.ts';

const MOST_DOUBTS = 1_000;

/** Writes a leader's records to one archive, an object at a time: segments, tails, and a compacted log's generations. */
export class Uploader {
  /** Set once the log is found compacted beyond the archive's end. Only a new generation can then go on. */
  #mustRewrite = false;
  readonly #led: Led;
  readonly #archive: PartitionArchive;
  #rewrite: { readonly generation: Generation; offset: number } | undefined;
  #sequence = 0;
  #tailAt = -Infinity;
  /** Offsets that the log refuses, though they are not damaged themselves. */
  #doubts: OffsetRange[] = [];
  #damagedRanges = 0;

  constructor(led: Led, archive: PartitionArchive) {
    this.#led = led;
    this.#archive = archive;
  }

  /** Compaction must pause meanwhile. */
  get rewriting(): boolean {
    return this.#rewrite !== undefined;
  }

  get standing(): rules.Standing {
    const { log } = this.#led;
    // They may have come of damage that is gone.
    if (log.damaged.length < this.#damagedRanges) this.#doubts = [];
    this.#damagedRanges = log.damaged.length;
    const known = [...log.damaged, ...this.#doubts].sort((a, b) => a.from - b.from);
    return {
      log,
      contents: this.#archive.contents!,
      lost: known.length > 0 && !this.#led.mayBeRepaired() ? known : [],
    };
  }

  /** The work that is due, if any. */
  next(everyMs: number): (() => Promise<void>) | undefined {
    const { standing } = this;
    const { log, system } = this.#led;
    const now = system.clock.elapsed();
    const segment = this.#mustRewrite || this.#rewrite ? undefined : rules.nextSegment(standing);
    if (segment) return () => this.#store(SEGMENT, segment);
    const tail = this.#mustRewrite || now - this.#tailAt < everyMs ? undefined : rules.nextTail(standing);
    if (tail) {
      const reachesEnd = tail.to === log.stableOffset;
      return () => this.#store(TAIL, tail).then(() => void (reachesEnd && (this.#tailAt = now)));
    }
    return this.#rewrite || this.#isRewriteDue(standing) ? () => this.#goOnRewriting() : undefined;
  }

  get #isCompacted(): boolean {
    const { log, spec, status } = this.#led;
    return compacts(spec.settings) && !rules.hasOnlyCopy(status.archive, log);
  }

  #isRewriteDue({ contents }: rules.Standing): boolean {
    const { log } = this.#led;
    this.#mustRewrite &&= this.#isCompacted;
    if (!this.#isCompacted || contents.floor < log.startOffset) return false;
    // The archive may have what is damaged here.
    return this.#mustRewrite || (log.damaged.length === 0 && contents.sizeBytes > 2 * log.sizeBytes);
  }

  async #goOnRewriting(): Promise<void> {
    const { contents } = this.standing;
    const { log, epoch: leaderEpoch, system } = this.#led;
    if (!this.#rewrite) {
      this.#sequence = 1 + Math.max(this.#sequence, contents.head.generations.at(-1)?.sequence ?? 0);
      const version = { term: contents.term, leaderEpoch, sequence: this.#sequence, id: randomId(system.random) };
      const endOffset = log.stableOffset;
      const generation = { ...version, endOffset, epoch: rules.epochAt(contents, endOffset - 1) };
      this.#rewrite = { generation, offset: contents.floor };
      this.#led.review();
    }
    const rewrite = this.#rewrite;
    const { generation } = rewrite;
    const range = rules.nextOfGeneration(this.standing, rewrite.offset, generation.endOffset);
    try {
      if (range) {
        await this.#store(generation.id, range);
        return void (rewrite.offset = range.to);
      }
      await this.#archive.changeHead([generationKey(generation)]);
      this.#mustRewrite = false;
      this.#rewrite = undefined;
    } catch (error) {
      this.#rewrite = undefined;
      throw error;
    }
  }

  #store(kind: string, { from, to }: OffsetRange): Promise<void> {
    const { log, archives, epoch: leaderEpoch, system } = this.#led;
    const { term, history } = this.#archive.contents!;
    const epoch = rules.epochAt(this.#archive.contents!, from);
    const name = { baseOffset: from, endOffset: to, term, leaderEpoch, epoch, kind, id: randomId(system.random) };
    const dense = (kind === SEGMENT || kind === TAIL) && this.#isCompacted;
    const chunkBytes = archives.tunables.archiveChunkBytes;
    return archives.lanes[kind === TAIL ? 'tails' : 'segments'].run(async () => {
      try {
        await upload(this.#archive, { log, name, history, chunkBytes, dense });
      } catch (error) {
        if (error instanceof Thinned) return void (this.#mustRewrite = true);
        if (hasCode(error, 'CORRUPT_BATCH')) await log.verify(Number(error.details.offset), chunkBytes);
        if (hasCode(error, 'DATA_DAMAGED') && !this.#led.mayBeRepaired()) {
          const doubt = { from: Number(error.details.from), to: Number(error.details.to) };
          this.#doubts = [...this.#doubts.slice(-MOST_DOUBTS), doubt];
        }
        throw error;
      }
    });
  }
}
