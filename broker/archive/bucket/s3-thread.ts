/** S3's requests go through one thread, so that its hashing, parsing and garbage never hold up a client. */
import { createRequire } from 'node:module';
import { SHARE_ENV, Worker } from 'node:worker_threads';
import type * as s3 from '@aws-sdk/client-s3';
import type { BucketSettings } from '../../../crds/partition.ts';
import type { S3Failure } from './s3-errors.ts';

/** Without a limit, V8 lets garbage grow to several times the 15 MiB that the thread needs. */
const resourceLimits = { maxYoungGenerationSizeMb: 4, maxOldGenerationSizeMb: 128 };

export interface Keys {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken?: string;
}

export interface Commands {
  GetObject: [s3.GetObjectRequest, { Body: Uint8Array }];
  PutObject: [s3.PutObjectCommandInput, unknown];
  DeleteObject: [s3.DeleteObjectRequest, unknown];
  ListObjectsV2: [s3.ListObjectsV2Request, s3.ListObjectsV2Output];
  CreateMultipartUpload: [s3.CreateMultipartUploadRequest, s3.CreateMultipartUploadOutput];
  UploadPart: [s3.UploadPartCommandInput, s3.UploadPartOutput];
  CompleteMultipartUpload: [s3.CompleteMultipartUploadRequest, unknown];
  AbortMultipartUpload: [s3.AbortMultipartUploadRequest, unknown];
  ListMultipartUploads: [s3.ListMultipartUploadsRequest, s3.ListMultipartUploadsOutput];
}

export interface Job {
  readonly settings: BucketSettings;
  readonly keys: Keys | undefined;
  readonly name: keyof Commands;
  readonly input: object;
  /** Shared memory for the answer's body. */
  readonly into: Uint8Array | undefined;
}

export interface Done {
  readonly id: number;
  readonly output?: unknown;
  /** The answer's Date header. */
  readonly date?: string | undefined;
  readonly failure?: S3Failure;
}

/** Its callers bound the jobs: uploads and listings by lanes, and reads by the cache. */
const waiting = new Map<number, (done: Done) => void>();
let worker: Worker | undefined;
let lastId = 0;

function start(): Worker {
  // Its advice on Node's versions is not JSON, and not for a broker's log.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const script = createRequire(import.meta.url).resolve('#built/broker/archive/bucket/s3-worker.js');
  let code: string | undefined;
  return new Worker(script, { execArgv: [], env: SHARE_ENV, resourceLimits })
    .on('message', (done: Done) => waiting.get(done.id)?.(done))
    .on('error', (error: NodeJS.ErrnoException) => ({ code } = error))
    .on('exit', () => {
      worker = undefined;
      for (const [id, settle] of waiting) settle({ id, failure: { name: 'ThreadEnded', code } });
    });
}

/** The thread starts with the first job. Even after an abort this waits for it, since it may still use the job's memory. */
export function runOnThread(job: Job, timeoutMs: number, signal: AbortSignal | undefined): Promise<Done> {
  const [thread, id] = [(worker ??= start()), ++lastId];
  const abort = (): void => thread.postMessage({ id });
  return new Promise((resolve) => {
    thread.postMessage({ id, job });
    thread.ref();
    const timer = setTimeout(abort, timeoutMs).unref();
    signal?.addEventListener('abort', abort);
    waiting.set(id, (done) => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', abort);
      waiting.delete(id);
      if (waiting.size === 0) thread.unref();
      resolve(done);
    });
  });
}
