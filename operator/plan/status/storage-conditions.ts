/** What a LogTopic's conditions say of its volumes, and of the records on them. */
import { DISK_FILL } from '../../../crds/sizing.ts';
import { formatSize, GiB, MiB, parseSize, quantityValue, roundUp, toQuantity } from '../../../crds/units.ts';
import { annotationOf, conditionOf, isTerminating, nameOf } from '../../../kube/fields.ts';
import type { Claim, LogPartition } from '../../../kube/kinds.ts';
import { listOf, range } from '../../../util/collections.ts';
import { podName, REPLACING, SKIP_DELETION_DELAY, isCreated, topicOf } from '../../names.ts';
import { usedShare } from '../../snapshot.ts';
import type { BrokerReport } from '../../snapshot.ts';
import { settledBrokers } from '../brokers.ts';
import { canExpand, volumeBytes } from '../volumes/claims.ts';
import { boundClaims, notesOn, resumesRetention } from '../volumes/inventory.ts';
import { replaceCommand } from '../volumes/replace.ts';
import { elsewhereNote, retainedNote } from '../volumes/retained.ts';
import type { Note } from '../steps.ts';
import { doctorCommand, no, verdict, yes } from './verdict.ts';
import type { Subject, Verdict } from './verdict.ts';

const FILLING_PERCENT = 85;
/** How far the write rate may pass the declared one before that is worth a warning. */
const RATE_TOLERANCE = 1.2;

function refuses(report: BrokerReport | undefined, topic: string): boolean {
  return report?.disk.full === true || (report?.disk.refusedTopics?.includes(topic) ?? false);
}

/** A full leader hands over, so one full volume need not stop a partition. */
export function lacksRoom({ plan: { brokers } }: Subject, partition: LogPartition): boolean {
  const { spec, status } = partition;
  if (!status) return false;
  const isFull = (broker: number): boolean => refuses(brokers.report(broker), spec.topic);
  const leader = brokers.replica(status.leader, spec);
  if (leader?.role !== 'leader') return false;
  if (spec.creation !== undefined && leader.problem?.includes('createdTopics.size')) return true;
  return isFull(status.leader) || (leader.writable === false && settledBrokers(spec).some(isFull));
}

function claimsWhere({ snapshot, plan }: Subject, test: (report: BrokerReport) => boolean): Claim[] {
  const reports = [...snapshot.reports.values()].filter(test).sort((a, b) => a.broker - b.broker);
  return reports.flatMap(({ broker }) => plan.brokers.claim(broker) ?? []);
}

function fillingClaims(subject: Subject): Claim[] {
  return claimsWhere(subject, (report) => usedShare(report) >= DISK_FILL);
}

function isAtLimit({ plan }: Subject, claim: Claim): boolean {
  const limit = plan.hosting.host?.spec.storage?.growUpTo;
  return limit !== undefined && volumeBytes(claim) >= parseSize(limit);
}

/** How these claims get more room, as things stand. */
function roomAdvice(subject: Subject, claims: readonly Claim[]): string {
  const { snapshot, plan } = subject;
  const { host, hostObject } = plan.hosting;
  const retained = retainedNote(snapshot, plan.hosting)
    ? ` Deleted topics take room too: see RecordsRetained on ${host?.objectName}.`
    : '';
  const problem = plan.growth?.problem;
  if (problem && !['CannotShrink', 'CannotChangeClass'].includes(problem.reason))
    return `${problem.message.replace(/\.?$/, '.')} Or shorten the retention.${retained}`;

  const bytes = Math.max(plan.sizing?.diskBytes ?? 0, ...claims.map(volumeBytes)) * 1.5;
  const size = toQuantity(roundUp(bytes, bytes < GiB ? MiB : GiB));
  const limit = host?.spec.storage?.growUpTo;
  const reached = claims.some((claim) => isAtLimit(subject, claim)) ? `storage.growUpTo (${limit}) is reached. ` : '';
  const fixed = claims.some(({ spec }) => !canExpand(snapshot.storageClasses, spec?.storageClassName ?? ''));
  const fields =
    limit === undefined ? 'spec.storage.size' : reached ? 'spec.storage.growUpTo' : 'spec.storage.size and growUpTo';
  const where = hostObject ? `on ${host?.objectName}` : `apply ${host?.objectName} again and`;
  const then = fixed ? ', and then replace the volumes, since their class cannot expand' : '';
  return `${reached}Shorten the retention, or ${where} set ${fields}: ${size}${then}${retained && `.${retained}`}`;
}

/** Absent unless some volume refuses the topic's records. */
export function diskFull(subject: Subject): Note | undefined {
  const name = topicOf(subject.hosted.object);
  const claims = claimsWhere(subject, (report) => refuses(report, name));
  if (claims.length === 0) {
    if (!isCreated(subject.hosted.object) || !subject.partitions.some((one) => lacksRoom(subject, one)))
      return undefined;
    const message = `The created topics hold more than they may. Raise createdTopics.size of ${subject.hosted.object.spec.hostedBy}, or trim or delete some.`;
    return { reason: 'DiskFull', message };
  }
  const state =
    claimsWhere(subject, ({ disk }) => disk.full === true).length > 0
      ? 'full, so no record is stored there'
      : `nearly full, and ${name} is above its planned disk, so its records are refused first`;
  return { reason: 'DiskFull', message: `${listOf(claims.map(nameOf))}: ${state}. ${roomAdvice(subject, claims)}` };
}

function volumeInDanger(subject: Subject): Note | undefined {
  const { snapshot, plan } = subject;
  for (const broker of range(plan.replicas)) {
    const claim = plan.brokers.claim(broker);
    if (!claim || annotationOf(claim, REPLACING) !== undefined) continue;
    const pod = podName(snapshot.set, broker);
    if (claim.status?.phase === 'Lost') {
      const message = `The volume of ${nameOf(claim)} no longer exists. To get a new one: ${replaceCommand(snapshot, broker)}`;
      return { reason: 'VolumeLost', message };
    }
    if (isTerminating(claim) && plan.brokers.report(broker)) {
      const message = `${nameOf(claim)} was deleted, and its records go as soon as pod ${pod} stops. To see whether that is safe: ${doctorCommand(subject)}`;
      return { reason: 'VolumeBeingDeleted', message };
    }
  }
  return undefined;
}

function limitReached(subject: Subject): Note | undefined {
  const claims = fillingClaims(subject).filter((one) => isAtLimit(subject, one));
  if (claims.length === 0) return undefined;
  const message = `${listOf(claims.map(nameOf))}: over ${DISK_FILL * 100}% full, and may not grow. ${roomAdvice(subject, claims)}`;
  return { reason: 'GrowthLimitReached', message };
}

export function storage(subject: Subject): Verdict | undefined {
  const { growth, sizing } = subject.plan;
  const problem = diskFull(subject) ?? volumeInDanger(subject) ?? growth?.problem ?? limitReached(subject);
  if (problem) return verdict(false, problem);
  if (!growth || !sizing) {
    const last = conditionOf(subject.hosted.object.status, 'StorageReady');
    const isOver = ['DiskFull', 'VolumeLost', 'VolumeBeingDeleted', 'GrowthLimitReached'].includes(last?.reason ?? '');
    return isOver ? yes('HasRoom', 'No volume refuses records.') : undefined;
  }
  const needed = formatSize(sizing.diskBytes);
  if (growth.largestBytes === undefined) return yes('AsSized', `Each volume is to have ${needed}.`);
  const largest = formatSize(growth.largestBytes);
  // Volumes that are in use beyond the sizing are not larger than needed.
  const used = claimsWhere(subject, ({ disk }) => disk.totalBytes - disk.freeBytes > sizing.diskBytes * DISK_FILL);
  return used.length > 0
    ? yes('Grown', `Volumes have up to ${largest}, and hold more than the ${needed} of the spec has room for.`)
    : yes('LargerThanNeeded', `Volumes have up to ${largest}, and the spec needs ${needed}. They do not shrink.`);
}

/** A filling disk comes first, since it will stop writes. */
export function withinSpec(subject: Subject): Verdict | undefined {
  const { hosted, observed } = subject;
  // Created topics are sized together, so none has a rate of its own to keep to.
  if (!hosted.topic || !observed || hosted.topic.creation !== undefined) return undefined;
  const [rate, declared] = [quantityValue(observed.writeRate ?? 0), hosted.topic.traffic.writeRate];
  const tooFast =
    rate > declared * RATE_TOLERANCE &&
    `The topic takes ${observed.writeRate} a second, and is sized for ${formatSize(declared)}. Set spec.traffic.writeRate: ${formatSize(Math.ceil(rate * 1.25))}`;
  const percent = observed.diskUsedPercent ?? 0;
  if (percent >= FILLING_PERCENT) {
    const advice = roomAdvice(subject, fillingClaims(subject));
    const rateAdvice = tooFast ? `${advice.endsWith('.') ? '' : '.'} ${tooFast}` : '';
    return no('DiskFilling', `A volume is ${percent}% full. ${advice}${rateAdvice}`);
  }
  if (tooFast) return no('WriteRateExceeded', tooFast);
  return yes('AsDeclared', 'The traffic and the stored records fit the spec.');
}

function deletion({ snapshot, plan, hosted: { object, topic }, observed }: Subject): Verdict | undefined {
  const planned = plan.topics.get(topicOf(object));
  const pending = planned?.pendingDeletion;
  if (!pending || !topic) return undefined;
  const { name, namespace, generation } = object.metadata;
  const noted = notesOn(boundClaims(snapshot));
  // Partitions that were added meanwhile have the wanted settings already.
  const held = planned.specs.filter(({ settings }) => settings !== topic.settings);
  if (
    held.length > 0 &&
    held.every((spec) => resumesRetention(noted.get(spec.topicId), spec.settings, topic.settings))
  ) {
    const message = `The topic is back, and keeps no less than it did. From ${pending.after} on, its retention again deletes ${pending.change}.`;
    return yes('RetentionResumes', message);
  }
  const message =
    `From ${pending.after} on, the spec deletes ${pending.change}${observed?.size ? ` (the topic holds ${observed.size})` : ''}. ` +
    `To keep them, change retention or cleanup before then. To go ahead now: ` +
    `kubectl annotate -n ${namespace} logtopic ${name} --overwrite ${SKIP_DELETION_DELAY}=${generation}`;
  return yes('KeepsLess', message);
}

/** Conditions that are present only while they are true. */
export function notices(subject: Subject): Record<string, Verdict> {
  const { snapshot, plan, hosted } = subject;
  const retained = hosted.object === plan.hosting.hostObject && retainedNote(snapshot, plan.hosting);
  const growth = hosted.owner && plan.growth?.pending;
  const elsewhere = elsewhereNote(snapshot, hosted.object);
  const deleting = deletion(subject);
  return {
    ...(deleting && { DeletionPending: deleting }),
    ...(growth && { GrowthPending: yes('GrowthPending', growth.message) }),
    ...(retained && { RecordsRetained: verdict(true, retained) }),
    ...(elsewhere && { RecordsElsewhere: verdict(true, elsewhere) }),
  };
}
