import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { absentOn } from '../../kube/api.ts';
import { setOf, topicOf } from '../../operator/names.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { withNamespace } from '../cluster/namespace.ts';
import type { Namespace } from '../cluster/namespace.ts';
import { credentialsOf } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { clusterWords } from '../flags/cluster.ts';
import { observeClusterWide, observeSet } from '../cluster/observe.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { note } from '../terminal/messages.ts';
import { isRefusal } from './ask.ts';
import { diagnoseOperator, diagnoseSet } from './diagnose-cluster.ts';
import type { ClusterCommands } from './diagnose-cluster.ts';
import { ownCommand, shellCommand } from './findings.ts';
import { reportOf } from './report.ts';
import type { Report } from './report.ts';

const OPERATOR_LABELS = 'app.kubernetes.io/name=logtopic,app.kubernetes.io/component=operator';

export function examineCluster(only: string | undefined, flags: ConnectionFlags): Promise<Report> {
  return withNamespace(flags, (kube) => examine(kube, only, flags));
}

async function examine(kube: Namespace, given: string | undefined, flags: ConnectionFlags): Promise<Report> {
  const all = await kube.topics();
  const named = given ?? flags.set;
  const chosen = all.filter((one) => named === undefined || [one.metadata.name, topicOf(one)].includes(named));
  const only = given === undefined ? undefined : chosen[0] && topicOf(chosen[0]);
  if (chosen.length === 0) throw kube.noSuchTopic(named, all);
  const where = clusterWords(flags);
  const kubectl = (...words: string[]): string => shellCommand(['kubectl', ...words, ...where]);

  const operators = await kube.in('').list('Deployment', { labelSelector: OPERATOR_LABELS }).catch(absentOn(403));
  if (!operators) note('you may not list Deployments in all namespaces, so the operator is judged by its work alone.');
  const findings = operators ? diagnoseOperator(operators, kubectl) : [];

  const credentials = credentialsOf(flags);
  const sets = await forEachLimited([...new Set(chosen.map(setOf))], (set) => observeSet(kube, set, all, credentials));
  const { nodes } = await observeClusterWide(kube);
  const checked = { topics: 0, partitions: 0, brokers: 0 };
  const several = new Set(all.map(setOf)).size > 1;
  for (const facts of sets) {
    const { set, objects } = facts.snapshot;
    const refusal = [...facts.failures.values()].find(isRefusal);
    if (refusal)
      throw new LogtopicError(refusal.code, `The doctor cannot ask the brokers of ${set}. ${refusal.message}`);
    const anyTopic = [...objects.LogTopic.keys()][0]!;
    const shell: ClusterCommands = {
      kubectl: (...words) => kubectl(...words, '-n', kube.namespace),
      logtopic(...words) {
        const which = several && (words[0] === 'groups' || words.includes(OFFSETS_TOPIC)) ? ['--set', anyTopic] : [];
        return ownCommand(words, ['-n', kube.namespace, ...which, ...where]);
      },
    };
    for (const finding of diagnoseSet({ ...facts, snapshot: { ...facts.snapshot, nodes } }, shell, only)) {
      const ambiguous = finding.subject.startsWith('broker ') || finding.subject.startsWith(OFFSETS_TOPIC);
      findings.push(ambiguous ? { ...finding, subject: `${finding.subject} of ${set}` } : finding);
    }
    const topics = [...objects.LogTopic.values()].map(topicOf).filter((name) => name === (only ?? name));
    checked.topics += topics.length;
    checked.partitions += [...objects.LogPartition.values()].filter(({ spec }) => topics.includes(spec.topic)).length;
    checked.brokers += objects.StatefulSet.get(set)?.spec?.replicas ?? 0;
  }
  return reportOf(findings, checked);
}
