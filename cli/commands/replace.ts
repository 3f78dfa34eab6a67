import type { Command } from 'commander';
import { Option } from 'commander';
import { addClusterOptions } from '../flags/cluster.ts';
import { lazily } from '../flags/lazily.ts';

const EXAMPLES = `
It deletes the broker's volume, and a new pod copies every replica again. Use it
when a node is gone for good, or to give a broker another storage class, size or
node. It refuses unless minInSync other replicas of each partition answer now,
in sync and undamaged, and no retained records would lose a replica. Several
pods are replaced one after another.

Examples:
  logtopic replace orders-1 -n shop
  logtopic replace orders-0 orders-1 orders-2 -n shop
  logtopic replace orders-1 -n shop --dry-run`;

export function define(command: Command): void {
  command
    .description('replace a broker on Kubernetes, and its volume, if that loses nothing')
    .argument('<pod...>')
    .option('--dry-run', 'only say whether it would be safe now')
    .option('--no-wait', 'leave the request with the operator, and return')
    .addOption(new Option('--cancel', 'take back a request that has not been carried out').conflicts('dryRun'))
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../repair/replace.ts'), 'replace'));
  addClusterOptions(command);
}
