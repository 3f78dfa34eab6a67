import type { Command } from 'commander';
import type { GroupDescription, Position } from '../../client/index.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { sum } from '../../util/collections.ts';
import { collect, parsePosition, parseWholeNumber } from '../flags/values.ts';
import { addConnectionOptions, withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { formatCount, formatSeconds, formatTable, printable } from '../terminal/format.ts';
import { note, printJson, usageError } from '../terminal/messages.ts';

const EXAMPLES = `
Examples:
  logtopic groups list
  logtopic groups describe billing
  logtopic groups reset billing --to earliest --dry-run
  logtopic groups reset billing --topic orders --partition 2 --to 1500
  logtopic groups reset billing --to 2025-06-30T14:00:00Z
  logtopic groups remove-topic billing orders-copy
  logtopic groups delete billing`;

const COLUMNS = `
OFFSET is the next record that the group will handle, LAG how many follow it, and BEHIND how long it has waited.
OVERTAKEN-IN is how long the group may stand still before retention deletes a record that it needs.`;

interface Lag {
  readonly lagRecords: number | null;
  readonly lagSeconds: number | null;
}

interface ResetFlags extends ConnectionFlags {
  to: Position;
  topic?: string[];
  partition?: number;
  dryRun?: boolean;
}

export function define(groups: Command): void {
  groups.description('list, describe, reset or delete consumer groups').addHelpText('after', EXAMPLES);
  const commands = [
    groups
      .command('list')
      .description('list the groups with their lag, worst first')
      .option('--topic <topic>', 'only those that read this topic')
      .action(list),
    groups
      .command('describe')
      .description("show a group's members, offsets and lag")
      .argument('<group>')
      .addHelpText('after', COLUMNS)
      .action(describe),
    groups
      .command('reset')
      .description('move the offsets of a group that has no active members')
      .argument('<group>')
      .requiredOption('--to <position>', 'earliest, latest, an offset, a time, or an age such as 15m', parsePosition)
      .option('--topic <topic>', "may be repeated (default: all the group's topics)", collect)
      .option('--partition <number>', 'only this partition', parseWholeNumber)
      .option('--dry-run', 'show what would change, and change nothing')
      .action(reset),
    groups
      .command('remove-topic')
      .description("forget a group's offsets in one topic, which none of its members reads")
      .argument('<group>')
      .argument('<topic>')
      .action(removeTopic),
    groups
      .command('delete')
      .description('forget a group that has no active members, and its offsets')
      .argument('<group>')
      .action(remove),
  ];
  for (const command of commands) addConnectionOptions(command.option('--json', 'print JSON'));
}

async function list(flags: ConnectionFlags & { topic?: string }): Promise<void> {
  const groups = await withClient(flags, async (client) =>
    forEachLimited(await client.groups.list({ topic: flags.topic }), async (summary) => {
      // It may have been deleted since, or read a topic that the caller may not see.
      const description = await client.groups.describe(summary.group).catch(() => undefined);
      return { ...summary, ...lagOf(description, flags.topic) };
    }),
  );
  if (flags.json) return printJson({ groups });
  if (groups.length === 0) return note('there are no groups. One is made by: logtopic consume TOPIC --group NAME');
  const worst = ({ lagRecords }: Lag): number => lagRecords ?? Number.MAX_VALUE;
  const rows = groups
    .toSorted((a, b) => worst(b) - worst(a))
    .map(({ group, members, topics, lagRecords, lagSeconds }) => [
      group,
      members,
      topics.join(',') || null,
      lagRecords ?? 'unknown',
      formatSeconds(lagSeconds),
    ]);
  process.stdout.write(formatTable(['GROUP', 'MEMBERS', 'TOPICS', 'LAG', 'BEHIND'], rows));
}

/** Unknown if any part of it is, since a sum of the rest would look better than it is. */
function lagOf(description: GroupDescription | undefined, only: string | undefined): Lag {
  const rows = description?.partitions.filter(({ topic }) => topic === (only ?? topic));
  if (!rows || rows.some(({ lagRecords }) => lagRecords === null)) return { lagRecords: null, lagSeconds: null };
  const ages = rows.map(({ lagSeconds }) => lagSeconds);
  return {
    lagRecords: sum(rows, ({ lagRecords }) => lagRecords!),
    lagSeconds: ages.includes(null) ? null : ages.reduce<number>((most, age) => Math.max(most, age!), 0),
  };
}

async function describe(group: string, flags: ConnectionFlags): Promise<void> {
  const description = await withClient(flags, (client) => client.groups.describe(group));
  if (flags.json) return printJson(description);
  process.stdout.write(formatDescription(description));
  for (const row of description.partitions) {
    const { topic, partition, endOffset, lagRecords, lagSeconds, expiredRecords, offsetsPastEnd } = row;
    const name = `${topic}-${partition}`;
    if (offsetsPastEnd) {
      const skipped = formatCount(offsetsPastEnd, 'record');
      note(
        `the offset in ${name} is past its end, so the next ${skipped} may be skipped. Move it: logtopic groups reset`,
      );
    }
    if (lagRecords && lagSeconds === null) note(`the leader of ${name} did not say how long its records have waited.`);
    if (endOffset === null) note(`the lag of ${name} is unknown: its topic is gone, or its leader did not answer.`);
    if (expiredRecords) note(`retention deleted ${formatCount(expiredRecords, 'record')} of ${name} unread.`);
  }
}

async function reset(group: string, flags: ResetFlags): Promise<void> {
  const { to, partition, dryRun = false } = flags;
  const outcome = await withClient(flags, async (client) => {
    const topics = flags.topic ?? (await client.groups.list()).find((each) => each.group === group)?.topics ?? [];
    if (topics.length === 0) {
      const message = `There is no group ${JSON.stringify(group)} with offsets. Check the name, or add --topic to make it.`;
      throw new LogtopicError('UNKNOWN_GROUP', message);
    }
    if (!flags.topic && topics.length > 1 && (partition !== undefined || typeof to === 'number')) {
      const message = `The group reads ${topics.join(', ')}. Say with --topic which one the offset or partition is of.`;
      throw usageError(message);
    }
    const targets = topics.map((topic) => ({ topic, partition, to }));
    return client.groups.reset(group, targets, { dryRun });
  });
  const rows = outcome.changes.map((change) => [change.topic, change.partition, change.from, change.to]);
  if (flags.json) printJson({ group, dryRun, ...outcome });
  else process.stdout.write(formatTable(['TOPIC', 'PARTITION', 'FROM', 'TO'], rows));
  if (outcome.changes.some(({ clamped }) => clamped)) {
    note(`offset ${String(to)} lies outside some partitions; they get their nearer end.`);
  }
  if (dryRun) note('this was a dry run, and nothing has changed.');
  if (outcome.members > 0) note(`the group has ${formatCount(outcome.members, 'active member')} to stop first.`);
}

async function removeTopic(group: string, topic: string, flags: ConnectionFlags): Promise<void> {
  const { partitions } = await withClient(flags, (client) => client.groups.removeTopic(group, topic));
  if (partitions === 0) {
    const message = `Group ${JSON.stringify(group)} has no offsets in topic ${JSON.stringify(topic)}. "logtopic groups list" shows its topics.`;
    throw new LogtopicError('UNKNOWN_TOPIC', message);
  }
  if (flags.json) printJson({ group, topic, partitions });
  else note(`took ${topic} out of group ${JSON.stringify(group)}, with ${formatCount(partitions, 'offset')}.`);
}

async function remove(group: string, flags: ConnectionFlags): Promise<void> {
  await withClient(flags, (client) => client.groups.delete(group));
  if (flags.json) printJson({ group, deleted: true });
  else note(`deleted group ${JSON.stringify(group)}.`);
}

function formatDescription({ group, members, partitions }: GroupDescription): string {
  const names = new Map(members.map(({ member, name }) => [member, name ?? member]));
  const offsets = formatTable(
    ['TOPIC', 'PARTITION', 'OFFSET', 'END', 'LAG', 'BEHIND', 'OVERTAKEN-IN', 'MEMBER'],
    partitions.map((row) => [
      row.topic,
      row.partition,
      row.offset,
      row.endOffset,
      row.offsetsPastEnd ? 'past the end' : row.lagRecords,
      formatSeconds(row.lagSeconds),
      formatSeconds(row.secondsUntilOvertaken),
      row.member && `${names.get(row.member) ?? row.member}${row.revoking ? ' (handing on)' : ''}`,
    ]),
  );
  if (members.length === 0) return `${offsets}\nGroup ${printable(group)} has no active members.\n`;
  const rows = members.map(({ member, name, connected, topics }) => [
    name ?? member,
    connected ? 'connected' : 'away',
    partitions.filter((row) => row.member === member).length,
    topics.join(','),
  ]);
  return `${offsets}\n${formatTable(['MEMBER', 'STATE', 'PARTITIONS', 'TOPICS'], rows)}`;
}
