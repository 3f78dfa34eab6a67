import { LogtopicError } from '../protocol/errors.ts';

/** In `details.reason` of an UNAUTHENTICATED error. */
export type Reason =
  'missing' | 'malformed' | 'issuer' | 'algorithm' | 'key' | 'signature' | 'audience' | 'expired' | 'early';

export function unauthenticated(reason: Reason, message: string): LogtopicError {
  return new LogtopicError('UNAUTHENTICATED', message, { details: { reason } });
}

export function noToken(): LogtopicError {
  return unauthenticated(
    'missing',
    'This broker needs a token, and none was sent. Take one from the Secret TOPIC-connection or from ' +
      '"logtopic token create", and give it as LOGTOPIC_TOKEN, --token or "Authorization: Bearer".',
  );
}

export function expired(expiresAt: number): LogtopicError {
  return unauthenticated('expired', `The token expired at ${new Date(expiresAt).toISOString()}. Get a new one.`);
}

/** An unauthenticated caller's text, made safe and short for a message. */
export function quoted(value: unknown): string {
  const text = JSON.stringify(value) ?? 'missing';
  return text.length > 120 ? `${text.slice(0, 120)}…` : text;
}
