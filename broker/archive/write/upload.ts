import { LogtopicError } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { giveBack, takeBuffer } from '../../../util/buffer-pool.ts';
import type { AbortedTransaction, Log } from '../../log/log.ts';
import type { Chunk, History } from '../format/documents.ts';
import { dataKey } from '../format/keys.ts';
import type { ObjectName } from '../format/keys.ts';
import type { PartitionArchive } from '../partition-archive.ts';

const LATEST_PRODUCERS = 1_000;

/** Compaction has been through these offsets, so they cannot follow what the archive has of the earlier ones. */
export class Thinned extends Error {}

export interface Upload {
  readonly log: Log;
  readonly name: ObjectName;
  readonly history: History;
  readonly chunkBytes: number;
  /** Whether to throw `Thinned` at an offset that has no record. */
  readonly dense: boolean;
}

/** Stores some stable offsets of a log as one object, and then its description. It checks every batch on the way. */
export async function upload(archive: PartitionArchive, job: Upload): Promise<void> {
  const { log, name, history, dense } = job;
  const { bucket, folder, signal } = archive.place;
  const chunks: Chunk[] = [];
  const aborted = new Map<number, AbortedTransaction>();
  const all = { size: 0, records: 0, largestBatch: 0, maxTimestamp: -1, transactional: false };

  /** Gives the batches that belong to the object. */
  function take(bytes: Uint8Array, offset: number, sparse: boolean): Uint8Array {
    let [size, maxTimestamp] = [0, -1];
    for (; size < bytes.length; size += batch.batchSize(bytes, size)) {
      const problem = batch.batchProblem(bytes, size);
      const base = problem ? NaN : batch.baseOffset(bytes, size);
      const follows = base === offset || (base > offset ? sparse : size === 0 && base < offset);
      if (!follows)
        throw new LogtopicError('CORRUPT_BATCH', `The batch at ${offset} is damaged.`, { details: { offset } });
      if (base >= name.endOffset) break;
      const each = bytes.subarray(size, size + batch.batchSize(bytes, size));
      offset = batch.endOffset(each);
      all.records += batch.recordCount(each);
      all.largestBatch = Math.max(all.largestBatch, each.length);
      all.transactional ||= batch.isTransactional(each);
      maxTimestamp = Math.max(maxTimestamp, batch.maxTimestamp(each));
      // A trim may lie inside the first batch.
      if (base < name.baseOffset) all.records -= Math.min(batch.recordCount(each), name.baseOffset - base);
    }
    const taken = bytes.subarray(0, size);
    if (size > 0) chunks.push({ endOffset: offset, position: all.size, size, crc: crc32c(taken), maxTimestamp });
    all.size += size;
    all.maxTimestamp = Math.max(all.maxTimestamp, maxTimestamp);
    return taken;
  }

  async function* read(): AsyncGenerator<Uint8Array> {
    for (let offset = name.baseOffset; offset < name.endOffset; offset = chunks.at(-1)!.endOffset) {
      const found = await log.readStable(offset, job.chunkBytes);
      if (!found) break;
      const { file, position, size } = found.slice;
      const buffer = takeBuffer(size);
      const length = await file.read(buffer, position).finally(() => found.slice.release());
      const taken = take(length < size ? buffer.subarray(0, 1) : buffer, offset, found.sparse);
      for (const each of found.aborted ?? []) aborted.set(each.lastOffset, each);
      if (taken.length === 0) break;
      if (dense && all.records < chunks.at(-1)!.endOffset - name.baseOffset) throw new Thinned();
      yield taken;
      giveBack(buffer);
    }
    // The log is another leader's to change from then on.
    signal?.throwIfAborted();
    if (dense && all.records < name.endOffset - name.baseOffset) throw new Thinned();
  }

  const key = dataKey(name);
  await bucket.put(folder + key, read(), signal);
  const { size, maxTimestamp, records, largestBatch, transactional } = all;
  const overlapping = [...aborted.values()].filter(({ firstOffset }) => firstOffset < name.endOffset);
  await archive.publish(
    { ...name, size, maxTimestamp },
    {
      key,
      chunks,
      records,
      largestBatch,
      thinned: records < name.endOffset - name.baseOffset,
      history,
      aborted: transactional ? overlapping.sort((a, b) => a.lastOffset - b.lastOffset) : undefined,
      producers: Buffer.from(log.exportProducers(name.endOffset, LATEST_PRODUCERS)).toString('base64'),
    },
  );
}
