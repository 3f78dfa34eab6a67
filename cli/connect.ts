import { Option } from 'commander';
import type { Command } from 'commander';
import type { Client, ConnectOptions } from '../client/index.ts';
import { DEFAULT_URL } from '../client/options.ts';
import { printable } from './table.ts';

export interface ConnectionFlags {
  url: string;
}

/** The flags of every command that talks to a broker. */
export function addConnectionOptions(command: Command): Command {
  const url = new Option('--url <url>', 'any broker of the set, or several with commas between');
  return command.addOption(url.env('LOGTOPIC_URL').default(DEFAULT_URL));
}

/** Runs the work with a client, and closes that afterwards without waiting for anything unfinished. */
export async function withClient<T>(
  flags: ConnectionFlags,
  work: (client: Client) => Promise<T>,
  options: ConnectOptions = {},
): Promise<T> {
  const { connect } = await import('../client/index.ts');
  const client = connect({
    url: flags.url || DEFAULT_URL,
    onRetry: (error) => note(`still trying. ${error.message}`),
    ...options,
  });
  try {
    return await work(client);
  } finally {
    // The work's own error says more than what closing makes of it.
    await client.close({ signal: AbortSignal.abort() }).catch(() => {});
  }
}

/** A line on standard error, over any progress line. */
export function note(message: string): void {
  process.stderr.write(`${process.stderr.isTTY ? '\r\x1b[K' : ''}logtopic: ${printable(message)}\n`);
}
