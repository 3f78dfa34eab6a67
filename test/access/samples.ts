import type { Right } from '../../crds/access.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';

/** Any one of the rights on the topic will do. `token`: any good token. `replica` and `operator`: only theirs. */
export type Need = readonly Right[] | 'token' | 'replica' | 'operator';

/** The topic and the group exist, the group has offsets in the topic, and the transactional id has written to it. */
export const topic = 'orders';
export const group = 'billing';

const place = { topic, partition: 0 };
const peer = { ...place, topicId: 'unknown', from: 1, epoch: 0 };
const member = 'someone';
const producer = { producerId: '0000000000000001', epoch: 0 };
export const transaction = { id: 'billing-0', ...producer };

/** A request of every operation, which changes nothing that the others rely on, and what it needs. */
export const SAMPLES: { readonly [O in Operation]: { needs: Need; both?: true; request: Request<O> } } = {
  ping: { needs: 'token', request: {} },
  whoami: { needs: 'token', request: {} },
  metadata: { needs: ['produce', 'consume', 'admin', 'manage'], request: { topics: [topic] } },
  offsets: { needs: ['produce', 'consume', 'admin', 'manage'], request: place },
  produce: { needs: ['produce'], request: { ...place, acks: 'all' } },
  produceAt: { needs: ['produce'], request: { ...place, offset: 1_000_000 } },
  fetch: { needs: ['consume'], request: { ...place, offset: 0, maxBytes: 1000, waitMs: 0 } },
  inspect: { needs: ['admin'], request: { topic } },
  recover: { needs: ['admin'], request: place },
  restore: { needs: ['admin'], request: { ...place, offset: 0 } },

  listTopics: { needs: 'token', request: {} },
  declaredTopic: { needs: ['consume', 'admin'], request: { topic } },
  createTopic: { needs: ['manage'], request: { topic, creation: 'a', waitMs: 0 } },
  alterTopic: { needs: ['manage'], request: { topic, topicId: 'unknown', waitMs: 0 } },
  deleteTopic: { needs: ['manage'], request: { topic, topicId: 'unknown', waitMs: 0 } },
  trim: { needs: ['manage'], request: { ...place, waitMs: 0 } },
  compact: { needs: ['admin', 'manage'], request: { topic, topicId: 'unknown', waitMs: 0 } },
  heldChanges: { needs: 'operator', request: { waitMs: 0 } },
  settleChange: { needs: 'operator', request: { id: 'unknown' } },

  groupHeartbeat: {
    needs: ['consume'],
    request: { group, member, topics: [topic], start: { kind: 'earliest' }, sessionTimeoutMs: 60_000, waitMs: 0 },
  },
  groupCommit: { needs: ['consume'], request: { group, member, sequence: 1, offsets: [] } },
  groupLeave: { needs: ['consume'], request: { group, member } },
  groupList: { needs: ['consume', 'admin'], request: { topic } },
  groupLag: { needs: ['consume', 'admin'], request: { topic } },
  groupDescribe: { needs: ['consume', 'admin'], request: { group } },
  groupReset: { needs: ['consume', 'admin'], request: { group, targets: [], dryRun: true } },
  groupRemoveTopic: { needs: ['consume', 'admin'], request: { group, topic } },
  groupDelete: { needs: ['consume', 'admin'], request: { group } },

  transactionInit: { needs: ['produce'], request: { id: transaction.id, timeoutMs: 60_000 } },
  transactionEnd: { needs: ['produce'], request: { ...transaction, commit: false } },
  transactionEndInEpoch: { needs: ['produce'], request: { ...transaction, commit: false } },
  transactionAdd: { needs: ['produce'], request: { ...transaction, partitions: [place] } },
  transactionOffsets: {
    needs: ['produce', 'consume'],
    both: true,
    request: { ...transaction, adds: true, commit: { group, member, generation: 1, offsets: [] } },
  },
  transactionList: { needs: 'token', request: {} },
  transactionAbort: { needs: ['produce', 'admin'], request: { id: transaction.id } },
  releasePartition: { needs: ['admin'], request: { ...place, producerId: producer.producerId } },

  brokerSet: { needs: 'token', request: {} },
  topicSettings: { needs: ['produce', 'consume', 'admin', 'manage'], request: { topic } },
  leaderEpoch: { needs: ['produce', 'consume', 'admin', 'manage'], request: place },
  findTimestamp: { needs: ['produce', 'consume', 'admin', 'manage'], request: { ...place, uncommitted: true } },
  activeProducers: { needs: ['consume', 'admin'], request: { ...place, most: 1 } },
  electLeader: { needs: ['admin'], request: { ...place, unclean: false, waitMs: 0 } },
  reassignments: { needs: 'token', request: {} },
  accessPolicy: { needs: ['admin'], request: {} },
  classicJoin: {
    needs: ['consume'],
    request: {
      ...{ group, member, newMember: member, confirmId: false, maySkipAssignment: false, clientId: '', host: '' },
      ...{ sessionTimeoutMs: 60_000, rebalanceTimeoutMs: 0, protocolType: 'consumer', protocols: [], topics: [] },
    },
  },
  classicSync: { needs: ['consume'], request: { group, member, generation: 1, assignments: [] } },
  classicHeartbeat: { needs: ['consume'], request: { group, member, generation: 1 } },
  classicCommit: { needs: ['consume'], request: { group, member, generation: 1, offsets: [] } },
  classicLeave: { needs: ['consume', 'admin'], request: { group, members: [] } },
  classicOffsets: { needs: ['consume', 'admin'], request: { group } },
  classicDeleteOffsets: { needs: ['consume', 'admin'], request: { group, partitions: [place] } },
  classicDescribe: { needs: ['consume', 'admin'], request: { group } },
  classicList: { needs: ['consume', 'admin'], request: {} },
  consumerHeartbeat: { needs: ['consume'], request: { group, member, epoch: 1, clientId: '', host: '' } },
  consumerDescribe: { needs: ['consume', 'admin'], request: { group } },

  topicState: { needs: 'replica', request: { topic } },
  heartbeat: { needs: 'replica', request: { from: 0 } },
  follow: { needs: 'replica', request: peer },
  replicate: {
    needs: 'replica',
    request: {
      ...{ ...peer, incarnation: 'a', revision: 0, matched: false, joinable: false, damaged: false },
      ...{ offset: 0, syncedOffset: 0, cleanedOffset: 0, highWatermark: 0, maxBytes: 1 },
    },
  },
  producers: { needs: 'replica', request: { ...peer, offset: 0 } },
  transactions: { needs: 'replica', request: { ...peer, offset: 0, to: 0 } },
  marker: { needs: 'replica', request: { ...peer, ...producer, commit: true, coordinatorEpoch: 0 } },
  transactionJoin: { needs: 'replica', request: { ...peer, ...transaction, adds: true } },
  transactionDecided: { needs: 'replica', request: { ...peer, decision: 'a' } },
  transactionHeld: { needs: 'replica', request: { ...peer, ...producer, abort: false } },
  leave: { needs: 'replica', request: peer },
  takeOver: { needs: 'replica', request: { ...peer, dropLeader: false } },
  survey: { needs: 'replica', request: peer },
  recoveredEnd: { needs: 'replica', request: peer },
  groupOffsets: { needs: 'replica', request: peer },
  groupRestore: { needs: 'replica', request: { ...peer, offsets: [] } },
};
