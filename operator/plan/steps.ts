import type { V1OwnerReference } from '@kubernetes/client-node';
import { SET_LABEL } from '../../crds/names.ts';
import { quantityValue } from '../../crds/units.ts';
import { annotationOf, isTerminating, nameOf } from '../../kube/fields.ts';
import { KINDS } from '../../kube/kinds.ts';
import type { AnyObject, Claim } from '../../kube/kinds.ts';
import { brokersName } from '../names.ts';
import type { SetKind } from '../snapshot.ts';

/** One write. Each carries the version or the UID that it was planned from, so a stale plan does no harm. */
export interface Step {
  /** `orphan` deletes the object and leaves what it owns. `force` deletes a pod without waiting for its node. */
  readonly action: 'create' | 'update' | 'patch' | 'delete' | 'force' | 'orphan' | 'evict';
  readonly kind: SetKind | 'Secret';
  readonly name: string;
  /** The whole object, the merge patch, or the preconditions of a deletion. */
  readonly body: object;
  /** Recorded as an Event on that topic, once the write has succeeded. */
  readonly event?: Note & { readonly topic: string };
}

/** What the operator is doing, or waiting for. */
export interface Note {
  readonly reason: string;
  readonly message: string;
}

/** The next writes of a task that takes several passes. */
export interface Progress {
  readonly steps: Step[];
  /** Absent once there is nothing left to do. */
  readonly note: Note | undefined;
}

export interface SetIdentity {
  readonly namespace: string;
  readonly set: string;
  /** Every topic that the set serves. Kubernetes removes its objects once the last of them is gone. */
  readonly owners: V1OwnerReference[];
}

export function setLabels(set: string): Record<string, string> {
  return {
    'app.kubernetes.io/name': 'logtopic',
    'app.kubernetes.io/component': 'broker',
    'app.kubernetes.io/managed-by': 'logtopic',
    [SET_LABEL]: set,
  };
}

export function headOf(
  kind: Step['kind'],
  { namespace, set, owners }: SetIdentity,
  name = brokersName(set),
): AnyObject {
  const metadata = { name, namespace, labels: setLabels(set), ownerReferences: owners };
  return { apiVersion: KINDS[kind].apiVersion, kind, metadata };
}

export function referenceTo(kind: SetKind, owner: AnyObject): V1OwnerReference {
  return { apiVersion: KINDS[kind].apiVersion, kind, name: nameOf(owner), uid: owner.metadata?.uid ?? '' };
}

/** Whether the garbage collector is taking it: it had owners, and all of them are gone. */
export function isAbandoned(object: AnyObject, living: ReadonlySet<string>): boolean {
  const owners = object.metadata?.ownerReferences ?? [];
  const ours = owners.every(({ kind }) => kind === 'LogTopic' || kind === 'StatefulSet');
  return isTerminating(object) || (owners.length > 0 && ours && !owners.some(({ uid }) => living.has(uid)));
}

/** Fields that hold quantities, or maps of them. */
const QUANTITIES = ['requests', 'limits', 'sizeLimit'];

/**
 * Whether `live` has all that `wanted` says. The API server adds defaults, leaves out what is empty, and spells
 * quantities in its own way.
 */
export function satisfies(live: unknown, wanted: unknown, isQuantity = false): boolean {
  if (wanted === undefined) return true;
  if (isQuantity && typeof wanted === 'string' && quantityValue(wanted) === quantityValue(live as string)) return true;
  if (Array.isArray(wanted)) {
    const items = (live ?? []) as unknown[];
    return items.length === wanted.length && wanted.every((item, index) => satisfies(items[index], item));
  }
  if (typeof wanted !== 'object' || wanted === null) return live === wanted || (live === undefined && !wanted);
  return Object.entries(wanted).every(([key, value]) =>
    satisfies((live as Record<string, unknown>)?.[key], value, isQuantity || QUANTITIES.includes(key)),
  );
}

/** An update that keeps the labels, annotations and allocated fields that others have added. */
export function updateOf(kind: Step['kind'], live: AnyObject, wanted: AnyObject & { spec?: object }): Step {
  const metadata = {
    ...live.metadata,
    ...wanted.metadata,
    labels: { ...live.metadata?.labels, ...wanted.metadata?.labels },
    annotations: { ...live.metadata?.annotations, ...wanted.metadata?.annotations },
  };
  const spec = wanted.spec && { ...(live as typeof wanted).spec, ...wanted.spec };
  return { action: 'update', kind, name: nameOf(live), body: { ...live, ...wanted, metadata, spec } };
}

/** No step if the object is as wanted. An annotation that is wanted as `undefined` is removed. */
export function ensure(kind: SetKind, existing: ReadonlyMap<string, AnyObject>, wanted: AnyObject): Step[] {
  const live = existing.get(nameOf(wanted));
  if (!live) return [{ action: 'create', kind, name: nameOf(wanted), body: wanted }];
  const annotations = Object.entries(wanted.metadata?.annotations ?? {});
  const agrees = annotations.every(([key, value]) => annotationOf(live, key) === value);
  return isTerminating(live) || (agrees && satisfies(live, wanted)) ? [] : [updateOf(kind, live, wanted)];
}

export function removalOf(action: 'delete' | 'force' | 'orphan' | 'evict', kind: SetKind, object: AnyObject): Step {
  return { action, kind, name: nameOf(object), body: { uid: object.metadata?.uid } };
}

/** It holds only at the version that was seen. */
export function patchClaim(claim: Claim, metadata: object): Step {
  const body = { metadata: { resourceVersion: claim.metadata?.resourceVersion, ...metadata } };
  return { action: 'patch', kind: 'PersistentVolumeClaim', name: nameOf(claim), body };
}

/** No step if the claim has these annotations. One that is `undefined` is removed. */
export function annotate(claim: Claim, wanted: Record<string, string | undefined>): Step[] {
  const changed = Object.entries(wanted).filter(([key, value]) => annotationOf(claim, key) !== value);
  if (changed.length === 0) return [];
  const annotations = Object.fromEntries(changed.map(([key, value]) => [key, value ?? null]));
  return [patchClaim(claim, { annotations })];
}
