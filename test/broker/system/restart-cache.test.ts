import { mkdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openRestartCache } from '../../../broker/system/node-restart-cache.ts';
import { createLogger } from '../../../broker/system/node-system.ts';
import { tempDir } from '../../support/temp.ts';

const logger = createLogger({ level: 'silent' });

test('the next process finds what was set, and not what was removed', () => {
  const directory = tempDir();
  const cache = openRestartCache(directory, logger);
  cache.set('partitions', 'orders-0', { version: '7' });
  cache.set('partitions', 'orders-1', { version: '8' });
  cache.set('partitions', 'orders-1', undefined);
  const next = openRestartCache(directory, logger);
  expect(next.names('partitions')).toEqual(['orders-0']);
  expect(next.get('partitions', 'orders-0')).toEqual({ version: '7' });
  expect(next.get('epochs', 'orders-0')).toBeUndefined();
  expect(statSync(join(directory, 'v1/partitions/orders-0')).mode & 0o077).toBe(0);
});

test('after a write fails, the next process finds nothing rather than something stale', () => {
  const directory = tempDir();
  const cache = openRestartCache(directory, logger);
  cache.set('broker', 'listed', true);
  cache.set('epochs', 'orders-0', { voters: [0, 1] });
  mkdirSync(join(directory, 'v1/draft'));
  cache.set('epochs', 'orders-0', { voters: [0, 1, 2] });
  cache.set('broker', 'claim', 'uid');
  const next = openRestartCache(directory, logger);
  expect([next.names('broker'), next.names('epochs')]).toEqual([[], []]);
});
