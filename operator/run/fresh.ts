/** Reads past the watches, which may each be behind by any amount, before a volume is deleted. */
import { SET_LABEL } from '../../crds/names.ts';
import type { KubeApi } from '../../kube/api.ts';
import { brokerOf, podName, REPLACING, setNameOf } from '../names.ts';
import { annotationOf, KINDS, nameOf, pathOf } from '../objects.ts';
import type { Kind, Objects, Snapshot } from '../objects.ts';
import { nodeNameOf } from '../plan/nodes.ts';

type View = Pick<Snapshot, 'objects' | 'nodes'>;

/** `cached`, unless a claim in it is marked for replacement. A plan deletes no claim that is not. */
export async function refreshIfReplacing(api: KubeApi, namespace: string, set: string, cached: View): Promise<View> {
  const marked = [...cached.objects.PersistentVolumeClaim.values()].some((claim) => annotationOf(claim, REPLACING));
  if (!marked) return cached;

  const list = async <K extends Kind>(kind: K, query: Record<string, string>): Promise<Map<string, Objects[K]>> => {
    const path = `${pathOf(kind, kind === 'Node' ? undefined : namespace)}?${new URLSearchParams(query).toString()}`;
    const { items } = await api.call<{ items: Objects[K][] }>('GET', path);
    return new Map(items.map((item) => [nameOf(item), { ...item, apiVersion: KINDS[kind].apiVersion, kind }]));
  };
  const ours = { labelSelector: `${SET_LABEL}=${set}` };
  // Claims first: whatever another operator did to a claim before this list shows in all that follows.
  const claims = await list('PersistentVolumeClaim', ours);
  const [topics, LogPartition, StatefulSet, Pod] = await Promise.all([
    list('LogTopic', {}),
    list('LogPartition', ours),
    list('StatefulSet', ours),
    list('Pod', ours),
  ]);
  const LogTopic = new Map([...topics].filter(([name, { spec }]) => setNameOf(spec.hostedBy ?? name) === set));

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
