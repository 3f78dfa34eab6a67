/** Takes a log through a full volume at the path given, and prints what it saw. The interop suite runs it. */
import { statfsSync, writeFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { isOutOfSpace } from '../../../broker/log/directory/layout.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { openReal, ORDERS, readAll, SETTINGS } from './support.ts';

const path = process.argv[2]!;
const settings = { ...SETTINGS, segmentBytes: 1024 * 1024 };
const failures: string[] = [];
const events = { progressed() {}, failed: (error: LogtopicError) => failures.push(error.message) };
const batch = () => buildBatch([{ value: new Uint8Array(32 * 1024) }]);
const freeBytes = () => statfsSync(path).bavail * statfsSync(path).bsize;

let directory = await openReal(path, { tickMs: 20 });
let log = await directory.open(ORDERS, settings, events);
let refusal;
try {
  for (;;) {
    log.append(batch(), 1);
    await log.sync();
  }
} catch (error) {
  refusal = (error as LogtopicError).code;
}
const acknowledged = log.syncedOffset;
const freeAtRefusal = freeBytes();
const readWhileFull = (await readAll(log)).length;
await directory.close();

try {
  writeFileSync(`${path}/ballast`, new Uint8Array(2 * freeBytes()));
} catch (error) {
  if (!isOutOfSpace(error)) throw error;
}
const freeAtRestart = freeBytes();
directory = await openReal(path, { tickMs: 20 });
const fullAtRestart = directory.space.full;
log = await directory.open(ORDERS, settings, events);
await log.saveReplicaState('stored on a full volume');
const readAfterRestart = (await readAll(log)).length;

log.commit(acknowledged);
log.configure({ ...settings, retentionBytes: 2 * 1024 * 1024 });
while (directory.space.full) await setTimeout(20);
const nextOffset = log.append(batch(), 1).baseOffset;
await log.close();
const { replicaState } = await directory.open(ORDERS, settings, events);
await directory.close();

const whileFull = { refusal, acknowledged, freeAtRefusal, readWhileFull };
const afterRestart = { freeAtRestart, fullAtRestart, readAfterRestart, replicaState, nextOffset };
console.log(JSON.stringify({ ...whileFull, ...afterRestart, failures }));
