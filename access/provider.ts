import type { JSONWebKeySet, JWTVerifyGetKey } from 'jose';
import { createLocalJWKSet } from 'jose/jwks/local';
import type { Clock, Timer } from '../util/clock.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';

/** What an issuer publishes. */
export interface Published {
  readonly issuer: string;
  readonly jwks: JSONWebKeySet;
}

export interface ProviderOptions {
  /** For messages, such as `the cluster`. */
  readonly name: string;
  readonly clock: Clock;
  readonly fetch: () => Promise<Published>;
  /** Keys that an earlier process read. They serve until `fetch` first succeeds. */
  readonly earlier?: Published | undefined;
  readonly changed: () => void;
  readonly failed: (error: unknown) => void;
}

const REFRESH_MS = 300_000;
const RETRY_MS = 5_000;
/** Anyone can send a token that names an unknown key, so that must not turn into a flood of requests. */
const COOLDOWN_MS = 5_000;

/** The cached public keys of an outside issuer. They stay in use for as long as it cannot be reached. */
export class Provider {
  readonly #options: ProviderOptions;
  #known: (Published & { readonly getKey: JWTVerifyGetKey }) | undefined;
  #failure: unknown;
  #fetching: Promise<void> | undefined;
  #askedAt = -Infinity;
  #timer: Timer | undefined;
  #stopped = false;

  constructor(options: ProviderOptions) {
    this.#options = options;
    this.#known = options.earlier && { ...options.earlier, getKey: createLocalJWKSet(options.earlier.jwks) };
    void this.#refresh();
  }

  /** Whether the key is still published. A token that names none is taken to be of one that is. */
  has(issuer: string, keyId: string | undefined): boolean {
    return this.#known?.issuer === issuer && (keyId === undefined || this.#knows(keyId));
  }

  /** Asks the issuer again if the key is new to us. */
  async keysFor(keyId: string | undefined): Promise<{ issuer: string; getKey: JWTVerifyGetKey }> {
    const lacking = (): boolean => !this.#known || (keyId !== undefined && !this.#knows(keyId));
    if (lacking()) await this.#fetching;
    const now = this.#options.clock.elapsed();
    if (lacking() && now - this.#askedAt >= COOLDOWN_MS) {
      this.#askedAt = now;
      await this.#refresh();
    }
    if (this.#known) return this.#known;
    const message = `The token cannot be checked until the keys of ${this.#options.name} can be read: ${messageOf(this.#failure)}`;
    throw new LogtopicError('STORE_UNAVAILABLE', message);
  }

  stop(): void {
    this.#stopped = true;
    this.#timer?.cancel();
  }

  #knows(keyId: string): boolean {
    return this.#known?.jwks.keys.some(({ kid }) => kid === keyId) ?? false;
  }

  #refresh(): Promise<void> {
    return (this.#fetching ??= this.#fetch().finally(() => (this.#fetching = undefined)));
  }

  async #fetch(): Promise<void> {
    const { clock, fetch, changed, failed } = this.#options;
    this.#timer?.cancel();
    let nextMs = REFRESH_MS;
    try {
      const { issuer, jwks } = await fetch();
      const before = this.#known;
      if (before?.issuer !== issuer || JSON.stringify(before.jwks) !== JSON.stringify(jwks)) {
        this.#known = { issuer, jwks, getKey: createLocalJWKSet(jwks) };
        if (before && !this.#stopped) changed();
      }
      this.#failure = undefined;
    } catch (error) {
      if (!this.#stopped && messageOf(error) !== messageOf(this.#failure)) failed(error);
      this.#failure = error;
      nextMs = RETRY_MS;
    }
    if (!this.#stopped) this.#timer = clock.after(nextMs, () => void this.#refresh());
  }
}
