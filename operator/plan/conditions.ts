/** What each condition of a LogTopic says. */
import { connectionSecretName } from '../../crds/access.ts';
import { OFFSETS_TOPIC, partitionName } from '../../crds/partition.ts';
import type { Condition, TopicStatus } from '../../crds/topic-schema.ts';
import { formatSize, quantityValue } from '../../crds/units.ts';
import { SKIP_DELETION_DELAY } from '../names.ts';
import { nameOf } from '../objects.ts';
import type { LogPartition, Snapshot } from '../objects.ts';
import { range, settledBrokers } from './brokers.ts';
import type { Member } from './members.ts';
import type { Plan } from './plan.ts';
import { listOf } from './steps.ts';
import type { Note } from './steps.ts';

export type Verdict = Pick<Condition, 'type' | 'status' | 'reason' | 'message'>;

export interface Subject {
  readonly snapshot: Snapshot;
  readonly plan: Plan;
  readonly member: Member;
  readonly partitions: readonly LogPartition[];
  readonly observed: TopicStatus['observed'];
  /** Why the plan could not be carried out. */
  readonly failure: Note | undefined;
}

const FULL_PERCENT = 85;
/** How far the write rate may pass the declared one before that is worth a warning. */
const RATE_TOLERANCE = 1.2;

function verdict(type: string, holds: boolean, note: Note): Verdict {
  return { type, status: holds ? 'True' : 'False', reason: note.reason, message: note.message };
}

function namesOf(partitions: readonly LogPartition[]): string {
  return listOf(partitions.map(({ spec }) => partitionName(spec.topic, spec.partition)).sort());
}

/** Why not every broker can be counted on. */
function troubleOf({ plan }: Subject): string | undefined {
  const troubles = range(plan.replicas).flatMap((broker) => plan.brokers.trouble(broker) ?? []);
  return troubles.length > 0 ? listOf(troubles) : undefined;
}

/** A topic turns Ready for the first time once all its copies are in sync. From then on, Ready means writable. */
function ready(subject: Subject): Verdict {
  const { plan, member, partitions, failure } = subject;
  const planned = plan.topics.get(nameOf(member.object));
  const no = (note: Note): Verdict => verdict('Ready', false, note);
  if (member.held && !member.topic) return no(member.held);
  if (planned?.waiting) return no(planned.waiting);
  if (plan.note?.reason === 'RemovingPrevious') return no(plan.note);

  const last = member.object.status?.conditions?.find(({ type }) => type === 'Ready');
  const started = last?.status === 'True' || last?.reason === 'Unavailable' || last?.reason === 'AddingPartitions';
  const trouble = troubleOf(subject);
  const because = trouble ? `, because ${trouble}` : '';
  const stalled = partitions.filter((partition) => !plan.brokers.takesWrites(partition));
  const complete = partitions.length >= Math.max(1, planned?.specs.length ?? 0);
  if (complete && stalled.length === 0 && (started || !trouble)) {
    return verdict('Ready', true, { reason: 'Serving', message: 'Every partition has a leader and takes writes.' });
  }
  // Added partitions come last, and have not failed just because they have no leader yet.
  const served = partitions.filter(({ status }) => status).length;
  const onlyAdded = served > 0 && stalled.every(({ spec, status }) => !status && spec.partition >= served);
  if (started && onlyAdded && !failure) {
    return no({ reason: 'AddingPartitions', message: `The new partitions are not served yet${because}.` });
  }
  if (started && stalled.length > 0) {
    const message = `${namesOf(stalled)} cannot take writes${because}. If every in-sync copy is gone for good, see: logtopic recover --help`;
    return no({ reason: 'Unavailable', message });
  }
  const waiting = {
    reason: started ? 'Unavailable' : 'Starting',
    message: `Not every partition is served yet${because}.`,
  };
  const unpublished = started ? undefined : plan.access?.problems.get(nameOf(member.object));
  return no(failure ?? member.held ?? unpublished ?? (plan.note?.reason === 'Paused' ? plan.note : waiting));
}

function activity(subject: Subject): Note | undefined {
  const { snapshot, plan, member } = subject;
  const planned = plan.topics.get(nameOf(member.object));
  const isHost = member.object === plan.membership.hostObject;
  const plans = isHost ? [...plan.topics.values()] : planned ? [planned] : [];
  const moving = plans.reduce((sum, one) => sum + one.moving, 0);
  const trouble = troubleOf(subject);
  if (moving > 0) {
    const wait = trouble ? ` Waiting, because ${trouble}.` : '';
    return { reason: 'MovingReplicas', message: `Replicas of ${moving} partitions have yet to move.${wait}` };
  }
  const other = planned?.waiting ?? plan.note ?? plan.topics.get(OFFSETS_TOPIC)?.waiting;
  if (other) return other;
  if (trouble) return { reason: 'WaitingForBrokers', message: `Waiting, because ${trouble}.` };
  if (plan.growth?.problem?.reason === 'Expanding') return plan.growth.problem;
  if (snapshot.objects.Pod.size > plan.replicas)
    return { reason: 'ScalingDown', message: 'Emptied brokers are stopping.' };
  const writing = isHost ? plan.stages.length > 0 : (planned?.steps.length ?? 0) > 0;
  return writing ? { reason: 'Updating', message: 'The spec is being applied.' } : undefined;
}

/** False with the reason UpToDate once there is nothing left to do. */
function progressing(subject: Subject): Verdict {
  const { plan, member, failure } = subject;
  const stopped = member.held ?? failure ?? (plan.note?.reason === 'Paused' ? plan.note : undefined);
  if (stopped) return verdict('Progressing', false, stopped);
  const note = activity(subject);
  return verdict(
    'Progressing',
    note !== undefined,
    note ?? { reason: 'UpToDate', message: 'The topic is as its spec says.' },
  );
}

function degraded(subject: Subject): Verdict {
  const { plan, member, partitions } = subject;
  const { brokers } = plan;
  const yes = (reason: string, message: string): Verdict => verdict('Degraded', true, { reason, message });
  const damaged = partitions.filter(({ spec }) =>
    spec.replicas.some(({ broker }) => brokers.copy(broker, spec)?.damaged.length),
  );
  if (damaged.length > 0)
    return yes(
      'DataDamaged',
      `${namesOf(damaged)}: stored records are damaged. See: logtopic describe ${nameOf(member.object)}`,
    );
  const short = partitions.filter(
    (one) => one.status && settledBrokers(one.spec).some((broker) => !brokers.isInSync(broker, one)),
  );
  if (short.length > 0)
    return yes(
      'UnderReplicated',
      `${namesOf(short)}: not every copy is in sync, because ${troubleOf(subject) ?? 'a broker is missing'}.`,
    );
  if (!plan.membership.hostObject) {
    return yes(
      'HostDeleted',
      `${member.object.spec.hostedBy} was deleted. Its brokers stay for their guests, but cannot be changed until it is applied again.`,
    );
  }
  return verdict('Degraded', false, { reason: 'AllInSync', message: 'No copy has fallen behind.' });
}

function spread({ plan, partitions }: Subject): Verdict | undefined {
  const sites = partitions.map(({ spec }) => settledBrokers(spec).map((broker) => plan.brokers.site(broker)));
  if (sites.length === 0 || sites.flat().includes(undefined)) return undefined;
  for (const [level, reason] of [
    ['node', 'SharedNode'],
    ['zone', 'SharedZone'],
  ] as const) {
    const crowded = partitions.filter((_, index) => {
      const places = sites[index]!.flatMap((site) => site?.[level] ?? []);
      return new Set(places).size < places.length;
    });
    const message = `${namesOf(crowded)}: some copies share a ${level}, because the brokers run on too few ${level}s. Losing it loses them together.`;
    if (crowded.length > 0) return verdict('Spread', false, { reason, message });
  }
  return verdict('Spread', true, { reason: 'Apart', message: 'No two copies of a partition share a node or a zone.' });
}

function storage({ plan: { growth, sizing } }: Subject): Verdict | undefined {
  if (!growth || !sizing) return undefined;
  if (growth.problem) return verdict('StorageReady', false, growth.problem);
  if (growth.largestBytes === undefined) {
    return verdict('StorageReady', true, {
      reason: 'AsSized',
      message: `Each volume is to have ${formatSize(sizing.diskBytes)}.`,
    });
  }
  const message = `Volumes have up to ${formatSize(growth.largestBytes)}, and the spec needs ${formatSize(sizing.diskBytes)}. They do not shrink.`;
  return verdict('StorageReady', true, { reason: 'LargerThanNeeded', message });
}

function access({ plan, member }: Subject): Verdict | undefined {
  if (!plan.access) return undefined;
  const name = nameOf(member.object);
  const problem = plan.access.problems.get(name);
  const message = `Applications connect with the Secret ${connectionSecretName(name)}, or as access.grants allows.`;
  return verdict('AccessReady', !problem, problem ?? { reason: 'Published', message });
}

function withinSpec({ plan, member: { topic }, observed }: Subject): Verdict | undefined {
  if (!topic || !observed) return undefined;
  const no = (reason: string, message: string): Verdict => verdict('WithinSpec', false, { reason, message });
  const rate = quantityValue(observed.writeRate ?? 0);
  if (rate > topic.traffic.writeRate * RATE_TOLERANCE) {
    const advice = formatSize(Math.ceil(rate * 1.25));
    return no(
      'WriteRateExceeded',
      `The topic takes ${observed.writeRate} a second, and is sized for ${formatSize(topic.traffic.writeRate)}. Set spec.traffic.writeRate: ${advice}`,
    );
  }
  if ((observed.diskUsedPercent ?? 0) >= FULL_PERCENT && plan.sizing) {
    const advice = formatSize(Math.max(plan.sizing.diskBytes, plan.growth?.largestBytes ?? 0) * 1.5);
    return no(
      'DiskFilling',
      `A volume is ${observed.diskUsedPercent}% full. Shorten the retention, or on ${plan.membership.host?.name} set spec.storage.size: ${advice}`,
    );
  }
  return verdict('WithinSpec', true, {
    reason: 'AsDeclared',
    message: 'The traffic and the stored records fit the spec.',
  });
}

function deletion({ plan, member: { object }, observed }: Subject): Verdict | undefined {
  const pending = plan.topics.get(nameOf(object))?.pendingDeletion;
  if (!pending) return undefined;
  const { name, namespace, generation } = object.metadata;
  const message =
    `From ${pending.after} on, the spec deletes ${pending.change}${observed?.size ? ` (the topic holds ${observed.size})` : ''}. ` +
    `To keep them, change retention or cleanup before then. To go ahead now: ` +
    `kubectl annotate -n ${namespace} logtopic ${name} --overwrite ${SKIP_DELETION_DELAY}=${generation}`;
  return verdict('DeletionPending', true, { reason: 'KeepsLess', message });
}

/** `undefined` for a condition that cannot be judged now. */
export function judgeConditions(subject: Subject): Record<string, Verdict | undefined> {
  const basic = { Ready: ready(subject), Progressing: progressing(subject) };
  // Copies that have yet to join for the first time have not fallen behind.
  const starting = basic.Ready.reason === 'Starting';
  if (subject.partitions.length === 0) return basic;
  const pending = deletion(subject);
  return {
    ...basic,
    Degraded: starting ? undefined : degraded(subject),
    Spread: spread(subject),
    StorageReady: storage(subject),
    AccessReady: access(subject),
    WithinSpec: withinSpec(subject),
    ...(pending && { DeletionPending: pending }),
  };
}
