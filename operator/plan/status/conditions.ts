/** What each condition of a LogTopic says. */
import { connectionSecretName } from '../../../crds/names.ts';
import { OFFSETS_TOPIC, partitionName } from '../../../crds/partition.ts';
import { conditionOf, nameOf } from '../../../kube/fields.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import { listOf, range, sum } from '../../../util/collections.ts';
import { isCreated } from '../../names.ts';
import { settledBrokers } from '../brokers.ts';
import { isDown } from '../nodes.ts';
import { replaceCommand } from '../volumes/replace.ts';
import { describeRetained, retainedOf } from '../volumes/retained.ts';
import type { Note } from '../steps.ts';
import { archiveCondition, restoring } from './archive-conditions.ts';
import { diskFull, lacksRoom, notices, storage, withinSpec } from './storage-conditions.ts';
import { doctorCommand, no, planOf, verdict, yes } from './verdict.ts';
import type { Subject, Verdict } from './verdict.ts';

function namesOf(partitions: readonly LogPartition[]): string {
  return listOf(partitions.map(({ spec }) => partitionName(spec.topic, spec.partition)).sort());
}

/** Why not every broker can be counted on. */
function troubleOf({ plan }: Subject): string | undefined {
  const troubles = range(plan.replicas).flatMap((broker) => plan.brokers.trouble(broker) ?? []);
  return troubles.length > 0 ? listOf(troubles) : undefined;
}

/** The leader's own word counts too: it knows of trouble that the stored ISR does not show. */
function takesWrites({ plan: { brokers } }: Subject, partition: LogPartition): boolean {
  const { spec, status } = partition;
  return brokers.takesWrites(partition) && brokers.replica(status!.leader, spec)?.writable !== false;
}

/** A topic turns Ready for the first time once all its replicas are in sync. From then on, Ready means writable. */
function ready(subject: Subject): Verdict {
  const { plan, hosted, partitions, failure } = subject;
  const planned = planOf(plan, hosted);
  if (hosted.held && !(hosted.topic && hosted.served)) return verdict(false, hosted.held);
  if (planned?.waiting) return verdict(false, planned.waiting);
  if (plan.note?.reason === 'RemovingPrevious') return verdict(false, plan.note);

  const unrestored = restoring(subject);
  if (unrestored) return unrestored;
  const last = conditionOf(hosted.object.status, 'Ready');
  const started =
    last?.status === 'True' || ['Unavailable', 'DiskFull', 'AddingPartitions'].includes(last?.reason ?? '');
  const trouble = troubleOf(subject);
  const because = trouble ? `, because ${trouble}` : '';
  const full = partitions.filter((partition) => lacksRoom(subject, partition));
  const stalled = partitions.filter((partition) => !full.includes(partition) && !takesWrites(subject, partition));
  const noRoom = full.length > 0 && stalled.length === 0 && diskFull(subject);
  if (noRoom) return no(noRoom.reason, `Writes to ${namesOf(full)} are refused. ${noRoom.message}`);
  const complete = partitions.length >= Math.max(1, planned?.specs.length ?? 0);
  // A guest that is added while a broker is down is made without it.
  const joined = partitions.every(({ spec }) => spec.replicas.every(({ broker }) => !plan.brokers.trouble(broker)));
  // A created topic does not wait for others that are being created.
  const whole =
    isCreated(hosted.object) &&
    partitions.every((one) => settledBrokers(one.spec).every((broker) => plan.brokers.isInSync(broker, one)));
  if (complete && stalled.length === 0 && (started || !trouble || whole || (plan.outages.length > 0 && joined))) {
    return yes('Serving', 'Every partition has a leader and takes writes.');
  }
  // Added partitions come last, and have not failed just because they have no leader yet.
  const served = partitions.filter(({ status }) => status).length;
  const onlyAdded = served > 0 && stalled.every(({ spec, status }) => !status && spec.partition >= served);
  if (started && onlyAdded && !failure) {
    return no('AddingPartitions', `The new partitions are not served yet${because}.`);
  }
  const accessProblem = plan.access?.problems.get(nameOf(hosted.object));
  if (started && stalled.length > 0 && accessProblem?.reason === 'CertificateUnusable') {
    const message = `${accessProblem.message} Until then, new connections may fail. ${namesOf(stalled)} cannot take writes${because}.`;
    return no('Unavailable', message);
  }
  if (started && stalled.length > 0) {
    const message = `${namesOf(stalled)} cannot take writes${because}. Bring the brokers back, and delete no volume. For what is left and what to do: ${doctorCommand(subject)}`;
    return no('Unavailable', message);
  }
  const unpublished = started ? undefined : accessProblem;
  const obstacle = failure ?? hosted.held ?? unpublished ?? (plan.note?.reason === 'Paused' ? plan.note : undefined);
  if (obstacle) return verdict(false, obstacle);
  return no(started ? 'Unavailable' : 'Starting', `Not every partition is served yet${because}.`);
}

function activity(subject: Subject): Note | undefined {
  const { snapshot, plan, hosted } = subject;
  const planned = planOf(plan, hosted);
  const isHost = hosted.object === plan.hosting.hostObject;
  const plans = isHost ? [...plan.topics.values()] : planned ? [planned] : [];
  const moving = sum(plans, (one) => one.moving);
  const trouble = troubleOf(subject);
  // There may be thousands of created topics, so they leave it to the host to say what the whole set is doing.
  const ownOnly = isCreated(hosted.object);
  const updating = { reason: 'Updating', message: 'The spec is being applied.' };
  if (plan.replacement && !ownOnly) return plan.replacement;
  if (moving > 0) {
    const wait = trouble && !ownOnly ? ` Waiting, because ${trouble}.` : '';
    return { reason: 'MovingReplicas', message: `Replicas of ${moving} partitions have yet to move.${wait}` };
  }
  if (ownOnly) return planned?.waiting ?? (planned?.steps.length ? updating : undefined);
  const other = planned?.waiting ?? plan.note ?? plan.topics.get(OFFSETS_TOPIC)?.waiting;
  if (other) return other;
  if (trouble) return { reason: 'WaitingForBrokers', message: `Waiting, because ${trouble}.` };
  if (plan.growth?.pending ?? plan.growth?.problem?.reason === 'Expanding') return plan.growth?.problem;
  if (snapshot.objects.Pod.size > plan.replicas)
    return { reason: 'ScalingDown', message: 'Emptied brokers are stopping.' };
  const writing = isHost ? plan.stages.length > 0 : (planned?.steps.length ?? 0) > 0;
  return writing ? updating : undefined;
}

/** False with the reason UpToDate once there is nothing left to do. */
function progressing(subject: Subject): Verdict {
  const { plan, hosted, failure } = subject;
  const stopped = hosted.held ?? failure ?? (plan.note?.reason === 'Paused' ? plan.note : undefined);
  if (stopped) return verdict(false, stopped);
  const note = activity(subject);
  return note ? verdict(true, note) : no('UpToDate', 'The operator has nothing left to do.');
}

function degraded(subject: Subject): Verdict {
  const { snapshot, plan, hosted, partitions } = subject;
  const { brokers } = plan;
  const doctor = `See: ${doctorCommand(subject)}`;
  // The groups' offsets have no LogTopic, so the host answers for their replicas.
  const offsets = (plan.partitions.get(OFFSETS_TOPIC) ?? []).filter(({ status }) => status);
  const own = hosted.object === plan.hosting.hostObject ? [...partitions, ...offsets] : partitions;
  const damaged = own.filter(({ spec }) =>
    spec.replicas.some(({ broker }) => brokers.replica(broker, spec)?.damaged.length),
  );
  if (damaged.length > 0) return yes('DataDamaged', `${namesOf(damaged)}: stored records are damaged. ${doctor}`);

  const lagging = (one: LogPartition): number[] =>
    one.status ? settledBrokers(one.spec).filter((broker) => !brokers.isInSync(broker, one)) : [];
  const short = own.filter((one) => lagging(one).length > 0);
  const because = `because ${troubleOf(subject) ?? 'a broker is missing'}`;
  const outOfSync = `${namesOf(short)}: not every replica is in sync, ${because}.`;
  const missing = short.flatMap(lagging);
  const remedy = (plan.outages.find(({ nodeDown }) => nodeDown) ?? plan.outages[0])?.remedy ?? doctor;
  if (missing.some((broker) => isDown(brokers.node(broker)))) return yes('NodeDown', `${outOfSync} ${remedy}`);
  if (short.length === 0 && planOf(plan, hosted)?.short) {
    const reason = plan.outages.some(({ nodeDown }) => nodeDown) ? 'NodeDown' : 'UnderReplicated';
    return yes(reason, `It has fewer replicas than its spec says, ${because}. ${remedy}`);
  }
  if (
    offsets.some((one) => !brokers.takesWrites(one) && lagging(one).length > 0) &&
    partitions.every((one) => brokers.takesWrites(one))
  )
    return yes('GroupsUnavailable', `Consumer groups cannot join or commit, ${because}. ${doctor}`);
  if (short.length > 0) return yes('UnderReplicated', `${outOfSync} ${doctor}`);
  if (!plan.hosting.hostObject) {
    const host = hosted.object.spec.hostedBy;
    const message =
      `${host} was deleted. Its brokers stay for their guests, but cannot be changed. ` +
      `Apply the LogTopic ${host} again in ${snapshot.namespace}. ${describeRetained(retainedOf(snapshot, plan.hosting))}`;
    return yes('HostDeleted', message.trim());
  }
  return no('AllInSync', 'No replica has fallen behind.');
}

function spread({ snapshot, plan, partitions }: Subject): Verdict | undefined {
  const { brokers } = plan;
  const holders = partitions.flatMap(({ spec }) => settledBrokers(spec));
  if (partitions.length === 0 || holders.some((broker) => !brokers.site(broker))) return undefined;
  for (const [level, reason] of [
    ['node', 'SharedNode'],
    ['zone', 'SharedZone'],
  ] as const) {
    const secondOf = ({ spec }: LogPartition): number | undefined => {
      const domains = settledBrokers(spec).map((broker) => brokers.site(broker)?.[level]);
      return settledBrokers(spec).find((_, at) => domains[at] !== undefined && domains.indexOf(domains[at]) < at);
    };
    const crowded = partitions.filter((partition) => secondOf(partition) !== undefined);
    if (!crowded[0]) continue;
    const message =
      `${namesOf(crowded)}: some replicas share a ${level}, because the brokers run on too few ${level}s. Losing it loses them together. ` +
      `Once another ${level} has room: ${replaceCommand(snapshot, secondOf(crowded[0])!)}`;
    return no(reason, message);
  }
  return yes('Apart', 'No two replicas of a partition share a node or a zone.');
}

function access({ plan, hosted }: Subject): Verdict | undefined {
  if (!plan.access) return undefined;
  const name = nameOf(hosted.object);
  const problem = plan.access.problems.get(name);
  const message = isCreated(hosted.object)
    ? `Applications connect as createdTopics.grants of ${hosted.object.spec.hostedBy} allows, or with a token.`
    : `Applications connect with the Secret ${connectionSecretName(name)}, or as access.grants allows.`;
  return problem ? verdict(false, problem) : yes('Published', message);
}

/** `undefined` for a condition that cannot be judged now. */
export function judgeConditions(subject: Subject): Record<string, Verdict | undefined> {
  const basic = { Ready: ready(subject), Progressing: progressing(subject) };
  const present = notices(subject);
  if (subject.partitions.length === 0) return { ...basic, ...present };
  return {
    ...basic,
    // Replicas that have yet to join for the first time have not fallen behind.
    Degraded: basic.Ready.reason === 'Starting' ? undefined : degraded(subject),
    Spread: spread(subject),
    StorageReady: storage(subject),
    AccessReady: access(subject),
    ...archiveCondition(subject),
    WithinSpec: withinSpec(subject),
    ...present,
  };
}
