/** Checks one token against one issuer's keys, and says why it fails. */
import type { JWTPayload, JWTVerifyGetKey } from 'jose';
import { decodeProtectedHeader } from 'jose/decode/protected_header';
import { decodeJwt } from 'jose/jwt/decode';
import { jwtVerify } from 'jose/jwt/verify';
import type { LogtopicError } from '../protocol/errors.ts';
import { expired, quoted, unauthenticated } from './refusals.ts';

/** No HMAC among them: a public key must never be taken for a shared secret. */
export const PUBLIC_ALGORITHMS = [
  ...['RS', 'PS', 'ES'].flatMap((kind) => [256, 384, 512].map((bits) => kind + bits)),
  'EdDSA',
];
const MAX_TOKEN_LENGTH = 12 * 1024;
/** How far the issuer's clock may be ahead of ours. Expiry gets no such grace. */
const SKEW_SECONDS = 60;

/** What a token claims, before any of it is believed. */
export interface Unverified {
  readonly token: string;
  readonly algorithm: string | undefined;
  readonly keyId: string | undefined;
  readonly claims: JWTPayload;
}

export interface Expected {
  readonly audience: string;
  readonly getKey: JWTVerifyGetKey;
  readonly algorithms: readonly string[];
  readonly mustExpire: boolean;
  readonly now: number;
}

export function decode(token: string): Unverified {
  try {
    if (token.length <= MAX_TOKEN_LENGTH) {
      const { alg, kid } = decodeProtectedHeader(token);
      return { token, algorithm: alg, keyId: typeof kid === 'string' ? kid : undefined, claims: decodeJwt(token) };
    }
  } catch {
    // The library's message could quote the token.
  }
  const message = `The token is not a JSON Web Token of at most ${MAX_TOKEN_LENGTH} characters. Check that it was copied whole.`;
  throw unauthenticated('malformed', message);
}

export function checkAlgorithm({ algorithm }: Unverified, allowed: readonly string[]): void {
  if (algorithm !== undefined && allowed.includes(algorithm)) return;
  throw unauthenticated(
    'algorithm',
    `The token's algorithm is ${quoted(algorithm)}, but its issuer must use ${allowed.join(', ')}.`,
  );
}

export function unknownKey(keyId: string | undefined): LogtopicError {
  const message = `The token's key, ${quoted(keyId)}, was retired, or belongs to another broker set or issuer. Get a new token.`;
  return unauthenticated('key', message);
}

/** Gives the time at which it expires. */
export async function verify(unverified: Unverified, expected: Expected): Promise<number | undefined> {
  const { audience, getKey, algorithms, mustExpire, now } = expected;
  try {
    await jwtVerify(unverified.token, getKey, {
      audience,
      algorithms: [...algorithms],
      requiredClaims: mustExpire ? ['sub', 'exp'] : ['sub'],
      currentDate: new Date(now),
      clockTolerance: SKEW_SECONDS,
    });
  } catch (error) {
    throw refusalOf(error as { code?: string; claim?: string }, unverified, audience);
  }
  const { exp } = unverified.claims;
  return exp === undefined ? undefined : asTime(exp);
}

/** Within what a `Date` can hold. */
function asTime(seconds: number): number {
  return Math.floor(Math.max(0, Math.min(seconds * 1000, 8e15)));
}

function refusalOf(
  { code, claim }: { code?: string; claim?: string },
  { keyId, claims }: Unverified,
  audience: string,
): LogtopicError {
  if (code === 'ERR_JWT_EXPIRED') return expired(asTime(claims.exp!));
  if (code === 'ERR_JWKS_NO_MATCHING_KEY' || code === 'ERR_JWKS_MULTIPLE_MATCHING_KEYS') return unknownKey(keyId);
  if (code !== 'ERR_JWT_CLAIM_VALIDATION_FAILED') {
    return unauthenticated(
      'signature',
      "The token's signature does not match. Check that it was copied whole and unchanged.",
    );
  }
  if (claim === 'aud') {
    return unauthenticated(
      'audience',
      `The token's audience is ${quoted(claims.aud)}, but must be ${quoted(audience)}.`,
    );
  }
  if (claim === 'nbf')
    return unauthenticated('early', "The token is not valid yet. Check the issuer's and the broker's clocks.");
  return unauthenticated('malformed', `The token lacks a usable ${quoted(claim)} claim.`);
}
