/** What the volume claims say of their size, and whether they go with their topics. */
import type { V1StorageClass } from '@kubernetes/client-node';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { quantityValue } from '../../../crds/units.ts';
import { annotationOf, nameOf, timeOf } from '../../../kube/fields.ts';
import type { Claim } from '../../../kube/kinds.ts';
import { brokerOf, EMPTIED, topicOf } from '../../names.ts';
import { logsIn } from '../../snapshot.ts';
import type { SetContext } from '../context.ts';
import { isAbandoned, patchClaim, satisfies } from '../steps.ts';
import type { Step } from '../steps.ts';

export function requestedBytes({ spec }: Claim): number {
  return quantityValue(spec?.resources?.requests?.storage ?? 0);
}

export function capacityBytes({ status }: Claim): number {
  return quantityValue(status?.capacity?.storage ?? 0);
}

/** What the volume has, or is about to have. Drivers round up, and a volume made by hand may be far larger. */
export function volumeBytes(claim: Claim): number {
  return Math.max(requestedBytes(claim), capacityBytes(claim));
}

export interface Resize {
  /** A driver tries again after `failing`, and not after `refused`. */
  readonly state: 'running' | 'awaitingNode' | 'failing' | 'refused';
  readonly message?: string | undefined;
  readonly since?: number | undefined;
}

/** `undefined` unless the volume of a bound claim is being resized. */
export function resizeOf(claim: Claim): Resize | undefined {
  const { phase, conditions = [], allocatedResourceStatuses } = claim.status ?? {};
  if (phase !== 'Bound') return undefined;
  const active = (pattern: RegExp): (typeof conditions)[number] | undefined =>
    conditions.find(({ type, status }) => status === 'True' && pattern.test(type));
  const error = active(/ResizeError$/);
  const message = error?.message?.slice(0, 300);
  // Before Kubernetes 1.31, the word was Failed.
  if (/Resize(Infeasible|Failed)$/.test(allocatedResourceStatuses?.storage ?? '')) return { state: 'refused', message };
  if (error) return { state: 'failing', message };
  const awaited = active(/^FileSystemResizePending$/);
  if (awaited) return { state: 'awaitingNode', since: timeOf(awaited.lastTransitionTime) };
  return active(/^Resizing$/) || capacityBytes(claim) < requestedBytes(claim) ? { state: 'running' } : undefined;
}

/** Without a name, the cluster's default class. */
export function canExpand(classes: ReadonlyMap<string, V1StorageClass>, name: string | undefined): boolean {
  const isDefault = (one: V1StorageClass): boolean =>
    annotationOf(one, 'storageclass.kubernetes.io/is-default-class') === 'true';
  const found = name === undefined ? [...classes.values()].find(isDefault) : classes.get(name);
  return found?.allowVolumeExpansion ?? false;
}

export function claimsOf({ snapshot, hosting }: SetContext): Claim[] {
  return [...snapshot.objects.PersistentVolumeClaim.values()]
    .filter((claim) => !isAbandoned(claim, hosting.living))
    .sort((a, b) => brokerOf(nameOf(a)) - brokerOf(nameOf(b)));
}

/** A claim has owners, and so goes with them, only while it holds nothing that anyone asked to keep. */
export function planOwnership(context: SetContext): Step[] {
  const { snapshot, hosting, replicas } = context;
  const names = new Set([OFFSETS_TOPIC, ...hosting.served.map(topicOf)]);
  const allSayDelete = [...hosting.owners, ...hosting.served].every(({ spec }) => spec.storage?.onDelete === 'delete');

  return claimsOf(context).flatMap((claim): Step[] => {
    const broker = brokerOf(nameOf(claim));
    const report = snapshot.reports.get(broker);
    const held = report && logsIn(report);
    const wasEmptied = annotationOf(claim, EMPTIED) !== undefined;
    const emptied = broker >= replicas && (held ? held.length === 0 : wasEmptied);

    const present = claim.metadata?.ownerReferences ?? [];
    const others = present.filter(({ kind }) => kind !== 'LogTopic');
    const unused = emptied || (claim.spec?.volumeName ?? claim.spec?.dataSource) === undefined;
    const keepsNothing = held
      ? held.every(({ topic, created }) => created ?? names.has(topic))
      : unused || others.length < present.length;
    const ours = allSayDelete && keepsNothing ? hosting.identity.owners : [];
    const ownerReferences = [...others, ...ours];
    if (emptied === wasEmptied && satisfies(present, ownerReferences)) return [];
    return [patchClaim(claim, { ownerReferences, annotations: { [EMPTIED]: emptied ? 'true' : null } })];
  });
}
