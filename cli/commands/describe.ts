import type { Command } from 'commander';
import type { TopicDescription } from '../../client/index.ts';
import { addConnectionOptions, withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { formatLines, formatTable } from '../terminal/format.ts';
import { note, printJson } from '../terminal/messages.ts';

const EXAMPLES = `
END is the offset that the next record will get.

Examples:
  logtopic describe
  logtopic describe orders
  logtopic describe orders --json | jq '.partitions[].endOffset'`;

export function define(command: Command): void {
  command
    .description("show a topic's partitions: leaders, in-sync replicas and offsets")
    .argument('[topic]', 'without it, the topics are listed')
    .option('--json', 'print JSON')
    .addHelpText('after', EXAMPLES)
    .action(describe);
  addConnectionOptions(command);
}

async function describe(topic: string | undefined, flags: ConnectionFlags): Promise<void> {
  if (topic === undefined) {
    const topics = await withClient(flags, (client) => client.topics());
    return flags.json ? printJson({ topics }) : void process.stdout.write(formatLines(topics));
  }
  const description = await withClient(flags, (client) => client.describe(topic));
  if (flags.json) printJson(description);
  else process.stdout.write(table(description));
  for (const { partition, problem } of description.partitions) {
    if (problem) note(`the offsets of partition ${partition} are unknown. ${problem}`);
  }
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
