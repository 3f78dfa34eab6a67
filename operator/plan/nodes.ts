/** Where a broker runs, and whether that node is alive. */
import type { V1Node, V1Pod } from '@kubernetes/client-node';
import { annotationOf, conditionOf, timeOf } from '../../kube/fields.ts';
import type { Claim } from '../../kube/kinds.ts';
import { DOWN_ON } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';

const SELECTED_NODE = 'volume.kubernetes.io/selected-node';

export interface NodeHealth {
  readonly name: string;
  readonly state: 'ready' | 'notReady' | 'gone';
  /** When it stopped being ready, in milliseconds since 1970. */
  readonly since?: number | undefined;
}

/** The pod's node or, while it has none, the one on which its volume was last used. */
export function nodeNameOf(pod: V1Pod | undefined, claim: Claim | undefined): string | undefined {
  return pod?.spec?.nodeName ?? annotationOf(claim, DOWN_ON) ?? annotationOf(claim, SELECTED_NODE);
}

/** All that a plan reads of a node's status. */
export function readinessOf({ status }: V1Node): V1Node['status'] {
  return { conditions: status?.conditions?.filter(({ type }) => type === 'Ready') };
}

/** `undefined` for someone who may not list nodes, and so sees none. */
export function healthOf(nodes: Snapshot['nodes'], name: string | undefined): NodeHealth | undefined {
  if (name === undefined || nodes.size === 0) return undefined;
  const node = nodes.get(name);
  if (!node) return { name, state: 'gone' };
  const ready = conditionOf(node.status, 'Ready');
  if (!ready || ready.status === 'True') return { name, state: 'ready' };
  return { name, state: 'notReady', since: timeOf(ready.lastTransitionTime) };
}

export function isDown(node: NodeHealth | undefined): node is NodeHealth & { state: 'notReady' | 'gone' } {
  return node !== undefined && node.state !== 'ready';
}
