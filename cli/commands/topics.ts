import { InvalidArgumentError } from 'commander';
import type { Command } from 'commander';
import type { Position, TopicSettings, TopicSummary } from '../../client/index.ts';
import { listOf } from '../../util/collections.ts';
import { addConnectionOptions, withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { between, collect, parsePosition, parseWholeNumber } from '../flags/values.ts';
import { formatCount, formatTable } from '../terminal/format.ts';
import { note, printJson, usageError } from '../terminal/messages.ts';

const EXAMPLES = `
Examples:
  logtopic topics list
  logtopic topics create orders --partitions 6 retention.time=30d
  logtopic topics alter orders cleanup=compact --reset retention.time
  logtopic topics trim orders --to 2025-06-30T14:00:00Z --dry-run
  logtopic topics compact prices
  logtopic topics delete orders`;

const SETTINGS = "fields of a LogTopic's spec, such as retention.time=30d or cleanup=compact";

interface Flags extends ConnectionFlags {
  dryRun?: boolean;
  partitions?: number;
  replicas?: number;
  reset?: string[];
}

type Settings = Record<string, string | null>;

function parseSetting(text: string, earlier: Settings = {}): Settings {
  const [, name, value] = /^([\w.]+)=(.+)$/.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Give a name and a value, such as retention.time=30d.');
  if (name === 'partitions' || name === 'replicas') throw new InvalidArgumentError(`Use --${name}.`);
  return { ...earlier, [name]: value! };
}

export function define(topics: Command): void {
  topics.description('list, create, alter, trim, compact or delete topics').addHelpText('after', EXAMPLES);
  const onTopic = (name: string, description: string): Command =>
    topics.command(name).description(description).argument('<topic>');
  const changing = (name: string, description: string): Command =>
    onTopic(name, description).option('--dry-run', 'show what would change, and change nothing');
  const commands = [
    topics.command('list').description('list the topics, with the settings that they state').action(list),
    changing('create', 'create a topic, and wait until it takes writes')
      .argument('[settings...]', SETTINGS, parseSetting)
      .option('--partitions <count>', 'default: 1', between(1, 10_000))
      .option('--replicas <count>', "default, and at least: the host's", between(1, 9))
      .action(create),
    changing('alter', "change a created topic's settings, or add partitions")
      .argument('[settings...]', SETTINGS, parseSetting)
      .option('--partitions <count>', 'how many it is to have', between(1, 10_000))
      .option('--reset <setting>', 'go back to its default (repeatable)', collect)
      .action(alter),
    changing('trim', "delete a created topic's oldest records, for good")
      .requiredOption(
        '--to <position>',
        'what is before this goes: latest, an offset, a time, or an age such as 15m',
        parsePosition,
      )
      .option('--partition <number>', 'only this partition', parseWholeNumber)
      .action(trim),
    onTopic('compact', 'compact a compacted topic now').action(compact),
    changing('delete', 'delete a created topic and its records, for good').action(remove),
  ];
  for (const command of commands) addConnectionOptions(command.option('--json', 'print JSON'));
}

function tableOf(topics: readonly TopicSummary[]): string {
  const rows = topics.map(({ topic, partitions, replicas, created, settings, stated }) => [
    ...[topic, partitions, replicas, created ? 'created' : 'declared'],
    stated.map((name) => `${name}=${settings[name]}`).join(' ') || null,
  ]);
  return formatTable(['TOPIC', 'PARTITIONS', 'REPLICAS', 'KIND', 'SETTINGS'], rows);
}

function report(flags: Flags, outcome: object, table: string): void {
  if (flags.json) printJson({ ...outcome, dryRun: flags.dryRun ?? false });
  else process.stdout.write(table);
  if (flags.dryRun) note('this was a dry run, and nothing has changed.');
}

async function list(flags: Flags): Promise<void> {
  const topics = await withClient(flags, (client) => client.admin.listTopics());
  if (flags.json) printJson({ topics });
  else if (topics.length === 0) note('there are no topics. One is made by: logtopic topics create NAME');
  else process.stdout.write(tableOf(topics));
}

async function create(topic: string, settings: Settings | undefined, flags: Flags, command: Command): Promise<void> {
  const { partitions, replicas, dryRun } = flags;
  // `set` defaults to the topic, and one that is yet to be made cannot say which broker set is meant.
  const where = { ...flags, set: command.args[0] === flags.set ? undefined : flags.set };
  const spec = { ...(settings as TopicSettings), partitions, replicas };
  const made = await withClient(where, (client) => client.admin.createTopic(topic, spec, { dryRun }));
  report(flags, made, tableOf([made]));
}

async function alter(topic: string, settings: Settings | undefined, flags: Flags): Promise<void> {
  const { partitions, dryRun, reset = [] } = flags;
  const changes = { ...Object.fromEntries(reset.map((name) => [name, null])), ...settings };
  if (partitions === undefined && Object.keys(changes).length === 0) {
    throw usageError('Say what to change: a setting such as retention.time=30d, --reset or --partitions.');
  }
  const altered = await withClient(flags, (client) =>
    client.admin.alterTopic(topic, { ...changes, partitions }, { dryRun }),
  );
  report(flags, altered, tableOf([altered]));
}

async function trim(topic: string, flags: Flags & { to: Position; partition?: number }): Promise<void> {
  const { to, partition, dryRun } = flags;
  const partitions = await withClient(flags, (client) => client.admin.trim(topic, { to, partition, dryRun }));
  const rows = partitions.map((one) => [one.partition, one.from, one.to]);
  report(flags, { topic, partitions }, formatTable(['PARTITION', 'FROM', 'TO'], rows));
}

async function compact(topic: string, flags: Flags): Promise<void> {
  const { pending } = await withClient(flags, (client) => client.admin.compact(topic));
  if (flags.json) printJson({ topic, pending });
  else if (pending.length === 0) note(`compacted ${topic}.`);
  else
    note(
      `still compacting ${formatCount(pending.length, 'partition')} (${listOf(pending)}), as far as compaction.minLag allows.`,
    );
}

async function remove(topic: string, flags: Flags): Promise<void> {
  const { dryRun = false } = flags;
  await withClient(flags, (client) => client.admin.deleteTopic(topic, { dryRun }));
  if (!flags.json && !dryRun) note(`deleted ${topic} and its records.`);
  report(flags, { topic, deleted: !dryRun }, '');
}
