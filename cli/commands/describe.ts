import type { Command } from 'commander';
import type { TopicDescription } from '../../client/index.ts';
import { addConnectionOptions, note, withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { formatTable, printable } from '../terminal/format.ts';

const EXAMPLES = `
END is the offset that the next record will get.

Examples:
  logtopic describe
  logtopic describe orders
  logtopic describe orders --json | jq '.partitions[].endOffset'`;

export function register(program: Command): void {
  const command = program
    .command('describe')
    .description("show a topic's partitions: leaders, in-sync copies and offsets")
    .argument('[topic]', 'without it, the topics are listed')
    .option('--json', 'print JSON')
    .addHelpText('after', EXAMPLES)
    .action(describe);
  addConnectionOptions(command);
}

async function describe(topic: string | undefined, flags: ConnectionFlags & { json?: boolean }): Promise<void> {
  if (topic === undefined) {
    const topics = await withClient(flags, (client) => client.topics());
    process.stdout.write(flags.json ? json({ topics }) : topics.map((name) => `${printable(name)}\n`).join(''));
    return;
  }
  const description = await withClient(flags, (client) => client.describe(topic));
  process.stdout.write(flags.json ? json(description) : table(description));
  for (const { partition, problem } of description.partitions) {
    if (problem) note(`the offsets of partition ${partition} are unknown. ${problem}`);
  }
}

function json(value: object): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}

function table({ partitions }: TopicDescription): string {
  return formatTable(
    ['PARTITION', 'LEADER', 'EPOCH', 'REPLICAS', 'IN-SYNC', 'START', 'END'],
    partitions.map(({ partition, leader, epoch, replicas, inSync, startOffset, endOffset }) => [
      partition,
      leader,
      epoch,
      replicas.join(',') || null,
      inSync.join(',') || null,
      startOffset,
      endOffset,
    ]),
  );
}
