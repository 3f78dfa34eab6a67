import { api, bits64, bool, float64, int16, int32, int64, int8, list, nullableRows, nullableString } from './schema.ts';
import { rows, string } from './schema.ts';

const none32 = int32.or(-1);
const none64 = int64.or(-1);
const topicPartitions = { name: string, partitions: list(int32) };

export const outcome = { error: int16, message: nullableString };
export const aclResource = { resourceType: int8, resource: string, patternType: int8 };
export const aclEntry = { principal: string, host: string, operation: int8, permission: int8 };
export const aclFilter = {
  resourceType: int8,
  resource: nullableString,
  patternType: int8,
  principal: nullableString,
  host: nullableString,
  operation: int8,
  permission: int8,
};
export const quotaEntity = rows({ type: string, name: nullableString });

/** Kafka's messages by which tools look at partitions, ACLs and quotas. */
export const adminApis = {
  describeAcls: api({ key: 29, versions: [1, 3], flexibleSince: 2 }, aclFilter, {
    throttleMs: int32,
    ...outcome,
    resources: rows({ ...aclResource, acls: rows(aclEntry) }),
  }),

  describeLogDirs: api(
    { key: 35, versions: [1, 4], flexibleSince: 2 },
    { topics: nullableRows(topicPartitions) },
    {
      throttleMs: int32,
      error: int16.since(3),
      directories: rows({
        error: int16,
        path: string,
        topics: rows({
          name: string,
          partitions: rows({ partition: int32, sizeBytes: int64, lag: int64, future: bool }),
        }),
        totalBytes: none64.since(4),
        freeBytes: none64.since(4),
      }),
    },
  ),

  electLeaders: api(
    { key: 43, versions: [0, 2], flexibleSince: 2 },
    { type: int8.since(1), topics: nullableRows(topicPartitions), timeoutMs: int32 },
    {
      throttleMs: int32,
      error: int16.since(1),
      topics: rows({ name: string, partitions: rows({ partition: int32, ...outcome }) }),
    },
  ),

  listPartitionReassignments: api(
    { key: 46, versions: [0, 0], flexibleSince: 0 },
    { timeoutMs: int32, topics: nullableRows(topicPartitions) },
    {
      throttleMs: int32,
      ...outcome,
      topics: rows({
        name: string,
        partitions: rows({ partition: int32, replicas: list(int32), adding: list(int32), removing: list(int32) }),
      }),
    },
  ),

  describeClientQuotas: api(
    { key: 48, versions: [0, 1], flexibleSince: 1 },
    { components: rows({ type: string, matchType: int8, match: nullableString }), strict: bool },
    {
      throttleMs: int32,
      ...outcome,
      entries: nullableRows({ entity: quotaEntity, values: rows({ key: string, value: float64 }) }),
    },
  ),

  describeUserScramCredentials: api(
    { key: 50, versions: [0, 0], flexibleSince: 0 },
    { users: nullableRows({ name: string }) },
    {
      throttleMs: int32,
      ...outcome,
      users: rows({ name: string, ...outcome, credentials: rows({ mechanism: int8, iterations: int32 }) }),
    },
  ),

  describeProducers: api(
    { key: 61, versions: [0, 0], flexibleSince: 0 },
    { topics: rows(topicPartitions) },
    {
      throttleMs: int32,
      topics: rows({
        name: string,
        partitions: rows({
          partition: int32,
          ...outcome,
          producers: rows({
            producerId: bits64,
            epoch: int32,
            lastSequence: none32,
            lastTimestamp: none64,
            coordinatorEpoch: none32,
            transactionStart: none64,
          }),
        }),
      }),
    },
  ),
};
