/** Whether a broker's volume can be deleted without putting a record at risk. The operator and the command both ask. */
import { OFFSETS_TOPIC, partitionName } from '../../../crds/partition.ts';
import { formatSize, parseSize } from '../../../crds/units.ts';
import { isTerminating, nameOf } from '../../../kube/fields.ts';
import type { Claim, LogPartition } from '../../../kube/kinds.ts';
import { listOf, sum } from '../../../util/collections.ts';
import { podName, topicOf } from '../../names.ts';
import { logsIn } from '../../snapshot.ts';
import type { SetContext } from '../context.ts';
import { canExpand, requestedBytes } from './claims.ts';
import { COMPLETE, HOLDS, notesOf, inventoryOf } from './inventory.ts';
import { stayingBrokers } from '../partitions/moves.ts';
import { isDown } from '../nodes.ts';
import { isBeingDeleted, saidDelete } from '../partitions/partitions.ts';

/** A broker refuses records well before its volume is quite full. */
const USABLE = 0.9;

/** Why the volume must stay, if it must. It continues a sentence after "because", and ends with the remedy. */
export function hazardOf(context: SetContext, broker: number): string | undefined {
  const claim = context.brokers.claim(broker);
  if (!claim) return 'it has no volume claim.';
  const { volumeName, dataSource, dataSourceRef } = claim.spec ?? {};
  if ((volumeName ?? dataSource ?? dataSourceRef) === undefined) return missingClass(context, claim);
  return (
    stillRunning(context, broker) ??
    tooFewReplicas(context, broker) ??
    retainedRecords(context, broker, claim) ??
    missingClass(context, claim) ??
    tooSmall(context, broker, claim)
  );
}

/** Nothing can stop that process, and two brokers must not share a number. */
function stillRunning({ brokers }: SetContext, broker: number): string | undefined {
  const node = brokers.node(broker);
  if (!isDown(node) || !brokers.report(broker)) return undefined;
  return `it still answers, though Kubernetes has lost its node ${node.name}. Reconnect the node, or power it off.`;
}

/** The brokers besides `broker` that have just shown that they hold every committed record, and are to keep it. */
function soundReplicas({ brokers }: SetContext, broker: number, partition: LogPartition): number[] {
  const { spec, status } = partition;
  // A follower is the last to hear that it was dropped, so the status must still be the leader's.
  if (!status || (brokers.replica(status.leader, spec)?.inSyncCopies ?? Infinity) < status.inSync.length) return [];
  return stayingBrokers(spec.replicas).filter((other) => {
    const [replica, claim] = [brokers.replica(other, spec), brokers.claim(other)];
    const lasts = claim !== undefined && !isTerminating(claim) && claim.status?.phase !== 'Lost';
    const answers = brokers.absence(other) === undefined && !isDown(brokers.node(other));
    const whole = brokers.isInSync(other, partition) && replica?.epoch === status.epoch && replica.damaged.length === 0;
    return other !== broker && lasts && answers && whole;
  });
}

function tooFewReplicas(context: SetContext, broker: number): string | undefined {
  const { snapshot, partitions } = context;
  if (!partitions.has(OFFSETS_TOPIC)) return 'the brokers have yet to say what their volumes hold.';
  const minimumOf = ({ spec, status }: LogPartition): number =>
    Math.max(spec.settings.minInSync, status?.minInSync ?? 0);
  const short = [...snapshot.objects.LogPartition.values()]
    .filter((one) => !isBeingDeleted(one) && one.spec.replicas.some((replica) => replica.broker === broker))
    .filter((one) => soundReplicas(context, broker, one).length < minimumOf(one))
    .sort((a, b) => Number(a.spec.topic === OFFSETS_TOPIC) - Number(b.spec.topic === OFFSETS_TOPIC));
  const [first] = short;
  if (!first) return undefined;
  const names = short.map(({ spec }) => partitionName(spec.topic, spec.partition));
  const others = stayingBrokers(first.spec.replicas).filter((other) => other !== broker);
  const remedy =
    others.length < minimumOf(first)
      ? 'Raise replicas above minInSync first.'
      : 'Bring the other brokers back in sync first.';
  return (
    `too few other replicas of ${listOf(names)} answer, in sync and undamaged: ` +
    `${soundReplicas(context, broker, first).length} of ${names[0]}, whose minInSync is ${minimumOf(first)}. ${remedy}`
  );
}

/** Records that no LogTopic serves are not copied again, so their replica would be lost for good. */
function retainedRecords(context: SetContext, broker: number, claim: Claim): string | undefined {
  const { snapshot, brokers, hosting, partitions, host } = context;
  const report = brokers.report(broker);
  const annotate = `kubectl annotate -n ${snapshot.namespace} pvc ${nameOf(claim)}`;
  const known = report ? logsIn(report) : inventoryOf(claim);
  if (!known) {
    return `it has never said whether its volume holds records of deleted topics. If none of those matter: ${annotate} ${COMPLETE}=true`;
  }
  const assigned = [...partitions.values()]
    .flat()
    .flatMap(({ spec }) => (spec.replicas.some((replica) => replica.broker === broker) ? [spec] : []));
  const served = new Set(hosting.served.map(topicOf));
  const removed = new Set(notesOf(claim).flatMap(({ topicId, removing }) => (removing ? [topicId] : [])));
  const topics = new Map([...known, ...assigned].map(({ topic, topicId }) => [topicId, topic]));
  const kept = [...topics].filter(([topicId, topic]) => {
    if (topic === OFFSETS_TOPIC || removed.has(topicId)) return false;
    const existing = (partitions.get(topic) ?? []).filter(({ spec }) => spec.topicId === topicId);
    if (existing.length === 0) return true;
    if (existing.some(isBeingDeleted)) return false;
    if (served.has(topic)) return existing.some(({ spec }) => spec.partitions > existing.length);
    return !existing.every((one) => saidDelete(snapshot, one));
  });
  if (kept.length === 0) return undefined;
  const remedy = report
    ? 'Or apply them again, so that they are copied too.'
    : `To give up only this broker's replicas of ${kept[0]![1]}: ${annotate} ${HOLDS}${kept[0]![0]}-`;
  return (
    `the retained records of ${listOf(kept.map(([, topic]) => topic))} would lose a replica. ` +
    `"kubectl describe -n ${snapshot.namespace} logtopic ${host.objectName}" says how to remove them. ${remedy}`
  );
}

/** Volumes that were made by hand may name a class that has no object, so only a change of class is checked. */
function missingClass({ snapshot, host }: SetContext, claim: Claim): string | undefined {
  const { storageClasses } = snapshot;
  const className = host.spec.storage?.className;
  if (!className || className === claim.spec?.storageClassName) return undefined;
  if (storageClasses.size === 0 || storageClasses.has(className)) return undefined;
  return `there is no storage class ${className} for its new volume. Correct storage.className.`;
}

function tooSmall(context: SetContext, broker: number, claim: Claim): string | undefined {
  const { snapshot, brokers, host, diskBytes } = context;
  const { className, size, growUpTo } = host.spec.storage ?? {};
  const template = snapshot.objects.StatefulSet.get(snapshot.set)?.spec?.volumeClaimTemplates?.[0];
  const newBytes = Math.max(
    diskBytes,
    template && size === undefined ? requestedBytes(template) : 0,
    growUpTo !== undefined && canExpand(snapshot.storageClasses, className) ? parseSize(growUpTo) : 0,
  );
  const own = [...snapshot.objects.LogPartition.values()].filter(({ spec }) =>
    stayingBrokers(spec.replicas).includes(broker),
  );
  const toCopy = sum(own, (partition) => brokers.sizeOf([partition]) ?? 0);
  if (toCopy <= newBytes * USABLE || newBytes >= requestedBytes(claim)) return undefined;
  const pod = podName(snapshot.set, broker);
  return `the ${formatSize(toCopy)} that ${pod} must copy would not fit a new volume of ${formatSize(newBytes)}. Raise storage.size.`;
}
