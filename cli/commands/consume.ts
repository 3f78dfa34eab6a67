import { Option } from 'commander';
import type { Command } from 'commander';
import { lazily } from '../flags/lazily.ts';
import { parseLimit, parsePattern, parsePosition, parseWholeNumber } from '../flags/values.ts';
import { addConnectionOptions } from '../connection/connect.ts';

const EXAMPLES = `
Records are in order within each partition. Without --until, --until-end or --count
it waits for more until it is interrupted.

Examples:
  logtopic consume orders --until-end
  logtopic consume orders --tail 10
  logtopic consume orders --key a7 --from 2h --until 1h
  logtopic consume orders --grep 'declined|refunded' --format json
  logtopic consume orders --from 15m --format jsonl
  logtopic consume orders --from 2025-06-30T14:00:00Z --count 10
  logtopic consume orders --partition 2 --from 4711
  logtopic consume orders --group billing`;

export function define(command: Command): void {
  const from = 'earliest, latest, an offset, an ISO time or an age such as 15m; a group uses it only when it is new';
  const format =
    'table (the default on a terminal); lines: each value on a line (the default elsewhere); ' +
    'jsonl: whole records, as produce takes them; json: the same, with JSON values as JSON';
  const group = "share the partitions with the group's other members, and resume where it left off";
  command
    .description('print records to standard output')
    .argument('<topic>')
    .addOption(new Option('--from <position>', from).argParser(parsePosition).default('earliest'))
    .option('--partition <number>', 'read only this partition', parseWholeNumber)
    .addOption(new Option('--group <name>', group).conflicts('partition'))
    .addOption(
      new Option('--tail <number>', 'start with the last so many records')
        .argParser(parseWholeNumber)
        .conflicts(['from', 'group']),
    )
    .addOption(
      new Option('--until <position>', 'stop before this offset, ISO time or age')
        .argParser(parseLimit)
        .conflicts('group'),
    )
    .option('--key <key>', 'print only records with this key')
    .option('--grep <pattern>', 'print only records whose value matches this regular expression', parsePattern)
    .option('--count <number>', 'stop after this many records', parseWholeNumber)
    .option('--until-end', 'stop at the records that are there now')
    .addOption(new Option('--format <format>', format).choices(['table', 'lines', 'jsonl', 'json']))
    .option('--skip-expired', 'go on past records that retention deleted before they were read')
    .option('--skip-damaged', 'go on past records that a disk damaged')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../consume/run.ts'), 'consume'));
  addConnectionOptions(command);
}
