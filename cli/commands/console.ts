import { InvalidArgumentError } from 'commander';
import type { Command } from 'commander';
import { addConnectionOptions } from '../connection/connect.ts';
import { lazily } from '../flags/lazily.ts';

const EXAMPLES = `
Given a token, a CA, a cluster or --port, it serves the page on 127.0.0.1 and passes its connections on until Ctrl-C.
Otherwise it opens the broker's own page, and ends.

Examples:
  logtopic console
  logtopic console orders -n shop
  logtopic console --url wss://logs.example.com --token-file token --no-open`;

function parsePort(text: string): number {
  if (/^\d{1,5}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('Give a port from 0 to 65535.');
}

export function define(command: Command): void {
  command
    .description('open a page with the health of topics, groups and brokers, and their records')
    .argument('[topic]', 'the one to show first')
    .option('--port <port>', 'serve the page from this port of 127.0.0.1 (default: a free one)', parsePort)
    .option('--no-open', 'only print the link')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../console/run.ts'), 'runConsole'));
  addConnectionOptions(command);
}
