import { expect, onTestFinished, test } from 'vitest';
import type { TestContext } from 'vitest';
import { connect } from '../../../client/index.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { Topic } from '../../support/broker-set.ts';
import { loopVolume } from '../../support/loop-volume.ts';
import { Random } from '../../support/random.ts';

/** Cuts a broker's power under load, again and again. After each cut it gives the acknowledged records that are gone. */
async function* powerCuts(context: TestContext, spec: Omit<Topic, 'name'>, cuts: number, writers = 8) {
  const volume = loopVolume(context, 128);
  const random = new Random(1);
  const start = () => startBrokerSet({ dataDir: volume.path, topics: [{ name: 'orders', ...spec }] });
  const acknowledged = new Map<string, string>();
  let set = await start();
  onTestFinished(() => set.stop('SIGKILL').then(() => {}));
  for (let cut = 0; cut < cuts; cut++) {
    const client = connect({ url: set.url });
    const producer = client.producer({ topic: 'orders' });
    const enough = acknowledged.size + random.int(200, 1500);
    let killed: Promise<unknown> | undefined;
    const write = async (writer: number) => {
      for (let count = 0; !killed; count++) {
        const value = `${cut} ${writer} ${count} `.padEnd(random.int(20, 2000), '.');
        const { partition, offset } = await producer.send({ partition: writer % (spec.partitions ?? 1), value });
        acknowledged.set(`${partition}/${offset}`, value);
        if (acknowledged.size >= enough)
          killed ??= set.stop('SIGKILL').then(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
      }
    };
    await Promise.allSettled(Array.from({ length: writers }, (_, writer) => write(writer)));
    expect(killed).toBeDefined();
    await killed;
    volume.cutPower();

    set = await start();
    const reader = connect({ url: set.url });
    const ends = new Map<number, number>();
    const values = new Map<string, string | null>();
    for await (const { partition, records } of reader.consume({ topic: 'orders', untilEnd: true })) {
      for (const record of records) {
        expect(record.offset).toBe(ends.get(partition) ?? 0);
        ends.set(partition, record.offset + 1);
        values.set(`${partition}/${record.offset}`, record.text());
      }
    }
    await reader.close();
    yield [...acknowledged].flatMap(([place, value]) => (values.get(place) === value ? [] : [place]));
  }
}

test('on ext4, every acknowledged record outlives power cuts that strike while segments are written and rolled', async (context) => {
  for await (const lost of powerCuts(context, { segment: { size: '64Ki' } }, 5)) expect(lost).toEqual([]);
});

test('so it does when a hundred partitions share their syncs', async (context) => {
  for await (const lost of powerCuts(context, { partitions: 100 }, 4, 200)) expect(lost).toEqual([]);
});

test('the same cuts do lose records that were acknowledged without a sync', async (context) => {
  let lost: string[] = [];
  for await (lost of powerCuts(context, { durability: 'replicated' }, 5)) if (lost.length > 0) break;
  expect(lost).not.toEqual([]);
});
