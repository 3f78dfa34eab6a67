import type { Command } from 'commander';
import { addArchiveOptions } from '../flags/archive.ts';
import { lazily } from '../flags/lazily.ts';

const EXAMPLES = `
It exits with 1 if there is damage, and names the offsets. What a broker mends by itself with nothing lost, such
as a wrong index or a torn last write, is only noted.

Examples:
  logtopic verify data
  logtopic verify data/orders-0 --json
  logtopic verify s3://backups/shop > orders.yaml   # the LogTopic that restores it`;

export function define(command: Command): void {
  command
    .description("check every stored batch of a stopped broker's data, or of an archive; changes nothing")
    .argument('<dir>', "a data directory, or one partition's, or s3://bucket/prefix")
    .option('--json', 'print the findings as JSON')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../storage/verify.ts'), 'verify'));
  addArchiveOptions(command);
}
