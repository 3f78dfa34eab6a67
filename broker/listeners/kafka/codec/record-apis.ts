import { api, bits64, int16, int32, int64, int8, list, NO_BYTES, nullableBytes, nullableString } from './schema.ts';
import { nullableRows, records, rows, string, uuid } from './schema.ts';

const none32 = int32.or(-1);
const none64 = int64.or(-1);

/** Of `isolationLevel`. */
export const READ_COMMITTED = 1;

/** Kafka's messages for writing and reading records. */
export const recordApis = {
  // Versions 0 to 2 carry old message formats and are always refused. librdkafka compresses only if they are listed.
  produce: api(
    { key: 0, versions: [0, 12], flexibleSince: 9 },
    {
      transactionalId: nullableString.since(3),
      acks: int16,
      timeoutMs: int32,
      topics: rows({ name: string, partitions: rows({ partition: int32, records: nullableBytes }) }),
    },
    {
      topics: rows({
        name: string,
        partitions: rows({
          partition: int32,
          error: int16,
          baseOffset: none64,
          appendTime: none64.since(2),
          startOffset: none64.since(5),
          recordErrors: rows({ index: int32, message: nullableString }).since(8),
          message: nullableString.since(8),
        }),
      }),
      throttleMs: int32.since(1),
    },
  ),

  fetch: api(
    { key: 1, versions: [4, 17], flexibleSince: 12 },
    {
      replicaId: none32.until(14),
      maxWaitMs: int32,
      minBytes: int32,
      maxBytes: int32,
      isolationLevel: int8,
      sessionId: int32.since(7),
      sessionEpoch: none32.since(7),
      topics: rows({
        name: string.until(12),
        topicId: uuid.since(13),
        partitions: rows({
          partition: int32,
          currentEpoch: none32.since(9),
          offset: int64,
          lastFetchedEpoch: none32.since(12),
          startOffset: none64.since(5),
          maxBytes: int32,
        }),
      }),
      forgotten: rows({ name: string.until(12), topicId: uuid.since(13), partitions: list(int32) }).since(7),
      rack: string.since(11),
    },
    {
      throttleMs: int32,
      error: int16.since(7),
      sessionId: int32.since(7),
      topics: rows({
        name: string.until(12),
        topicId: uuid.since(13),
        partitions: rows({
          partition: int32,
          error: int16,
          highWatermark: none64,
          lastStableOffset: none64,
          startOffset: none64.since(5),
          abortedTransactions: nullableRows({ producerId: bits64, firstOffset: int64 }).or([]),
          preferredReplica: none32.since(11),
          records: records.or(NO_BYTES),
        }),
      }),
    },
  ),

  // Later versions ask about tiered storage.
  listOffsets: api(
    { key: 2, versions: [1, 7], flexibleSince: 6 },
    {
      replicaId: none32,
      isolationLevel: int8.since(2),
      topics: rows({
        name: string,
        partitions: rows({ partition: int32, currentEpoch: none32.since(4), timestamp: int64 }),
      }),
    },
    {
      throttleMs: int32.since(2),
      topics: rows({
        name: string,
        partitions: rows({ partition: int32, error: int16, timestamp: none64, offset: none64, epoch: none32.since(4) }),
      }),
    },
  ),

  initProducerId: api(
    { key: 22, versions: [0, 5], flexibleSince: 2 },
    {
      transactionalId: nullableString,
      transactionTimeoutMs: int32,
      producerId: bits64.since(3),
      producerEpoch: int16.or(-1).since(3),
    },
    { throttleMs: int32, error: int16, producerId: bits64, producerEpoch: int16.or(-1) },
  ),

  offsetForLeaderEpoch: api(
    { key: 23, versions: [2, 4], flexibleSince: 4 },
    {
      replicaId: none32.since(3),
      topics: rows({ name: string, partitions: rows({ partition: int32, currentEpoch: none32, epoch: int32 }) }),
    },
    {
      throttleMs: int32,
      topics: rows({
        name: string,
        partitions: rows({ error: int16, partition: int32, epoch: none32, endOffset: none64 }),
      }),
    },
  ),
};
