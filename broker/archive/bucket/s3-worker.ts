/** The only module that loads the S3 library. It runs on a thread of its own, and sends one request for each job. */
import { createHash } from 'node:crypto';
import { constants, getPriority, setPriority } from 'node:os';
import type { Readable } from 'node:stream';
import { parentPort } from 'node:worker_threads';
import * as s3 from '@aws-sdk/client-s3';
import { UndiciHttpHandler } from '@smithy/undici-http-handler';
import type { BucketSettings } from '../../../crds/partition.ts';
import { BoundedMap } from '../../../util/bounded-map.ts';
import { collectYoungGarbage } from '../../system/collect-garbage.ts';
import { yieldProcessor } from '../../system/libc.ts';
import { copyShared } from './copy-shared.ts';
import type { S3Failure } from './s3-errors.ts';
import type { Done, Job, Keys } from './s3-thread.ts';

const MOST_CLIENTS = 100;
/** Of a description. */
const MAX_WHOLE_BYTES = 64 * 1024 * 1024;
const CONNECT_MS = 5_000;
const SILENCE_MS = 30_000;
/**
 * Each piece of a download is a new buffer. V8 answers a pile of those with a full collection, whose helper threads
 * have the event loop's priority and hold up clients.
 */
const COLLECT_AFTER_BYTES = 4 * 1024 * 1024;

const clients = new BoundedMap<string, s3.S3Client>(MOST_CLIENTS);
const underWay = new Map<number, AbortController>();
let uncollectedBytes = 0;

/** Without `keys`, the library looks in the usual places. */
function connect({ endpoint, region, pathStyle, ca }: BucketSettings, keys: Keys | undefined): s3.S3Client {
  endpoint ??= process.env.AWS_ENDPOINT_URL_S3 ?? process.env.AWS_ENDPOINT_URL;
  return new s3.S3Client({
    ...(endpoint && { endpoint }),
    ...(keys && { credentials: keys }),
    region: region ?? process.env.AWS_REGION ?? process.env.AWS_DEFAULT_REGION ?? 'us-east-1',
    followRegionRedirects: true,
    forcePathStyle: pathStyle ?? endpoint !== undefined,
    // Other stores refuse the default checksums. The signed SHA-256 guards an upload, and our own CRCs a read.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    expectContinueHeader: false,
    // Node's own client takes twice the CPU for each byte.
    requestHandler: new UndiciHttpHandler({
      dispatcher: {
        connections: 50,
        connect: { timeout: CONNECT_MS, ...(ca && { ca }) },
        headersTimeout: SILENCE_MS,
        bodyTimeout: SILENCE_MS,
      },
    }),
  });
}

async function send({ settings, keys, name, input, into }: Job, abortSignal: AbortSignal): Promise<Omit<Done, 'id'>> {
  const key = JSON.stringify([settings, keys]);
  if (!clients.has(key)) clients.set(key, connect(settings, keys));
  const command = new (s3[`${name}Command`] as typeof s3.GetObjectCommand)(input as s3.GetObjectRequest);
  const { Body: upload } = input as { Body?: Uint8Array };
  // The signer takes no shared memory.
  const sha256 = upload && createHash('sha256').update(upload).digest('hex');
  let date: string | undefined;
  command.middlewareStack.add(
    (next) => async (args) => {
      if (sha256) (args.request as WithHeaders).headers['x-amz-content-sha256'] = sha256;
      const answer = await next(args);
      date = (answer.response as WithHeaders).headers.date;
      return answer;
    },
    { step: 'build' },
  );
  const { Body, ...output } = await clients.get(key)!.send(command, { abortSignal });
  if (!Body) return { output, date };
  const bytes = into
    ? await readInto(into, Body as Readable)
    : (output.ContentLength ?? 0) <= MAX_WHOLE_BYTES && (await Body.transformToByteArray());
  if (bytes) return { output: { Body: bytes }, date };
  (Body as Readable).destroy();
  return { failure: { name: 'AnswerTooLong', $metadata: { httpStatusCode: 400 } } };
}

type WithHeaders = { headers: Record<string, string> };

function giveWay(bytes: number): void {
  // Whatever its priority, a thread that has the processor may keep it until the kernel's next tick, 4 ms away.
  yieldProcessor();
  if ((uncollectedBytes += bytes) < COLLECT_AFTER_BYTES) return;
  uncollectedBytes = 0;
  collectYoungGarbage();
}

/** Gives `undefined` if it is too long, as from a store that ignores the range. */
async function readInto(into: Uint8Array, body: AsyncIterable<Uint8Array>): Promise<Uint8Array | undefined> {
  let size = 0;
  for await (const piece of body) {
    if (size + piece.length > into.length) return undefined;
    copyShared(piece, into, size);
    size += piece.length;
    giveWay(piece.length);
  }
  return into.subarray(0, size);
}

/** The rest of an error can quote the keys. */
function failed({ name, code, $metadata }: S3Failure): Omit<Done, 'id'> {
  return { failure: { name, code, $metadata: { httpStatusCode: $metadata?.httpStatusCode } } };
}

// On Linux this is the thread's own priority, so that clients come first.
if (process.platform === 'linux') setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));

parentPort!.on('message', ({ id, job }: { id: number; job?: Job }) => {
  if (!job) return underWay.get(id)?.abort();
  underWay.set(id, new AbortController());
  void send(job, underWay.get(id)!.signal)
    .catch(failed)
    .then((done) => {
      underWay.delete(id);
      parentPort!.postMessage({ id, ...done });
    });
});
