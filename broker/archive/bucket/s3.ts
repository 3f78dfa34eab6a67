/** The only module that loads the S3 library. Import it when it is needed. */
import { createHash } from 'node:crypto';
import { Agent } from 'node:https';
import type { Readable } from 'node:stream';
import * as s3 from '@aws-sdk/client-s3';
import type { BucketSettings } from '../../../crds/partition.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { readBody } from './body.ts';
import type { Bucket, ByteRange, Listed } from './bucket.ts';
import { s3Error } from './s3-errors.ts';
import type { S3Failure } from './s3-errors.ts';

/** S3 wants at least 5 MiB in each part but the last, and some stores want them all alike. */
const PART_BYTES = 8 * 1024 * 1024;
const FIRST_BUFFER_BYTES = 64 * 1024;
/** Of a description. */
const MAX_WHOLE_BYTES = 64 * 1024 * 1024;
const CONNECT_MS = 5_000;
const REQUEST_MS = 120_000;
const SILENCE_MS = 30_000;

export type Credentials = NonNullable<s3.S3ClientConfig['credentials']>;
interface Part {
  readonly bytes: Uint8Array;
  readonly sha256: string;
  readonly last: boolean;
}

export class S3Bucket implements Bucket {
  readonly #client: s3.S3Client;
  readonly #url: string;
  readonly #name: string;
  readonly #prefix: string;
  /** How far the store's clock is ahead of `performance.now`, by its last answer. */
  #clockOffset = Date.now() - performance.now();

  /** Without `credentials`, the library looks in the usual places. */
  constructor({ url, endpoint, region, pathStyle, ca }: BucketSettings, credentials?: Credentials) {
    const [name, ...path] = url.slice('s3://'.length).split('/').filter(Boolean);
    this.#url = url;
    this.#name = name!;
    this.#prefix = path.map((folder) => `${folder}/`).join('');
    endpoint ??= process.env.AWS_ENDPOINT_URL_S3 ?? process.env.AWS_ENDPOINT_URL;
    this.#client = new s3.S3Client({
      ...(endpoint && { endpoint }),
      ...(credentials && { credentials }),
      region: region ?? process.env.AWS_REGION ?? process.env.AWS_DEFAULT_REGION ?? 'us-east-1',
      followRegionRedirects: true,
      forcePathStyle: pathStyle ?? endpoint !== undefined,
      // Other stores refuse the default checksums. The signed SHA-256 guards an upload, and our own CRCs a read.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      expectContinueHeader: false,
      requestHandler: {
        connectionTimeout: CONNECT_MS,
        socketTimeout: SILENCE_MS,
        httpsAgent: new Agent({ keepAlive: true, maxSockets: 50, ca }),
      },
    });
    this.#client.middlewareStack.add(
      (next) => async (args) => {
        const answer = await next(args);
        const time = Date.parse((answer.response as { headers: Record<string, string> }).headers.date ?? '');
        if (time) this.#clockOffset = time - performance.now();
        return answer;
      },
      { step: 'deserialize' },
    );
  }

  async put(
    key: string,
    pieces: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
    signal?: AbortSignal,
  ): Promise<number> {
    const object = this.#object(key);
    const Parts: s3.CompletedPart[] = [];
    let UploadId: string | undefined;
    try {
      for await (const { bytes: Body, sha256, last } of partsOf(pieces)) {
        if (last && UploadId === undefined) {
          const command = new s3.PutObjectCommand({ ...object, Body });
          command.middlewareStack.add(hashed(sha256), { step: 'build' });
          await this.#ask((options) => this.#client.send(command, options), signal);
          return this.#now();
        }
        const create = new s3.CreateMultipartUploadCommand(object);
        UploadId ??= (await this.#ask((options) => this.#client.send(create, options), signal)).UploadId;
        const PartNumber = Parts.length + 1;
        const command = new s3.UploadPartCommand({ ...object, UploadId, PartNumber, Body });
        command.middlewareStack.add(hashed(sha256), { step: 'build' });
        const { ETag } = await this.#ask((options) => this.#client.send(command, options), signal);
        Parts.push({ ETag, PartNumber });
      }
      const complete = new s3.CompleteMultipartUploadCommand({ ...object, UploadId, MultipartUpload: { Parts } });
      await this.#ask((options) => this.#client.send(complete, options), signal);
      return this.#now();
    } catch (error) {
      // If this fails too, `abandonUploads` sees to it.
      if (UploadId !== undefined && !signal?.aborted) await this.#abort(object.Key, UploadId, signal).catch(() => {});
      throw error;
    }
  }

  get(key: string, range?: ByteRange, signal?: AbortSignal): Promise<Uint8Array | undefined> {
    const Range = range && `bytes=${range[0]}-${range[1] - 1}`;
    const command = new s3.GetObjectCommand({ ...this.#object(key), Range });
    return this.#ask(async (options) => {
      try {
        const { Body, ContentLength = 0 } = await this.#client.send(command, options);
        const body = Body as Readable;
        // A store that ignores the range would send the whole segment.
        const bytes = range
          ? await readBody(body, range[1] - range[0])
          : ContentLength <= MAX_WHOLE_BYTES && (await Body!.transformToByteArray());
        if (bytes) return bytes;
        body.destroy();
        throw Object.assign(new Error(), { name: 'AnswerTooLong', $metadata: { httpStatusCode: 400 } });
      } catch (error) {
        const { name } = error as S3Failure;
        if (name === 'InvalidRange') return new Uint8Array(0);
        if (name === 'NoSuchKey') return undefined;
        throw error;
      }
    }, signal);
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
    const command = new s3.DeleteObjectCommand(this.#object(key));
    await this.#ask((options) => this.#client.send(command, options).catch(unless('NoSuchKey')), signal);
  }

  async abandonUploads(prefix: string, signal?: AbortSignal): Promise<void> {
    // A thousand at a time is enough.
    const command = new s3.ListMultipartUploadsCommand({ Bucket: this.#name, Prefix: this.#prefix + prefix });
    const { Uploads = [] } = await this.#ask((options) => this.#client.send(command, options), signal);
    for (const { Key, UploadId } of Uploads) await this.#abort(Key!, UploadId!, signal);
  }

  #abort(Key: string, UploadId: string, signal: AbortSignal | undefined): Promise<unknown> {
    const command = new s3.AbortMultipartUploadCommand({ Bucket: this.#name, Key, UploadId });
    return this.#ask((options) => this.#client.send(command, options).catch(unless('NoSuchUpload')), signal);
  }

  /** A page may be short, or even empty, and still not be the last. */
  async *#pages(
    prefix: string,
    Delimiter: string | undefined,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<s3.ListObjectsV2Output> {
    const input = { Bucket: this.#name, Prefix: this.#prefix + prefix, Delimiter };
    for (let page: s3.ListObjectsV2Output | undefined; page?.IsTruncated ?? !page; yield page) {
      const command: s3.ListObjectsV2Command = new s3.ListObjectsV2Command({
        ...input,
        ContinuationToken: page?.NextContinuationToken,
      });
      page = await this.#ask((options) => this.#client.send(command, options), signal);
      // A 200 may hold something else than a listing, which must not pass for an empty one.
      if (page.IsTruncated === undefined || (page.IsTruncated && !page.NextContinuationToken))
        throw s3Error(this.#url, { name: 'NotAListing' });
    }
  }

  async #ask<T>(request: (options: { abortSignal: AbortSignal }) => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    const limit = new AbortController();
    const stop = (): void => limit.abort();
    const timer = setTimeout(stop, REQUEST_MS).unref();
    signal?.addEventListener('abort', stop);
    try {
      return await request({ abortSignal: limit.signal });
    } catch (error) {
      signal?.throwIfAborted();
      throw error instanceof LogtopicError ? error : s3Error(this.#url, error as S3Failure);
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener('abort', stop);
    }
  }

  #object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.#name, Key: this.#prefix + key };
  }

  #now(): number {
    return performance.now() + this.#clockOffset;
  }
}

const unless =
  (name: string) =>
  (error: S3Failure): void => {
    if (error.name !== name) throw error as Error;
  };

/** The signer would otherwise hash a whole part at once, on the event loop. */
const hashed =
  (sha256: string) =>
  <Args extends { request: unknown }, Result>(next: (args: Args) => Result) =>
  (args: Args): Result => {
    (args.request as { headers: Record<string, string> }).headers['x-amz-content-sha256'] = sha256;
    return next(args);
  };

/** Gives at least one. All lie in one buffer, in turn. */
async function* partsOf(pieces: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): AsyncGenerator<Part> {
  let [buffer, size, hash] = [Buffer.allocUnsafeSlow(FIRST_BUFFER_BYTES), 0, createHash('sha256')];
  for await (const piece of pieces) {
    for (let at = 0; at < piece.length;) {
      if (size === PART_BYTES) {
        yield { bytes: buffer, sha256: hash.digest('hex'), last: false };
        [size, hash] = [0, createHash('sha256')];
      }
      const taken = piece.subarray(at, (at += PART_BYTES - size));
      if (size + taken.length > buffer.length) {
        const small = buffer;
        small.copy((buffer = Buffer.allocUnsafeSlow(PART_BYTES)), 0, 0, size);
      }
      buffer.set(taken, size);
      hash.update(taken);
      size += taken.length;
    }
  }
  yield { bytes: buffer.subarray(0, size), sha256: hash.digest('hex'), last: true };
}
