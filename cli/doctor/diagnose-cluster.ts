/** What the Kubernetes objects add to the brokers' answers. No I/O. */
import type { V1Deployment } from '@kubernetes/client-node';
import { STALE } from '../../crds/names.ts';
import type { Condition } from '../../crds/topic-schema.ts';
import { annotationOf, conditionOf, isTerminating, nameOf, timeOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { claimName, podName, REPLACING, topicOf } from '../../operator/names.ts';
import type { Snapshot } from '../../operator/snapshot.ts';
import { Brokers, isRunning, settledBrokers } from '../../operator/plan/brokers.ts';
import { range } from '../../util/collections.ts';
import type { SetFacts } from '../cluster/observe.ts';
import { diagnose } from './diagnose.ts';
import type { Commands, Finding } from './findings.ts';

/** The operator answers a change well within this. */
const UNANSWERED_MS = 30_000;
const SERVING = { data: 'safe', because: 'Stored records are not affected.' } as const;
/** The doctor finds these for itself. */
const SEEN_FIRST_HAND = ['DiskFilling', 'DiskFull', 'VolumeLost', 'VolumeBeingDeleted'];

/** These write commands for one namespace. */
export interface ClusterCommands {
  logtopic(...words: string[]): string;
  kubectl(...words: string[]): string;
}

export function diagnoseSet({ snapshot, failures }: SetFacts, shell: ClusterCommands, only?: string): Finding[] {
  const { set, objects, reports } = snapshot;
  const brokers = new Brokers(snapshot);
  const partitions = [...objects.LogPartition.values()]
    .filter(({ spec }) => spec.replicas.some(({ state }) => state !== 'delete'))
    .map(({ spec, status }) => ({
      ...spec,
      replicas: settledBrokers(spec),
      inSync: status?.inSync.map(({ broker }) => broker) ?? [],
      minInSync: status?.minInSync,
      possibleLoss: status?.possibleLoss,
    }));
  const expected = new Set([
    ...range(objects.StatefulSet.get(set)?.spec?.replicas ?? 0),
    ...partitions.flatMap(({ replicas }) => replicas),
  ]);
  const silent = [...expected].flatMap((broker) => {
    const absence = brokers.report(broker) ? undefined : brokers.absence(broker);
    const text = `${absence?.replace(/^p/, 'P')}. ${failures.get(broker)?.message ?? ''}`.trim();
    return absence === undefined ? [] : [[broker, text] as const];
  });
  const commands: Commands = {
    logtopic: (...words) => shell.logtopic(...words),
    broker: (broker) => closerLook(snapshot, brokers, broker, shell),
    disk: (broker) => shell.kubectl('describe', 'pvc', claimName(set, broker)),
  };
  const observed = { partitions, reports, silent: new Map(silent), lag: snapshot.lag ?? [], only };
  const topics = [...objects.LogTopic.values()].filter(
    (one) => one.spec.hostedBy === undefined || topicOf(one) === (only ?? topicOf(one)),
  );
  return [
    ...diagnose(observed, commands),
    ...claims(snapshot, [...expected], brokers, shell),
    ...topics.flatMap((topic) => topicFindings(topic, snapshot, shell)),
  ];
}

function closerLook({ set }: Snapshot, brokers: Brokers, broker: number, shell: ClusterCommands): string {
  const [pod, claim] = [brokers.pod(broker), brokers.claim(broker)];
  const name = podName(set, broker);
  if (!pod) return shell.kubectl('describe', 'statefulset', set);
  if (claim?.status?.phase === 'Lost') return shell.kubectl('describe', 'pvc', nameOf(claim));
  if (isRunning(pod) && !isTerminating(pod) && brokers.report(broker)) return shell.kubectl('logs', name);
  const crashed = !isRunning(pod) && pod.status?.containerStatuses?.[0]?.lastState?.terminated;
  return crashed ? shell.kubectl('logs', name, '--previous') : shell.kubectl('describe', 'pod', name);
}

function claims(snapshot: Snapshot, expected: readonly number[], brokers: Brokers, shell: ClusterCommands): Finding[] {
  return expected.flatMap((broker): Finding[] => {
    const claim = brokers.claim(broker);
    const lost = claim?.status?.phase === 'Lost';
    if (!claim || !(lost || isTerminating(claim)) || annotationOf(claim, REPLACING) !== undefined) return [];
    const alone = [...snapshot.objects.LogPartition.values()].some(
      (partition) =>
        settledBrokers(partition.spec).includes(broker) &&
        !partition.spec.replicas.some((other) => other.broker !== broker && brokers.isInSync(other.broker, partition)),
    );
    const pod = podName(snapshot.set, broker);
    return [
      {
        severity: 'fault',
        code: lost ? 'VolumeLost' : 'VolumeBeingDeleted',
        subject: `claim ${nameOf(claim)}`,
        problem: lost ? 'Its volume no longer exists.' : `It was deleted, and goes as soon as pod ${pod} stops.`,
        data: alone ? 'at-risk' : 'safe',
        because: alone
          ? 'Some of its partitions have no other replica in sync.'
          : 'Each of its partitions has another replica in sync.',
        advice: alone
          ? `Do not delete pod ${pod}. Back up what can still be read.`
          : `${lost ? `Run ${shell.logtopic('replace', pod)}` : `Delete pod ${pod}`}, and it copies its records again onto a new volume.`,
        next: shell.kubectl('describe', 'pvc', nameOf(claim)),
      },
    ];
  });
}

/** Conditions that say something which the brokers cannot. */
function weigh({ type, status, reason }: Condition): Pick<Finding, 'severity' | 'data' | 'because'> | undefined {
  const warning = { severity: 'warning', ...SERVING } as const;
  if (reason === 'RetentionResumes') return undefined;
  if (type === 'RecordsRetained' || type === 'RecordsElsewhere') return warning;
  if (type === 'DeletionPending' && status === 'True') {
    return { severity: 'fault', data: 'at-risk', because: 'Records will be deleted unless the spec is changed back.' };
  }
  if (type === 'Degraded')
    return status === 'True' && ['HostDeleted', 'NodeDown'].includes(reason) ? warning : undefined;
  if (type === 'Progressing' && status === 'True') return reason === 'WaitingForBrokers' ? undefined : warning;
  if (status !== 'False') return undefined;
  if (type === 'Progressing' && reason !== 'UpToDate')
    return reason === 'Paused' ? warning : { ...warning, severity: 'fault' };
  if (type === 'Spread' && reason === 'SharedNode') {
    return { ...warning, data: 'at-risk', because: 'One node holds more than one replica.' };
  }
  return ['Spread', 'StorageReady', 'AccessReady', 'WithinSpec'].includes(type) && !SEEN_FIRST_HAND.includes(reason)
    ? warning
    : undefined;
}

function topicFindings(topic: LogTopic, { objects, now }: Snapshot, shell: ClusterCommands): Finding[] {
  const { name, generation, managedFields = [], creationTimestamp } = topic.metadata;
  const base = { subject: `topic ${name}`, next: shell.kubectl('describe', 'logtopic', name) };
  const weighed = (topic.status?.conditions ?? []).flatMap((condition): Finding[] => {
    const weight = weigh(condition);
    const code = condition.type === 'DeletionPending' ? condition.type : condition.reason;
    return weight ? [{ ...base, code, problem: condition.message, ...weight }] : [];
  });
  // Two conditions may give the same reason.
  const findings = weighed.filter((one) => weighed.find(({ code }) => code === one.code) === one);
  if (topic.status?.state === STALE) {
    const problem = 'Its brokers say that no operator looks at it, so its status is out of date.';
    const advice = 'Check that the operator runs, that it watches this namespace, and that it can reach the brokers.';
    const next = shell.kubectl('get', 'logtopic', name, '-o', 'wide');
    findings.push({ ...base, severity: 'fault', code: 'StatusStale', problem, ...SERVING, advice, next });
  }
  const served = [...objects.LogPartition.values()].some(({ spec }) => spec.topic === name);
  if (topic.status?.observedGeneration !== generation) {
    const edits = managedFields.filter(({ subresource }) => subresource !== 'status').map(({ time }) => time);
    const editedAt = Math.max(...[creationTimestamp, ...edits].map((time) => timeOf(time) ?? 0));
    const severity = served && now - editedAt < UNANSWERED_MS ? 'warning' : 'fault';
    const problem = 'The operator has not acted on its current spec.';
    const advice = 'If that lasts, check that the operator runs, and that it watches this namespace.';
    findings.push({ ...base, severity, code: 'NotReconciled', problem, ...SERVING, advice });
  }
  if (!served && !findings.some(({ severity }) => severity === 'fault')) {
    const why = conditionOf(topic.status, 'Ready')?.message ?? '';
    findings.push({
      ...base,
      severity: 'fault',
      code: 'NotServed',
      problem: `It has no partitions yet. ${why}`.trim(),
      ...SERVING,
    });
  }
  return findings;
}

/** `operators` are the chart's Deployments in any namespace. */
export function diagnoseOperator(
  operators: readonly V1Deployment[],
  kubectl: (...words: string[]) => string,
): Finding[] {
  if (operators.some(({ status }) => (status?.readyReplicas ?? 0) > 0)) return [];
  const base = {
    code: 'OperatorDown',
    subject: 'operator',
    data: 'safe',
    because: 'Brokers serve and fail over without it, but changes to LogTopics wait.',
  } as const;
  const { name, namespace = '' } = operators[0]?.metadata ?? {};
  if (name === undefined) {
    // It may run outside the cluster, or have been installed in some other way.
    const problem = 'No Deployment of the operator was found.';
    return [{ ...base, severity: 'warning', problem, advice: 'Install the logtopic chart.', next: 'helm list -A' }];
  }
  const problem = `No pod of Deployment ${namespace}/${name} is ready.`;
  return [{ ...base, severity: 'fault', problem, next: kubectl('describe', 'deployment', name, '-n', namespace) }];
}
