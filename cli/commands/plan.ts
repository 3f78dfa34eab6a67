import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import type { TopicFile } from '../../crds/read.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { sizeBrokerSet } from '../../crds/sizing.ts';
import type { Sizing } from '../../crds/sizing.ts';
import { formatDuration, formatSize } from '../../crds/units.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { note } from '../connection/connect.ts';
import { addClusterOptions, usesCluster } from '../flags/cluster.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { formatCount } from '../terminal/format.ts';

interface SetPlan {
  readonly host: ResolvedTopic;
  readonly guests: readonly ResolvedTopic[];
  readonly sizing: Sizing;
}

const collect = (value: string, previous: string[] = []): string[] => [...previous, value];

export function register(program: Command): void {
  const command = program
    .command('plan')
    .description('show what a LogTopic would get or, on a cluster, what would grow, restart or be deleted')
    .requiredOption('-f, --file <file>', 'LogTopics in YAML, or - for standard input (repeatable)', collect)
    .option('--json', 'print one JSON object a line, one for each broker set');
  addClusterOptions(command)
    .addHelpText('after', '\nExamples:\n  logtopic plan -f orders.yaml\n  logtopic plan -f orders.yaml -n shop')
    .action(async (flags: ClusterFlags & { file: string[]; json?: true }) => {
      const files = await Promise.all(flags.file.map(read));
      if (usesCluster(flags)) return (await import('../plan/live.ts')).planLive(files, flags);
      const { readTopics } = await import('../../crds/read.ts');
      const plans = planSets(readTopics(files, { forCluster: true, note }));
      process.stdout.write(flags.json ? plans.map(toJsonLine).join('') : plans.map(toText).join('\n'));
    });
}

async function read(file: string): Promise<TopicFile> {
  const { legacyHookDecode } = await import('@exodus/bytes/encoding-lite.js');
  try {
    if (file === '-') return { file: 'standard input', text: legacyHookDecode(await buffer(process.stdin)) };
    return { file, text: legacyHookDecode(await readFile(file)) };
  } catch (cause) {
    throw new LogtopicError('INVALID_CONFIG', `Cannot read ${file}: ${messageOf(cause)}.`, { cause });
  }
}

function planSets(topics: readonly ResolvedTopic[]): SetPlan[] {
  for (const { name, replicas, spec } of topics.filter((topic) => topic.spec.hostedBy !== undefined)) {
    const host = topics.find((topic) => topic.name === spec.hostedBy);
    const refuse = (why: string): LogtopicError =>
      new LogtopicError('INVALID_CONFIG', `${name} is hosted by ${JSON.stringify(spec.hostedBy)}, ${why}`);
    if (!host) throw refuse('which is in none of the files. Add its file with -f: the two are sized together.');
    if (host.spec.hostedBy !== undefined) throw refuse(`which has no brokers. Set hostedBy: ${host.spec.hostedBy}.`);
    if ((host.spec.brokers?.count ?? replicas) < replicas)
      throw refuse(`which has too few brokers for ${replicas} replicas.`);
  }
  return topics
    .filter(({ spec }) => spec.hostedBy === undefined)
    .map((host) => {
      const guests = topics.filter(({ spec }) => spec.hostedBy === host.name);
      return { host, guests, sizing: sizeBrokerSet(host, guests) };
    });
}

function notesOf({ host, guests, sizing }: SetPlan): string[] {
  return [
    ...sizing.warnings,
    ...host.notes,
    ...guests.flatMap(({ name, notes }) => notes.map((note) => `${name}: ${note}`)),
  ];
}

function toJsonLine(plan: SetPlan): string {
  const { brokers, diskBytes, pageCacheBytes, memoryBytes, cpuMillicores, sums, assumed } = plan.sizing;
  const names = { topic: plan.host.name, guests: plan.guests.map(({ name }) => name) };
  const figures = { brokers, diskBytes, pageCacheBytes, memoryBytes, cpuMillicores };
  return `${JSON.stringify({ ...names, ...figures, sums, assumed, notes: notesOf(plan) })}\n`;
}

function deletesOf({ settings: { retentionMs, retentionBytes, cleanup } }: ResolvedTopic): string {
  const causes = [
    retentionMs !== undefined && `records older than ${formatDuration(retentionMs)}`,
    retentionBytes !== undefined && `all but the newest ${formatSize(retentionBytes)} of each partition`,
    cleanup !== 'delete' && 'all but the latest record of each key',
  ];
  return causes.filter(Boolean).join(', and ') || 'nothing';
}

function toText(plan: SetPlan): string {
  const { host, guests, sizing } = plan;
  const block = (title: string, lines: readonly string[]): string[] =>
    lines.length > 0 ? ['', `${title}:`, ...lines.map((line) => `  ${line}`)] : [];
  const shapeOf = (topic: ResolvedTopic): string =>
    `${topic.name}: ${formatCount(topic.partitions, 'partition')} × ${formatCount(topic.replicas, 'replica')}; deletes ${deletesOf(topic)}`;
  const lines = [
    shapeOf(host),
    ...block(`${formatCount(sizing.brokers, 'broker')}, each with`, [
      `disk        ${formatSize(sizing.diskBytes)}`,
      `memory      ${formatSize(sizing.memoryBytes)}`,
      `page cache  ${formatSize(sizing.pageCacheBytes)} of that`,
      `CPU         ${sizing.cpuMillicores}m`,
    ]),
    ...block('Guests', guests.map(shapeOf)),
    ...block('Sums', sizing.sums),
    ...block('Assumed, since the spec does not say', sizing.assumed),
    ...block('Notes', notesOf(plan)),
  ];
  return `${lines.join('\n')}\n`;
}
