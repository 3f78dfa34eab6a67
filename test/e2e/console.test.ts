import { beforeAll, test } from 'vitest';
import { cells, expectEachPartitionToWork, follow, newPage } from '../interop/browser/console/support.ts';
import { startConsole } from '../support/console.ts';
import { Namespace, operator } from './support/cluster.ts';

beforeAll(() => operator.install());

test('console -n reaches every broker from a browser, under tokens and TLS', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3, access: { tls: { enabled: true } } });
  await namespace.settled('orders');
  const { page } = await newPage();
  await page.goto((await startConsole(['orders', '-n', namespace.name, '--no-open'])).link);

  await expectEachPartitionToWork(page, 3);
  await follow(page, 'Brokers');
  await cells(page, 'Brokers', 'State', 'In sync').toEqual([0, 1, 2].map(() => ['Up', '3']));
});
