import type { LogtopicError } from '../../../protocol/errors.ts';
import { unavailable } from './bucket.ts';
import type { Reason } from './bucket.ts';

export interface S3Failure {
  readonly name?: string | undefined;
  readonly code?: string | undefined;
  readonly $metadata?: { readonly httpStatusCode?: number | undefined };
}

const BY_NAME: Readonly<Record<string, Reason>> = {
  CredentialsProviderError: 'NoCredentials',
  ExpiredToken: 'AccessDenied',
  InvalidToken: 'AccessDenied',
  NoSuchBucket: 'NoSuchBucket',
  RequestTimeTooSkewed: 'ClockSkewed',
  SlowDown: 'Throttled',
};

const REMEDIES: Partial<Record<Reason, string>> = {
  AccessDenied: 'Check the access key, and that it may list, read, write and delete there.',
  NoCredentials: 'Give secretName, an identity for the pod, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.',
  NoSuchBucket: 'Create the bucket, or correct url and endpoint.',
  ClockSkewed: "This host's clock is too far from the store's. Correct it.",
  Throttled: 'The store asks for fewer requests. Raise archive.every.',
  StoreUnreachable: 'Check that the store is up, and endpoint, ca and the network.',
  StoreRefuses: 'Check region, endpoint and pathStyle.',
};

function reasonOf({ name = '', $metadata }: S3Failure): Reason {
  const status = $metadata?.httpStatusCode ?? 0;
  if (Object.hasOwn(BY_NAME, name)) return BY_NAME[name]!;
  if (status === 401 || status === 403) return 'AccessDenied';
  if (status === 429) return 'Throttled';
  // An upload's last request can fail inside a 200.
  return status >= 300 && status < 500 && name !== 'RequestTimeout' ? 'StoreRefuses' : 'StoreUnreachable';
}

/** It keeps nothing of the store's own message, nor the cause: those can quote the access key and the session token. */
export function s3Error(url: string, failure: S3Failure): LogtopicError {
  const reason = reasonOf(failure);
  const code = [failure.code, failure.name].find((word) => /^[A-Za-z_]{2,64}$/.test(word ?? '') && word !== 'Error');
  const said = [code, failure.$metadata?.httpStatusCode].filter(Boolean).join(', ') || 'no answer';
  return unavailable(reason, `Cannot use ${url} (${said}). ${REMEDIES[reason]}`);
}
