import { Option } from 'commander';
import type { Command } from 'commander';
import { lazily } from '../flags/lazily.ts';
import { parseDuration } from '../flags/values.ts';
import { addConnectionOptions } from '../connection/connect.ts';

const EXAMPLES = `
Run it again to add what is new, or to go on after an interruption. It exits
with 1 on every run while the backup lacks records or groups, until that is
accepted, and if a restore would bring deleted keys back.

Examples:
  logtopic backup orders /backups/orders
  logtopic backup orders /backups/orders -n shop`;

/** The flags that backup and restore share. */
export function addTransferOptions(command: Command): void {
  const timeout = new Option('--timeout <duration>', 'how long to wait for a partition that makes no progress');
  command
    .addOption(timeout.argParser(parseDuration).default(120_000, '2m'))
    .option('--json', 'print a summary as JSON');
  addConnectionOptions(command);
}

export function define(command: Command): void {
  command
    .description("copy a topic's records and group positions to a directory")
    .argument('<topic>')
    .argument('<directory>', 'one for each topic')
    .option('--accept <code>', 'accept what the backup lacks; the run that names it prints the code')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../backup/run.ts'), 'runBackup'));
  addTransferOptions(command);
}
