import type { Command } from 'commander';
import { addConnectionOptions } from '../connection/connect.ts';
import { lazily } from '../flags/lazily.ts';
import { between } from '../flags/values.ts';

const EXAMPLES = `
It writes random bytes, which stay until retention deletes them: give it a topic
of its own. It exits with 1 unless every record comes back as it was written.

Examples:
  logtopic bench scratch
  logtopic bench scratch --append --records 2000 --in-flight 1
  logtopic bench scratch --append --records 10000 --size 16384 --json`;

export function define(command: Command): void {
  command
    .description('write junk to a topic, read it back, and print the rates and the latency')
    .argument('<topic>')
    // Each record's offset and latency stay in memory, hence the limit.
    .option('--records <count>', 'how many to write', between(1, 10_000_000), 100_000)
    .option('--size <bytes>', "of each record's value", between(1, 16 * 1024 * 1024), 1024)
    .option('--in-flight <count>', 'how many records may await acknowledgement at once', between(1, 100_000), 1000)
    .option('--append', 'go on even if the topic already holds records')
    .option('--json', 'print JSON')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../bench/run.ts'), 'bench'));
  addConnectionOptions(command);
}
