import { expect, test } from 'vitest';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { inflatingTo } from '../support/odd-batches.ts';
import { PARTITION, scenario, thrice } from './scenario.ts';

test.for([
  { name: 'is acknowledged while the producer is remembered', crowd: false, outcome: { offset: 0 } },
  {
    name: 'fails as in doubt once a crowd has pushed the producer out',
    crowd: true,
    outcome: { code: 'UNKNOWN_PRODUCER', details: { mayBeStored: true } },
  },
])('a late retry of a first batch is not stored again, and $name', async ({ crowd, outcome }) => {
  const { cluster, brokers, producer, call, log, settle, status, timeoutMs } = await scenario();
  Object.assign(cluster.logTuning, { maxProducers: 1, producerSilenceMs: 2 * timeoutMs });
  for (const broker of brokers) {
    broker.kill();
    broker.start();
    await settle();
  }
  await cluster.run(producer.ready());
  const commit = log(status().leader).commit;
  log(status().leader).commit = (offset) => {
    commit(offset);
    if (offset > 0) cluster.network.unplug('app');
  };
  const sent = producer.send('once').catch((error: unknown) => error);
  // Long enough for the client to give up its connection, and with it the acknowledgement.
  await cluster.advance(40 * timeoutMs);
  log(status().leader).commit = commit;
  const other = buildBatch([{ value: 'other', timestamp: 0 }], {
    producer: { idHigh: 0, idLow: 1, epoch: 0, sequence: 0 },
  });
  if (crowd) {
    await cluster.run(call(status().leader, 'produce', { ...PARTITION, acks: 'all' }, other));
    await cluster.advance(3 * timeoutMs);
  }
  cluster.network.plugIn('app');
  await cluster.advance(timeoutMs);
  expect(await cluster.run(sent)).toMatchObject(outcome);
  expect(log(status().leader).endOffset).toBe(crowd ? 2 : 1);
});

test('a batch is refused if its broker stops leading while it is being checked', async () => {
  const { cluster, brokers, call, contents, write, untilLeader } = await scenario();
  const { scans } = brokers[0]!.directory!;
  const run = scans.run.bind(scans);
  let finish: (() => void) | undefined;
  scans.run = (scan, asker) => new Promise<void>((resolve) => (finish = resolve)).then(() => run(scan, asker));
  const outcome = call(0, 'produce', { ...PARTITION, acks: 'all' }, inflatingTo(10_000)).catch(
    (error: unknown) => error,
  );
  await cluster.until('the check has begun', () => finish !== undefined);
  cluster.network.partition('broker-0', 'broker-1', 'broker-2', 'store');
  await untilLeader((broker) => broker !== 0);
  cluster.network.heal();
  await contents();
  finish!();
  expect(await cluster.run(outcome)).toMatchObject({ code: 'NOT_LEADER' });
  await write('a');
  expect(await contents()).toEqual(thrice('a'));
});
