/** By suite and reason, the tests that pass on Kafka and not here. The manual lists each feature as unsupported. */
export const EXPECTED: Record<string, Record<string, string[]>> = {
  'franz-go': {
    'Share groups': [
      'TestShareGroup',
      'TestShareGroupETL',
      'TestShareGroupAckOnClose',
      'TestShareGroupOffsetsAdmin',
      'TestConsumeRegexShareSkipsInternal',
    ],
    'Reading __consumer_offsets': ['TestConsumeRegex', 'Test848RegexBrokerResolves'],
  },
  'kafka-go': {
    'Changing ACLs or quotas': [
      'TestClientCreateACLs',
      'TestClientDeleteACLs',
      'TestClientDescribeACLs',
      'TestClientAlterClientQuotas',
    ],
    SCRAM: ['TestAlterUserScramCredentials', 'TestDescribeUserScramCredentials'],
    'Assigning replicas to broker 1': ['TestClientCreateTopics', 'TestClientCreatePartitions'],
    'Its set-up: the broker is number 1': [
      'TestConn/test_list_brokers',
      'TestConn/the_connection_advertises_the_broker_that_it_is_connected_to',
      'TestConn/find_the_group_coordinator',
    ],
    'Its set-up: a session of 3 s is too short': ['TestConn/test_join_group_with_an_invalid_refreshTimeout'],
  },
  sarama: {
    'Assigning replicas': [
      'TestFuncAdminAlterPartitionReassignments',
      'TestFuncAdminDeleteRecords',
      'TestFuncAdminListOffsets',
    ],
    'Changing broker settings, features or quotas': [
      'TestFuncAdminIncrementalAlterConfigs',
      'TestFuncAdminUpdateFeatures',
      'TestFuncAdminQuotas',
    ],
    'Its set-up: the brokers are numbers 1 to 5': [
      'TestFuncAdminDescribeLogDirs',
      'TestFuncAdminNetworkErrorClosesControllerConnection',
    ],
  },
};
