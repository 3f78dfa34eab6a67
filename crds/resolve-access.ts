/** From the `access` of a broker set's topics to the policy in force. No schema library is loaded here. */
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import type { AccessPolicy, Grant, Quota } from './access.ts';
import type { AccessSpec } from './access-schema.ts';
import type { TopicSpec } from './topic-schema.ts';
import { DAY, MINUTE, parseDuration, parseSize } from './units.ts';
import type { Quantity } from './units.ts';

export interface TopicAccess {
  readonly name: string;
  readonly access: AccessSpec | undefined;
}

const DEFAULT_LIFETIME = '90d';

/** `details.field` is the path below `spec`, so that a reader of files can find the line. */
export function invalid(field: string, problem: string): LogtopicError {
  return new LogtopicError('INVALID_CONFIG', `spec.${field}: ${problem}`, { details: { field } });
}

/** What the schema cannot say, or says only in rules that a cluster runs. */
export function checkAccess({ access = {}, hostedBy, createdTopics }: TopicSpec): void {
  const shared = Object.keys(access).find((field) => field !== 'grants');
  if (hostedBy !== undefined && shared !== undefined) {
    throw invalid(`access.${shared}`, `this topic runs on the brokers of ${hostedBy}. Set it there instead.`);
  }
  for (const [field, grants = []] of Object.entries({ access: access.grants, createdTopics: createdTopics?.grants })) {
    for (const { serviceAccount, user, userGroup } of grants) {
      if ([serviceAccount, user, userGroup].filter((name) => name !== undefined).length === 1) continue;
      throw invalid(`${field}.grants`, 'a grant names exactly one of serviceAccount, user and userGroup.');
    }
  }
  const lifetimeMs = certificateLifetimeMs(access);
  if (lifetimeMs < MINUTE || lifetimeMs > 365 * DAY) throw invalid('access.tls.lifetime', 'give from 1m to 365d.');
  quotasOf(access);
}

export function certificateLifetimeMs(access: AccessSpec | undefined): number {
  return parseDuration(access?.tls?.lifetime ?? DEFAULT_LIFETIME);
}

function quotasOf({ quotas = [] }: AccessSpec): Quota[] {
  const rate = (given: Quantity | undefined): number | undefined => {
    try {
      if (given === undefined) return undefined;
      if (parseSize(given) >= 1024) return parseSize(given);
    } catch (error) {
      throw invalid('access.quotas', messageOf(error));
    }
    throw invalid('access.quotas', `${given} is too small a rate. Give at least 1Ki.`);
  };
  return quotas.map(({ identity, writeRate, readRate, connections }) => ({
    identity,
    writeBytesPerSecond: rate(writeRate),
    readBytesPerSecond: rate(readRate),
    connections,
  }));
}

type Grantee = Pick<NonNullable<AccessSpec['grants']>[number], 'serviceAccount' | 'user' | 'userGroup'>;

export function granteeOf({ serviceAccount, user, userGroup }: Grantee, namespace: string): string {
  const account = serviceAccount?.includes('/') ? serviceAccount : `${namespace}/${serviceAccount}`;
  return serviceAccount ? `serviceaccount:${account}` : user ? `user:${user}` : `usergroup:${userGroup}`;
}

function grantsOf({ name: topic, access }: TopicAccess, namespace: string): Grant[] {
  return (access?.grants ?? []).map((grant) => ({
    topic,
    to: granteeOf(grant, namespace),
    can: grant.can,
    groups: grant.groups,
    transactionalIds: grant.transactionalIds,
  }));
}

/** Each topic has its own grants. The rest belongs to the brokers, and comes from `hosts`: on a cluster, just one. */
export function policyOf(
  namespace: string,
  hosts: readonly AccessSpec[],
  topics: readonly TopicAccess[],
): AccessPolicy {
  const oidc = hosts.find((host) => host.oidc)?.oidc;
  return {
    grants: topics.flatMap((topic) => grantsOf(topic, namespace)),
    quotas: hosts.flatMap(quotasOf),
    oidc: oidc && { userClaim: 'sub', groupsClaim: 'groups', ...oidc },
    origins: hosts.flatMap((host) => host.origins ?? []),
    hosts: hosts.flatMap((host) => host.hosts ?? []),
  };
}
