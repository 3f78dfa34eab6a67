/** Tokens signed with a broker set's own key. */
import type { JWTPayload } from 'jose';
import { SignJWT } from 'jose/jwt/sign';
import { RIGHTS } from '../crds/access.ts';
import type { Right } from '../crds/access.ts';
import { boolean, list, matches, object, oneOf, optional, text } from '../protocol/messages/shape.ts';
import { secretOf } from './keys.ts';
import type { KeyRing, SigningKey } from './keys.ts';
import { OPERATOR, REPLICA } from './rights.ts';
import type { Identity } from './rights.ts';

export const OWN_ISSUER = 'logtopic';
export const OWN_ALGORITHM = 'HS256';
/** Long enough for any clock that a cluster survives, and short enough to spoil one that went to a stale address. */
const ROLE_TOKEN_MS = 3_600_000;

export interface TokenRequest {
  /** The holder is known as `token:NAME`, in quotas and in refusals. */
  readonly name: string;
  readonly can: readonly Right[];
  /** One that ends in `*` stands for the created topics that start so. Absent: every topic of the broker set. */
  readonly topics?: readonly string[] | undefined;
  /** Absent: any group. */
  readonly groups?: readonly string[] | undefined;
  /** Absent: any. */
  readonly transactionalIds?: readonly string[] | undefined;
  /** Milliseconds since 1970. Absent: good until its key is retired. */
  readonly expiresAt?: number | undefined;
}

const claimsShape = object({
  sub: text(253),
  role: optional(oneOf(REPLICA, OPERATOR)),
  can: list(oneOf(...RIGHTS), 100),
  /** Apart, since release 0.1.0 refuses a token with a right that it does not know. */
  manage: optional(boolean),
  topics: optional(list(text(250), 1_000)),
  groups: optional(list(text(250), 1_000)),
  transactionalIds: optional(list(text(250), 1_000)),
});

function sign({ audience }: KeyRing, key: SigningKey, claims: JWTPayload, expiresAt?: number): Promise<string> {
  const exp = expiresAt === undefined ? undefined : Math.ceil(expiresAt / 1000);
  return new SignJWT({ iss: OWN_ISSUER, aud: audience, ...claims, exp })
    .setProtectedHeader({ alg: OWN_ALGORITHM, kid: key.id })
    .sign(secretOf(key));
}

/** The same request always gives the same token. */
export function createToken(ring: KeyRing, request: TokenRequest): Promise<string> {
  const { name, can, topics, groups, transactionalIds, expiresAt } = request;
  const rights = { can: can.filter((right) => right !== 'manage'), manage: can.includes('manage') || undefined };
  return sign(ring, ring.keys.at(-1)!, { sub: name, ...rights, topics, groups, transactionalIds }, expiresAt);
}

/** Signed with the first key, which every broker has even while a new one is on its way to them. */
export function createRoleToken(ring: KeyRing, role: typeof REPLICA | typeof OPERATOR, now: number): Promise<string> {
  return sign(ring, ring.keys[0]!, { sub: role, role, can: [] }, now + ROLE_TOKEN_MS);
}

/** What the verified claims of such a token say, if they are of its form. */
export function readOwnClaims(claims: unknown): Pick<Identity, 'name' | 'permits'> | undefined {
  if (!matches(claimsShape, claims)) return undefined;
  const { sub, role, manage, topics = [undefined], groups, transactionalIds } = claims;
  const can: readonly Right[] = manage ? [...claims.can, 'manage'] : claims.can;
  const permits = topics.map((topic) => ({
    topic,
    can,
    groups,
    transactionalIds,
    ...(topic?.endsWith('*') && { created: true }),
  }));
  return { name: role ?? `token:${sub}`, permits };
}
