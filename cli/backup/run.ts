/** The two commands: flags in, progress and a summary out. */
import { mkdir } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { nodeDisk } from '../../broker/system/node-disk.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { note, withCluster } from '../connect.ts';
import type { ConnectionFlags } from '../connect.ts';
import { interruption } from '../interrupt.ts';
import { Progress } from '../progress.ts';
import { formatBytes, formatCount } from '../table.ts';
import { backUp } from './backup.ts';
import { openBackup, restore } from './restore.ts';

export interface BackupFlags extends ConnectionFlags {
  timeout: number;
  json?: boolean;
}

export interface RestoreFlags extends BackupFlags {
  dryRun?: boolean;
  skipDamaged?: boolean;
  unfinished?: boolean;
}

const amount = (records: number, bytes: number): string => `${formatCount(records, 'record')} (${formatBytes(bytes)})`;

export function runBackup(topic: string, directory: string, flags: BackupFlags): Promise<void> {
  return resumable(directory, async (signal) => {
    const bar = new Progress();
    const outcome = await withCluster(flags, async (cluster) => {
      const wait = { signal, timeoutMs: flags.timeout };
      // So that a misspelt topic leaves no directory behind.
      await cluster.topic(topic, wait);
      await makeDirectory(resolve(directory));
      const progress = (bytes: number, share: number): void => bar.update(bytes, `${Math.floor(100 * share)}%`);
      return backUp({ cluster, disk: nodeDisk, topic, directory, wait, note, progress });
    }).finally(() => bar.clear());
    if (flags.json) process.stdout.write(`${JSON.stringify(outcome, null, 2)}\n`);
    note(
      `added ${amount(outcome.records, outcome.bytes)}. ${directory} holds ` +
        `${amount(outcome.totalRecords, outcome.totalBytes)} and the positions of ${formatCount(outcome.groups, 'group')}.`,
    );
    if (outcome.missing.length === 0) return;
    const expired = outcome.missing.some(({ cause }) => cause === 'expired');
    throw new LogtopicError(
      expired ? 'OFFSET_EXPIRED' : 'DATA_DAMAGED',
      `The backup has all that ${topic} still held, but lacks the offsets named above.` +
        (expired ? ' Back up more often, or keep records for longer.' : ''),
    );
  });
}

export function runRestore(directory: string, into: string | undefined, flags: RestoreFlags): Promise<void> {
  return resumable(directory, async (signal) => {
    const { dryRun, skipDamaged } = flags;
    const manifest = await openBackup(nodeDisk, directory, flags.unfinished);
    const topic = into ?? manifest.topic;
    let shown: { phase: string; bar: Progress } | undefined;
    const progress = (phase: string, bytes: number, totalBytes: number): void => {
      if (shown?.phase !== phase) {
        shown?.bar.clear();
        shown = { phase, bar: new Progress({ totalBytes }) };
      }
      shown.bar.update(bytes, phase);
    };
    const wait = { signal, timeoutMs: flags.timeout };
    const outcome = await withCluster({ ...flags, set: flags.set ?? topic }, (cluster) =>
      restore({ cluster, disk: nodeDisk, directory, manifest, topic, wait, dryRun, skipDamaged, note, progress }),
    ).finally(() => shown?.bar.clear());
    if (flags.json) process.stdout.write(`${JSON.stringify(outcome, null, 2)}\n`);
    const taken =
      manifest.takenAt === null ? 'unfinished backup' : `backup of ${new Date(manifest.takenAt).toISOString()}`;
    if (dryRun)
      return note(`checked ${formatBytes(outcome.checkedBytes)}. The ${taken} can be restored into ${topic}.`);
    const groups = formatCount(outcome.groups, 'group');
    note(`restored ${amount(outcome.records, outcome.bytes)} and moved ${groups}. ${topic} has the ${taken}.`);
  });
}

/** Only its owner may read it, and its name is as durable as what goes into it. */
async function makeDirectory(path: string): Promise<void> {
  const first = await mkdir(path, { recursive: true, mode: 0o700 });
  for (let made = path; first !== undefined && made.length >= first.length; made = dirname(made)) {
    await nodeDisk.syncDirectory(dirname(made));
  }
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
