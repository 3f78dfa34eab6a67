import { exactText } from '../../../../protocol/bytes.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';

export const MECHANISMS = ['PLAIN', 'OAUTHBEARER'];

/**
 * The token in a client's first message. With PLAIN (RFC 4616) it is the password, and the names mean nothing. With
 * OAUTHBEARER (RFC 7628) it is the bearer token.
 */
export function tokenIn(mechanism: string, message: Uint8Array): string {
  const text = exactText(message) ?? '';
  const token = mechanism === 'PLAIN' ? password(text) : bearer(text);
  if (token !== undefined) return token;
  throw new LogtopicError('UNAUTHENTICATED', `That is no SASL ${mechanism} message with a token in it.`);
}

function password(text: string): string | undefined {
  const fields = text.split('\0');
  return fields.length === 3 ? fields[2] : undefined;
}

function bearer(text: string): string | undefined {
  const auth = text.split('\x01').find((field, index) => index > 0 && field.startsWith('auth='));
  return /^auth=bearer +(\S+)$/i.exec(auth ?? '')?.[1];
}
