import type { Command } from 'commander';
import { addConnectionOptions } from '../connection/connect.ts';
import { lazily } from '../flags/lazily.ts';

const EXAMPLES = `
It changes nothing. It exits with 1 if it finds a fault; warnings alone give 0.
With -n it also looks at the LogTopics, pods, volume claims and the operator.

Examples:
  logtopic doctor
  logtopic doctor -n shop
  logtopic doctor orders -n shop --json`;

export function define(command: Command): void {
  command
    .description('say what is wrong, whether data is at risk, and what to do next')
    .argument('[topic]', 'default: every topic of the namespace, or of the broker set at --url')
    .option('--json', 'print JSON')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../doctor/run.ts'), 'doctor'));
  addConnectionOptions(command);
}
