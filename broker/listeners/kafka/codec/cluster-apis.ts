import { api, bool, bytes, int16, int32, int64, int8, list, nullableList, nullableRows, withTags } from './schema.ts';
import { nullableString, rows, string, uuid } from './schema.ts';

const none32 = int32.or(-1);
/** Kafka's way to say that the caller's permissions are not reported. */
export const unreported = int32.or(-(2 ** 31));

/** Kafka's messages for connecting, and for finding and describing things. */
export const clusterApis = {
  metadata: api(
    { key: 3, versions: [0, 13], flexibleSince: 9 },
    {
      topics: nullableRows({ topicId: uuid.since(10), name: nullableString }),
      create: bool.or(true).since(4),
      withClusterOperations: bool.since(8).until(10),
      withTopicOperations: bool.since(8),
    },
    {
      throttleMs: int32.since(3),
      brokers: rows({ broker: int32, host: string, port: int32, rack: nullableString.since(1) }),
      clusterId: nullableString.since(2),
      controller: none32.since(1),
      topics: rows({
        error: int16,
        name: nullableString,
        topicId: uuid.since(10),
        internal: bool.since(1),
        partitions: rows({
          error: int16,
          partition: int32,
          leader: none32,
          epoch: none32.since(7),
          replicas: list(int32),
          inSync: list(int32),
          offline: list(int32).since(5),
        }),
        operations: unreported.since(8),
      }),
      operations: unreported.since(8).until(10),
      error: int16.since(13),
    },
  ),

  findCoordinator: api(
    { key: 10, versions: [0, 6], flexibleSince: 3 },
    { key: string.until(3), keyType: int8.since(1), keys: list(string).since(4) },
    {
      throttleMs: int32.since(1),
      error: int16.until(3),
      message: nullableString.since(1).until(3),
      broker: none32.until(3),
      host: string.until(3),
      port: none32.until(3),
      coordinators: rows({
        key: string,
        broker: none32,
        host: string,
        port: none32,
        error: int16,
        message: nullableString,
      }).since(4),
    },
  ),

  saslHandshake: api(
    { key: 17, versions: [0, 1], flexibleSince: Infinity },
    { mechanism: string },
    { error: int16, mechanisms: list(string) },
  ),

  apiVersions: {
    ...api(
      { key: 18, versions: [0, 4], flexibleSince: 3 },
      { software: string.since(3), softwareVersion: string.since(3) },
      {},
    ),
    response: withTags(
      { error: int16, apis: rows({ key: int16, first: int16, last: int16 }), throttleMs: int32.since(1) },
      {
        supportedFeatures: rows({ name: string, least: int16, most: int16 }),
        featuresEpoch: int64.or(-1),
        features: rows({ name: string, most: int16, least: int16 }),
      },
    ),
  },

  createTopics: api(
    { key: 19, versions: [2, 7], flexibleSince: 5 },
    {
      topics: rows({
        name: string,
        partitions: none32,
        replicas: int16.or(-1),
        assignments: rows({ partition: int32, brokers: list(int32) }),
        configs: rows({ name: string, value: nullableString }),
      }),
      timeoutMs: int32,
      validateOnly: bool,
    },
    {
      throttleMs: int32,
      topics: rows({
        name: string,
        topicId: uuid.since(7),
        error: int16,
        message: nullableString,
        partitions: none32.since(5),
        replicas: int16.or(-1).since(5),
        configs: nullableRows({ name: string, value: nullableString, readOnly: bool, source: int8, sensitive: bool })
          .or([])
          .since(5),
      }),
    },
  ),

  describeConfigs: api(
    { key: 32, versions: [1, 4], flexibleSince: 4 },
    {
      resources: rows({ type: int8, name: string, keys: nullableList(string) }),
      withSynonyms: bool,
      withDocumentation: bool.since(3),
    },
    {
      throttleMs: int32,
      results: rows({
        error: int16,
        message: nullableString,
        type: int8,
        name: string,
        configs: rows({
          name: string,
          value: nullableString,
          readOnly: bool,
          source: int8,
          sensitive: bool,
          synonyms: rows({ name: string, value: nullableString, source: int8 }),
          type: int8.since(3),
          documentation: nullableString.since(3),
        }),
      }),
    },
  ),

  saslAuthenticate: api(
    { key: 36, versions: [0, 2], flexibleSince: 2 },
    { bytes },
    { error: int16, message: nullableString, bytes, lifetimeMs: int64.since(1) },
  ),

  describeCluster: api(
    { key: 60, versions: [0, 2], flexibleSince: 0 },
    { withOperations: bool, endpointType: int8.or(1).since(1), withFenced: bool.since(2) },
    {
      throttleMs: int32,
      error: int16,
      message: nullableString,
      endpointType: int8.or(1).since(1),
      clusterId: string,
      controller: none32,
      brokers: rows({ broker: int32, host: string, port: int32, rack: nullableString, fenced: bool.since(2) }),
      operations: unreported,
    },
  ),
};
