import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import { startBroker } from '../../../../broker/main.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { startGuarded } from '../../../access/support.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';

const broker = await startBroker({ kafkaPort: 0, logLevel: 'silent' });
const wire = await KafkaWire.open(broker.kafkaPort!);
afterAll(() => broker.stop());

const NEVER = '9223372036854775807';
const rowsOf = (configs: object) => Object.entries(configs).map(([name, value]) => ({ name, value }));
const create = async (name: string, configs = {}, more = {}, validateOnly = false) =>
  (await wire.call('createTopics', 7, { topics: [{ name, configs: rowsOf(configs), ...more }], validateOnly }))
    .topics[0]!;
async function overrides(name: string) {
  const { configs } = (await wire.call('describeConfigs', 4, { resources: [{ type: 2, name }] })).results[0]!;
  return Object.fromEntries(configs.filter(({ source }) => source === 1).map((each) => [each.name, each.value]));
}
const edit = async (name: string, ...configs: { name: string; operation: number; value?: string }[]) =>
  (await wire.call('incrementalAlterConfigs', 1, { resources: [{ type: 2, name, configs }] })).results[0]!.error;

test("Kafka's settings come back as they were given, and the first write needs no second try", async () => {
  const configs = {
    ...{
      'cleanup.policy': 'compact,delete',
      'retention.ms': '60000',
      'retention.bytes': '1000001',
      'segment.ms': '5000',
    },
    ...{ 'segment.bytes': '52428800', 'min.insync.replicas': '1', 'message.timestamp.type': 'LogAppendTime' },
    ...{
      'max.message.bytes': '2000000',
      'min.compaction.lag.ms': '10',
      'max.compaction.lag.ms': '20',
      'delete.retention.ms': '0',
    },
  };
  const ignored = { 'min.cleanable.dirty.ratio': '0.1', 'compression.type': 'producer' };
  expect(await create('_all', { ...configs, ...ignored }, { partitions: 3 })).toMatchObject({
    error: 0,
    partitions: 3,
    replicas: 1,
  });
  const partitions = [0, 1, 2].map((partition) => ({ partition, records: buildBatch([{ key: 'k', value: 'v' }]) }));
  const { topics } = await wire.call('produce', 12, {
    acks: -1,
    timeoutMs: 60_000,
    topics: [{ name: '_all', partitions }],
  });
  expect(topics[0]!.partitions.map(({ error }) => error)).toEqual([0, 0, 0]);
  await wire.call('createPartitions', 3, { topics: [{ name: '_all', count: 7 }] });
  expect(await overrides('_all')).toEqual(configs);
});

test.each([
  [{ 'compression.type': 'gzip' }, {}, Code.INVALID_CONFIG, 'as their producer compressed'],
  [{ 'unclean.leader.election.enable': 'true' }, {}, Code.INVALID_CONFIG, 'logtopic recover'],
  [{ 'retention.hours': '1' }, {}, Code.INVALID_CONFIG, 'no setting "retention.hours"'],
  [{ 'retention.ms': 'long' }, {}, Code.INVALID_CONFIG, 'retention.ms cannot be "long"'],
  [{ 'max.message.bytes': '99999999' }, {}, Code.INVALID_CONFIG, 'max.message.bytes: 99999999 is too large'],
  [{}, { partitions: 0 }, Code.INVALID_PARTITIONS, 'not 0'],
  [{}, { replicas: 2 }, Code.INVALID_REPLICATION_FACTOR, 'The replication factor'],
  [{}, { assignments: [{ brokers: [0] }] }, Code.INVALID_REPLICA_ASSIGNMENT, 'cannot be assigned'],
  [{}, { name: 'a b' }, Code.INVALID_TOPIC_EXCEPTION, 'cannot name a topic'],
  [{}, { name: '__consumer_offsets' }, Code.TOPIC_ALREADY_EXISTS, 'already exists'],
])('%j %j is refused with the reason', async (configs, more, error, why) => {
  expect(await create('refused', configs, more)).toMatchObject({ error, message: expect.stringContaining(why) });
});

test('settings are edited one by one or replaced, and any can be reset', async () => {
  expect((await create('edited', {}, {}, true)).error).toBe(0);
  expect((await create('edited', { 'retention.ms': NEVER, 'segment.ms': '9000' })).error).toBe(0);
  expect(await edit('edited', { name: 'cleanup.policy', operation: 2, value: 'compact' })).toBe(0);
  expect(await overrides('edited')).toEqual({
    'retention.ms': '-1',
    'segment.ms': '9000',
    'cleanup.policy': 'compact,delete',
  });
  const resets = ['segment.ms', 'compression.type', 'preallocate'].map((name) => ({ name, operation: 1 }));
  expect(await edit('edited', ...resets, { name: 'cleanup.policy', operation: 3, value: 'compact' })).toBe(0);
  expect(await edit('edited', { name: 'retention.ms', operation: 2, value: '1' })).toBe(Code.INVALID_CONFIG);
  expect(await overrides('edited')).toEqual({ 'retention.ms': '-1' });
  await wire.call('alterConfigs', 2, {
    resources: [{ type: 2, name: 'edited', configs: rowsOf({ 'segment.ms': '7000' }) }],
  });
  expect(await overrides('edited')).toEqual({ 'segment.ms': '7000' });
});

test('a topic is deleted by its id, which then names nothing', async () => {
  const { topicId } = await create('deleted');
  const remove = async () => (await wire.call('deleteTopics', 6, { topics: [{ name: null, topicId }] })).topics[0]!;
  expect(await remove()).toMatchObject({ error: 0, name: 'deleted' });
  expect((await create('deleted')).error).toBe(0);
  expect((await remove()).error).toBe(Code.UNKNOWN_TOPIC_ID);
});

test('where topics are made on first use, produce still creates a plain one, and no other', async ({
  onTestFinished,
}) => {
  const guarded = await startGuarded(undefined, 0);
  onTestFinished(guarded.stop);
  const producer = await KafkaWire.open(guarded.kafkaPort!);
  await producer.logIn(await guarded.token({ can: ['produce'] }));
  const { topics } = await producer.call('createTopics', 7, {
    topics: [{ name: 'plain' }, { name: 'wide', partitions: 2 }],
  });
  expect(topics.map(({ error }) => error)).toEqual([0, Code.TOPIC_AUTHORIZATION_FAILED]);
});

test('first use is never answered with a partition that has yet to have a leader, and a deletion is not undone', async () => {
  const own = await startBroker({ kafkaPort: 0, logLevel: 'silent' });
  onTestFinished(own.stop);
  const [first, second] = [await KafkaWire.open(own.kafkaPort!), await KafkaWire.open(own.kafkaPort!)];
  onTestFinished(() => [first, second].forEach((one) => one.close()));
  const look = async (one: KafkaWire, create = true) =>
    (await one.call('metadata', 12, { topics: [{ name: 'new' }], create })).topics[0]!;
  const making = first.call('createTopics', 7, { topics: [{ name: 'new', partitions: 1, replicas: 1 }] });
  while ((await look(second, false)).error !== 0);
  const { error, partitions } = await look(second);
  expect(error === Code.LEADER_NOT_AVAILABLE || partitions[0]!.leader === 0).toBe(true);
  await making;

  await first.call('deleteTopics', 5, { names: ['new'] });
  expect([(await look(first)).error, (await look(first)).error]).toEqual([Code.UNKNOWN_TOPIC_OR_PARTITION, 0]);
  expect((await first.call('joinGroup', 5, {})).error).toBe(Code.INVALID_GROUP_ID);
});
