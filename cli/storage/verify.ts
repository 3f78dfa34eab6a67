import { basename } from 'node:path';
import { CHECKPOINT_FILE } from '../../broker/log/directory/layout.ts';
import { MirroredFile } from '../../broker/log/state/mirrored-file.ts';
import { listSegments, readLogIdentity, scanSegment, verifyLog } from '../../broker/log/directory/offline.ts';
import type { FoundDamage, LogReport } from '../../broker/log/directory/offline.ts';
import { hasErrno } from '../../broker/system/errno.ts';
import { nodeDisk } from '../../broker/system/node-disk.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { verifyArchive } from '../archive/verify.ts';
import { type ArchiveFlags, isArchive } from '../flags/archive.ts';
import { printJson, usageError } from '../terminal/messages.ts';
import { Progress } from '../terminal/progress.ts';
import { formatBytes, formatCount, formatLines, printable } from '../terminal/format.ts';
import { describeDamage, findLogs, isDirectory } from './stored.ts';

type Report = LogReport & { readonly path: string };

const NOTHING_READ = { startOffset: 0, endOffset: 0, segments: 0, bytes: 0, records: 0, notes: [] };

export async function verify(directory: string, flags: ArchiveFlags & { json?: true }): Promise<void> {
  if (isArchive(directory, flags)) return verifyArchive(directory, flags);
  const { json } = flags;
  if (!(await isDirectory(directory))) {
    throw usageError(`${directory} is a file. Give its directory, or use logtopic dump.`);
  }
  // A closed pipe ends other commands with 0. Here that would pass data that was never checked.
  const failUnfinished = (): void => void (process.exitCode = 1);
  process.once('exit', failUnfinished);
  const logs = await findLogs(directory);
  let totalBytes = 0;
  for (const log of logs) for (const { size } of await listSegments(nodeDisk, log)) totalBytes += size;
  const progress = new Progress(totalBytes);
  const reports: Report[] = [];
  let doneBytes = 0;
  for (const log of logs) {
    const report = await check(log, (bytes) => progress.update((doneBytes += bytes), printable(basename(log))));
    reports.push(report);
    progress.clear();
    if (!json) process.stdout.write(formatReport(report));
  }
  if (json) printJson({ logs: reports });
  const damaged = reports.filter((report) => report.damage.length > 0).length;
  const checked = formatCount(logs.length, 'log');
  if (damaged > 0) {
    throw new LogtopicError(
      'DATA_DAMAGED',
      `Found damage in ${damaged} of ${checked}. Nothing was changed. A broker copies damaged records again from ` +
        'another replica; with none, it serves the rest and tells readers which offsets are lost.',
    );
  }
  process.off('exit', failUnfinished);
  process.stderr.write(`logtopic: no damage in ${checked}, ${formatBytes(totalBytes)}\n`);
}

async function check(path: string, progressed: (bytes: number) => void): Promise<Report> {
  const readCheckpoint = (): Promise<string | undefined> => MirroredFile.read(nodeDisk, path, CHECKPOINT_FILE);
  const whole = (reason: string): FoundDamage => ({ path, position: 0, from: 0, to: 0, reason });
  try {
    // This refuses a newer format.
    await readLogIdentity(nodeDisk, path);
    const checkpoint = await readCheckpoint();
    const report = await verifyLog(nodeDisk, path, progressed);
    const damage = [...report.damage, ...(await beforeSoundBatches(path, report))];
    if (report.segments === 0) damage.push(whole('its segments and its checkpoint are all missing'));
    const notes = [...report.notes];
    if (checkpoint === undefined) {
      notes.push({ path, note: 'it has no checkpoint, so records missing from its ends would not be noticed' });
    }
    if (damage.length > 0 && (await readCheckpoint()) !== checkpoint) {
      notes.push({
        path,
        note: 'it changed while being read, so this may be no damage. Stop its broker and try again',
      });
    }
    return { path, ...report, damage, notes };
  } catch (error) {
    // A file that the disk cannot read is a finding, and no reason to skip the other logs.
    if (!hasErrno(error, 'EIO')) throw error;
    return { path, ...NOTHING_READ, damage: [whole(`the disk cannot read it (${messageOf(error)})`)] };
  }
}

/**
 * Past the last checkpoint, a broker takes any bad bytes for a torn write and truncates the log there. If sound batches
 * follow them, those may have been acknowledged, and people should hear of it while the file is still whole.
 */
async function beforeSoundBatches(logPath: string, report: LogReport): Promise<FoundDamage[]> {
  const last = (await listSegments(nodeDisk, logPath)).at(-1);
  if (!last || !report.notes.some(({ path }) => path === last.path)) return [];
  for await (const item of scanSegment(nodeDisk, last.path)) {
    if (item.kind !== 'damage' || item.from !== report.endOffset || item.resume >= last.size) continue;
    const reason = `${item.reason}; a broker takes this for a torn write, and cuts off the sound batches after it too`;
    return [{ path: last.path, position: item.position, from: item.from, to: item.to, reason }];
  }
  return [];
}

function formatReport({ path, segments, records, bytes, damage, notes }: Report): string {
  const holds = `${formatCount(records, 'record')} in ${formatCount(segments, 'segment')}, ${formatBytes(bytes)}`;
  const lines = [
    `${path}: ${damage.length > 0 ? 'DAMAGED' : 'ok'}, ${holds}`,
    ...damage.map((found) => `  damaged: ${basename(found.path)}: ${describeDamage(found)}`),
    ...notes.map((found) => `  note: ${basename(found.path)}: ${found.note}`),
  ];
  return formatLines(lines);
}
