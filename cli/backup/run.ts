/** The two commands: flags in, progress and a summary out. */
import { resolve } from 'node:path';
import { makeDurably } from '../../broker/system/make-durably.ts';
import { nodeDisk } from '../../broker/system/node-disk.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { manifestOf } from '../archive/as-backup.ts';
import { openSource } from '../archive/source.ts';
import { withCluster } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { type ArchiveFlags, isArchive } from '../flags/archive.ts';
import { interruption } from '../terminal/interrupt.ts';
import { note, printJson } from '../terminal/messages.ts';
import { Progress } from '../terminal/progress.ts';
import { formatBytes, formatCount } from '../terminal/format.ts';
import { backUp } from './backup.ts';
import type { BackupOutcome } from './backup.ts';
import type { RestoreChoices } from './jobs.ts';
import { openBackup, restore } from './restore.ts';

interface TransferFlags extends ConnectionFlags {
  timeout: number;
}

export interface BackupFlags extends TransferFlags {
  accept?: string;
}

export interface RestoreFlags extends TransferFlags, RestoreChoices, ArchiveFlags {
  unfinished?: boolean;
}

const OWNER_ONLY = 0o700;

const amount = (records: number, bytes: number): string => `${formatCount(records, 'record')} (${formatBytes(bytes)})`;

export function runBackup(topic: string, directory: string, flags: BackupFlags): Promise<void> {
  return resumable(directory, async (signal) => {
    const bar = new Progress();
    const outcome = await withCluster(flags, async (cluster) => {
      const wait = { signal, timeoutMs: flags.timeout };
      // So that a misspelt topic leaves no directory behind.
      await cluster.topic(topic, wait);
      await makeDurably(resolve(directory), OWNER_ONLY);
      const progress = (bytes: number, share: number): void => bar.update(bytes, `${Math.floor(100 * share)}%`);
      return backUp({ cluster, disk: nodeDisk, topic, directory, wait, note, progress, accept: flags.accept });
    }).finally(() => bar.clear());
    if (flags.json) printJson(outcome);
    note(
      `added ${amount(outcome.records, outcome.bytes)}. ${directory} holds ` +
        `${amount(outcome.totalRecords, outcome.totalBytes)} and the positions of ${formatCount(outcome.groups, 'group')}.`,
    );
    requireWhole(outcome, flags.accept);
  });
}

function requireWhole(outcome: BackupOutcome, given: string | undefined): void {
  const { topic, missing, hiddenGroups, acceptCode, deletedKeys } = outcome;
  if (deletedKeys > 0) {
    throw new LogtopicError(
      'DATA_MISMATCH',
      `The backup has ${formatCount(deletedKeys, 'key')} that ${topic} no longer has, and lacks the records that may ` +
        'have deleted them, so a restore could bring deleted keys back. Back up to a new directory, and from then on ' +
        "more often than the topic's tombstoneRetention.",
    );
  }
  if (acceptCode === undefined) return;
  const expired = missing.some(({ cause }) => cause === 'expired');
  const sentences = [
    `The backup has all that it could get of ${topic}, but lacks what is named above.`,
    expired && 'Back up more often, or keep records for longer.',
    hiddenGroups > 0 && 'To see a group, a token must be allowed to consume as it on every topic that the group reads.',
    given !== undefined && `The code ${JSON.stringify(given)} does not stand for this.`,
    `Every run fails until one is given --accept ${acceptCode}`,
  ];
  const code = expired ? 'OFFSET_EXPIRED' : missing.length > 0 ? 'DATA_DAMAGED' : 'FORBIDDEN';
  throw new LogtopicError(code, sentences.filter(Boolean).join(' '));
}

export function runRestore(directory: string, into: string | undefined, flags: RestoreFlags): Promise<void> {
  return resumable(directory, async (signal) => {
    const source = isArchive(directory, flags) ? await openSource(directory, flags, into, signal) : undefined;
    const manifest = source ? manifestOf(source) : await openBackup(nodeDisk, directory, flags.unfinished);
    const topic = into ?? manifest.topic;
    let shown: { phase: string; bar: Progress } | undefined;
    const progress = (phase: string, bytes: number, totalBytes: number): void => {
      if (shown?.phase !== phase) {
        shown?.bar.clear();
        shown = { phase, bar: new Progress(totalBytes) };
      }
      shown.bar.update(bytes, phase);
    };
    const wait = { signal, timeoutMs: flags.timeout };
    const outcome = await withCluster({ ...flags, set: flags.set ?? topic }, (cluster) =>
      restore({
        ...flags,
        cluster,
        disk: nodeDisk,
        directory,
        manifest,
        logs: source?.partitions,
        topic,
        wait,
        note,
        progress,
      }),
    ).finally(() => shown?.bar.clear());
    if (flags.json) printJson(outcome);
    const taken =
      manifest.takenAt === null ? 'unfinished backup' : `backup of ${new Date(manifest.takenAt).toISOString()}`;
    if (flags.dryRun)
      return note(`checked ${formatBytes(outcome.checkedBytes)}. The ${taken} can be restored into ${topic}.`);
    const groups = formatCount(outcome.groups, 'group');
    note(`restored ${amount(outcome.records, outcome.bytes)} and moved ${groups}. ${topic} has the ${taken}.`);
  });
}

async function resumable(directory: string, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const signal = interruption();
  try {
    await work(signal);
  } catch (cause) {
    if (signal.aborted) {
      process.exitCode = signal.reason as number;
      return note('interrupted. Run the same command again to go on.');
    }
    if (!(cause instanceof Error && 'syscall' in cause)) throw cause;
    const message = `Cannot use ${directory}: ${messageOf(cause)}. Once that is mended, run the same command again.`;
    throw new LogtopicError('STORAGE_FAILED', message, { cause });
  }
}
