import type { Command } from 'commander';
import { lazily } from '../flags/lazily.ts';

const EXAMPLES = `
It also reads Apache Kafka's segments. Damage is shown in its place, and makes the exit code 1.

Examples:
  logtopic dump data/orders-0
  logtopic dump --records data/orders-0/00000000000000000000.log`;

export function define(command: Command): void {
  command
    .description('print the batches, records and indexes in stored files; needs no broker and changes nothing')
    .argument('<path...>', "a .log, .index or .timeindex file, a partition's directory, or a data directory")
    .option('--records', "also print each batch's records")
    .option('--indexes', "also print each segment's indexes")
    .option('--json', 'print one JSON object a line, each with its "type"')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../storage/dump.ts'), 'dump'));
}
