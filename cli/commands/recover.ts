import type { Command } from 'commander';
import { lazily } from '../flags/lazily.ts';
import { parseWholeNumber } from '../flags/values.ts';
import { addConnectionOptions } from '../connection/connect.ts';

const EXAMPLES = `
Use it only when every in-sync replica of a partition is gone for good: if one may
come back, wait, and nothing is lost. It makes the best remaining replica the
leader. It says what that loses, and asks before it changes anything.

Examples:
  logtopic recover orders
  logtopic recover orders --partition 3 --yes`;

export function define(command: Command): void {
  command
    .description('bring back partitions that have no in-sync replica left, accepting a loss')
    .argument('<topic>')
    .option('--partition <number>', 'only this partition; default: all that need it', parseWholeNumber)
    .option('--yes', 'accept the loss without being asked')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../repair/recover.ts'), 'recover'));
  addConnectionOptions(command);
}
