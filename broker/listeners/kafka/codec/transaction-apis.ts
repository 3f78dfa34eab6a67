import { api, bits64, bool, int16, int32, int64, int8, list, nullableString, rows, string } from './schema.ts';

const none32 = int32.or(-1);
const producer = { producerId: bits64, epoch: int16 };
const partitionsByTopic = rows({ name: string, partitions: list(int32) });
const errorsByTopic = rows({ name: string, partitions: rows({ partition: int32, error: int16 }) });

/** Kafka's messages for transactions. */
export const transactionApis = {
  // Later versions are for brokers.
  addPartitionsToTxn: api(
    { key: 24, versions: [0, 3], flexibleSince: 3 },
    { id: string, ...producer, topics: partitionsByTopic },
    { throttleMs: int32, topics: errorsByTopic },
  ),

  addOffsetsToTxn: api(
    { key: 25, versions: [0, 4], flexibleSince: 3 },
    { id: string, ...producer, group: string },
    { throttleMs: int32, error: int16 },
  ),

  endTxn: api(
    { key: 26, versions: [0, 5], flexibleSince: 3 },
    { id: string, ...producer, commit: bool },
    { throttleMs: int32, error: int16, producerId: bits64.since(5), epoch: int16.or(-1).since(5) },
  ),

  writeTxnMarkers: api(
    { key: 27, versions: [1, 2], flexibleSince: 1 },
    {
      markers: rows({
        ...producer,
        commit: bool,
        topics: partitionsByTopic,
        coordinatorEpoch: int32,
        version: int8.since(2),
      }),
    },
    { markers: rows({ producerId: bits64, topics: errorsByTopic }) },
  ),

  txnOffsetCommit: api(
    { key: 28, versions: [0, 5], flexibleSince: 3 },
    {
      id: string,
      group: string,
      ...producer,
      generation: none32.since(3),
      member: string.since(3),
      instance: nullableString.since(3),
      topics: rows({
        name: string,
        partitions: rows({ partition: int32, offset: int64, epoch: none32.since(2), metadata: nullableString }),
      }),
    },
    { throttleMs: int32, topics: errorsByTopic },
  ),

  describeTransactions: api(
    { key: 65, versions: [0, 0], flexibleSince: 0 },
    { ids: list(string) },
    {
      throttleMs: int32,
      transactions: rows({
        error: int16,
        id: string,
        state: string,
        timeoutMs: int32,
        startedAt: int64,
        producerId: bits64.or('0'.repeat(16)),
        epoch: int16,
        topics: rows({ topic: string, partitions: list(int32) }),
      }),
    },
  ),

  listTransactions: api(
    { key: 66, versions: [0, 2], flexibleSince: 0 },
    {
      states: list(string),
      producerIds: list(bits64),
      durationMs: int64.or(-1).since(1),
      pattern: nullableString.since(2),
    },
    {
      throttleMs: int32,
      error: int16,
      unknownStates: list(string),
      transactions: rows({ id: string, producerId: bits64, state: string }),
    },
  ),
};
