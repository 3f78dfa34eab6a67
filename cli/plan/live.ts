/** `logtopic plan` against a namespace. It only reads. */
import type { Cluster } from '../../client/cluster/cluster.ts';
import { locate } from '../../client/consumer/position.ts';
import { readManifests } from '../../crds/read.ts';
import type { TopicFile } from '../../crds/read.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { setNameOf, setOf } from '../../operator/names.ts';
import type { Snapshot } from '../../operator/snapshot.ts';
import { messageOf } from '../../protocol/errors.ts';
import { groupBy, sum } from '../../util/collections.ts';
import { withNamespace } from '../cluster/namespace.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { observeClusterWide, observeSet } from '../cluster/observe.ts';
import type { SetFacts } from '../cluster/observe.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { overRoute } from '../connection/route.ts';
import { note, usageError } from '../terminal/messages.ts';
import { planChanges } from './changes.ts';
import type { Deletion, Edit } from './changes.ts';
import { formatChanges } from './report.ts';
import type { MeasuredDeletion } from './report.ts';

const ASK = { timeoutMs: 10_000 };

interface Metadata {
  namespace?: string;
  annotations?: Record<string, string>;
}

export async function planLive(files: readonly TopicFile[], flags: ClusterFlags & { json?: boolean }): Promise<void> {
  const manifests = readManifests(files, { forCluster: true, note });
  const topics = manifests.map(({ topic }) => topic);
  const metadata = new Map(manifests.map(({ topic, metadata }) => [topic.objectName, metadata as Metadata]));
  const stated = [...new Set([...metadata.values()].flatMap(({ namespace }) => namespace ?? []))];
  return withNamespace({ ...flags, namespace: flags.namespace ?? stated[0] }, async (kube) => {
    const other = stated.find((namespace) => namespace !== kube.namespace);
    if (other !== undefined) {
      const message = `A LogTopic in the file has the namespace ${JSON.stringify(other)}, not ${kube.namespace}. Plan one namespace at a time.`;
      throw usageError(message);
    }
    const edits = topics.map(({ objectName: name, spec }) => ({
      name,
      spec,
      annotations: metadata.get(name)?.annotations ?? {},
    }));
    const [live, clusterWide] = await Promise.all([kube.topics(), observeClusterWide(kube)]);
    let first = true;
    for (const [set, own] of groupBy(edits, (edit) => setFor(edit, live))) {
      const facts = await observeSet(kube, set, live, {});
      for (const [broker, { message }] of facts.failures)
        note(`planning without broker ${broker} of ${set}. ${message}`);
      const host = own[0]!.spec.hostedBy;
      const hostsHost = (edits.find(({ name }) => name === host) ?? live.find((one) => one.metadata.name === host))
        ?.spec.hostedBy;
      const changes = planChanges({ ...facts.snapshot, ...clusterWide, hostsHost }, own);
      const deletes = await forEachLimited(changes.deletes, (deletion) => measure(facts, deletion));
      const plan = {
        namespace: kube.namespace,
        brokerSet: set,
        topics: own.map(({ name }) => name),
        ...changes,
        deletes,
      };
      if (changes.refused.length > 0) process.exitCode = 1;
      process.stdout.write(flags.json ? `${JSON.stringify(plan)}\n` : `${first ? '' : '\n'}${formatChanges(plan)}`);
      first = false;
    }
  });
}

/** A topic that exists stays where it is, whatever the file says. */
function setFor({ name, spec }: Edit, live: readonly LogTopic[]): string {
  const existing = live.find(({ metadata }) => metadata.name === name);
  return existing ? setOf(existing) : setNameOf(spec.hostedBy ?? name);
}

async function measure({ snapshot, route }: SetFacts, deletion: Deletion): Promise<MeasuredDeletion> {
  const { topic, what, after } = deletion;
  const unmeasured = { topic, what, after, holds: null, expiredOffsets: null, excessBytes: null };
  if (!route) return unmeasured;
  try {
    return { ...unmeasured, ...(await overRoute(route, (cluster) => count(cluster, snapshot, deletion))) };
  } catch (error) {
    note(`cannot measure what ${topic} would lose. ${messageOf(error)}`);
    return unmeasured;
  }
}

async function count(
  cluster: Cluster,
  { now }: Snapshot,
  { topic, after, settings: { retentionMs, retentionBytes }, partitions }: Deletion,
): Promise<Pick<MeasuredDeletion, 'holds' | 'expiredOffsets' | 'excessBytes'>> {
  const view = await cluster.topic(topic, ASK);
  const oldestKept = retentionMs === undefined ? 'earliest' : new Date((after ? Date.parse(after) : now) - retentionMs);
  const rows = await forEachLimited(partitions, async ({ partition }) => {
    const { offset, startOffset, endOffset } = await locate(cluster, view, partition, oldestKept, ASK);
    const { sizeBytes = 0 } = (await cluster.callLeader(view, partition, 'offsets', (target) => target, ASK)).reply;
    const excess = Math.max(0, sizeBytes - (retentionBytes ?? Infinity));
    return { offsets: endOffset - startOffset, expired: offset - startOffset, sizeBytes, excess };
  });
  const total = (field: keyof (typeof rows)[number]): number => sum(rows, (row) => row[field]);
  return {
    holds: { offsets: total('offsets'), bytes: total('sizeBytes') },
    expiredOffsets: retentionMs === undefined ? null : total('expired'),
    excessBytes: retentionBytes === undefined ? null : total('excess'),
  };
}
