/** A broker set's own signing keys. */
import { randomBytes } from 'node:crypto';
import { LogtopicError } from '../protocol/errors.ts';
import { list, matches, object, text } from '../protocol/messages/shape.ts';
import { jsonOf } from '../util/json.ts';

export interface SigningKey {
  /** What people call it. */
  readonly name: string;
  /** What tokens call it. A key that is made again under an old name gets a new one. */
  readonly id: string;
  /** For HMAC SHA-256, in base64url. */
  readonly secret: string;
}

export interface KeyRing {
  readonly audience: string;
  /** The last signs new tokens. A token is good for as long as its key is among them. */
  readonly keys: readonly SigningKey[];
}

export const FIRST_KEY = 'initial';
export const MAX_KEYS = 16;
const SECRET_BYTES = 32;

const ringShape = object({
  audience: text(1_000),
  keys: list(object({ name: text(63), id: text(100), secret: text(200) }), MAX_KEYS),
});

export function newKey(name: string): SigningKey {
  return {
    name,
    id: `${name}.${randomBytes(4).toString('hex')}`,
    secret: randomBytes(SECRET_BYTES).toString('base64url'),
  };
}

/** The ring with exactly these keys, in this order. Those that it had are kept as they are. */
export function withKeys(ring: KeyRing, names: readonly string[]): KeyRing {
  const keys = [...new Set(names)].map((name) => ring.keys.find((key) => key.name === name) ?? newKey(name));
  return { audience: ring.audience, keys };
}

export function secretOf({ secret }: SigningKey): Uint8Array {
  return Buffer.from(secret, 'base64url');
}

/** The error never quotes the text, which is secret. */
export function parseKeyRing(json: string, where: string): KeyRing {
  const ring = jsonOf(json);
  if (
    matches(ringShape, ring) &&
    ring.keys.length > 0 &&
    ring.keys.every((key) => secretOf(key).length >= SECRET_BYTES)
  ) {
    return ring;
  }
  throw new LogtopicError(
    'INVALID_CONFIG',
    `${where} does not hold signing keys. Put it back as it was, or delete it to get new keys, which ends every token.`,
  );
}
