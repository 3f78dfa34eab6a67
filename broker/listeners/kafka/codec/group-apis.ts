import { unreported } from './cluster-apis.ts';
import { api, bool, bytes, int16, int32, int64, list, nullableRows, nullableString, rows, string } from './schema.ts';

const none32 = int32.or(-1);
const wantedTopics = nullableRows({ name: string, partitions: list(int32) });
const committedTopics = rows({
  name: string,
  partitions: rows({
    partition: int32,
    offset: int64.or(-1),
    epoch: none32.since(5),
    metadata: nullableString.or(''),
    error: int16,
  }),
});

/** Kafka's messages for groups of its classic protocol, and their offsets. */
export const groupApis = {
  offsetCommit: api(
    { key: 8, versions: [2, 9], flexibleSince: 8 },
    {
      group: string,
      generation: none32,
      member: string,
      instance: nullableString.since(7),
      retentionMs: int64.or(-1).until(4),
      topics: rows({
        name: string,
        partitions: rows({ partition: int32, offset: int64, epoch: none32.since(6), metadata: nullableString }),
      }),
    },
    {
      throttleMs: int32.since(3),
      topics: rows({ name: string, partitions: rows({ partition: int32, error: int16 }) }),
    },
  ),

  offsetFetch: api(
    { key: 9, versions: [1, 9], flexibleSince: 6 },
    {
      group: string.until(7),
      topics: wantedTopics.until(7),
      groups: rows({
        group: string,
        member: nullableString.since(9),
        memberEpoch: none32.since(9),
        topics: wantedTopics,
      }).since(8),
      requireStable: bool.since(7),
    },
    {
      throttleMs: int32.since(3),
      topics: committedTopics.until(7),
      error: int16.since(2).until(7),
      groups: rows({ group: string, topics: committedTopics, error: int16 }).since(8),
    },
  ),

  joinGroup: api(
    { key: 11, versions: [0, 9], flexibleSince: 6 },
    {
      group: string,
      sessionTimeoutMs: int32,
      rebalanceTimeoutMs: none32.since(1),
      member: string,
      instance: nullableString.since(5),
      protocolType: string,
      protocols: rows({ name: string, metadata: bytes }),
      reason: nullableString.since(8),
    },
    {
      throttleMs: int32.since(2),
      error: int16,
      generation: none32,
      protocolType: nullableString.since(7),
      protocol: nullableString.or(''),
      leader: string,
      skipAssignment: bool.since(9),
      member: string,
      members: rows({ member: string, instance: nullableString.since(5), metadata: bytes }),
    },
  ),

  heartbeat: api(
    { key: 12, versions: [0, 4], flexibleSince: 4 },
    { group: string, generation: int32, member: string, instance: nullableString.since(3) },
    { throttleMs: int32.since(1), error: int16 },
  ),

  leaveGroup: api(
    { key: 13, versions: [0, 5], flexibleSince: 4 },
    {
      group: string,
      member: string.until(2),
      members: rows({ member: string, instance: nullableString, reason: nullableString.since(5) }).since(3),
    },
    {
      throttleMs: int32.since(1),
      error: int16,
      members: rows({ member: string, instance: nullableString, error: int16 }).since(3),
    },
  ),

  syncGroup: api(
    { key: 14, versions: [0, 5], flexibleSince: 4 },
    {
      group: string,
      generation: int32,
      member: string,
      instance: nullableString.since(3),
      protocolType: nullableString.since(5),
      protocol: nullableString.since(5),
      assignments: rows({ member: string, assignment: bytes }),
    },
    {
      throttleMs: int32.since(1),
      error: int16,
      protocolType: nullableString.since(5),
      protocol: nullableString.since(5),
      assignment: bytes,
    },
  ),

  describeGroups: api(
    { key: 15, versions: [0, 6], flexibleSince: 5 },
    { groups: list(string), withOperations: bool.since(3) },
    {
      throttleMs: int32.since(1),
      groups: rows({
        error: int16,
        message: nullableString.since(6),
        group: string,
        state: string,
        protocolType: string,
        protocol: string,
        members: rows({
          member: string,
          instance: nullableString.since(4),
          clientId: string,
          host: string,
          metadata: bytes,
          assignment: bytes,
        }),
        operations: unreported.since(3),
      }),
    },
  ),

  listGroups: api(
    { key: 16, versions: [0, 5], flexibleSince: 3 },
    { states: list(string).since(4), types: list(string).since(5) },
    {
      throttleMs: int32.since(1),
      error: int16,
      groups: rows({ group: string, protocolType: string, state: string.since(4), type: string.since(5) }),
    },
  ),

  deleteGroups: api(
    { key: 42, versions: [0, 2], flexibleSince: 2 },
    { groups: list(string) },
    { throttleMs: int32, results: rows({ group: string, error: int16 }) },
  ),

  offsetDelete: api(
    { key: 47, versions: [0, 0], flexibleSince: Infinity },
    { group: string, topics: rows({ name: string, partitions: list(int32) }) },
    {
      error: int16,
      throttleMs: int32,
      topics: rows({ name: string, partitions: rows({ partition: int32, error: int16 }) }),
    },
  ),
};
