import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { FileStore } from '../../../broker/store/file.ts';
import { MemoryStore } from '../../support/memory-store.ts';
import { partitionName } from '../../../broker/store/store.ts';
import type { WritableStore } from '../../../broker/store/store.ts';
import { specOf, statusOf } from '../../support/partitions.ts';
import { tempDir } from '../../support/temp.ts';
import { storeContract } from './contract.ts';

const kinds: Record<string, () => () => Promise<WritableStore>> = {
  memory() {
    const store = new MemoryStore();
    return () => Promise.resolve(store);
  },
  file() {
    const directory = join(tempDir(), 'store');
    return () => FileStore.open(directory);
  },
};

describe.each(Object.entries(kinds))('the %s store', (_name, make) => {
  storeContract(async () => {
    const connect = make();
    const writer = await connect();
    return {
      connect,
      apply: (spec) => writer.apply(spec),
      remove: (spec) => writer.remove(partitionName(spec.topic, spec.partition)),
    };
  });

  test('brokers that make one topic at once agree on its id', async () => {
    const connect = make();
    const made = await Promise.all(
      ['a', 'b', 'c'].map(async (topicId) => (await connect()).create(specOf({ topicId }))),
    );
    const [stored] = await (await connect()).list();
    expect(made).toEqual([stored, stored, stored]);
  });

  test('applying an equal spec writes nothing', async () => {
    const store = await make()();
    const before = await store.create(specOf());
    await store.apply(specOf());
    expect(await store.read('orders-0')).toEqual(before);
  });
});

test('the file store keeps a bounded number of files', async () => {
  const directory = tempDir();
  const store = await FileStore.open(directory);
  let seen = await store.create(specOf());
  for (let revision = 1; revision <= 20; revision++) seen = (await store.swap(seen, statusOf({ revision })))!;
  expect(readdirSync(directory, { recursive: true })).toHaveLength(5);
});

test.each([
  { text: '{"format":1,"sp', error: /2\.json is damaged.*made again from the logs/ },
  { text: '{"format":2}', error: /has format 2, and this release reads 1/ },
])('the file store names a file that it cannot read: $text', async ({ text, error }) => {
  const directory = tempDir();
  const store = await FileStore.open(directory);
  await store.create(specOf());
  writeFileSync(join(directory, 'orders-0', '2.json'), text);
  await expect(store.list()).rejects.toThrow(error);
});
