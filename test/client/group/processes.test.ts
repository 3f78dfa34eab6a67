import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, fstatSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { CLI } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';

const PARTITIONS = [0, 1, 2, 3];

test('with members and the coordinator killed under load, nothing is skipped and nothing committed comes again', async () => {
  const set = await startBrokerSet({ brokers: 3, topics: [{ name: 'orders', partitions: PARTITIONS.length }] });
  const urls = set.brokers.map(({ url }) => url);
  const client = connect({ url: urls });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).finally(set.stop));

  // All members append to one file, which puts their records in one order.
  const path = join(tempDir(), 'events');
  const file = openSync(path, 'a');
  onTestFinished(() => closeSync(file));
  const consume = ['consume', 'orders', '--group', 'billing', '--format', 'jsonl', '--url', urls.join()];
  const startMember = () => {
    const child = spawn(process.execPath, [CLI, ...consume], { stdio: ['ignore', file, 'inherit'] });
    onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  };

  const written = PARTITIONS.map(() => 0);
  let writing = true;
  const producer = client.producer({ topic: 'orders', lingerMs: 25 });
  const load = Promise.all(
    PARTITIONS.map(async (partition) => {
      while (writing) {
        await Promise.all(Array.from({ length: 20 }, () => producer.send({ partition, value: 'order' })));
        written[partition]! += 20;
      }
    }),
  );

  /** Offsets known to be committed, and how much had been printed by then. */
  const marks: { offsets: number[]; bytes: number }[] = [];
  const observe = async () => {
    const { members, partitions } = await client.groups.describe('billing');
    marks.push({ offsets: partitions.map(({ offset }) => offset ?? 0), bytes: fstatSync(file).size });
    const owners = new Set(partitions.map(({ member, revoking }) => (revoking ? null : member)));
    return {
      offsets: marks.at(-1)!.offsets,
      sharing: owners.has(null) || owners.size < members.length ? 0 : owners.size,
    };
  };
  const progress = async (members: number) => {
    await expect.poll(async () => (await observe()).sharing, { interval: 100 }).toBe(members);
    const due = [...written];
    const caughtUp = async () => (await observe()).offsets.every((offset, i) => offset > due[i]!);
    await expect.poll(caughtUp, { interval: 100 }).toBe(true);
  };
  const killCoordinator = async () => {
    const { leader } = (await client.describe(OFFSETS_TOPIC)).partitions[0]!;
    process.kill(set.brokers[leader!]!.pid, 'SIGKILL');
  };

  const [first, second] = [startMember(), startMember()];
  await progress(2);
  first.kill('SIGKILL');
  await progress(1);
  const third = startMember();
  await progress(2);
  await killCoordinator();
  await progress(2);
  const fourth = startMember();
  await progress(3);
  second.kill('SIGKILL');
  await progress(2);
  writing = false;
  await load;
  await expect.poll(async () => (await observe()).offsets, { interval: 100 }).toEqual(written);
  for (const member of [third, fourth]) {
    member.kill('SIGTERM');
    expect(await once(member, 'exit')).toEqual([0, null]);
  }

  const handled = PARTITIONS.map(() => 0);
  const wrong: string[] = [];
  // A kill may cut a line short, so records are picked out of the text rather than parsed.
  for (const match of readFileSync(path, 'latin1').matchAll(/"partition":(\d+),"offset":(\d+)[,}]/g)) {
    const [partition, offset] = [Number(match[1]), Number(match[2])];
    const committed = marks.findLast(({ bytes }) => bytes <= match.index)?.offsets[partition] ?? 0;
    if (offset < committed) wrong.push(`${partition}:${offset} came after ${committed} was committed`);
    if (offset > handled[partition]!) wrong.push(`${partition}:${handled[partition]} was skipped`);
    handled[partition] = Math.max(handled[partition]!, offset + 1);
  }
  expect([wrong, handled]).toEqual([[], written]);
});
