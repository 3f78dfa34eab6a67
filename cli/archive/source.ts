/** An archive as the command line opens it. It only ever reads. */
import { S3Bucket } from '../../broker/archive/bucket/s3.ts';
import type { Bucket } from '../../broker/archive/bucket/bucket.ts';
import type { Contents } from '../../broker/archive/format/contents.ts';
import { partitionFolder } from '../../broker/archive/format/keys.ts';
import { PartitionArchive } from '../../broker/archive/partition-archive.ts';
import { ArchiveReader } from '../../broker/archive/read/archive-reader.ts';
import { readCommitted } from '../../broker/archive/read/committed-batches.ts';
import { ReadCache } from '../../broker/archive/read/read-cache.ts';
import { findSource, readSavedTopic } from '../../broker/archive/saved-topic.ts';
import type { OffsetRange } from '../../broker/log/log.ts';
import { DEFAULT_TUNABLES } from '../../broker/log/tunables.ts';
import { bucketUrl } from '../../crds/archive/resolve.ts';
import { hasCode } from '../../protocol/errors.ts';
import { systemClock } from '../../util/clock.ts';
import { listOf, range } from '../../util/collections.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import type { ArchiveFlags } from '../flags/archive.ts';
import { usageError } from '../terminal/messages.ts';

export interface Source {
  readonly url: string;
  readonly topic: string;
  readonly topicId: string;
  readonly saved: Awaited<ReturnType<typeof readSavedTopic>>;
  readonly partitions: readonly ArchivedLog[];
}

/** Without a name, the archive must have just one topic. */
export async function openSource(
  address: string,
  flags: ArchiveFlags,
  name: string | undefined,
  signal?: AbortSignal,
): Promise<Source> {
  const url = bucketUrl('the address', address);
  const bucket = new S3Bucket({ url, endpoint: flags.endpoint, region: flags.region });
  const topic = flags.fromTopic ?? (await chooseTopic(bucket, url, name));
  const { topicId, partitions: count } = await findSource(bucket, { url, topic, topicId: flags.topicId });
  // Before the partitions, so that no group is ahead of them.
  const saved = await readSavedTopic(bucket, { topic, topicId }, signal);
  const cache = new ReadCache(DEFAULT_TUNABLES);
  const partitions = await forEachLimited(range(count), async (partition) => {
    const folder = partitionFolder({ topic, topicId, partition });
    const archive = new PartitionArchive({ bucket, url, folder, clock: systemClock, signal });
    return new ArchivedLog(new ArchiveReader(archive, cache), await archive.look());
  });
  return { url, topic, topicId, saved, partitions };
}

async function chooseTopic(bucket: Bucket, url: string, name: string | undefined): Promise<string> {
  const topics = await bucket.folders('');
  if (name !== undefined && topics.includes(name)) return name;
  if (topics.length === 1) return topics[0]!;
  if (topics.length === 0) throw usageError(`${url} holds no archive. Give the address as archive.url has it.`);
  throw usageError(`${url} has the topics ${listOf(topics)}. Choose one with --from-topic.`);
}

/** One partition's committed records, as far as the archive had them when it was opened. */
export class ArchivedLog {
  readonly contents: Contents;
  readonly startOffset: number;
  readonly endOffset: number;
  /** What `check` has found. From then on, `batches` passes over it. */
  readonly damaged: OffsetRange[] = [];
  readonly #reader: ArchiveReader;

  constructor(reader: ArchiveReader, contents: Contents) {
    this.#reader = reader;
    this.contents = contents;
    this.startOffset = contents.floor;
    this.endOffset = contents.endOffset;
  }

  /** About. */
  sizeFrom(offset: number): number {
    const share =
      (this.endOffset - Math.max(offset, this.startOffset)) / Math.max(1, this.endOffset - this.startOffset);
    return Math.round(Math.max(0, share) * this.contents.sizeBytes);
  }

  /** Reads all from `offset` on, and says what is damaged. */
  async check(offset: number, progress: (bytes: number) => void): Promise<string[]> {
    for (offset = Math.max(offset, this.startOffset); offset < this.endOffset;) {
      try {
        const { bytes, nextOffset, release } = await this.#reader.read(offset, this.endOffset, Infinity);
        release();
        progress(bytes.length);
        offset = nextOffset;
      } catch (error) {
        if (!hasCode(error, 'DATA_DAMAGED', 'OFFSET_EXPIRED')) throw error;
        const to = Number(error.details.to ?? error.details.startOffset);
        if (hasCode(error, 'DATA_DAMAGED')) this.damaged.push({ from: offset, to });
        offset = to;
      }
    }
    const { url, folder } = this.#reader.archive.place;
    return this.damaged.map(
      ({ from, to }) => `offsets ${from} to ${to - 1} are missing or damaged in ${url}/${folder}`,
    );
  }

  async *batches(offset: number): AsyncGenerator<Uint8Array, void> {
    const source = { limit: this.endOffset, generation: this.contents.generation?.id };
    for (offset = Math.max(offset, this.startOffset); offset < this.endOffset;) {
      const skipped = this.damaged.find(({ from, to }) => from <= offset && offset < to);
      const read = skipped
        ? { batches: [], nextOffset: skipped.to }
        : await readCommitted(this.#reader, offset, source);
      yield* read.batches;
      offset = read.nextOffset;
    }
  }

  async batchAt(offset: number): Promise<Uint8Array | undefined> {
    for await (const bytes of this.batches(offset)) return bytes;
    return undefined;
  }
}
