/** Reads past the watches, which may each be behind by any amount, before a volume or a topic's records are deleted. */
import { isDeleted } from '../../crds/partition.ts';
import { ofSet } from '../../kube/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import { annotationOf, byName } from '../../kube/fields.ts';
import { KINDS } from '../../kube/kinds.ts';
import type { Kind, Objects } from '../../kube/kinds.ts';
import type { Selectors } from '../../kube/watch.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { brokerOf, podName, REPLACING, setOf } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import { nodeNameOf } from '../plan/nodes.ts';

type View = Pick<Snapshot, 'objects' | 'nodes'>;

/** The watch of LogTopics may be behind that of LogPartitions, and a created topic that seems gone loses its records. */
export async function withUnseenTopics(
  kube: KubeClient,
  set: string,
  objects: View['objects'],
): Promise<View['objects']> {
  const unseen = [...objects.LogPartition.values()].flatMap(({ spec }) =>
    spec.logTopic === undefined || isDeleted(spec) || objects.LogTopic.has(spec.logTopic) ? [] : spec.logTopic,
  );
  const found = await forEachLimited([...new Set(unseen)], (name) => kube.find('LogTopic', name));
  const own = found.filter((topic) => topic !== undefined).filter((topic) => setOf(topic) === set);
  return { ...objects, LogTopic: new Map([...objects.LogTopic, ...byName(own)]) };
}

/** `cached`, unless a claim in it is marked for replacement. A plan deletes no claim that is not. */
export async function refreshIfReplacing(kube: KubeClient, set: string, cached: View): Promise<View> {
  const marked = [...cached.objects.PersistentVolumeClaim.values()].some((claim) => annotationOf(claim, REPLACING));
  if (!marked) return cached;

  const list = async <K extends Kind>(kind: K, selectors?: Selectors): Promise<Map<string, Objects[K]>> =>
    byName((await kube.list(kind, selectors)).map((item) => ({ ...item, apiVersion: KINDS[kind].apiVersion, kind })));
  const ours = ofSet(set);
  // Claims first: whatever another operator did to a claim before this list shows in all that follows.
  const claims = await list('PersistentVolumeClaim', ours);
  const [topics, LogPartition, StatefulSet, Pod] = await Promise.all([
    list('LogTopic'),
    list('LogPartition', ours),
    list('StatefulSet', ours),
    list('Pod', ours),
  ]);
  const LogTopic = new Map([...topics].filter(([, topic]) => setOf(topic) === set));

  const nodes = new Map(cached.nodes);
  const used = [...claims].flatMap(([name, claim]) => nodeNameOf(Pod.get(podName(set, brokerOf(name))), claim) ?? []);
  for (const name of new Set(used)) {
    const node = (await list('Node', { fieldSelector: `metadata.name=${name}` })).get(name);
    if (node) nodes.set(name, node);
    else nodes.delete(name);
  }
  const objects = { ...cached.objects, LogTopic, LogPartition, StatefulSet, Pod, PersistentVolumeClaim: claims };
  return { objects, nodes };
}
