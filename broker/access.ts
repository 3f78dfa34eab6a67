/** Keeps one broker's keys, grants, origins and certificate as its source has them. */
import { isDeepStrictEqual } from 'node:util';
import type { Authority, AuthorityOptions } from '../access/authority.ts';
import type { KeyRing } from '../access/keys.ts';
import type { TokenSource } from '../client/transport/credentials.ts';
import { createNodeTransport } from '../client/transport/node-transport.ts';
import type { AccessPolicy } from '../crds/access.ts';
import { systemClock } from '../util/clock.ts';
import { messageOf } from '../protocol/errors.ts';
import type { Transport } from '../protocol/transport.ts';
import type { OriginPolicy } from './listeners/http/origins.ts';
import { Tls } from './net/tls.ts';
import type { Certificate } from './net/tls.ts';
import type { Logger } from './system/system.ts';

export interface AccessState {
  readonly policy: AccessPolicy;
  /** A broker that starts with keys asks everyone for a token until it stops. */
  readonly ring?: KeyRing | undefined;
  readonly certificate?: Certificate | undefined;
}

export interface AccessSource extends Pick<AuthorityOptions, 'kubernetes' | 'earlierKubernetes'> {
  readonly current: AccessState;
  /** Calls back after `current` may have changed, until the result is called. */
  watch(changed: () => void): () => void;
  /** Looks for news now. It never rejects, and limits its own rate. */
  readonly refresh: () => Promise<void>;
}

export interface BrokerAccess {
  readonly authority: Authority | undefined;
  readonly tls: Tls;
  /** To the other brokers, as one of them. */
  readonly peers: Transport;
  /** To the other brokers, as the holder of this token. */
  readonly transportFor: (token: string | undefined) => Transport;
  /** The address with the scheme that the set uses now. */
  readonly secured: (url: string) => string;
  /** Called after any setting may have changed. */
  onChange?: () => void;
  readonly stop: () => void;
}

/** Without keys in the source, the broker is open, and the token library is never loaded. */
export async function startAccess(source: AccessSource, origins: OriginPolicy, logger: Logger): Promise<BrokerAccess> {
  const tls = new Tls();
  let applied = source.current;
  tls.configure(applied.certificate);
  origins.configure(applied.policy);
  const authority = applied.ring && (await startAuthority(source, applied.ring, applied.policy, logger));

  const follow = (): void => {
    const { policy, ring, certificate } = source.current;
    const before = applied;
    applied = source.current;
    // Each part stands alone: a bad certificate must not hold up the withdrawal of a right.
    const attempt = (part: string, same: boolean, apply: () => void): void => {
      if (same) return;
      try {
        apply();
        logger.info({ part }, 'access settings changed');
      } catch (error) {
        logger.error({ part, error: messageOf(error) }, 'cannot use the new access settings; the old ones stay');
      }
    };
    const samePolicy = isDeepStrictEqual(policy, before.policy);
    if (authority && ring) {
      attempt('keys and grants', samePolicy && isDeepStrictEqual(ring, before.ring), () =>
        authority.configure(ring, policy),
      );
    }
    attempt('origins', samePolicy, () => origins.configure(policy));
    attempt('certificate', isDeepStrictEqual(certificate, before.certificate), () => tls.configure(certificate));
  };
  const unwatch = source.watch(() => {
    follow();
    access.onChange?.();
  });
  follow();

  const secured = (url: string): string => url.replace(/^wss?:/, tls.enabled ? 'wss:' : 'ws:');
  const transportFor = (token: TokenSource | undefined): Transport => {
    const transport = createNodeTransport({ token, tls: () => tls.clientOptions });
    return { connect: (url, events, signal) => transport.connect(secured(url), events, signal) };
  };
  const stop = (): void => {
    unwatch();
    authority?.stop();
  };
  const peers = transportFor(authority && (() => authority.replicaToken()));
  const access: BrokerAccess = { authority, tls, peers, transportFor, secured, stop };
  return access;
}

async function startAuthority(
  { refresh, kubernetes, earlierKubernetes }: AccessSource,
  ring: KeyRing,
  policy: AccessPolicy,
  logger: Logger,
): Promise<Authority> {
  const { Authority } = await import('../access/authority.ts');
  const failed = (issuer: string, error: unknown): void =>
    logger.warn({ issuer, error: messageOf(error) }, "cannot read an issuer's keys; those last read stay in use");
  return new Authority({ clock: systemClock, refresh, kubernetes, earlierKubernetes, failed }, ring, policy);
}
