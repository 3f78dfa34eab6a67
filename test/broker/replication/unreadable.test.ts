import { expect, test } from 'vitest';
import type { SimBroker } from '../../sim/broker.ts';
import { NAME, scenario, thrice } from '../../sim/scenario.ts';
import { BadSectors } from '../../support/bad-sectors.ts';

const FIRST_SEGMENT = `/data/${NAME}/00000000000000000000.log`;

/** From its next start on. */
function giveBadDisk({ volume }: SimBroker) {
  const bad = new BadSectors();
  const attach = volume.attach.bind(volume);
  volume.attach = (clock) => bad.wrap(attach(clock));
  return bad;
}

test.for([
  { name: 'leader', broker: 0 },
  { name: 'follower', broker: 2 },
])("a $name's segment that keeps failing reads is copied again from its peers", async ({ broker }) => {
  const { cluster, brokers, write, settle, untilLeader, contents, log } = await scenario({ segmentBytes: 200 });
  const bad = giveBadDisk(brokers[broker]!);
  await cluster.run(brokers[broker]!.stop());
  brokers[broker]!.start();
  await untilLeader((leader) => leader === 0);
  await settle();
  await write('a', 'b', 'c', 'd', 'e');
  bad.spoil(FIRST_SEGMENT);
  await cluster.until('it is found', () => log(broker).damaged.length > 0);
  await write('f');
  expect(await contents()).toEqual(thrice('a b c d e f'));
});

test('a replica whose end cannot be read after a crash is copied again, once another broker leads', async () => {
  const { brokers, write, contents, cluster } = await scenario();
  const bad = giveBadDisk(brokers[0]!);
  await write('a', 'b');
  for (const broker of brokers) broker.kill();
  const stored = brokers[0]!.volume.peek(FIRST_SEGMENT);
  bad.spoil(FIRST_SEGMENT);
  brokers[0]!.start();
  await cluster.advance(60_000);
  expect(brokers[0]!.report(NAME)).toMatchObject({ role: 'offline', problem: expect.stringContaining(FIRST_SEGMENT) });
  expect(brokers[0]!.volume.peek(FIRST_SEGMENT)).toEqual(stored);
  for (const broker of brokers) broker.start();
  await write('c');
  expect(await contents()).toEqual(thrice('a b c'));
});

test('nothing is lost when every disk fails its reads for a while', async () => {
  const { cluster, brokers, write, contents, log } = await scenario({ segmentBytes: 200 });
  await write('a', 'b', 'c', 'd', 'e');
  for (const { volume } of brokers) volume.fault = (call) => (call === 'read' ? 'EIO' : undefined);
  await cluster.advance(120_000);
  expect(brokers.some(({ id }) => log(id).damaged.length > 0)).toBe(true);
  for (const { volume } of brokers) volume.fault = undefined;
  await write('f');
  expect(await contents()).toEqual(thrice('a b c d e f'));
});
