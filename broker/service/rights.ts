/** Where every right is checked: `Session.authorize` applies `RULES`. An operation without a row does not compile. */
import { matchesPattern, OPERATOR } from '../../access/rights.ts';
import type { Rights } from '../../access/rights.ts';
import type { Right } from '../../crds/access.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import { ANONYMOUS_PREFIX } from '../../protocol/messages/transactions.ts';

export interface Uses {
  /** The existing topics that a group reads, or has offsets in. */
  readonly topicsOf: (group: string) => readonly string[];
  /** The existing topics of the id's open transaction, and of its last. */
  readonly topicsIn: (transactionalId: string) => readonly string[];
}

export interface Asker extends Uses {
  readonly rights: Rights;
}

export interface Rule<O extends Operation> {
  /** Throws FORBIDDEN. It may give a narrower request, which is then handled in the place of this one. */
  readonly check: (request: Request<O>, asker: Asker) => Request<O> | void;
  /** Leaves out of a listing what the asker may not see. */
  readonly filter?: (reply: Reply<O>, asker: Asker, request: Request<O>) => Reply<O>;
}

/** The fields of a spec that name other callers, or places. */
const FOR_ADMINS = ['access', 'archive', 'brokers', 'createdTopics', 'restoreFrom'];

const VERBS: Record<Right, string> = {
  produce: 'produce to',
  consume: 'consume from',
  admin: 'administer',
  manage: 'create, alter, trim or delete',
};

function forbidden({ name }: Rights, what: string, details: Record<string, string> = {}): LogtopicError {
  const fix = name.startsWith('token:')
    ? 'Use a token that allows it: see "logtopic token create --help".'
    : `Grant it in ${details.right === 'manage' ? 'createdTopics' : 'access'}.grants of the LogTopic.`;
  const message = `${JSON.stringify(name)} may not ${what}. ${fix}`;
  return new LogtopicError('FORBIDDEN', message, { details: { identity: name, ...details } });
}

function requireRight(rights: Rights, right: Right, topic: string): void {
  if (!rights.may(right, topic))
    throw forbidden(rights, `${VERBS[right]} topic ${JSON.stringify(topic)}`, { right, topic });
}

function requireConsumeOrAdmin(rights: Rights, topic: string): void {
  if (!rights.may('admin', topic)) requireRight(rights, 'consume', topic);
}

function requireAnyAdmin(rights: Rights): void {
  if (!rights.maySomewhere('admin')) throw forbidden(rights, 'administer any topic', { right: 'admin' });
}

/** Making a topic on first use takes a right to write to it. */
export function mayCreate(rights: Rights, topic: string): boolean {
  return rights.may('produce', topic) || rights.may('admin', topic) || rights.may('manage', topic);
}

function unseen(rights: Rights, topic: string): LogtopicError {
  return forbidden(rights, `use topic ${JSON.stringify(topic)}`, { topic });
}

/** The leader of the offsets topic coordinates the groups, so everyone must be able to find it. */
function isListed(rights: Rights, topic: string): boolean {
  return topic === OFFSETS_TOPIC || rights.sees(topic);
}

/** `join`: to act as one of its members. `manage`: to see, reset or delete it, which an admin may too. */
type GroupUse = 'join' | 'manage';

function mayUse(rights: Rights, use: GroupUse, group: string, topic: string | undefined): boolean {
  if (rights.mayConsumeAs(group, topic)) return true;
  return use === 'manage' && (topic === undefined ? rights.maySomewhere('admin') : rights.may('admin', topic));
}

/** All topics of a set share the names of groups, so a right on one topic must not reach another's group. */
function requireGroup(
  { rights, topicsOf }: Pick<Asker, 'rights' | 'topicsOf'>,
  use: GroupUse,
  group: string,
  topics: readonly string[] = [],
): void {
  const verb = `${use === 'join' ? 'consume as' : 'manage'} group ${JSON.stringify(group)}`;
  const refused = topics.find((topic) => !mayUse(rights, use, group, topic));
  if (refused !== undefined) {
    throw forbidden(rights, `${verb} on topic ${JSON.stringify(refused)}`, { group, topic: refused });
  }
  if (!mayUse(rights, use, group, undefined)) throw forbidden(rights, verb, { group });
  const topic = topicsOf(group).find((each) => !mayUse(rights, use, group, each));
  if (topic === undefined) return;
  const why = `which reads a topic on which it lacks that right: ${JSON.stringify(topic)}`;
  const remedy = '"logtopic groups remove-topic" takes a topic out of a group';
  throw forbidden(rights, `${verb}, ${why}. ${remedy}`, { group, topic });
}

function requireGroupListing({ topic }: { topic?: string | undefined }, { rights }: Asker): void {
  if (topic === undefined) {
    if (!rights.maySomewhere('consume') && !rights.maySomewhere('admin')) throw forbidden(rights, 'list groups');
  } else requireConsumeOrAdmin(rights, topic);
}

function mayTransact(rights: Rights, id: string, topic?: string): boolean {
  return rights.mayProduceAs(id.startsWith(ANONYMOUS_PREFIX) ? undefined : id, topic);
}

/** As with groups, a right on one topic must not reach the transactions of another. */
function requireTransaction({ rights, topicsIn }: Asker, id: string, topics?: readonly string[]): void {
  for (const topic of topics ?? []) requireRight(rights, 'produce', topic);
  const verb = `use transactional id ${JSON.stringify(id)}`;
  if (!mayTransact(rights, id)) throw forbidden(rights, verb, { transactionalId: id });
  const refused = (topics ?? topicsIn(id)).find((topic) => !mayTransact(rights, id, topic));
  if (refused === undefined) return;
  const where = `${topics ? ' on' : ', which last wrote to'} topic ${JSON.stringify(refused)}`;
  throw forbidden(rights, verb + where, { transactionalId: id });
}

/** Whoever knows an anonymous id may use it, so only an admin is told those. */
function maySeeTransaction({ rights, topicsIn }: Asker, id: string): boolean {
  const topics = topicsIn(id);
  if (rights.mayEverywhere('admin') || (topics.length > 0 && topics.every((topic) => rights.may('admin', topic))))
    return true;
  return !id.startsWith(ANONYMOUS_PREFIX) && [undefined, ...topics].every((topic) => mayTransact(rights, id, topic));
}

function requireSeenTransaction(asker: Asker, id: string): void {
  if (maySeeTransaction(asker, id)) return;
  throw forbidden(asker.rights, `manage transactional id ${JSON.stringify(id)}`, { transactionalId: id });
}

const onTransaction = { check: ({ id }: { id: string }, asker: Asker): void => requireTransaction(asker, id) };

const anyone = { check: (): void => {} };

const replicasOnly = {
  check(_request: unknown, { rights: { isReplica, name } }: Asker): void {
    if (isReplica) return;
    const message = `Only the brokers of this set may replicate, and ${JSON.stringify(name)} is not one.`;
    throw new LogtopicError('FORBIDDEN', message, { details: { identity: name } });
  },
};

const operatorOnly = {
  check(_request: unknown, { rights: { name } }: Asker): void {
    if (name === OPERATOR) return;
    const message = `Only the operator may carry out changes of topics, and ${JSON.stringify(name)} is not it.`;
    throw new LogtopicError('FORBIDDEN', message, { details: { identity: name } });
  },
};

function onTopic(right: Right): { check: (request: { topic: string }, asker: Asker) => void } {
  return { check: ({ topic }, { rights }) => requireRight(rights, right, topic) };
}

function onGroup(use: GroupUse): { check: (request: { group: string }, asker: Asker) => void } {
  return { check: ({ group }, asker) => requireGroup(asker, use, group) };
}

const onSeenTopic = {
  check({ topic }: { topic: string }, { rights }: Asker): void {
    if (!rights.sees(topic)) throw unseen(rights, topic);
  },
};

function manageableGroups<G extends { group: string }>(
  { groups }: { groups: readonly G[] },
  { rights, topicsOf }: Asker,
): { groups: G[] } {
  return {
    groups: groups.filter(({ group }) =>
      [undefined, ...topicsOf(group)].every((topic) => mayUse(rights, 'manage', group, topic)),
    ),
  };
}

const named = ({ topic }: { topic: string }): string => topic;

export const RULES: { readonly [O in Operation]: Rule<O> } = {
  ping: anyone,
  whoami: anyone,
  metadata: {
    // A refusal of one topic must not cut a client off from its others, so it is a part of the reply.
    check: (request, { rights }) => ({
      ...request,
      topics: request.topics?.filter((topic) => isListed(rights, topic)),
    }),
    filter(reply, { rights }, { topics = [] }) {
      const refused = topics.filter((topic) => !isListed(rights, topic));
      return {
        ...reply,
        topics: reply.topics.filter(({ topic }) => isListed(rights, topic)),
        forbidden:
          refused.length > 0 ? refused.map((topic) => ({ topic, message: unseen(rights, topic).message })) : undefined,
      };
    },
  },
  produce: {
    check: ({ topic, transactionalId: id }, asker) =>
      id === undefined ? requireRight(asker.rights, 'produce', topic) : requireTransaction(asker, id, [topic]),
  },
  produceAt: onTopic('produce'),
  fetch: {
    check({ topic }, { rights }) {
      requireRight(rights, 'consume', topic);
      if (topic === OFFSETS_TOPIC && !rights.mayConsumeAs('*', topic))
        throw forbidden(rights, 'read the offsets of every group', { topic });
    },
  },
  offsets: onSeenTopic,
  inspect: {
    check({ topic }, { rights }) {
      if (topic !== undefined) requireRight(rights, 'admin', topic);
      else requireAnyAdmin(rights);
    },
    filter: (reply, { rights }) => ({
      ...reply,
      replicas: reply.replicas.filter(({ topic }) => rights.may('admin', topic)),
      unassigned: reply.unassigned.filter(({ topic }) => rights.may('admin', topic)),
    }),
  },
  recover: onTopic('admin'),
  restore: onTopic('admin'),

  listTopics: {
    ...anyone,
    filter: ({ topics }, { rights }) => ({ topics: topics.filter(({ topic }) => rights.sees(topic)) }),
  },
  declaredTopic: {
    check: ({ topic }, { rights }) => requireConsumeOrAdmin(rights, topic),
    filter(reply, { rights }, { topic }) {
      if (rights.may('admin', topic) || reply.declared === undefined) return reply;
      const spec = Object.entries(JSON.parse(reply.declared) as object);
      const declared = JSON.stringify(Object.fromEntries(spec.filter(([field]) => !FOR_ADMINS.includes(field))));
      return { ...reply, declared, withheld: FOR_ADMINS.filter((field) => spec.some(([name]) => name === field)) };
    },
  },
  createTopic: onTopic('manage'),
  alterTopic: onTopic('manage'),
  deleteTopic: onTopic('manage'),
  trim: onTopic('manage'),
  compact: {
    check({ topic }, { rights }) {
      if (!rights.may('manage', topic)) requireRight(rights, 'admin', topic);
    },
  },
  heldChanges: operatorOnly,
  settleChange: operatorOnly,

  groupHeartbeat: { check: ({ group, topics }, asker) => requireGroup(asker, 'join', group, topics) },
  groupCommit: { check: ({ group, offsets }, asker) => requireGroup(asker, 'join', group, offsets.map(named)) },
  groupLeave: onGroup('join'),
  groupDescribe: onGroup('manage'),
  groupReset: { check: ({ group, targets }, asker) => requireGroup(asker, 'manage', group, targets.map(named)) },
  groupDelete: onGroup('manage'),
  groupRemoveTopic: {
    // It touches the offsets of one topic only, so the group's other topics do not matter.
    check: ({ group, topic }, { rights }) => requireGroup({ rights, topicsOf: () => [] }, 'manage', group, [topic]),
  },
  groupList: {
    check: requireGroupListing,
    filter(reply, asker, { topic }) {
      const { groups } = manageableGroups(reply, asker);
      return { groups, hidden: topic === undefined ? undefined : reply.groups.length - groups.length };
    },
  },
  groupLag: {
    check: requireGroupListing,
    filter: ({ rows }, { rights }) => ({
      rows: rows.filter(({ group, topic }) => mayUse(rights, 'manage', group, topic)),
    }),
  },

  transactionInit: onTransaction,
  transactionEnd: {
    check({ id, offsets }, asker) {
      requireTransaction(asker, id);
      if (offsets) requireGroup(asker, 'join', offsets.group, offsets.offsets.map(named));
    },
  },
  transactionList: {
    check: ({ ids = [] }, asker) => ids.forEach((id) => requireSeenTransaction(asker, id)),
    filter: ({ transactions }, asker) => ({
      transactions: transactions.filter(({ id }) => maySeeTransaction(asker, id)),
    }),
  },
  transactionAbort: { check: ({ id }, asker) => requireSeenTransaction(asker, id) },
  releasePartition: onTopic('admin'),
  transactionEndInEpoch: onTransaction,
  transactionAdd: {
    check({ id, partitions, group }, asker) {
      requireTransaction(asker, id);
      requireTransaction(asker, id, partitions.map(named));
      if (group !== undefined) requireGroup(asker, 'join', group);
    },
  },
  transactionOffsets: {
    check({ id, commit }, asker) {
      requireTransaction(asker, id);
      requireGroup(asker, 'join', commit.group, commit.offsets.map(named));
    },
  },

  brokerSet: anyone,
  topicSettings: onSeenTopic,
  leaderEpoch: onSeenTopic,
  findTimestamp: onSeenTopic,
  activeProducers: { check: ({ topic }, { rights }) => requireConsumeOrAdmin(rights, topic) },
  electLeader: onTopic('admin'),
  reassignments: {
    ...anyone,
    filter: ({ partitions }, { rights }) => ({ partitions: partitions.filter(({ topic }) => rights.sees(topic)) }),
  },
  accessPolicy: {
    check: (_request, { rights }) => requireAnyAdmin(rights),
    filter: ({ policy }, { rights }) => ({
      policy: policy && {
        grants: policy.grants.filter(({ topic }) => rights.may('admin', topic)),
        // Quotas belong to the whole set, and name other teams' identities.
        quotas: policy.quotas.filter(
          ({ identity = '*' }) => rights.mayEverywhere('admin') || matchesPattern(identity, rights.name),
        ),
      },
    }),
  },
  classicJoin: { check: ({ group, topics }, asker) => requireGroup(asker, 'join', group, topics) },
  classicSync: onGroup('join'),
  classicHeartbeat: onGroup('join'),
  // Kafka's tools remove members, and reset offsets, with the same requests that members use.
  classicLeave: onGroup('manage'),
  classicCommit: {
    check: ({ group, generation, offsets }, asker) =>
      requireGroup(asker, generation < 0 ? 'manage' : 'join', group, offsets.map(named)),
  },
  classicOffsets: onGroup('manage'),
  classicDeleteOffsets: {
    check: ({ group, partitions }, asker) => requireGroup(asker, 'manage', group, partitions.map(named)),
  },
  classicDescribe: onGroup('manage'),
  consumerHeartbeat: { check: ({ group, topics }, asker) => requireGroup(asker, 'join', group, topics) },
  consumerDescribe: onGroup('manage'),
  classicList: { check: (_request, asker) => requireGroupListing({}, asker), filter: manageableGroups },

  heartbeat: replicasOnly,
  follow: replicasOnly,
  replicate: replicasOnly,
  producers: replicasOnly,
  transactions: replicasOnly,
  marker: replicasOnly,
  transactionJoin: replicasOnly,
  transactionDecided: replicasOnly,
  transactionHeld: replicasOnly,
  groupOffsets: replicasOnly,
  groupRestore: replicasOnly,
  recoveredEnd: replicasOnly,
  leave: replicasOnly,
  takeOver: replicasOnly,
  survey: replicasOnly,
  topicState: replicasOnly,
};
