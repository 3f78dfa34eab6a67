import { BoundedMap } from '../../../util/bounded-map.ts';
import type { Bucket, BucketAccess } from './bucket.ts';
import { unavailable } from './bucket.ts';
import { S3Bucket } from './s3.ts';
import type { Credentials } from './s3.ts';

const MOST_STORES = 100;
/** A changed Secret is in use after this long. */
const SECRET_KEPT_MS = 10_000;

export type ReadSecret = (name: string) => Promise<Readonly<Record<string, string | undefined>>>;

/** Without `readSecret`, as on a laptop, `secretName` means nothing and the usual places count. */
export function s3Access(owner: BucketAccess['owner'], readSecret?: ReadSecret): BucketAccess {
  const buckets = new BoundedMap<string, Bucket>(MOST_STORES);
  return {
    owner,
    open({ url, endpoint, region, pathStyle, ca, secretName }) {
      const settings = { url, endpoint, region, pathStyle, ca, secretName };
      const key = JSON.stringify(settings);
      const credentials = readSecret && secretName !== undefined ? fromSecret(secretName, readSecret) : undefined;
      if (!buckets.has(key)) buckets.set(key, new S3Bucket(settings, credentials));
      return buckets.get(key)!;
    },
  };
}

/** While the Secret cannot be read, as when the API is away, what it last held stays in use. */
function fromSecret(name: string, readSecret: ReadSecret): Credentials {
  let entries: Awaited<ReturnType<ReadSecret>> | undefined;
  let reading: Promise<unknown> | undefined;
  let readAt = -Infinity;
  return async () => {
    if (performance.now() - readAt > SECRET_KEPT_MS) {
      readAt = performance.now();
      reading = readSecret(name).then(
        (read) => (entries = read),
        () => undefined,
      );
    }
    if (!entries) await reading;
    // A line break at the end is what `echo` and `--from-file` leave.
    const [accessKeyId, secretAccessKey, sessionToken] = ['ACCESS_KEY_ID', 'SECRET_ACCESS_KEY', 'SESSION_TOKEN'].map(
      (key) => entries?.[`AWS_${key}`]?.trim(),
    );
    if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey, ...(sessionToken && { sessionToken }) };
    const why = entries ? 'lacks AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY' : 'cannot be read. Create it';
    throw unavailable('NoCredentials', `The Secret ${name} ${why}.`);
  };
}
