import { expect, onTestFinished, test } from 'vitest';
import type { PartitionSpec, Store, StoredPartition } from '../../../broker/store/store.ts';
import { specOf, statusOf } from '../../support/partitions.ts';

/** A new, empty store, and the means to write specs to it as the operator would. */
export interface StoreUnderTest {
  /** Each call gives another handle on the same store, as another broker would have. */
  connect(): Promise<Store>;
  apply(spec: PartitionSpec): Promise<void>;
  remove(spec: PartitionSpec): Promise<void>;
}

function watching(store: Store) {
  const view = { partitions: new Map<string, StoredPartition>(), atListing: undefined as string[] | undefined };
  const stop = store.watch({
    changed: (stored) => view.partitions.set(`${stored.spec.topic}-${stored.spec.partition}`, stored),
    removed: (name) => view.partitions.delete(name),
    listed: () => (view.atListing = [...view.partitions.keys()].sort()),
  });
  onTestFinished(stop);
  return Object.assign(view, { stop });
}

/** What every store must do. It uses partitions 0 and 1 of the topic `orders`. */
export function storeContract(make: () => Promise<StoreUnderTest>) {
  const [first, second] = [specOf({ partitions: 2 }), specOf({ partitions: 2, partition: 1 })];
  const start = async () => {
    const subject = await make();
    await subject.apply(first);
    const store = await subject.connect();
    return { subject, store, seen: (await store.read('orders-0'))! };
  };

  test('a new partition has its spec and no status, and a missing one reads as nothing', async () => {
    const { store, seen } = await start();
    expect(seen.spec).toEqual(first);
    expect(seen.status).toBeUndefined();
    expect(await store.read('orders-1')).toBeUndefined();
  });

  test('a swap is seen at once through another handle', async () => {
    const { subject, store, seen } = await start();
    const status = statusOf({ possibleLoss: { epoch: 1, offset: 2 ** 40, cause: 'recover' } });
    const swapped = await store.swap(seen, status);
    expect(swapped).toMatchObject({ spec: first, status });
    expect(swapped?.version).not.toBe(seen.version);
    expect(await (await subject.connect()).read('orders-0')).toEqual(swapped);
  });

  test('of several swaps from one version exactly one lands', async () => {
    const { subject, store, seen } = await start();
    const handles = await Promise.all([0, 1, 2, 3, 4].map(() => subject.connect()));
    const results = await Promise.all(handles.map((handle, i) => handle.swap(seen, statusOf({ epoch: i + 1 }))));
    const winners = results.filter((result) => result !== undefined);
    expect(winners).toEqual([await store.read('orders-0')]);
  });

  test('a swap from a version long past does not land', async () => {
    const { store, seen } = await start();
    let latest = seen;
    for (let revision = 1; revision <= 12; revision++) latest = (await store.swap(latest, statusOf({ revision })))!;
    expect(await store.swap(seen, statusOf({ revision: 99 }))).toBeUndefined();
    expect(await store.read('orders-0')).toEqual(latest);
  });

  test('a new spec keeps the status and moves the version', async () => {
    const { subject, store, seen } = await start();
    const swapped = (await store.swap(seen, statusOf()))!;
    const changed = { ...first, settings: { ...first.settings, minInSync: 3 } };
    await subject.apply(changed);
    expect(await store.swap(swapped, statusOf({ revision: 2 }))).toBeUndefined();
    expect(await store.read('orders-0')).toMatchObject({ spec: changed, status: statusOf() });
  });

  test('a swap does not reach a partition that was removed, or made again', async () => {
    const { subject, store, seen } = await start();
    await subject.remove(first);
    expect(await store.swap(seen, statusOf())).toBeUndefined();
    await subject.apply(first);
    expect(await store.swap(seen, statusOf())).toBeUndefined();
    expect((await store.read('orders-0'))?.status).toBeUndefined();
  });

  test('a watch lists what exists, then reports additions, swaps and removals until it is stopped', async () => {
    const { subject, store, seen } = await start();
    const [view, stopped] = [watching(await subject.connect()), watching(await subject.connect())];
    await expect.poll(() => [view.atListing, stopped.atListing]).toEqual([['orders-0'], ['orders-0']]);
    stopped.stop();
    await subject.apply(second);
    const swapped = await store.swap(seen, statusOf());
    await expect.poll(() => view.partitions.get('orders-0')).toEqual(swapped);
    await subject.remove(first);
    await expect.poll(() => [...view.partitions.keys()]).toEqual(['orders-1']);
    expect([...stopped.partitions.values()]).toEqual([seen]);
  });
}
