import { isDeepStrictEqual } from 'node:util';
import type { JWTVerifyGetKey } from 'jose';
import type { AccessPolicy, OidcProvider, Quota } from '../crds/access.ts';
import { BoundedMap } from '../util/bounded-map.ts';
import type { Clock } from '../util/clock.ts';
import { LogtopicError } from '../protocol/errors.ts';
import { secretOf } from './keys.ts';
import type { KeyRing, SigningKey } from './keys.ts';
import { fetchOidcKeys } from './oidc.ts';
import { Provider } from './provider.ts';
import type { Published } from './provider.ts';
import { expired, noToken, quoted, unauthenticated } from './refusals.ts';
import { quotaOf, REPLICA, rightsOf } from './rights.ts';
import type { Identity, IsDeclared, Rights } from './rights.ts';
import { createRoleToken, OWN_ALGORITHM, OWN_ISSUER, readOwnClaims } from './tokens.ts';
import { checkAlgorithm, decode, PUBLIC_ALGORITHMS, unknownKey, verify } from './verify.ts';
import type { Unverified } from './verify.ts';

export interface AuthorityOptions {
  readonly clock: Clock;
  /** Reads the cluster's issuer and keys. Without it, no ServiceAccount gets in. */
  readonly kubernetes?: (() => Promise<Published>) | undefined;
  /** What that gave before the broker restarted. */
  readonly earlierKubernetes?: Published | undefined;
  /** Looks for news now, since a token names a key that may just have been made. It never rejects. */
  readonly refresh?: (() => Promise<void>) | undefined;
  readonly failed: (issuer: string, error: unknown) => void;
}

/** Tokens whose signatures are remembered as good, so that a POST costs no check. */
const MAX_REMEMBERED = 1_000;
const MAX_NAME_LENGTH = 253;

/** Knows a broker set's keys, issuers and grants as they are now. */
export class Authority {
  /** Until the broker says which topics are, rights on created topics reach none. */
  isDeclared: IsDeclared = () => true;
  readonly #options: AuthorityOptions;
  readonly #remembered = new BoundedMap<string, Identity>(MAX_REMEMBERED);
  readonly #watchers = new Set<() => void>();
  readonly #kubernetes: Provider | undefined;
  #ring: KeyRing;
  #policy: AccessPolicy;
  #oidc: { readonly settings: OidcProvider; readonly provider: Provider; readonly id: string } | undefined;

  constructor(options: AuthorityOptions, ring: KeyRing, policy: AccessPolicy) {
    this.#options = options;
    this.#ring = ring;
    this.#policy = policy;
    this.#kubernetes =
      options.kubernetes && this.#provider('the cluster', options.kubernetes, options.earlierKubernetes);
    this.configure(ring, policy);
  }

  get policy(): AccessPolicy {
    return this.#policy;
  }

  configure(ring: KeyRing, policy: AccessPolicy): void {
    this.#ring = ring;
    this.#policy = policy;
    const settings = policy.oidc;
    if (!isDeepStrictEqual(settings, this.#oidc?.settings)) {
      this.#oidc?.provider.stop();
      this.#oidc = settings && {
        settings,
        provider: this.#provider(settings.issuer, () => fetchOidcKeys(settings)),
        id: JSON.stringify(settings),
      };
    }
    this.#changed();
  }

  /** `watcher` is called whenever an identity may have lost or gained something. */
  watch(watcher: () => void): void {
    this.#watchers.add(watcher);
  }

  /** Rejects with UNAUTHENTICATED, or with FORBIDDEN for a good token that has no right here. */
  async authenticate(token: string | undefined): Promise<Identity> {
    if (!token) throw noToken();
    const identity = this.#remembered.get(token) ?? (await this.#verify(decode(token)));
    this.#remembered.delete(token);
    this.rightsOf(identity);
    // A replica's token is checked for its age each time, since its identity has no expiry.
    if (identity.name !== REPLICA) this.#remembered.set(token, identity);
    return identity;
  }

  /** Throws as `authenticate` would, if the identity no longer holds. */
  rightsOf(identity: Identity): Rights {
    const { name, expiresAt = Infinity } = identity;
    if (!this.#trusts(identity)) throw unknownKey(identity.keyId);
    if (expiresAt <= this.#options.clock.now()) throw expired(expiresAt);
    const rights = rightsOf(identity, this.#policy, this.isDeclared);
    if (rights.permits.length > 0) return rights;
    const message = `${quoted(name)} has no right on any topic here. Add it to access.grants of the LogTopic.`;
    throw new LogtopicError('FORBIDDEN', message, { details: { identity: name } });
  }

  quotaOf(name: string): Quota {
    return quotaOf(name, this.#policy.quotas);
  }

  /** For one connection to another broker of the set. */
  replicaToken(): Promise<string> {
    return createRoleToken(this.#ring, REPLICA, this.#options.clock.now());
  }

  stop(): void {
    this.#kubernetes?.stop();
    this.#oidc?.provider.stop();
  }

  #provider(name: string, fetch: () => Promise<Published>, earlier?: Published): Provider {
    const { clock, failed } = this.#options;
    return new Provider({
      name,
      clock,
      fetch,
      earlier,
      changed: () => this.#changed(),
      failed: (error) => failed(name, error),
    });
  }

  #changed(): void {
    this.#remembered.clear();
    for (const watcher of this.#watchers) watcher();
  }

  #key(id: string | undefined): SigningKey | undefined {
    return this.#ring.keys.find((key) => key.id === id);
  }

  #trusts({ source, issuer, keyId }: Identity): boolean {
    if (source === 'key') return this.#key(keyId) !== undefined;
    if (source === 'kubernetes') return this.#kubernetes?.has(issuer, keyId) ?? false;
    return this.#oidc?.id === issuer && this.#oidc.provider.has(this.#oidc.settings.issuer, keyId);
  }

  async #verify(unverified: Unverified): Promise<Identity> {
    const { keyId, claims } = unverified;
    const { iss, sub } = claims;
    if (iss === OWN_ISSUER) return this.#verifyOwn(unverified);
    if (iss !== undefined && iss === this.#oidc?.settings.issuer) return this.#verifyOidc(unverified);
    const account = typeof sub === 'string' ? /^system:serviceaccount:([^:]+):([^:]+)$/.exec(sub) : null;
    if (account && this.#kubernetes) {
      const { issuer, getKey } = await this.#kubernetes.keysFor(keyId);
      if (iss === issuer) {
        const expiresAt = await this.#verifyPublic(unverified, this.#ring.audience, getKey);
        const name = `serviceaccount:${account[1]}/${account[2]}`;
        return { name, source: 'kubernetes', issuer, keyId, expiresAt, permits: [], subjects: [name] };
      }
    }
    const trusted = ['its own keys', this.#kubernetes && "the cluster's ServiceAccounts", this.#oidc && 'access.oidc'];
    const message = `The token's issuer is ${quoted(iss)}, and this broker trusts only ${trusted.filter(Boolean).join(' and ')}.`;
    throw unauthenticated('issuer', message);
  }

  async #verifyOwn(unverified: Unverified): Promise<Identity> {
    const { keyId, claims } = unverified;
    const algorithms = [OWN_ALGORITHM];
    checkAlgorithm(unverified, algorithms);
    if (!this.#key(keyId)) await this.#options.refresh?.();
    const key = this.#key(keyId);
    if (!key) throw unknownKey(keyId);
    const { audience } = this.#ring;
    const now = this.#options.clock.now();
    const getKey = (): Uint8Array => secretOf(key);
    const expiresAt = await verify(unverified, { audience, getKey, algorithms, mustExpire: false, now });
    const said = readOwnClaims(claims);
    if (!said)
      throw unauthenticated('malformed', 'The token does not state its rights. Make one with "logtopic token create".');
    const identity: Identity = { ...said, source: 'key', issuer: OWN_ISSUER, keyId, expiresAt, subjects: [] };
    if (said.name !== REPLICA || expiresAt === undefined || expiresAt <= now) return identity;
    // A replica's token only has to be fresh when it is shown: replication is not interrupted every hour.
    return { ...identity, expiresAt: undefined };
  }

  async #verifyOidc(unverified: Unverified): Promise<Identity> {
    const { settings, provider, id } = this.#oidc!;
    const { keyId, claims } = unverified;
    checkAlgorithm(unverified, PUBLIC_ALGORITHMS);
    const expiresAt = await this.#verifyPublic(unverified, settings.audience, (await provider.keysFor(keyId)).getKey);
    const user = claims[settings.userClaim];
    // Many providers let anyone state any address.
    const unproven =
      settings.userClaim === 'email' && claims.email_verified !== undefined && claims.email_verified !== true;
    if (typeof user !== 'string' || user === '' || user.length > MAX_NAME_LENGTH || unproven) {
      throw unauthenticated(
        'malformed',
        `The token lacks a usable, verified ${quoted(settings.userClaim)} claim to name its user.`,
      );
    }
    const name = `user:${user}`;
    const groups = [claims[settings.groupsClaim]].flat().filter((group) => typeof group === 'string');
    const subjects = [name, ...groups.map((group) => `usergroup:${group}`)];
    return { name, source: 'oidc', issuer: id, keyId, expiresAt, permits: [], subjects };
  }

  #verifyPublic(unverified: Unverified, audience: string, getKey: JWTVerifyGetKey): Promise<number | undefined> {
    checkAlgorithm(unverified, PUBLIC_ALGORITHMS);
    const now = this.#options.clock.now();
    return verify(unverified, { audience, getKey, algorithms: PUBLIC_ALGORITHMS, mustExpire: true, now });
  }
}
