import { aclEntry, aclFilter, aclResource, outcome, quotaEntity } from './admin-apis.ts';
import { api, bool, float64, int16, int32, int64, int8, list, nullableList, nullableRows } from './schema.ts';
import { nullableString, rows, string, uuid } from './schema.ts';

const configResource = { type: int8, name: string };
const alteredConfigs = { throttleMs: int32, results: rows({ ...outcome, ...configResource }) };

/** Kafka's messages for changing topics, their placement, ACLs and quotas. */
export const alterApis = {
  deleteTopics: api(
    { key: 20, versions: [1, 6], flexibleSince: 4 },
    { topics: rows({ name: nullableString, topicId: uuid }).since(6), names: list(string).until(5), timeoutMs: int32 },
    {
      throttleMs: int32,
      topics: rows({ name: nullableString, topicId: uuid.since(6), error: int16, message: nullableString.since(5) }),
    },
  ),

  deleteRecords: api(
    { key: 21, versions: [0, 2], flexibleSince: 2 },
    { topics: rows({ name: string, partitions: rows({ partition: int32, offset: int64 }) }), timeoutMs: int32 },
    {
      throttleMs: int32,
      topics: rows({ name: string, partitions: rows({ partition: int32, startOffset: int64.or(-1), error: int16 }) }),
    },
  ),

  createAcls: api(
    { key: 30, versions: [1, 3], flexibleSince: 2 },
    { acls: rows({ ...aclResource, ...aclEntry }) },
    { throttleMs: int32, results: rows(outcome) },
  ),

  deleteAcls: api(
    { key: 31, versions: [1, 3], flexibleSince: 2 },
    { filters: rows(aclFilter) },
    { throttleMs: int32, results: rows({ ...outcome, acls: rows({ ...outcome, ...aclResource, ...aclEntry }) }) },
  ),

  alterConfigs: api(
    { key: 33, versions: [0, 2], flexibleSince: 2 },
    {
      resources: rows({ ...configResource, configs: rows({ name: string, value: nullableString }) }),
      validateOnly: bool,
    },
    alteredConfigs,
  ),

  alterReplicaLogDirs: api(
    { key: 34, versions: [1, 2], flexibleSince: 2 },
    { directories: rows({ path: string, topics: rows({ name: string, partitions: list(int32) }) }) },
    { throttleMs: int32, topics: rows({ name: string, partitions: rows({ partition: int32, error: int16 }) }) },
  ),

  createPartitions: api(
    { key: 37, versions: [0, 3], flexibleSince: 2 },
    {
      topics: rows({ name: string, count: int32, assignments: nullableRows({ brokers: list(int32) }) }),
      timeoutMs: int32,
      validateOnly: bool,
    },
    { throttleMs: int32, topics: rows({ name: string, ...outcome }) },
  ),

  incrementalAlterConfigs: api(
    { key: 44, versions: [0, 1], flexibleSince: 1 },
    {
      resources: rows({ ...configResource, configs: rows({ name: string, operation: int8, value: nullableString }) }),
      validateOnly: bool,
    },
    alteredConfigs,
  ),

  alterPartitionReassignments: api(
    { key: 45, versions: [0, 0], flexibleSince: 0 },
    {
      timeoutMs: int32,
      topics: rows({ name: string, partitions: rows({ partition: int32, replicas: nullableList(int32) }) }),
    },
    {
      throttleMs: int32,
      ...outcome,
      topics: rows({ name: string, partitions: rows({ partition: int32, ...outcome }) }),
    },
  ),

  alterClientQuotas: api(
    { key: 49, versions: [0, 1], flexibleSince: 1 },
    {
      entries: rows({ entity: quotaEntity, changes: rows({ key: string, value: float64, remove: bool }) }),
      validateOnly: bool,
    },
    { throttleMs: int32, entries: rows({ ...outcome, entity: quotaEntity }) },
  ),
};
