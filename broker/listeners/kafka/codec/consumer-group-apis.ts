import { unreported } from './cluster-apis.ts';
import { api, bool, int16, int32, int8, list, nullableList, nullableRows, nullableString } from './schema.ts';
import { nullableStruct, rows, string, struct, uuid } from './schema.ts';

const owned = { topicId: uuid, partitions: list(int32) };
const described = struct({ topics: rows({ topicId: uuid, topic: string, partitions: list(int32) }) });

/** Kafka's messages for groups with `group.protocol=consumer`. In a heartbeat, null stands for what has not changed. */
export const consumerGroupApis = {
  consumerGroupHeartbeat: api(
    { key: 68, versions: [0, 1], flexibleSince: 0 },
    {
      group: string,
      member: string,
      epoch: int32,
      instance: nullableString,
      rack: nullableString,
      rebalanceTimeoutMs: int32.or(-1),
      topics: nullableList(string),
      regex: nullableString.since(1),
      assignor: nullableString,
      owned: nullableRows(owned),
    },
    {
      throttleMs: int32,
      error: int16,
      message: nullableString,
      member: nullableString,
      epoch: int32,
      intervalMs: int32,
      assignment: nullableStruct({ topics: rows(owned) }),
    },
  ),

  consumerGroupDescribe: api(
    { key: 69, versions: [0, 1], flexibleSince: 0 },
    { groups: list(string), withOperations: bool },
    {
      throttleMs: int32,
      groups: rows({
        error: int16,
        message: nullableString,
        group: string,
        state: string,
        epoch: int32,
        assignmentEpoch: int32,
        assignor: string,
        members: rows({
          member: string,
          instance: nullableString,
          rack: nullableString,
          epoch: int32,
          clientId: string,
          host: string,
          topics: list(string),
          regex: nullableString,
          assignment: described,
          target: described,
          // Of this protocol, not the classic one.
          type: int8.or(1).since(1),
        }),
        operations: unreported,
      }),
    },
  ),
};
