import { Option } from 'commander';
import type { Command } from 'commander';
import { CODECS } from '../../protocol/codecs/codecs.ts';
import { lazily } from '../flags/lazily.ts';
import { parseDelimiter, parseDuration, parseHeader, parseWholeNumber } from '../flags/values.ts';
import { addConnectionOptions } from '../connection/connect.ts';

const EXAMPLES = `
It exits with 0 only when every record is acknowledged. At a bad line it stops,
and says how many records were stored.

Examples:
  echo hello | logtopic produce orders
  echo paid | logtopic produce orders --key a7 --header source=shop
  logtopic produce orders orders.csv --format csv --key-field id
  logtopic produce orders orders.json --format json --key-field customer.id
  logtopic produce logs server.log --compression zstd
  echo '{"key":"a7","value":"paid"}' | logtopic produce orders --format jsonl
  logtopic consume old --until-end --format jsonl | logtopic produce new --format jsonl`;

export function define(command: Command): void {
  const format =
    'lines: each line is a value; json: each document is, on lines or in one array; csv: each row is, as a JSON object; ' +
    'jsonl: each line is {"key", "value", "headers", "timestamp"}';
  const acks = 'wait for all in-sync replicas, for the leader to store it, or only for its offsets';
  command
    .description('write records from a file or standard input')
    .argument('<topic>')
    .argument('[file]', 'default: standard input')
    .addOption(new Option('--format <format>', format).choices(['lines', 'json', 'csv', 'jsonl']).default('lines'))
    .option('--key <key>', 'the key of every record that has none')
    .addOption(
      new Option('--key-field <name>', 'json, csv: the field that is the key, such as customer.id').conflicts('key'),
    )
    .option('--header <name=value>', 'a header for every record; may be repeated', parseHeader)
    .option('--partition <number>', 'send all to one partition, which keeps them all in order', parseWholeNumber)
    .addOption(new Option('--compression <codec>', 'how to compress batches').choices(CODECS).default('none'))
    .addOption(new Option('--acks <acks>', acks).choices(['all', 'leader', 'none']).default('all'))
    .addOption(
      new Option('--timeout <duration>', 'how long to retry a record').argParser(parseDuration).default(120_000, '2m'),
    )
    .option('--raw', 'lines: keep CR and byte order marks, and convert nothing')
    .option('--repartition', 'jsonl: ignore each record\'s "partition", and place it by its key')
    .option('--delimiter <character>', 'csv: what separates cells, if it cannot be told', parseDelimiter)
    .option('--header-line <number>', "csv: the line with the columns' names, if it cannot be told", parseWholeNumber)
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../produce/run.ts'), 'produce'));
  addConnectionOptions(command);
}
