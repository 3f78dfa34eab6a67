import { expect, onTestFinished, test } from 'vitest';
import { explain } from '../../../cli/repair/recover.ts';
import { clientOf, textsOf } from '../../client/support.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';

test('recover says what will be lost, and changes nothing until it is told yes', async () => {
  const topic = 'orders';
  const set = await startBrokerSet({ brokers: 2, topics: [{ name: topic, replicas: 2, minInSync: 1 }] });
  const signal = (broker: number, name: NodeJS.Signals) => process.kill(set.brokers[broker]!.pid, name);
  onTestFinished(async () => {
    for (const broker of [0, 1]) signal(broker, 'SIGCONT');
    await set.stop();
  });
  const client = clientOf(set.brokers.map(({ url }) => url));
  const state = async () => (await client.describe(topic)).partitions[0]!;
  await expect.poll(async () => (await state()).inSync.length).toBe(2);
  const producer = client.producer({ topic });
  await producer.send('on both');
  const leader = (await state()).leader!;
  const survivor = set.brokers[1 - leader]!;
  const recover = (input: string, ...flags: string[]) =>
    logtopic(['recover', topic, '--url', survivor.url, ...flags], { input });
  expect(await recover('')).toMatchObject({ code: 0, stderr: expect.stringContaining('no partition') });

  signal(1 - leader, 'SIGSTOP');
  await producer.send('on the leader alone');
  signal(leader, 'SIGSTOP');
  signal(1 - leader, 'SIGCONT');
  await expect.poll(() => clientOf(survivor.url).recover(topic, 0)).toMatchObject({ leader: 1 - leader });

  const declined = await recover('no\n', '--partition', '0');
  expect(declined.stdout).toMatch(/does not answer[^]*will be lost/);
  expect(declined).toMatchObject({ code: 1, stderr: expect.stringContaining('Nothing was changed') });
  expect(await recover('yes\n')).toMatchObject({ code: 0, stderr: expect.stringContaining('now leads orders-0') });
  await producer.send('afterwards');
  const texts = await textsOf(clientOf(survivor.url).consume({ topic, untilEnd: true }));
  // The frozen copy may have found the second record in its socket when it woke.
  expect(texts.filter((text) => text !== 'on the leader alone')).toEqual(['on both', 'afterwards']);
});

test('a loss that is known is counted', () => {
  const copies = [{ broker: 2, startOffset: 0, endOffset: 70, wasInSync: false }];
  expect(explain('orders-0', { leader: 2, endOffset: 70, knownCommitted: 100, copies, silent: [0] })).toContain(
    'At least 30 acknowledged records (offsets 70 to 99) will be lost',
  );
});
