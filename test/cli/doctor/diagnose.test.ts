import { describe, expect, test } from 'vitest';
import { diagnoseOperator, diagnoseSet } from '../../../cli/doctor/diagnose-cluster.ts';
import { diagnose } from '../../../cli/doctor/diagnose.ts';
import { shellCommand } from '../../../cli/doctor/findings.ts';
import type { Observed } from '../../../cli/doctor/findings.ts';
import { formatReport, reportOf } from '../../../cli/doctor/report.ts';
import type { ReplicaReport } from '../../../operator/snapshot.ts';
import { World } from '../../operator/plan/world.ts';

const PLACE = { topic: 'orders', topicId: 'id', partition: 0 };
const shell = {
  logtopic: (...words: string[]) => shellCommand(['logtopic', ...words]),
  kubectl: (...words: string[]) => shellCommand(['kubectl', ...words]),
};
const commands = { ...shell, broker: (broker: number) => `look at ${broker}`, disk: () => 'look at the disk' };

/** Three brokers. `null` is one that does not answer. */
function observed(replicas: (Partial<ReplicaReport> | null)[], rest: Partial<Observed> = {}, full = false): Observed {
  const offsets = { epoch: 1, startOffset: 0, endOffset: 9, highWatermark: 9, sizeBytes: 1, appendedBytes: 1 };
  const reports = replicas.flatMap((said, broker) => {
    const replica = { ...PLACE, ...offsets, role: 'follower' as const, inSync: true, damaged: [], ...said };
    const disk = { totalBytes: 100, freeBytes: full ? 1 : 50, full };
    return said ? [[broker, { broker, ready: true, disk, replicas: [replica], unassigned: [] }] as const] : [];
  });
  return {
    partitions: [{ ...PLACE, replicas: [0, 1, 2], inSync: [0, 1, 2], minInSync: 2 }],
    reports: new Map(reports),
    silent: new Map(replicas.flatMap((said, broker) => (said ? [] : [[broker, 'It does not answer.'] as const]))),
    lag: [],
    ...rest,
  };
}

const brief = (findings: ReturnType<typeof diagnose>) =>
  findings.map(({ severity, code, data, next }) => `${severity} ${code} ${data}: ${next}`);

const leader = { role: 'leader' } as const;
const blank = { role: 'waiting', inSync: false } as const;
const damaged = { damaged: [{ from: 3, to: 5 }] };

describe("the brokers' answers", () => {
  test.each([
    { name: 'all in sync', replicas: [leader, {}, {}], want: [] },
    {
      name: 'one broker down',
      replicas: [leader, {}, null],
      want: ['fault BrokerDown safe: look at 2', 'fault UnderReplicated safe: look at 2'],
    },
    {
      name: 'one catching up',
      replicas: [leader, {}, { inSync: false }],
      want: ['warning UnderReplicated safe: look at 2'],
    },
    {
      name: 'two down',
      replicas: [leader, null, null],
      want: [
        'fault BrokerDown at-risk: look at 1',
        'fault BrokerDown at-risk: look at 2',
        'fault WritesRefused at-risk: look at 1',
      ],
    },
    {
      name: 'the last in-sync replica away, which is no case for recover yet',
      replicas: [blank, blank, null],
      want: ['fault BrokerDown unknown: look at 2', 'fault NoLeader at-risk: look at 2'],
    },
    {
      name: 'every volume lost',
      replicas: [blank, blank, blank],
      want: ['fault NoLeader at-risk: logtopic recover orders'],
    },
    ...[59_000, 61_000].map((ageMs) => ({
      name: `a transaction open for ${ageMs} ms`,
      replicas: [{ ...leader, openTransaction: { producerId: '1', firstOffset: 3, ageMs } }, {}, {}],
      want:
        ageMs > 60_000
          ? ['warning TransactionOpen safe: logtopic transactions abort --topic orders --partition 0']
          : [],
    })),
    { name: 'one replica damaged', replicas: [leader, damaged, {}], want: ['fault DataDamaged safe: look at 1'] },
    {
      name: 'replicas damaged in different places',
      replicas: [{ ...leader, ...damaged }, damaged, { damaged: [{ from: 7, to: 8 }] }],
      want: ['fault DataDamaged at-risk: look at 2'],
    },
    {
      name: 'every replica damaged',
      replicas: [{ ...leader, ...damaged }, damaged, damaged],
      want: ['fault DataDamaged lost: logtopic consume orders --skip-damaged --until-end'],
    },
  ])('$name', ({ replicas, want }) => {
    expect(brief(diagnose(observed(replicas), commands))).toEqual(want);
  });

  test('a full disk', () => {
    expect(brief(diagnose(observed([leader, {}, {}], {}, true), commands))[0]).toBe(
      'fault DiskFull safe: look at the disk',
    );
  });

  test('an overtaken group, whose name stays text in the command and on the terminal', () => {
    const lag = { offset: 0, endOffset: 9, lagRecords: 9, lagSeconds: 1, secondsUntilOvertaken: 0, expiredRecords: 4 };
    const findings = diagnose(
      observed([leader, {}, {}], { lag: [{ ...PLACE, ...lag, group: "it's $HOME\x1b" }] }),
      commands,
    );
    const text = formatReport(reportOf(findings, { topics: 1, partitions: 1, brokers: 3 }));
    expect(text).toContain(String.raw`Next: logtopic groups describe 'it'\''s $HOME\x1b'`);
    expect(text).toContain('1 fault and 0 warnings in 1 topic, 1 partition and 3 brokers. Data: LOST.');
  });
});

describe('on a cluster', () => {
  function settled() {
    const world = new World().apply('orders', { partitions: 6 });
    world.settle();
    return { world, findings: () => diagnoseSet({ snapshot: world.snapshot(), failures: new Map() }, shell) };
  }

  test('a settled topic has no finding', () => {
    expect(settled().findings()).toEqual([]);
  });

  test('a pod that crashes is named once, with its last log', () => {
    const { world, findings } = settled();
    world.silent.add(2);
    const state = { state: { waiting: {} }, lastState: { terminated: { reason: 'OOMKilled', exitCode: 137 } } };
    Object.assign(world.objects.Pod.get('orders-2')!.status!.containerStatuses![0]!, state);
    expect(findings().filter(({ code }) => code === 'BrokerDown')).toMatchObject([
      { problem: expect.stringContaining('OOMKilled'), next: 'kubectl logs orders-2 --previous' },
    ]);
    expect(findings().length).toBeLessThan(6);
  });

  test('a deleted claim is safe to let go only while other replicas are in sync', () => {
    const { world, findings } = settled();
    world.claims()[0]!.metadata!.deletionTimestamp = new Date();
    const risk = () => findings().find(({ code }) => code === 'VolumeBeingDeleted')?.data;
    expect(risk()).toBe('safe');
    world.silent.add(1).add(2);
    expect(risk()).toBe('at-risk');
  });

  test('an edit that the operator has not seen, and then the deletion that it holds back', () => {
    const { world, findings } = settled();
    world.apply('orders', { partitions: 6, retention: { time: '1h' } });
    expect(findings().map(({ code }) => code)).toEqual(['NotReconciled']);
    world.settle();
    expect(brief(findings())).toEqual(['fault DeletionPending at-risk: kubectl describe logtopic orders']);
  });

  test('a guest whose host is missing', () => {
    const world = new World().apply('audit', { hostedBy: 'orders' });
    world.settle();
    const findings = diagnoseSet({ snapshot: world.snapshot(), failures: new Map() }, shell);
    expect(brief(findings)).toEqual(['fault HostNotFound safe: kubectl describe logtopic audit']);
  });

  test('an operator with no ready pod', () => {
    const metadata = { name: 'logtopic-operator', namespace: 'ops' };
    expect(diagnoseOperator([{ metadata, status: { readyReplicas: 1 } }], shell.kubectl)).toEqual([]);
    expect(brief(diagnoseOperator([{ metadata }], shell.kubectl))).toEqual([
      'fault OperatorDown safe: kubectl describe deployment logtopic-operator -n ops',
    ]);
  });
});
