import { afterAll, beforeAll, expect, test } from 'vitest';
import { logtopic } from '../../support/cli.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import type { KafkaSet } from '../../support/kafka-set.ts';
import { scrape } from '../../support/routes.ts';
import { kafkaJavaArguments } from './jars.ts';
import { run } from './rounds.ts';

let set: KafkaSet;

beforeAll(async () => {
  set = await startKafkaSet({
    topics: [...['console', 'perf'].map((name) => ({ name, partitions: 3 })), { name: 'admin' }],
  });
});

afterAll(() => set?.stop());

async function tool(main: string, args: string, input = '') {
  const quickStart = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Xshare:auto'];
  const running = run('java', [...quickStart, ...(await kafkaJavaArguments(main, args.split(' ')))]);
  running.child.stdin!.end(input);
  return (await running).stdout;
}

test("Kafka's console tools write, read, and describe topics and groups", async () => {
  const at = `--bootstrap-server ${set.bootstrap}`;
  await tool('org.apache.kafka.tools.ConsoleProducer', `${at} --topic console`, 'one\ntwo\n');
  await logtopic(['produce', 'console', '--url', set.url], { input: 'three\n' });
  const reading = `${at} --topic console --group tools --from-beginning --max-messages 3`;
  const read = await tool('org.apache.kafka.tools.consumer.ConsoleConsumer', reading);
  expect(read.trim().split('\n').sort()).toEqual(['one', 'three', 'two']);

  // Our own consumer goes on where Kafka's stopped, and Kafka's tool sees where that one did.
  await logtopic(['produce', 'console', '--url', set.url], { input: 'four\n' });
  const resumed = await logtopic(['consume', 'console', '--url', set.url, '--group', 'tools', '--until-end']);
  expect(resumed.stdout).toBe('four\n');
  const groups = 'org.apache.kafka.tools.consumer.group.ConsumerGroupCommand';
  const described = await tool(groups, `${at} --describe --group tools`);
  const rows = [...described.matchAll(/^tools +console +\d +(\d+) +\d+ +(\d+)/gm)];
  expect(rows.map((row) => row[2])).toEqual(['0', '0', '0']);
  expect(rows.reduce((sum, row) => sum + Number(row[1]), 0)).toBe(4);

  await tool(groups, `${at} --group tools --topic console --reset-offsets --to-earliest --execute`);
  const again = await logtopic(['consume', 'console', '--url', set.url, '--group', 'tools', '--until-end']);
  expect(again.stdout.trim().split('\n')).toHaveLength(4);

  const topic = await tool('org.apache.kafka.tools.TopicCommand', `${at} --describe --topic console`);
  expect(topic).toMatch(/PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: \n/);
});

test("Kafka's admin tools look at partitions and offsets, and are told where topics are changed", async () => {
  const at = `--bootstrap-server ${set.bootstrap}`;
  const admin = (main: string, args: string) => tool(`org.apache.kafka.tools.${main}`, `${at} ${args}`);
  await logtopic(['produce', 'admin', '--url', set.url], { input: 'one\ntwo\n' });
  await logtopic(['consume', 'admin', '--url', set.url, '--group', 'admins', '--until-end']);
  const [directories, largest, producers, deleted, refusal] = await Promise.all([
    admin('LogDirsCommand', '--describe --topic-list admin'),
    admin('GetOffsetShell', '--topic admin --time max-timestamp'),
    admin('TransactionsCommand', 'describe-producers --topic admin --partition 0'),
    admin('consumer.group.ConsumerGroupCommand', '--delete-offsets --group admins --topic admin'),
    admin('TopicCommand', '--delete --topic admin').catch((error: { stdout: string }) => error.stdout),
  ]);
  expect(directories).toMatch(/"partition":"admin-0","size":[1-9]/);
  expect(largest).toMatch(/^admin:0:[01]$/m);
  expect(producers).toMatch(/^\d+\s+0\s+-1\s+1\s/m);
  expect(deleted).toMatch(/^admin\s+0\s+Successful/m);
  expect(refusal).toContain('Only LogTopic "admin" can change this topic');
});

test("Kafka's performance tools run, and are served by sendfile", async () => {
  const load = '--topic perf --num-records 50000 --record-size 100 --throughput -1';
  const written = await tool(
    'org.apache.kafka.tools.ProducerPerformance',
    `${load} --producer-props bootstrap.servers=${set.bootstrap}`,
  );
  expect(written).toContain('50000 records sent');
  const reading = `--bootstrap-server ${set.bootstrap} --topic perf --messages 50000 --timeout 120000`;
  const read = await tool('org.apache.kafka.tools.ConsumerPerformance', reading);
  expect(read.trim().split('\n').at(-1)!.split(', ')[4]).toBe('50000');
  const metrics = await scrape(set.brokers[0]!.metricsUrl);
  // The kernel alone decides what stays in the page cache.
  const sent = (source: string) => metrics[`logtopic_fetched_bytes_total{path="sendfile",source="${source}"}`] ?? 0;
  expect(sent('cache') + sent('disk')).toBeGreaterThan(5_000_000);
});
