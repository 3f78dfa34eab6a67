import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runKafka } from '../interop/kafka/jars.ts';
import { tempDir } from '../support/temp.ts';
import { propertiesFile, recordsOf } from './support/java.ts';
import { startBrokers } from './support/local.ts';

test("Kafka's admin tools take a topic from its creation to its deletion", async () => {
  const { bootstrap, security, client } = await startBrokers();
  const at = ['--bootstrap-server', bootstrap, '--command-config', propertiesFile(security)];
  const tool = async (main: string, args: string) =>
    (await runKafka(`org.apache.kafka.tools.${main}`, [...at, ...args.split(' ').filter(Boolean)])).stdout;
  const configs = async (args: string) =>
    (await runKafka('kafka.admin.ConfigCommand', [...at, ...args.split(' ')])).stdout;

  await tool('TopicCommand', '--create --topic Orders_v1 --replication-factor 3 --config retention.ms=3600000');
  await Promise.all(['a', 'b', 'c'].map((value) => client.send('Orders_v1', { value })));
  const file = join(tempDir(), 'offsets.json');
  writeFileSync(file, JSON.stringify({ version: 1, partitions: [{ topic: 'Orders_v1', partition: 0, offset: 2 }] }));
  expect(await tool('DeleteRecordsCommand', `--offset-json-file ${file}`)).toContain('low_watermark: 2');
  expect(await recordsOf(client, 'Orders_v1')).toEqual([{ key: null, value: 'c' }]);
  await tool('TopicCommand', '--alter --topic Orders_v1 --partitions 4');
  await configs('--alter --topic Orders_v1 --add-config segment.ms=600000 --delete-config retention.ms');

  expect(await tool('TopicCommand', '--describe --topic Orders_v1')).toMatch(
    /PartitionCount: 4\s+ReplicationFactor: 3\s+Configs: segment.ms=600000\n/,
  );
  expect((await configs('--describe --topic Orders_v1')).match(/^ +\S+/gm)).toEqual(['  segment.ms=600000']);
  expect(await configs('--describe --broker 1 --all')).toContain('default.replication.factor=3');
  expect(await configs('--describe --entity-type users')).toBe('');
  expect(await tool('reassign.ReassignPartitionsCommand', '--list')).toContain('No partition reassignments found');
  await tool('LeaderElectionCommand', '--election-type preferred --all-topic-partitions');
  expect(await tool('LogDirsCommand', '--describe')).toContain('"partition":"Orders_v1-3"');
  expect(await tool('BrokerApiVersionsCommand', '')).toContain('DeleteTopics(20): ');
  expect(await tool('AclCommand', '--list')).toBe('');

  const reading = '--topic Orders_v1 --group tools --from-beginning --max-messages 1';
  expect(await tool('consumer.ConsoleConsumer', `${reading} --command-property group.protocol=consumer`)).toBe('c\n');
  expect(await tool('GroupsCommand', '--list')).toMatch(/^tools /m);
  const groups = 'consumer.group.ConsumerGroupCommand';
  expect(await tool(groups, '--describe --group tools')).toMatch(/^tools +Orders_v1 +0 +3 +3 +0/m);
  await tool(groups, '--delete --group tools');

  await tool('TopicCommand', '--delete --topic Orders_v1');
  expect((await tool('TopicCommand', '--list --exclude-internal')).trim()).toBe('');
});
