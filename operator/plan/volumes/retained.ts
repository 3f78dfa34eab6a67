/** The records that deleted topics have left on a set's volumes: listing them, and removing them when due or asked. */
import { SET_LABEL } from '../../../crds/names.ts';
import type { PartitionSpec } from '../../../crds/partition.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import type { TopicStatus } from '../../../crds/topic-schema.ts';
import { formatSize } from '../../../crds/units.ts';
import { annotationOf, isTerminating, nameOf, toTimestamp } from '../../../kube/fields.ts';
import type { Claim, LogTopic } from '../../../kube/kinds.ts';
import { listOf, range } from '../../../util/collections.ts';
import { brokerOf, digest, REMOVE_RETAINED, topicOf } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { Hosting } from '../context.ts';
import { headOf, patchClaim } from '../steps.ts';
import { boundClaims, clocksOf, notesOf, notesOn, keptMs, planInventory } from './inventory.ts';
import type { StoredTopic, InventorySteps, Seen } from './inventory.ts';
import { isBeingDeleted } from '../partitions/partitions.ts';
import type { Note, Step } from '../steps.ts';

/** So many are spelt out in a message. */
const DESCRIBED = 3;

/** Oldest first. The records of a topic that has been applied again are its own, unless their removal has begun. */
export function retainedOf(snapshot: Snapshot, { logTopics }: Hosting): StoredTopic[] {
  const names = new Set(logTopics.map(({ object }) => topicOf(object)));
  return [...notesOn(boundClaims(snapshot)).values()]
    .filter(({ topic, since, removing }) => since !== undefined && (removing ?? !names.has(topic)))
    .sort((a, b) => `${a.since}${a.topic}`.localeCompare(`${b.since}${b.topic}`));
}

/** It names one deletion, so an annotation that is left behind removes nothing later. */
function keyOf({ topic, since }: StoredTopic): string {
  return `${topic}@${since}`;
}

/** When the newest record has outlived the retention. */
function expiryOf(stored: StoredTopic): number {
  return Date.parse(stored.since!) + keptMs(stored);
}

function expiresOf(stored: StoredTopic): string | undefined {
  return Number.isNaN(new Date(expiryOf(stored)).getTime()) ? undefined : toTimestamp(expiryOf(stored));
}

function askedOf({ hostObject }: Hosting): string[] {
  return (annotationOf(hostObject, REMOVE_RETAINED) ?? '').split(',').map((key) => key.trim());
}

export interface RetainedPlan extends InventorySteps {
  /** LogPartitions that tell the brokers to delete their replicas. */
  readonly removals: Step[];
  readonly specs: PartitionSpec[];
}

export function planRetained(snapshot: Snapshot, seen: Seen, host: ResolvedTopic): RetainedPlan {
  const { hosting, partitions, brokers } = seen;
  const asked = askedOf(hosting);
  const retained = retainedOf(snapshot, hosting).filter(({ topic }) =>
    (partitions.get(topic) ?? []).every(isBeingDeleted),
  );
  const isAsked = (stored: StoredTopic): boolean => asked.includes(keyOf(stored));
  const due = retained.filter((one) => !one.removing && (isAsked(one) || expiryOf(one) <= clocksOf(snapshot).earlier));
  const { first, last } = planInventory(snapshot, seen, new Set(due.map(({ topicId }) => topicId)));
  if (due.length > 0 && first[0]) {
    const causes = due.map((one) => `${one.topic} (${isAsked(one) ? 'as asked' : 'past its retention'})`);
    const message = `Removing the records of deleted topics: ${listOf(causes)}.`;
    first[0] = { ...first[0], event: { topic: host.objectName, reason: 'RemovingRecords', message } };
  }

  const specs = retained
    .filter(({ removing }) => removing)
    .flatMap(({ topic, topicId, partitions: count }) => {
      const holders = boundClaims(snapshot)
        .filter((claim) => notesOf(claim).some((one) => one.topicId === topicId))
        .map((claim) => brokerOf(nameOf(claim)));
      return range(count).map((partition): PartitionSpec => {
        const spec = { topic, topicId, partition, partitions: count, replicas: [], settings: host.settings };
        const left = holders.filter((broker) => !brokers.holdsNothingOf(broker, spec));
        return { ...spec, replicas: left.map((broker) => ({ broker, state: 'delete' })) };
      });
    })
    .filter(({ replicas }) => replicas.length > 0);
  const removals = specs.flatMap((spec): Step[] => {
    // Not the partition's usual name, which the topic may now have on other brokers.
    const name = `${snapshot.set}-${digest(spec.topicId)}-${spec.partition}-removal`;
    const body = { ...headOf('LogPartition', hosting.identity, name), spec };
    return snapshot.objects.LogPartition.has(name) ? [] : [{ action: 'create', kind: 'LogPartition', name, body }];
  });
  // A write that changes nothing, and fails if this view is from before the removal ended.
  const holder = removals[0] && brokers.claim(specs[0]!.replicas[0]!.broker);
  if (holder && !first.some(({ name }) => name === nameOf(holder))) first.push(patchClaim(holder, {}));
  return { first, last, removals, specs };
}

export function listRetained(retained: readonly StoredTopic[]): TopicStatus['retained'] {
  if (retained.length === 0) return undefined;
  return retained.map((one) => ({
    topic: one.topic,
    since: one.since!,
    size: one.bytes === undefined ? undefined : formatSize(one.bytes),
    expires: expiresOf(one),
  }));
}

function describe(stored: StoredTopic): string {
  const size = stored.bytes === undefined ? '' : `${formatSize(stored.bytes)}, `;
  const expires = expiresOf(stored);
  const fate = stored.removing ? 'being removed' : expires ? `kept until ${expires}` : 'kept until removed';
  return `${stored.topic} (${size}${fate})`;
}

function removalCommand(namespace: string, host: string, stored: StoredTopic): string {
  return `kubectl annotate -n ${namespace} logtopic ${host} --overwrite ${REMOVE_RETAINED}=${keyOf(stored)}`;
}

/** Empty if the volumes hold nothing of a deleted topic. */
export function describeRetained(retained: readonly StoredTopic[]): string {
  if (retained.length === 0) return '';
  const more = retained.length > DESCRIBED ? ` and ${retained.length - DESCRIBED} more` : '';
  return `The volumes hold records of deleted topics: ${retained.slice(0, DESCRIBED).map(describe).join(', ')}${more}.`;
}

/** For the host's condition. */
export function retainedNote(snapshot: Snapshot, hosting: Hosting): Note | undefined {
  const retained = retainedOf(snapshot, hosting);
  if (retained.length === 0) return undefined;
  const list = describeRetained(retained);
  const asked = askedOf(hosting);
  const waiting = retained.filter(({ removing }) => !removing);
  const misnamed = waiting.find(
    (one) => !asked.includes(keyOf(one)) && asked.some((key) => key.split('@')[0] === one.topic),
  );
  const next = misnamed ?? waiting[0];
  if (!next) return { reason: 'RemovingRecords', message: list };
  const hint = misnamed
    ? `${REMOVE_RETAINED} does not name this deletion of ${next.topic}, so it removes nothing. `
    : '';
  const command = removalCommand(snapshot.namespace, hosting.host?.objectName ?? next.host, next);
  const message = `${list} Applying a topic again brings its records back. ${hint}To remove those of ${next.topic} for good: ${command}`;
  return { reason: 'RecordsRetained', message };
}

/** For a topic that once ran on other brokers, whose volumes still have its records. */
export function elsewhereNote({ namespace, otherClaims = [] }: Snapshot, object: LogTopic): Note | undefined {
  const name = topicOf(object);
  const isHolder = (claim: Claim): boolean =>
    !isTerminating(claim) && notesOf(claim).some(({ topic }) => topic === name);
  const set = otherClaims.find(isHolder)?.metadata?.labels?.[SET_LABEL];
  if (set === undefined) return undefined;
  const all = [...notesOn(otherClaims.filter(({ metadata }) => metadata?.labels?.[SET_LABEL] === set)).values()];
  const stored = all.find(({ topic }) => topic === name)!;
  if (stored.removing) return undefined;
  const { host, since } = stored;
  const [where, how] =
    host === nameOf(object) ? ['its own former brokers', 'without hostedBy'] : [host, `with hostedBy: ${host}`];
  const removal =
    since && host !== nameOf(object)
      ? `To remove them for good: ${removalCommand(namespace, host, stored)}`
      : all.length === 1
        ? `To remove them for good: kubectl delete pvc -n ${namespace} -l ${SET_LABEL}=${set}`
        : 'Those volumes hold other topics too.';
  const until = since && expiresOf(stored) ? `, until ${expiresOf(stored)}` : '';
  const message =
    `The records of an earlier ${name} are not in this topic. They are on the volumes of ${where}${until}. ` +
    `To read them, delete this LogTopic and apply it again ${how}. ${removal}`;
  return { reason: 'RecordsElsewhere', message };
}
