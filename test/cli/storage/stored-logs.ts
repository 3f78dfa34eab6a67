import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { expect } from 'vitest';
import { openLogDirectory } from '../../../broker/log/directory/directory.ts';
import type { Log, LogSettings } from '../../../broker/log/log.ts';
import { noMeter } from '../../support/meter.ts';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { nodeSystem } from '../../../broker/system/node-system.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';

export const TIME = 1_700_000_000_000;

export const SETTINGS: LogSettings = {
  cleanup: 'delete',
  minCompactionLagMs: 0,
  maxCompactionLagMs: 3_600_000,
  tombstoneRetentionMs: 86_400_000,
  segmentBytes: 4 * batchAt(0).length,
  segmentMs: 86_400_000,
  timestamps: 'create',
  maxBatchBytes: 1 << 20,
  cacheBytes: 1 << 30,
};

/** Two records. Every such batch has the same size. */
export function batchAt(offset: number) {
  const record = (at: number) => ({ key: `k${at % 5}`, value: `value ${1000 + at}`, timestamp: TIME + at });
  return buildBatch([record(offset), record(offset + 1)]);
}

export async function append(log: Log, batches: number) {
  for (let i = 0; i < batches; i++) log.append(batchAt(log.endOffset), 1);
  await log.sync();
  log.commit(log.endOffset);
}

export async function compact(log: Log) {
  log.configure({ ...SETTINGS, cleanup: 'compact' });
  await expect.poll(() => log.cleanedOffset).toBeGreaterThan(0);
}

/** Opens `orders-0` in `path` on the real disk, and closes it cleanly after `use`. Gives the log's directory. */
export async function withLog(path: string, use: (log: Log) => Promise<unknown>, disk = nodeDisk) {
  const system = { ...nodeSystem(pino({ level: 'silent' })), disk };
  const tunables = { tickMs: 10, indexIntervalBytes: 1, minFreeBytes: 0, reserveBytes: 1 };
  const directory = await openLogDirectory({ path, system, meter: noMeter, ...tunables });
  const identity = { topic: 'orders', topicId: 'id', partition: 0 };
  try {
    await use(await directory.open(identity, SETTINGS, { progressed() {}, failed() {} }));
  } finally {
    await directory.close();
  }
  return join(path, 'orders-0');
}

export function flipBit(path: string, position: number) {
  const bytes = readFileSync(path);
  bytes[position] ^= 1;
  writeFileSync(path, bytes);
}

export function contentsOf(directory: string) {
  return readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), 'hex')]);
}
