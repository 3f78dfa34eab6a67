import { Option } from 'commander';
import type { Command } from 'commander';
import { addArchiveOptions } from '../flags/archive.ts';
import { lazily } from '../flags/lazily.ts';
import { addTransferOptions } from './backup.ts';

const EXAMPLES = `
The topic must have enough partitions, and be empty or hold an earlier restore
of this backup. Nothing is ever overwritten. Start producers and consumers
afterwards. If it is interrupted, run it again. A group that reads another
topic is left alone, unless --shared-groups says to move it.

Examples:
  logtopic restore /backups/orders
  logtopic restore /backups/orders orders-copy -n shop
  logtopic restore /backups/orders --dry-run
  logtopic restore s3://backups/shop orders`;

export function define(command: Command): void {
  const shared = new Option('--shared-groups <action>', 'move groups that read other topics too, or skip them');
  command
    .description('put a backup or an archive into a topic, with its offsets, timestamps and group positions')
    .argument('<directory>', 'or an archive, as s3://bucket/prefix')
    .argument('[topic]', 'default: the name that it was backed up under')
    .option('--dry-run', 'check the whole backup and the topic, and change nothing')
    .option('--skip-damaged', 'restore what can still be read of a damaged backup')
    .option('--unfinished', 'accept a first backup that never finished')
    .option('--allow-deleted-keys', 'restore a compacted topic though deleted keys may come back')
    .addOption(shared.choices(['move', 'skip']))
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../backup/run.ts'), 'runRestore'));
  addArchiveOptions(command);
  addTransferOptions(command);
}
