/** `logtopic plan` without a cluster: what the topics in some files would get. */
import { deletedBy, withoutRetention } from '../../crds/deletion.ts';
import { readTopics } from '../../crds/read.ts';
import type { TopicFile } from '../../crds/read.ts';
import { asGuest, type ResolvedTopic } from '../../crds/resolve.ts';
import { archiveSums, sizeBrokerSet } from '../../crds/sizing.ts';
import type { Sizing } from '../../crds/sizing.ts';
import { formatSize } from '../../crds/units.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { formatCount, section } from '../terminal/format.ts';
import { note } from '../terminal/messages.ts';

interface SetPlan {
  readonly host: ResolvedTopic;
  readonly guests: readonly ResolvedTopic[];
  readonly sizing: Sizing;
}

export function planSizing(files: readonly TopicFile[], { json }: { json?: true }): void {
  const plans = planSets(readTopics(files, { forCluster: true, note }));
  process.stdout.write(json ? plans.map(toJsonLine).join('') : plans.map(toText).join('\n'));
}

function planSets(topics: readonly ResolvedTopic[]): SetPlan[] {
  for (const { name, replicas, spec } of topics.filter((topic) => topic.spec.hostedBy !== undefined)) {
    const host = topics.find((topic) => topic.objectName === spec.hostedBy);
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
      const guests = topics
        .filter(({ spec }) => spec.hostedBy === host.objectName)
        .map((guest) => asGuest(guest, [host]));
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
  const archives = [plan.host, ...plan.guests].flatMap(({ name, archived }) =>
    archived ? { topic: name, bytes: archived.bytes, requestsAMonth: archived.requestsAMonth } : [],
  );
  const figures = {
    brokers,
    diskBytes,
    pageCacheBytes,
    memoryBytes,
    cpuMillicores,
    ...(archives.length > 0 && { archives }),
  };
  return `${JSON.stringify({ ...names, ...figures, sums, assumed, notes: notesOf(plan) })}\n`;
}

function deletesOf({ settings }: ResolvedTopic): string {
  return deletedBy({ ...withoutRetention(settings), cleanup: 'delete' }, settings).join(', and ') || 'nothing';
}

function toText(plan: SetPlan): string {
  const { host, guests, sizing } = plan;
  const shapeOf = (topic: ResolvedTopic): string =>
    `${topic.name}: ${formatCount(topic.partitions, 'partition')} × ${formatCount(topic.replicas, 'replica')}; deletes ${deletesOf(topic)}`;
  const lines = [
    shapeOf(host),
    ...section(`${formatCount(sizing.brokers, 'broker')}, each with`, [
      `disk        ${formatSize(sizing.diskBytes)}`,
      `memory      ${formatSize(sizing.memoryBytes)}`,
      `page cache  ${formatSize(sizing.pageCacheBytes)} of that`,
      `CPU         ${sizing.cpuMillicores}m`,
    ]),
    ...section('Guests', guests.map(shapeOf)),
    ...section('Sums', [
      ...sizing.sums,
      ...guests.flatMap((guest) => archiveSums(guest).map((sum) => `${guest.name}: ${sum}`)),
    ]),
    ...section('Assumed, since the spec does not say', sizing.assumed),
    ...section('Notes', notesOf(plan)),
  ];
  return `${lines.join('\n')}\n`;
}
