import type { CompletedPart, ListObjectsV2Output } from '@aws-sdk/client-s3';
import type { BucketSettings } from '../../../crds/partition.ts';
import { giveBack, takeSharedBuffer } from '../../../util/buffer-pool.ts';
import type { Bucket, ByteRange, Listed } from './bucket.ts';
import { copyShared } from './copy-shared.ts';
import { s3Error } from './s3-errors.ts';
import { runOnThread } from './s3-thread.ts';
import type { Commands, Keys } from './s3-thread.ts';

/** S3 wants at least 5 MiB in each part but the last, and some stores want them all alike. */
const PART_BYTES = 8 * 1024 * 1024;
const FIRST_BUFFER_BYTES = 64 * 1024;
const REQUEST_MS = 120_000;

export type Credentials = () => Promise<Keys>;

interface Asking<Output> {
  readonly signal: AbortSignal | undefined;
  readonly into?: Uint8Array | undefined;
  /** What to give in place of errors with these names. */
  readonly instead?: Readonly<Record<string, Output>>;
}

/** It costs nothing until its first request, which loads the library. */
export class S3Bucket implements Bucket {
  readonly #settings: BucketSettings;
  readonly #credentials: Credentials | undefined;
  readonly #name: string;
  readonly #prefix: string;
  /** How far the store's clock is ahead of `performance.now`, by its last answer. */
  #clockOffset = Date.now() - performance.now();

  /** Without `credentials`, the library looks in the usual places. */
  constructor(settings: BucketSettings, credentials?: Credentials) {
    const [name, ...path] = settings.url.slice('s3://'.length).split('/').filter(Boolean);
    this.#settings = settings;
    this.#credentials = credentials;
    this.#name = name!;
    this.#prefix = path.map((folder) => `${folder}/`).join('');
  }

  async put(
    key: string,
    pieces: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
    signal?: AbortSignal,
  ): Promise<number> {
    const object = this.#object(key);
    const Parts: CompletedPart[] = [];
    let UploadId: string | undefined;
    try {
      for await (const { Body, last } of partsOf(pieces)) {
        if (last && UploadId === undefined) {
          await this.#ask('PutObject', { ...object, Body }, { signal });
          return this.#now();
        }
        UploadId ??= (await this.#ask('CreateMultipartUpload', object, { signal })).UploadId;
        const PartNumber = Parts.length + 1;
        const { ETag } = await this.#ask('UploadPart', { ...object, UploadId, PartNumber, Body }, { signal });
        Parts.push({ ETag, PartNumber });
      }
      await this.#ask('CompleteMultipartUpload', { ...object, UploadId, MultipartUpload: { Parts } }, { signal });
      return this.#now();
    } catch (error) {
      // If this fails too, `abandonUploads` sees to it.
      if (UploadId !== undefined && !signal?.aborted) await this.#abort(object.Key, UploadId, signal).catch(() => {});
      throw error;
    }
  }

  async get(key: string, range?: ByteRange, signal?: AbortSignal): Promise<Uint8Array | undefined> {
    const Range = range && `bytes=${range[0]}-${range[1] - 1}`;
    const into = range && takeSharedBuffer(range[1] - range[0]);
    const instead = { InvalidRange: { Body: new Uint8Array(0) }, NoSuchKey: undefined };
    let answer;
    try {
      answer = await this.#ask('GetObject', { ...this.#object(key), Range }, { signal, into, instead });
    } finally {
      if (into && !answer) giveBack(into);
    }
    // The pool knows the memory only by this thread's own view.
    return answer && (into?.subarray(0, answer.Body.length) ?? answer.Body);
  }

  async list(prefix: string, visit: (listed: Listed) => void, signal?: AbortSignal): Promise<number> {
    const { length } = this.#prefix + prefix;
    for await (const { Contents = [] } of this.#pages(prefix, undefined, signal)) {
      for (const { Key, Size, LastModified } of Contents)
        visit({ name: Key!.slice(length), size: Size!, storedAt: LastModified!.getTime() });
    }
    return this.#now();
  }

  async folders(prefix: string, signal?: AbortSignal): Promise<string[]> {
    const names: string[] = [];
    for await (const { CommonPrefixes = [] } of this.#pages(prefix, '/', signal))
      names.push(...CommonPrefixes.map(({ Prefix }) => Prefix!.slice((this.#prefix + prefix).length, -1)));
    return names;
  }

  /** One at a time: deleting many in one request needs a checksum that stores disagree on, and some lack it. */
  async remove(key: string, signal?: AbortSignal): Promise<void> {
    await this.#ask('DeleteObject', this.#object(key), { signal, instead: { NoSuchKey: undefined } });
  }

  async abandonUploads(prefix: string, signal?: AbortSignal): Promise<void> {
    // A thousand at a time is enough.
    const input = { Bucket: this.#name, Prefix: this.#prefix + prefix };
    const { Uploads = [] } = await this.#ask('ListMultipartUploads', input, { signal });
    for (const { Key, UploadId } of Uploads) await this.#abort(Key!, UploadId!, signal);
  }

  #abort(Key: string, UploadId: string, signal: AbortSignal | undefined): Promise<unknown> {
    return this.#ask(
      'AbortMultipartUpload',
      { Bucket: this.#name, Key, UploadId },
      { signal, instead: { NoSuchUpload: undefined } },
    );
  }

  /** A page may be short, or even empty, and still not be the last. */
  async *#pages(
    prefix: string,
    Delimiter: string | undefined,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<ListObjectsV2Output> {
    const input = { Bucket: this.#name, Prefix: this.#prefix + prefix, Delimiter };
    for (let page: ListObjectsV2Output | undefined; page?.IsTruncated ?? !page; yield page) {
      const ContinuationToken: string | undefined = page?.NextContinuationToken;
      page = await this.#ask<'ListObjectsV2'>('ListObjectsV2', { ...input, ContinuationToken }, { signal });
      // A 200 may hold something else than a listing, which must not pass for an empty one.
      if (page.IsTruncated === undefined || (page.IsTruncated && !page.NextContinuationToken))
        throw s3Error(this.#settings.url, { name: 'NotAListing' });
    }
  }

  async #ask<Name extends keyof Commands, Other = never>(
    name: Name,
    input: Commands[Name][0],
    { signal, into, instead = {} }: Asking<Other>,
  ): Promise<Commands[Name][1] | NoInfer<Other>> {
    const job = { settings: this.#settings, keys: await this.#credentials?.(), name, input, into };
    signal?.throwIfAborted();
    const { output, date = '', failure } = await runOnThread(job, REQUEST_MS, signal);
    if (Date.parse(date)) this.#clockOffset = Date.parse(date) - performance.now();
    if (!failure) return output;
    signal?.throwIfAborted();
    if (Object.hasOwn(instead, failure.name ?? '')) return instead[failure.name!]!;
    throw s3Error(this.#settings.url, failure);
  }

  #object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.#name, Key: this.#prefix + key };
  }

  #now(): number {
    return performance.now() + this.#clockOffset;
  }
}

/** Gives at least one. All lie in one buffer, in turn. */
async function* partsOf(
  pieces: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
): AsyncGenerator<{ Body: Uint8Array; last: boolean }> {
  let [buffer, size] = [takeSharedBuffer(FIRST_BUFFER_BYTES), 0];
  try {
    for await (const piece of pieces) {
      for (let at = 0; at < piece.length;) {
        if (size === PART_BYTES) {
          yield { Body: buffer, last: false };
          size = 0;
        }
        const taken = piece.subarray(at, (at += PART_BYTES - size));
        if (size + taken.length > buffer.length) {
          const small = buffer;
          (buffer = takeSharedBuffer(PART_BYTES)).set(small.subarray(0, size));
          giveBack(small);
        }
        copyShared(taken, buffer, size);
        size += taken.length;
      }
    }
    yield { Body: buffer.subarray(0, size), last: true };
  } finally {
    // A request that failed may still be sending it, but then no longer fits its signed hash.
    giveBack(buffer);
  }
}
