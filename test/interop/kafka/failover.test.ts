import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { kafkaJavaArguments } from './jars.ts';
import { here } from './peers.ts';
import { factsOf, linesOf, readWithOurClient } from './rounds.ts';

const PATIENT = { timeout: 180_000, interval: 100 };

test("Java's idempotent producer and a Java group ride through killed leaders and a killed coordinator", async () => {
  const set = await startKafkaSet({ brokers: 3, topics: [{ name: 'numbers', partitions: 4 }] });
  onTestFinished(async () => void (await set.stop()));
  const args = await kafkaJavaArguments(here('Clients.java'), ['failover', set.bootstrap, 'numbers']);
  const java = spawn('java', ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Xshare:auto', ...args]);
  onTestFinished(() => void java.kill('SIGKILL'));
  const exited = once(java, 'close');
  let [output, errors] = ['', ''];
  java.stdout.setEncoding('utf8').on('data', (text: string) => (output += text));
  java.stderr.setEncoding('utf8').on('data', (text: string) => (errors += text));

  const everyPartitionFlows = async () => {
    const from = output.length;
    const flowing = () => new Set(output.slice(from).match(/(?<=\n[ab] )\d/g)).size;
    await expect.poll(() => (java.exitCode === null ? flowing() : errors), PATIENT).toBe(4);
  };
  /** Throws until every broker answers and every copy is in sync. */
  const leaders = async () => {
    const views = [];
    for (const port of set.kafkaPorts) {
      const wire = await KafkaWire.open(port);
      const asked = [{ name: '__consumer_offsets' }, { name: 'numbers' }];
      const { topics } = await wire.call('metadata', 12, { topics: asked }).finally(() => wire.close());
      const partitions = topics.flatMap((topic) => topic.partitions);
      expect(partitions.map(({ inSync }) => inSync.length)).toEqual([3, 3, 3, 3, 3]);
      views.push(partitions.map(({ leader }) => leader));
    }
    return views[0]!;
  };

  // First the coordinator, and then the leaders of two partitions.
  for (const index of [0, 1, 2]) {
    let found: number[] = [];
    await expect.poll(async () => (found = await leaders()).length, PATIENT).toBe(5);
    await everyPartitionFlows();
    const restarted = set.nextLine(new RegExp(`broker ${found[index]} pid`));
    process.kill(set.brokers[found[index]!]!.pid, 'SIGKILL');
    await restarted;
    await everyPartitionFlows();
  }
  java.stdin.end();
  expect((await exited)[0], errors).toBe(0);

  const facts = factsOf(output);
  expect(facts).toMatchObject({ failed: '0', lost: '0' });
  const client = connect({ url: set.url });
  const stored = await readWithOurClient(client, 'numbers').finally(() => client.close());
  const records = stored
    .map((line) => line.split(' '))
    .map(([partition, offset, , key]) =>
      [partition, offset, Buffer.from(key!, 'hex')].map((each) => Number(String(each))),
    )
    .sort((a, b) => a[2]! - b[2]!);
  // Every number is stored once, and each partition has its own in the order sent.
  expect(records.map((record) => record[2])).toEqual(Array.from({ length: Number(facts.sent) }, (_, n) => n));
  for (const partition of [0, 1, 2, 3]) {
    const offsets = records.filter((record) => record[0] === partition).map((record) => record[1]);
    expect(offsets).toEqual(offsets.map((_, index) => index));
  }
  expect([...linesOf(output, 'a'), ...linesOf(output, 'b')].sort()).toEqual(stored);
});
