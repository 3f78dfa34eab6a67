/** The grants and quotas of a broker set, in the shapes of Kafka's ACLs and client quotas. */
import type { Reply } from '../../../../protocol/messages/operations.ts';
import { groupBy } from '../../../../util/collections.ts';
import type { KafkaRequest } from '../codec/apis.ts';
import { CLUSTER_ERRORS, Code, explain } from '../codec/errors.ts';
import type { KafkaHandlers } from '../peer.ts';

type Policy = NonNullable<Reply<'accessPolicy'>['policy']>;
type Acl = KafkaRequest<'createAcls'>['acls'][number];

/** In a filter, for each of the numbered fields. */
const ANY = 1;
const Resource = { topic: 2, group: 3, transactionalId: 5 };
const Pattern = { match: 2, literal: 3, prefixed: 4 };
const [READ, WRITE] = [3, 4];
/** ALTER; CREATE, DELETE and ALTER_CONFIGS. In Kafka most imply DESCRIBE, as any right does here. */
const OPERATIONS = { consume: [READ], produce: [WRITE], admin: [7], manage: [5, 6, 11] };
const ALLOW = 3;
const Match = { exact: 0, default: 1 };
const RATES = { producer_byte_rate: 'writeBytesPerSecond', consumer_byte_rate: 'readBytesPerSecond' } as const;

export const accessHandlers: KafkaHandlers<'describeAcls' | 'describeClientQuotas' | 'describeUserScramCredentials'> = {
  // Nobody has any, but Kafka's tool asks before it shows a user's quotas.
  describeUserScramCredentials: ({ users }) =>
    Promise.resolve({ users: (users ?? []).map(({ name }) => ({ name, error: Code.RESOURCE_NOT_FOUND })) }),

  async describeAcls(filter, _header, peer) {
    try {
      const { policy } = await peer.ask('accessPolicy', {});
      if (!policy) return { error: Code.SECURITY_DISABLED, message: 'These brokers ask for no token.' };
      const acls = policy.grants.flatMap(aclsOf).filter((acl) => passes(filter, acl));
      const distinct = new Map(acls.map((acl) => [JSON.stringify(acl), acl])).values();
      const resources = groupBy(distinct, (acl) => `${acl.resourceType} ${acl.patternType} ${acl.resource}`);
      return { resources: Array.from(resources.values(), (each) => ({ ...each[0], acls: each })) };
    } catch (cause) {
      return explain(cause, CLUSTER_ERRORS);
    }
  },

  async describeClientQuotas({ components, strict }, _header, peer) {
    const isAsked = (name: string | null): boolean =>
      (!strict || components.length > 0) &&
      components.every(
        ({ type, matchType, match }) =>
          type === 'user' &&
          (matchType === Match.exact ? name === match : matchType !== Match.default || name === null),
      );
    try {
      const { policy } = await peer.ask('accessPolicy', {});
      const users = groupBy(policy?.quotas ?? [], ({ identity = '*' }) => (identity === '*' ? null : identity));
      const entries = Array.from(users, ([name, quotas]) => ({ name, values: ratesOf(quotas) }))
        .filter(({ name, values }) => values.length > 0 && isAsked(name))
        .map(({ name, values }) => ({ entity: [{ type: 'user', name }], values }));
      return { entries };
    } catch (cause) {
      return explain(cause, CLUSTER_ERRORS);
    }
  },
};

function aclsOf({ to, topic, can, groups = ['*'], transactionalIds = ['*'] }: Policy['grants'][number]): Acl[] {
  const principal = to.startsWith('usergroup:') ? to.replace('usergroup:', 'Group:') : `User:${to}`;
  const allow = (operation: number, resourceType: number, pattern: string): Acl => {
    const prefixed = pattern !== '*' && pattern.endsWith('*');
    const [resource, patternType] = prefixed ? [pattern.slice(0, -1), Pattern.prefixed] : [pattern, Pattern.literal];
    return { resourceType, resource, patternType, principal, host: '*', operation, permission: ALLOW };
  };
  return [
    ...can.flatMap((right) => OPERATIONS[right].map((operation) => allow(operation, Resource.topic, topic))),
    ...(can.includes('consume') ? groups.map((group) => allow(READ, Resource.group, group)) : []),
    ...(can.includes('produce') ? transactionalIds.map((id) => allow(WRITE, Resource.transactionalId, id)) : []),
  ];
}

function passes(filter: KafkaRequest<'describeAcls'>, acl: Acl): boolean {
  const fits = (field: keyof Acl): boolean => [ANY, null, acl[field]].includes(filter[field]);
  if (!(['resourceType', 'principal', 'host', 'operation', 'permission'] as const).every(fits)) return false;
  if (filter.patternType !== Pattern.match) return fits('patternType') && fits('resource');
  // Whatever would apply to a resource of that name.
  if (fits('resource') || acl.resource === '*') return true;
  return acl.patternType === Pattern.prefixed && filter.resource!.startsWith(acl.resource);
}

/** Each comes from the first entry that states it. */
function ratesOf(quotas: Policy['quotas']): { key: string; value: number }[] {
  return Object.entries(RATES).flatMap(([key, field]) => {
    const value = quotas.find((quota) => quota[field] !== undefined)?.[field];
    return value === undefined ? [] : [{ key, value }];
  });
}
