import { Option } from 'commander';
import type { Command } from 'commander';
import { parsePosition, parseWholeNumber } from '../arguments.ts';
import { addConnectionOptions } from '../connect.ts';
import type { ConsumeFlags } from '../consume.ts';

const EXAMPLES = `
Records are in order within each partition. Without --until-end or --count it
waits for more until it is interrupted.

Examples:
  logtopic consume orders --until-end
  logtopic consume orders --from latest
  logtopic consume orders --from 15m --format jsonl
  logtopic consume orders --from 2025-06-30T14:00:00Z --count 10
  logtopic consume orders --partition 2 --from 4711
  logtopic consume orders --group billing`;

export function register(program: Command): void {
  const from = 'earliest, latest, an offset, an ISO time or an age such as 15m; a group uses it only when it is new';
  const format = 'lines: each value on a line; jsonl: whole records, as produce takes them';
  const group = "share the partitions with the group's other members, and resume where it left off";
  const command = program
    .command('consume')
    .description('print records to standard output')
    .argument('<topic>')
    .addOption(new Option('--from <position>', from).argParser(parsePosition).default('earliest'))
    .option('--partition <number>', 'read only this partition', parseWholeNumber)
    .addOption(new Option('--group <name>', group).conflicts('partition'))
    .option('--count <number>', 'stop after this many records', parseWholeNumber)
    .option('--until-end', 'stop at the records that are there now')
    .addOption(new Option('--format <format>', format).choices(['lines', 'jsonl']).default('lines'))
    .option('--skip-expired', 'go on past records that retention deleted before they were read')
    .option('--skip-damaged', 'go on past records that a disk damaged')
    .addHelpText('after', EXAMPLES)
    .action(async (topic: string, flags: ConsumeFlags) => {
      await (await import('../consume.ts')).consume(topic, flags);
    });
  addConnectionOptions(command);
}
