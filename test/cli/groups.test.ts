import { afterAll, beforeAll, expect, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { Broker } from '../../broker/main.ts';
import { connect } from '../../client/index.ts';
import type { Client } from '../../client/index.ts';
import { logtopic } from '../support/cli.ts';
import { KafkaWire } from '../support/kafka-wire.ts';

const HOUR_MS = 3_600_000;
const startedAt = Date.now();
let broker: Broker;
let client: Client;
const run = (...args: string[]) => logtopic([...args, '--url', broker.url]);
const json = async (...args: string[]) => JSON.parse((await run(...args, '--json')).stdout);
const offsetOf = async (group: string) => (await client.groups.describe(group)).partitions[0]!.offset;

beforeAll(async () => {
  broker = await startBroker({
    kafkaPort: 0,
    topics: [
      { name: 'orders', retention: { time: '10h' } },
      { name: 'copy', partitions: 2 },
    ],
  });
  client = connect({ url: broker.url });
  const producer = client.producer({ topic: 'orders' });
  await producer.write([4, 3, 2, 1].map((hours) => ({ value: `${hours}h`, timestamp: startedAt - hours * HOUR_MS })));
  await producer.close();
});

afterAll(async () => {
  await client.close();
  await broker.stop();
});

test('consume --count commits just what it printed, and describe and the metrics show the rest as lag', async () => {
  expect((await run('consume', 'orders', '--group', 'billing', '--count', '1')).stdout).toBe('4h\n');
  const [row] = (await json('groups', 'describe', 'billing')).partitions;
  expect(row).toMatchObject({ topic: 'orders', partition: 0, offset: 1, endOffset: 4, lagRecords: 3, member: null });
  // The records are backfilled: they have waited, and are kept, from their append.
  expect(row.lagSeconds).toBeGreaterThan(0);
  expect(row.lagSeconds).toBeLessThanOrEqual((Date.now() - startedAt) / 1000);
  expect(row.secondsUntilOvertaken + row.lagSeconds).toBeCloseTo(36_000, 2);
  expect((await run('groups', 'describe', 'billing')).stdout).toMatch(/^orders +0 +1 +4 +3 +[\dm.]+s +9h5\dm +-$/m);
  const metrics = async () => (await fetch(broker.metricsUrl)).text();
  await expect
    .poll(metrics)
    .toMatch(/^logtopic_group_lag_records\{group="billing",topic="orders",partition="0".*\} 3$/m);
  expect((await run('consume', 'orders', '--group', 'billing', '--until-end')).stdout).toBe('3h\n2h\n1h\n');
});

test('list shows the lag of each group, worst first', async () => {
  for (const [group, to] of [
    ['a-little', 3],
    ['b-none', 4],
    ['c-most', 0],
  ] as const) {
    await client.groups.reset(group, [{ topic: 'orders', to }]);
  }
  const rows = (await run('groups', 'list')).stdout.split('\n').filter((line) => /^(GROUP|.-)/.test(line));
  expect(rows).toEqual(
    [/LAG +BEHIND$/, /^c-most .* 4 +[\d.ms]+$/, /^a-little .* 1 +[\d.ms]+$/, /^b-none .* 0 +0s$/].map((row) =>
      expect.stringMatching(row),
    ),
  );
  for (const group of ['a-little', 'b-none', 'c-most']) await client.groups.delete(group);
});

test('reset moves a group to a time, after a dry run that does not', async () => {
  await client.groups.reset('replay', [{ topic: 'orders', to: 'latest' }]);
  const reset = ['groups', 'reset', 'replay', '--to', new Date(startedAt - 2.5 * HOUR_MS).toISOString()];
  expect(await json(...reset, '--dry-run')).toMatchObject({ dryRun: true, changes: [{ from: 4, to: 2 }] });
  expect(await offsetOf('replay')).toBe(4);
  expect((await run(...reset)).stdout).toMatch(/^orders +0 +4 +2$/m);
  expect(await offsetOf('replay')).toBe(2);
});

test('reset makes a group only when it is given a topic', async () => {
  const refused = await run('groups', 'reset', 'fresh', '--to', '9');
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining('--topic')]);
  expect((await run('groups', 'reset', 'fresh', '--to', '9', '--topic', 'orders')).stderr).toContain('nearer end');
  expect(await offsetOf('fresh')).toBe(4);
});

test('reset and delete are refused while a member is active, and delete works afterwards', async () => {
  const member = client.consumeGroup({ group: 'busy', topic: 'orders' });
  await member.ready();
  expect((await run('groups', 'list')).stdout).toMatch(/^busy +1 +orders +4 /m);
  for (const args of [['reset', '--to', 'latest'], ['delete']]) {
    const { code, stderr } = await run('groups', ...args, 'busy');
    expect([code, stderr]).toEqual([1, expect.stringContaining('active members')]);
  }
  expect(await offsetOf('busy')).toBe(0);
  await member.leave();
  expect(await json('groups', 'delete', 'busy')).toEqual({ group: 'busy', deleted: true });
  await expect(offsetOf('busy')).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
});

test('remove-topic takes a topic out of a group whose members read others, and no topic that they read', async () => {
  await client.groups.reset('wide', [
    { topic: 'orders', to: 2 },
    { topic: 'copy', to: 'earliest' },
  ]);
  const member = client.consumeGroup({ group: 'wide', topic: 'orders' });
  await member.ready();
  const refused = await run('groups', 'remove-topic', 'wide', 'orders');
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringMatching(/topic "orders".*active members/)]);
  expect(await json('groups', 'remove-topic', 'wide', 'copy')).toEqual({ group: 'wide', topic: 'copy', partitions: 2 });
  expect((await client.groups.describe('wide')).partitions).toMatchObject([{ topic: 'orders', offset: 2 }]);
  const again = await run('groups', 'remove-topic', 'wide', 'copy');
  expect([again.code, again.stderr]).toEqual([1, expect.stringContaining('no offsets in topic "copy"')]);
  await member.leave();
});

test('an offset past the end shows in describe, the doctor and the metrics', async () => {
  const wire = await KafkaWire.open(broker.kafkaPort!);
  const topics = [{ name: 'orders', partitions: [{ partition: 0, offset: 10 }] }];
  await wire.call('offsetCommit', 9, { group: 'ahead', generation: -1, topics }).finally(() => wire.close());
  const { stdout, stderr } = await run('groups', 'describe', 'ahead');
  expect(stdout).toMatch(/^orders +0 +10 +4 +past the end +- +- +-$/m);
  expect(stderr).toContain('the next 6 records may be skipped');
  const series = async () => (await (await fetch(broker.metricsUrl)).text()).match(/^.*group="ahead".*$/gm);
  await expect.poll(series).toContainEqual(expect.stringMatching(/^logtopic_group_offsets_past_end\{.*\} 6$/));
  expect(await series()).not.toContainEqual(expect.stringContaining('_lag_'));
  const { findings } = await json('doctor');
  expect(findings).toContainEqual(expect.objectContaining({ code: 'GroupPastEnd', subject: 'group "ahead"' }));
});
