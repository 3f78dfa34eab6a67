import type { Command } from 'commander';
import { addConnectionOptions } from '../connection/connect.ts';
import { lazily } from '../flags/lazily.ts';
import { parseWholeNumber } from '../flags/values.ts';

const EXAMPLES = `
An open transaction holds up readers of committed records in each of its partitions, until it ends or times out.

Examples:
  logtopic transactions list
  logtopic transactions abort billing-0
  logtopic transactions abort --topic orders --partition 3`;

export function define(transactions: Command): void {
  transactions.description('list transactions, or abort one that holds readers up').addHelpText('after', EXAMPLES);
  const run = (): Promise<typeof import('../repair/transactions.ts')> => import('../repair/transactions.ts');
  const commands = [
    transactions
      .command('list')
      .description('list the transactions that are open or being ended, oldest first')
      .option('--topic <topic>', 'only those that write to this topic')
      .option('--all', 'also the transactional ids that are idle')
      .action(lazily(run, 'list')),
    transactions
      .command('abort')
      .description('abort an open transaction in all of its partitions, as its timeout would')
      .argument('[id]', 'its transactional id')
      .option('--topic <topic>', 'instead of an id: the oldest that is open in a partition of this topic')
      .option('--partition <number>', 'that partition', parseWholeNumber)
      .option('--yes', 'abort without being asked')
      .action(lazily(run, 'abort')),
  ];
  for (const command of commands) addConnectionOptions(command.option('--json', 'print JSON'));
}
