/** From the brokers' answers to findings. No I/O. */
import { OFFSETS_TOPIC, partitionName } from '../../crds/partition.ts';
import { usedShare } from '../../operator/snapshot.ts';
import type { ReplicaReport } from '../../operator/snapshot.ts';
import { DEFAULT_TRANSACTION_TIMEOUT_MS } from '../../protocol/messages/transactions.ts';
import { groupBy, listOf, sum } from '../../util/collections.ts';
import { formatBytes, formatCount, formatSeconds } from '../terminal/format.ts';
import { diagnoseArchive } from './diagnose-archive.ts';
import { diagnoseClocks } from './diagnose-clocks.ts';
import { worstRisk } from './findings.ts';
import type { Commands, Finding, Observed, ObservedPartition } from './findings.ts';

const FILLING = 0.85;
const FULL = 0.97;
const OVERTAKEN_SOON_SECONDS = 3_600;

type Replica = ReplicaReport & { readonly broker: number };
type Verdict = Omit<Finding, 'subject'>;

/** A partition with the replicas that answered. `working` are in sync by their own word and by the stored ISR. */
interface Case extends ObservedPartition {
  readonly answered: readonly Replica[];
  readonly working: readonly Replica[];
  /** Replicas of the stored ISR that did not answer. */
  readonly away: readonly number[];
}

export function diagnose(observed: Observed, commands: Commands): Finding[] {
  const all = [...observed.reports].flatMap(([broker, { replicas }]) =>
    replicas.map((replica) => ({ ...replica, broker })),
  );
  const keyOf = ({ topicId, partition }: { topicId: string; partition: number }): string => `${topicId}/${partition}`;
  const byPartition = groupBy(all, keyOf);
  const cases = observed.partitions.map((partition): Case => {
    const answered = byPartition.get(keyOf(partition)) ?? [];
    const working = answered.filter((replica) => replica.inSync && partition.inSync.includes(replica.broker));
    return { ...partition, answered, working, away: partition.inSync.filter((one) => !observed.reports.has(one)) };
  });
  const asked = cases.filter(({ topic }) => topic === OFFSETS_TOPIC || topic === (observed.only ?? topic));
  const behind = new Map<string, number>();
  for (const { topic, archive } of all) behind.set(topic, Math.max(behind.get(topic) ?? 0, archive?.behindMs ?? 0));
  const verdicts = asked.flatMap((one) =>
    [
      availability(one, commands),
      damage(one, commands),
      pastLoss(one, commands),
      openTransaction(one, commands),
      ...one.working
        .filter(({ role }) => role === 'leader')
        .flatMap((leader) => diagnoseArchive(leader, behind.get(one.topic) ?? 0, commands)),
    ].flatMap((verdict) => (verdict ? [{ ...verdict, subject: partitionName(one.topic, one.partition) }] : [])),
  );
  return [
    ...silentBrokers(observed, cases, commands),
    ...merge(verdicts),
    ...disks(observed, commands),
    ...diagnoseClocks(observed, commands),
    ...groups(observed, commands),
  ];
}

/** One broker's fault shows in every partition that it holds. */
function merge(findings: readonly Finding[]): Finding[] {
  const alike = groupBy(findings, ({ subject, ...verdict }) => JSON.stringify(verdict).replaceAll(subject, ''));
  return [...alike.values()].map((same) => ({ ...same[0]!, subject: listOf(same.map(({ subject }) => subject)) }));
}

function redundancy({ working, replicas }: Case): Pick<Finding, 'data' | 'because'> {
  if (working.length === 0) return { data: 'unknown', because: 'No replica that is known to be whole answers.' };
  if (working.length > 1)
    return { data: 'safe', because: `${working.length} replicas have every acknowledged record.` };
  const why = replicas.length === 1 ? 'The topic has only one replica.' : 'Only one replica that answers is in sync.';
  return { data: 'at-risk', because: `${why} Keep the volume of broker ${working[0]!.broker}.` };
}

function availability(one: Case, commands: Commands): Verdict | undefined {
  const { answered, working, away, replicas, minInSync = 1 } = one;
  const leader = working.find(({ role }) => role === 'leader');
  const lacking = replicas.filter((broker) => !working.some((replica) => replica.broker === broker));
  const look = commands.broker(away[0] ?? lacking[0] ?? leader?.broker ?? replicas[0] ?? 0);
  if (!leader) return leaderless(one, look, commands);
  if (leader.problem !== undefined || working.length < minInSync) {
    const why =
      leader.problem ?? `It has ${working.length} of the ${minInSync} in-sync replicas that minInSync asks for.`;
    return {
      severity: 'fault',
      code: 'WritesRefused',
      problem: `Writes are refused. ${why}`,
      ...redundancy(one),
      next: look,
    };
  }
  if (lacking.length === 0) return undefined;
  const reasons = lacking.map((broker) => {
    const replica = answered.find((each) => each.broker === broker);
    return replica
      ? `Broker ${broker}: ${replica.problem ?? 'it is catching up.'}`
      : `Broker ${broker} reports no replica.`;
  });
  const catchingUp = lacking.every((broker) =>
    answered.some(
      (replica) => replica.broker === broker && replica.role === 'follower' && replica.problem === undefined,
    ),
  );
  return {
    severity: catchingUp && working.length > 1 ? 'warning' : 'fault',
    code: 'UnderReplicated',
    problem: `${working.length} of ${replicas.length} replicas are in sync. ${reasons.join(' ')}`,
    ...redundancy(one),
    next: look,
  };
}

function leaderless(one: Case, look: string, commands: Commands): Verdict {
  const { topic, answered, working, away, inSync } = one;
  const reason = answered.find(({ problem }) => problem !== undefined)?.problem ?? 'An election may be under way.';
  const base = { severity: 'fault', code: 'NoLeader' } as const;
  const problem = `No leader, so no reads or writes.${answered.length > 0 ? ` ${reason}` : ''}`;
  const recover = commands.logtopic('recover', topic);
  const returning = [...away, ...answered.filter(({ role }) => role === 'offline').map(({ broker }) => broker)];
  if (working.length > 0) return { ...base, problem, ...redundancy(one), next: look };
  if (inSync.length === 0) {
    return { ...base, problem, data: 'unknown', because: 'No leader has been elected yet.', next: look };
  }
  if (returning.length > 0) {
    const because = `The replicas that were in sync are out of reach, on broker ${listOf(returning)}. Keep their volumes.`;
    const advice = `Bring one back, and nothing is lost. Only if they are gone for good: ${recover}`;
    return { ...base, problem, data: 'at-risk', because, advice, next: look };
  }
  const because = 'No broker still has a replica that was in sync.';
  const advice = 'This shows what would be lost, and asks before it changes anything.';
  return { ...base, problem, data: 'at-risk', because, advice, next: recover };
}

function damage({ topic, answered, working, replicas }: Case, commands: Commands): Verdict | undefined {
  const damaged = answered.filter((replica) => replica.damaged.length > 0);
  const range = damaged[0]?.damaged[0];
  if (!range) return undefined;
  const where = `broker ${listOf(damaged.map(({ broker }) => broker))}`;
  const base = {
    severity: 'fault',
    code: 'DataDamaged',
    problem: `Stored records are damaged on ${where}, first at offsets ${range.from} to ${range.to - 1}.`,
  } as const;
  const whole = working.find((replica) => replica.damaged.length === 0);
  if (whole) {
    const because = `Broker ${whole.broker} has a whole replica, from which the damage is repaired.`;
    return { ...base, data: 'safe', because, advice: 'Check that disk.', next: commands.broker(damaged[0]!.broker) };
  }
  const lostIn = (replica: Replica): boolean =>
    replica.damaged.some(({ from, to }) => from < range.to && range.from < to);
  const hope = replicas.find((broker) => !damaged.some((replica) => replica.broker === broker && lostIn(replica)));
  if (hope !== undefined) {
    const because = `No whole replica is in sync. Broker ${hope} may have those records: keep its volume.`;
    return { ...base, data: 'at-risk', because, next: commands.broker(hope) };
  }
  const advice = 'Restore a backup into a new topic, or read past the damage.';
  const next = commands.logtopic('consume', topic, '--skip-damaged', '--until-end');
  return { ...base, data: 'lost', because: 'Every replica is damaged there.', advice, next };
}

function pastLoss({ topic, possibleLoss, working }: Case, commands: Commands): Verdict | undefined {
  // Once retention has passed the place, it no longer matters.
  if (!possibleLoss || working.some(({ startOffset }) => startOffset > possibleLoss.offset)) return undefined;
  const cause = possibleLoss.cause === 'recover' ? 'it was recovered' : 'every replica restarted without syncing';
  return {
    severity: 'warning',
    code: 'PossibleLoss',
    problem: `In epoch ${possibleLoss.epoch} it went on from offset ${possibleLoss.offset}, after ${cause}.`,
    data: 'unknown',
    because: 'Records that had been acknowledged from that offset on may have been lost then.',
    next: commands.logtopic('groups', 'list', ...(topic === OFFSETS_TOPIC ? [] : ['--topic', topic])),
  };
}

function openTransaction({ topic, partition, working }: Case, commands: Commands): Verdict | undefined {
  const { openTransaction: open, highWatermark = 0 } = working.find(({ role }) => role === 'leader') ?? {};
  if (!open || open.ageMs < DEFAULT_TRANSACTION_TIMEOUT_MS) return undefined;
  const held = formatCount(highWatermark - open.firstOffset, 'offset');
  return {
    severity: 'warning',
    code: 'TransactionOpen',
    problem: `A transaction has been open for ${formatSeconds(open.ageMs / 1000)}, so readers cannot pass offset ${open.firstOffset}, ${held} before the end.`,
    data: 'safe',
    because: 'The records behind it are stored, and can be read once it ends.',
    advice: `It ends by itself within 15 minutes of its start. To see whose it is: ${commands.logtopic('transactions', 'list', '--topic', topic)}`,
    next: commands.logtopic('transactions', 'abort', '--topic', topic, '--partition', String(partition)),
  };
}

function silentBrokers({ silent }: Observed, cases: readonly Case[], commands: Commands): Finding[] {
  return [...silent].map(([broker, problem]) => {
    const risks = cases.filter(({ replicas }) => replicas.includes(broker)).map(redundancy);
    const data = worstRisk(risks);
    const because = {
      safe: risks.length > 0 ? 'Each of its partitions has two or more replicas in sync.' : 'It holds no partition.',
      unknown: 'Some of its partitions have no whole replica that answers. Keep its volume.',
      'at-risk': 'Some of its partitions are down to one replica that answers. Keep every volume.',
    }[data === 'lost' ? 'at-risk' : data];
    const subject = `broker ${broker}`;
    return { severity: 'fault', code: 'BrokerDown', subject, problem, data, because, next: commands.broker(broker) };
  });
}

function disks({ reports }: Observed, commands: Commands): Finding[] {
  return [...reports].flatMap(([broker, report]): Finding[] => {
    const { disk } = report;
    const used = usedShare(report);
    const refused = disk.full ? [] : (disk.refusedTopics ?? []);
    const full = refused.length > 0 || (disk.full ?? used >= FULL);
    if (!full && used < FILLING) return [];
    const state = `Its disk is ${Math.floor(100 * used)}% full, with ${formatBytes(disk.freeBytes)} free`;
    return [
      {
        severity: full ? 'fault' : 'warning',
        code: full ? 'DiskFull' : 'DiskFilling',
        subject: `broker ${broker}`,
        problem: `${state}${full ? ', so it refuses writes' : ''}${refused.length > 0 ? ` to ${listOf(refused)}` : ''}.`,
        data: 'safe',
        because: 'A full disk refuses new records, and keeps those that it has.',
        advice: 'Give it more room (on a cluster, storage.size or storage.growUpTo), or shorten the retention.',
        next: commands.disk(broker),
      },
    ];
  });
}

function groups({ lag, only }: Observed, commands: Commands): Finding[] {
  const asked = lag.filter(({ topic }) => topic === (only ?? topic));
  return [...groupBy(asked, ({ group }) => group)].flatMap(([group, rows]): Finding[] => {
    const base = {
      severity: 'warning',
      subject: `group ${JSON.stringify(group)}`,
      next: commands.logtopic('groups', 'describe', ...(group.startsWith('-') ? ['--'] : []), group),
    } as const;
    return [...pastEnd(rows, base), ...behindRetention(rows, base)];
  });
}

type GroupFinding = Pick<Finding, 'severity' | 'subject' | 'next'>;

function pastEnd(rows: Observed['lag'], base: GroupFinding): Finding[] {
  const past = rows.filter(({ offsetsPastEnd }) => offsetsPastEnd);
  if (past.length === 0) return [];
  const { topic, partition, offset, endOffset } = past[0]!;
  const others = past.length > 1 ? `, as in ${formatCount(past.length - 1, 'other partition')}` : '';
  return [
    {
      ...base,
      severity: 'fault',
      code: 'GroupPastEnd',
      problem: `Its offset in ${topic}-${partition} is ${offset}, past the end at ${endOffset}${others}.`,
      data: 'at-risk',
      because: 'The group would skip the records that are written up to its offset.',
      advice: 'Stop its members, and reset it in those partitions.',
    },
  ];
}

function behindRetention(rows: Observed['lag'], base: GroupFinding): Finding[] {
  const expired = sum(rows, ({ expiredRecords }) => expiredRecords ?? 0);
  if (expired > 0) {
    const problem = `Retention deleted ${formatCount(expired, 'record')} before the group had read them.`;
    const advice = 'Reset the group, or delete it if nobody uses it. A backup may still have the records.';
    const because = 'This group will never get them from the topic.';
    return [{ ...base, severity: 'fault', code: 'GroupOvertaken', problem, data: 'lost', because, advice }];
  }
  // With a short retention, a group that keeps up is always close to it.
  const soon = rows.filter(
    ({ lagSeconds, secondsUntilOvertaken: left }) =>
      left !== null && left < OVERTAKEN_SOON_SECONDS && left < (lagSeconds ?? 0),
  );
  if (soon.length === 0) return [];
  const minutes = Math.ceil(Math.min(...soon.map((row) => row.secondsUntilOvertaken!)) / 60);
  const problem = `Retention reaches records that it has not read in about ${formatCount(minutes, 'minute')}.`;
  const advice = 'Start or add consumers, or lengthen the retention.';
  return [
    { ...base, code: 'GroupFallingBehind', problem, data: 'at-risk', because: 'They would expire unread.', advice },
  ];
}
