/** What applying some LogTopics would do to a live broker set. It asks the operator's planner, and does no I/O. */
import type { V1StatefulSet } from '@kubernetes/client-node';
import { deletedBy, keeping } from '../../crds/deletion.ts';
import type { PartitionSettings, PartitionSpec } from '../../crds/partition.ts';
import type { TopicSpec } from '../../crds/resolve.ts';
import { formatSize } from '../../crds/units.ts';
import { annotationOf, nameOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { PAUSED, RESTART, SIZED_FOR, SKIP_DELETION_DELAY } from '../../operator/names.ts';
import type { Snapshot } from '../../operator/snapshot.ts';
import { volumeBytes } from '../../operator/plan/volumes/claims.ts';
import { stayingBrokers } from '../../operator/plan/partitions/moves.ts';
import { planSet } from '../../operator/plan/plan.ts';
import type { Plan } from '../../operator/plan/plan.ts';
import { range } from '../../util/collections.ts';
import { formatCount } from '../terminal/format.ts';

export interface Edit {
  readonly name: string;
  readonly spec: TopicSpec;
  readonly annotations: Readonly<Record<string, string>>;
}

export interface Deletion {
  readonly topic: string;
  readonly what: string;
  /** When it would start, if the file were applied now. Null: at once. */
  readonly after: string | null;
  readonly settings: PartitionSettings;
  readonly partitions: readonly PartitionSpec[];
}

export interface Changes {
  readonly edits: readonly { topic: string; field: string; from: unknown; to: unknown }[];
  /** The API server or the operator would not carry these out. */
  readonly refused: readonly string[];
  readonly creates: readonly string[];
  readonly grows: readonly string[];
  readonly shrinks: readonly string[];
  readonly restarts: readonly string[];
  readonly deletes: readonly Deletion[];
  readonly notes: readonly string[];
}

/** `UNPINNED` stands for the operator's own image, which is not known here while another is pinned. */
const UNPINNED = "the operator's default";

export function planChanges(snapshot: Snapshot, edits: readonly Edit[]): Changes {
  const live = snapshot.objects.LogTopic;
  const refused = edits.flatMap((edit) => refusalOf(live.get(edit.name), edit) ?? []);
  const topics = new Map([...live, ...edits.map((edit) => [edit.name, edited(snapshot, edit)] as const)]);
  const before = planSet(snapshot);
  const image = before.hosting.host?.spec.brokers?.image === undefined ? snapshot.image : UNPINNED;
  const planWith = (LogTopic: typeof live): Plan =>
    planSet({ ...snapshot, image, objects: { ...snapshot.objects, LogTopic } });
  const after = planWith(topics);
  const notes: string[] = [];
  for (const { object, held } of after.hosting.logTopics) {
    if (!held || !edits.some(({ name }) => name === nameOf(object))) continue;
    (held.reason === 'Paused' ? notes : refused).push(`${nameOf(object)}: ${held.message}`);
  }
  const fields = edits.flatMap(({ name, spec }) =>
    live.has(name) ? differences(live.get(name)!.spec, spec, 'spec').map((one) => ({ topic: name, ...one })) : [],
  );
  if (refused.length > 0) {
    return { edits: fields, refused, creates: [], grows: [], shrinks: [], restarts: [], deletes: [], notes };
  }
  if (after.note?.reason === 'Paused' && notes.length === 0) notes.push(after.note.message);
  // A pause only puts a change off, so what it will do is still worth knowing.
  const plan = notes.length > 0 ? planWith(unpaused(topics)) : after;
  return {
    edits: fields,
    refused,
    creates: creations(snapshot, plan, edits),
    ...resizes(snapshot, plan),
    restarts: restarts(snapshot, plan),
    deletes: deletions(plan),
    notes: [...notes, ...remarks(snapshot, plan, edits)],
  };
}

function edited({ objects, namespace }: Snapshot, { name, spec, annotations }: Edit): LogTopic {
  const live = objects.LogTopic.get(name);
  const metadata = live?.metadata ?? { name, namespace, uid: `new-${name}` };
  const generation = (metadata.generation ?? 0) + (live && differences(live.spec, spec, '').length === 0 ? 0 : 1);
  return {
    ...live,
    metadata: { ...metadata, generation, annotations: { ...metadata.annotations, ...annotations } },
    spec,
  };
}

function unpaused(topics: ReadonlyMap<string, LogTopic>): Map<string, LogTopic> {
  const resume = ({ metadata, ...rest }: LogTopic): LogTopic => ({
    ...rest,
    metadata: { ...metadata, annotations: { ...metadata.annotations, [PAUSED]: 'false' } },
  });
  return new Map([...topics].map(([name, topic]) => [name, resume(topic)]));
}

/** The CRD's rules on how a spec may change. */
function refusalOf(live: LogTopic | undefined, { name, spec }: Edit): string | undefined {
  if (!live) return undefined;
  if (live.spec.hostedBy !== spec.hostedBy)
    return `${name}: hostedBy cannot change. Back up, and restore into a new topic.`;
  if (live.spec.topicName !== spec.topicName)
    return `${name}: topicName cannot change. Back up, and restore into a new topic.`;
  const [has, wants] = [live.spec.partitions ?? 1, spec.partitions ?? 1];
  return wants < has ? `${name}: partitions can only grow, and it has ${has}.` : undefined;
}

function differences(from: unknown, to: unknown, field: string): { field: string; from: unknown; to: unknown }[] {
  const nested = (value: unknown): boolean =>
    value === undefined || (typeof value === 'object' && !Array.isArray(value));
  if (!nested(from) || !nested(to)) {
    return JSON.stringify(from) === JSON.stringify(to) ? [] : [{ field, from: from ?? null, to: to ?? null }];
  }
  const [a, b] = [(from ?? {}) as Record<string, unknown>, (to ?? {}) as Record<string, unknown>];
  return Object.keys({ ...a, ...b }).flatMap((key) => differences(a[key], b[key], `${field}.${key}`));
}

function creations({ objects, set }: Snapshot, { sizing, hosting }: Plan, edits: readonly Edit[]): string[] {
  const topics = hosting.logTopics.flatMap(({ topic }) =>
    topic && !objects.LogTopic.has(topic.objectName) && edits.some(({ name }) => name === topic.objectName)
      ? [
          `topic ${topic.name}: ${formatCount(topic.partitions, 'partition')} × ${formatCount(topic.replicas, 'replica')}`,
        ]
      : [],
  );
  if (!sizing || objects.StatefulSet.has(set)) return topics;
  const each = `${formatSize(sizing.diskBytes)} of disk, ${formatSize(sizing.memoryBytes)} of memory and ${sizing.cpuMillicores}m of CPU`;
  return [...topics, `${formatCount(sizing.brokers, 'broker')}, each with ${each}`];
}

function resizes({ objects, set }: Snapshot, plan: Plan): Pick<Changes, 'grows' | 'shrinks'> {
  const changes = { grows: [] as string[], shrinks: [] as string[] };
  const compare = (what: string, from: number | undefined, to: number | undefined, consequence = ''): void => {
    if (!from || !to || from === to) return;
    changes[to > from ? 'grows' : 'shrinks'].push(`${what} from ${from} to ${to}${consequence}`);
  };
  const brokers = objects.StatefulSet.get(set)?.spec?.replicas;
  compare('brokers', brokers, plan.sizing?.brokers, '; replicas move under the throttle, and no volume is deleted');
  for (const { topic } of plan.hosting.logTopics) {
    const existing = (topic && plan.partitions.get(topic.name)) ?? [];
    if (!topic || !existing[0]) continue;
    const partitions = Math.max(existing.length, topic.partitions);
    compare(`partitions of ${topic.name}`, existing.length, partitions, '; keys may then go to other partitions');
    compare(`replicas of ${topic.name}`, stayingBrokers(existing[0].spec.replicas).length, topic.replicas);
  }
  const { pending, steps = [] } = plan.growth ?? {};
  if (pending) {
    // The notes say when.
    const claims = range(plan.replicas).flatMap((broker) => plan.brokers.claim(broker) ?? []);
    changes.grows.push(
      ...claims.map((one) => `volume ${nameOf(one)} from ${formatSize(volumeBytes(one))} to ${pending.size}`),
    );
  }
  for (const { event } of pending ? [] : steps) {
    if (event) changes.grows.push(event.message.replace(/^Growing (.*)\.$/, 'volume $1'));
  }
  return changes;
}

function restarts({ objects, set }: Snapshot, { note, stages }: Plan): string[] {
  if (note?.reason !== 'Rolling') return [];
  const was = objects.StatefulSet.get(set)?.spec?.template;
  const step = stages.flat().find(({ kind, action }) => kind === 'StatefulSet' && action === 'update');
  const next = (step?.body as V1StatefulSet | undefined)?.spec?.template ?? was;
  const aspects: [string, (template: typeof was) => string | undefined][] = [
    ['memory', (template) => annotationOf(template, SIZED_FOR)?.split(',')[0]],
    ['CPU', (template) => annotationOf(template, SIZED_FOR)?.split(',')[1]],
    ['image', (template) => template?.spec?.containers[0]?.image],
    [RESTART, (template) => annotationOf(template, RESTART) ?? 'nothing'],
  ];
  const causes = aspects.flatMap(([name, read]) =>
    read(was) === read(next) ? [] : [`${name} from ${read(was)} to ${read(next)}`],
  );
  const other = step ? 'their pod template changes' : 'a roll is already under way';
  const count = /^\d+ of \d+ pods/.exec(note.message)?.[0] ?? 'the pods';
  const pause = /No replica can be spared.*/.exec(note.message) ?? [];
  return [`${count}, one at a time: ${causes.join(', ') || other}`, ...pause];
}

function deletions(plan: Plan): Deletion[] {
  return plan.hosting.logTopics.flatMap(({ topic }): Deletion[] => {
    if (!topic) return [];
    const partitions = (plan.partitions.get(topic.name) ?? []).map(({ spec }) => spec);
    const causes = new Set(partitions.flatMap((spec) => deletedBy(keeping({ spec }), topic.settings)));
    if (causes.size === 0) return [];
    const after = plan.topics.get(topic.name)?.pendingDeletion?.after ?? null;
    return [
      { topic: topic.name, what: [...causes].sort().join(', and '), after, settings: topic.settings, partitions },
    ];
  });
}

function remarks({ objects, storageClasses }: Snapshot, plan: Plan, edits: readonly Edit[]): string[] {
  const notes = [...(plan.sizing?.warnings ?? [])];
  const { problem } = plan.growth ?? {};
  if (problem?.reason === 'CannotExpand' && storageClasses.size === 0) {
    notes.push(`${problem.message.replace(/, but the storage class.*/, '')}, if the storage class allows expansion.`);
  } else if (problem && problem.reason !== 'Expanding') notes.push(problem.message);
  for (const { name, spec, annotations } of edits) {
    const live = objects.LogTopic.get(name);
    if (live && live.spec.storage?.onDelete !== 'delete' && spec.storage?.onDelete === 'delete') {
      notes.push(`From then on, deleting the LogTopic ${name} deletes its records too.`);
    }
    if (!live && objects.PersistentVolumeClaim.size > 0 && !objects.StatefulSet.size) {
      const when = annotations[SKIP_DELETION_DELAY] ? 'at once' : 'after ten minutes';
      notes.push(
        `Volumes of an earlier ${name} are still there. Its records come back, and this retention applies to them ${when}.`,
      );
    }
  }
  return notes;
}
