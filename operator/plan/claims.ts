/** Plans the volume claims: how large they are, and whether they go with their topics. */
import type { V1OwnerReference, V1PersistentVolumeClaim, V1StorageClass } from '@kubernetes/client-node';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { DISK_FILL } from '../../crds/sizing.ts';
import { formatSize, GiB, MiB, parseSize, quantityValue, roundUp, toQuantity } from '../../crds/units.ts';
import { brokerOf, EMPTIED } from '../names.ts';
import { annotationOf, nameOf } from '../objects.ts';
import type { BrokerReport, LogTopic, Snapshot } from '../objects.ts';
import { isAbandoned, listOf, referenceTo, satisfies } from './steps.ts';
import type { Note, Step } from './steps.ts';

export interface ClaimContext {
  readonly snapshot: Snapshot;
  readonly host: ResolvedTopic;
  /** The topics that the set serves. */
  readonly topics: readonly LogTopic[];
  readonly living: ReadonlySet<string>;
  /** How many brokers run after this pass. */
  readonly replicas: number;
  readonly diskBytes: number;
}

export function requestedBytes({ spec }: V1PersistentVolumeClaim): number {
  return quantityValue(spec?.resources?.requests?.storage ?? 0);
}

/** Without a name, the cluster's default class. */
export function canExpand(classes: ReadonlyMap<string, V1StorageClass>, name: string | undefined): boolean {
  const isDefault = (one: V1StorageClass): boolean =>
    annotationOf(one, 'storageclass.kubernetes.io/is-default-class') === 'true';
  const found = name === undefined ? [...classes.values()].find(isDefault) : classes.get(name);
  return found?.allowVolumeExpansion ?? false;
}

export function usedShare({ disk }: BrokerReport): number {
  return disk.totalBytes > 0 ? 1 - disk.freeBytes / disk.totalBytes : 0;
}

function claimsOf({ snapshot, living }: ClaimContext): V1PersistentVolumeClaim[] {
  const claims = [...snapshot.objects.PersistentVolumeClaim.values()].filter((claim) => !isAbandoned(claim, living));
  return claims.sort((a, b) => brokerOf(nameOf(a)) - brokerOf(nameOf(b)));
}

/** A claim has owners, and so goes with them, only while it holds nothing that anyone asked to keep. */
export function planOwnership(context: ClaimContext): Step[] {
  const { snapshot, topics, replicas } = context;
  const names = new Set([OFFSETS_TOPIC, ...topics.map(nameOf)]);
  const allSayDelete = topics.every(({ spec }) => spec.storage?.onDelete === 'delete');

  return claimsOf(context).flatMap((claim): Step[] => {
    const broker = brokerOf(nameOf(claim));
    const report = snapshot.reports.get(broker);
    const held = report && [...report.replicas, ...report.unassigned];
    const wasEmptied = annotationOf(claim, EMPTIED) !== undefined;
    const emptied = broker >= replicas && (held ? held.length === 0 : wasEmptied);

    const present = claim.metadata?.ownerReferences ?? [];
    const others = present.filter(({ kind }) => kind !== 'LogTopic');
    const unused = emptied || (claim.spec?.volumeName ?? claim.spec?.dataSource) === undefined;
    const keepsNothing = held ? held.every(({ topic }) => names.has(topic)) : unused || others.length < present.length;
    const ours: V1OwnerReference[] =
      allSayDelete && keepsNothing ? topics.map((one) => referenceTo('LogTopic', one)) : [];
    const ownerReferences = [...others, ...ours];
    if (emptied === wasEmptied && satisfies(present, ownerReferences)) return [];
    const { resourceVersion } = claim.metadata ?? {};
    const metadata = { resourceVersion, ownerReferences, annotations: { [EMPTIED]: emptied ? 'true' : null } };
    return [{ action: 'patch', kind: 'PersistentVolumeClaim', name: nameOf(claim), body: { metadata } }];
  });
}

export interface GrowthPlan {
  readonly steps: Step[];
  /** Why the volumes are not as the spec wants them. */
  readonly problem: Note | undefined;
  /** Set if some volume is larger than the sizing asks for. */
  readonly largestBytes: number | undefined;
}

function wantedBytes({ snapshot, host, diskBytes }: ClaimContext, claim: V1PersistentVolumeClaim): number {
  const limit = host.spec.storage?.growUpTo;
  const report = snapshot.reports.get(brokerOf(nameOf(claim)));
  const requested = requestedBytes(claim);
  // Until the file system shows the last growth, its fullness says nothing new. It is always a little smaller.
  if (limit === undefined || !report || report.disk.totalBytes < requested * 0.85) return diskBytes;
  if (usedShare(report) < DISK_FILL) return diskBytes;
  return Math.max(diskBytes, Math.min(parseSize(limit), roundUp(requested * 1.5, requested < GiB ? MiB : GiB)));
}

export function planGrowth(context: ClaimContext): GrowthPlan {
  const { snapshot, host, diskBytes, replicas } = context;
  const { className, size, growUpTo } = host.spec.storage ?? {};
  const claims = claimsOf(context).filter(
    (claim) => brokerOf(nameOf(claim)) < replicas && claim.status?.phase === 'Bound',
  );
  const small = claims.filter((claim) => requestedBytes(claim) < wantedBytes(context, claim));
  const fixed = small.filter(({ spec }) => !canExpand(snapshot.storageClasses, spec?.storageClassName ?? ''));
  const growing = small.filter((claim) => !fixed.includes(claim));
  const steps = growing.map((claim): Step => {
    const storage = toQuantity(wantedBytes(context, claim));
    const body = { metadata: { uid: claim.metadata?.uid }, spec: { resources: { requests: { storage } } } };
    const message = `Growing ${nameOf(claim)} from ${formatSize(requestedBytes(claim))} to ${storage}.`;
    const event = { topic: host.name, reason: 'GrowingVolume', message };
    return { action: 'patch', kind: 'PersistentVolumeClaim', name: nameOf(claim), body, event };
  });

  const resizing = claims.filter(
    (claim) => growing.includes(claim) || quantityValue(claim.status?.capacity?.storage ?? 0) < requestedBytes(claim),
  );
  const larger = claims.filter((claim) => requestedBytes(claim) > diskBytes);
  const tooLarge =
    size === undefined ? [] : larger.filter((claim) => requestedBytes(claim) > parseSize(growUpTo ?? size));
  const misfiled = claims.filter(({ spec }) => className !== undefined && spec?.storageClassName !== className);
  const replace = 'Replace the volumes one at a time to get there.';
  const about = (found: V1PersistentVolumeClaim[], reason: string, text: string): Note | undefined =>
    found.length > 0 ? { reason, message: `${listOf(found.map(nameOf))}: ${text}` } : undefined;
  const problem =
    about(
      fixed,
      'CannotExpand',
      `should grow to ${fixed[0] && formatSize(wantedBytes(context, fixed[0]))}, but the storage class "${fixed[0]?.spec?.storageClassName ?? ''}" does not allow expansion. ${replace}`,
    ) ??
    about(
      resizing,
      'Expanding',
      'waiting for the storage driver to grow the volume. If that lasts, see: kubectl describe pvc',
    ) ??
    about(tooLarge, 'CannotShrink', `larger than storage.size (${size}), and volumes cannot shrink. ${replace}`) ??
    about(
      misfiled,
      'CannotChangeClass',
      `not of the class ${className}, and a volume cannot change its class. ${replace}`,
    );
  return { steps, problem, largestBytes: larger.length > 0 ? Math.max(...larger.map(requestedBytes)) : undefined };
}
