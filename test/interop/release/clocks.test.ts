import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startBrokerSet } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';
import { firstRelease, today } from './release.ts';
import type { Release } from './release.ts';

const START = 'logtopic_partition_start_offset{topic="orders",partition="0"}';

/** One partition of ten records. The releases are those of its leader, and then of its followers. */
async function setOf(releases: Release[], time: string) {
  const file = join(tempDir(), 'releases.json');
  const choose = () => writeFileSync(file, JSON.stringify(releases.map(({ home }) => home)));
  choose();
  const preloads = ['clock-step.mjs', 'release-switch.mjs'].map(
    (name) => `--import=${new URL(name, import.meta.url).href}`,
  );
  const env = { RELEASES: file, NODE_OPTIONS: preloads.join(' ') };
  const set = await startBrokerSet({ brokers: 3, topics: [{ name: 'orders', retention: { time } }], env });
  onTestFinished(async () => void (await set.stop()));
  const client = today.connect({ url: set.brokers.map(({ url }) => url) });
  onTestFinished(() => client.close());
  const partition = async () => (await client.describe('orders')).partitions[0];
  await expect.poll(partition).toMatchObject({ leader: 0, inSync: [0, 1, 2] });
  const producer = client.producer({ topic: 'orders' });
  await Promise.all(Array.from({ length: 10 }, (_, n) => producer.send(String(n))));
  const gauges = (name: string) =>
    Promise.all(
      set.brokers.map(async ({ metricsUrl }) => {
        const lines = (await (await fetch(metricsUrl)).text()).split('\n');
        return Number(lines.find((line) => line.startsWith(`${name} `))?.slice(name.length));
      }),
    );
  const stepClock = (broker: number) => process.kill(set.brokers[broker]!.pid, 'SIGUSR2');
  const upgrade = async (broker: number) => {
    releases[broker] = today;
    choose();
    const started = set.nextLine(new RegExp(`broker ${broker} pid`));
    process.kill(set.brokers[broker]!.pid, 'SIGKILL');
    await started;
  };
  return { set, producer, gauges, stepClock, upgrade };
}

test('followers keep what a leader of the first release deletes by a wrong clock, and its upgrade gets it back', async () => {
  const { set, producer, gauges, stepClock, upgrade } = await setOf([await firstRelease(), today, today], '7d');
  stepClock(0);
  // It counts them once the files are gone, so that no restart brings them back.
  await expect.poll(async () => (await gauges('logtopic_expired_bytes_total{topic="orders"}'))[0]).toBeGreaterThan(0);
  // The reply that carries this record tells the followers where the leader starts.
  await producer.send('later');
  expect(await gauges(START)).toEqual([10, 0, 0]);
  await upgrade(0);
  // First, since a replica that is still being opened also reports a start of 0.
  await expect.poll(() => set.output(), { timeout: 60_000 }).toContain('it removed records before their time');
  await expect.poll(() => gauges(START), { interval: 250 }).toEqual([0, 0, 0]);
  const ends = () => gauges(START.replace('start', 'end'));
  await expect.poll(ends, { interval: 250 }).toEqual([11, 11, 11]);
});

test.each([
  { name: 'a leader of today and followers of the first release', upgraded: [true, false, false] },
  { name: 'a leader of the first release and followers of today', upgraded: [false, true, true] },
])('records expire under $name', async ({ upgraded }) => {
  const first = await firstRelease();
  const { gauges } = await setOf(
    upgraded.map((is) => (is ? today : first)),
    '2s',
  );
  await expect.poll(() => gauges(START), { interval: 250, timeout: 60_000 }).toEqual([10, 10, 10]);
});

test('a clock that jumps shows in the log, the metrics and the doctor, and removes nothing', async () => {
  const { set, gauges, stepClock } = await setOf([today, today, today], '7d');
  const days = async () =>
    (await gauges('logtopic_clock_skew_seconds')).map((skew) => Math.abs(Math.round(skew / 86_400)));
  const findings = async () => {
    const { stdout } = await logtopic(['doctor', '--json', '--url', set.url]);
    return JSON.parse(stdout).findings.filter(({ code }) => code.startsWith('Clock'));
  };
  stepClock(1);
  await expect.poll(days).toEqual([0, 8, 0]);
  expect(await gauges('logtopic_clock_trusted')).toEqual([1, 0, 1]);
  const problem = 'Its wall clock is 8 days ahead.';
  expect(await findings()).toMatchObject([{ severity: 'fault', code: 'ClockSkew', subject: 'broker 1', problem }]);
  stepClock(1);
  await expect.poll(() => gauges('logtopic_clock_trusted')).toEqual([1, 1, 1]);
  expect(await findings()).toMatchObject([{ severity: 'warning', code: 'ClockJumped', subject: 'broker 1' }]);
  expect(set.output()).toContain('The wall clock has jumped');
  expect(await gauges(START)).toEqual([0, 0, 0]);
});
