/** Grows the volumes, and says why they are not as the spec wants them. */
import { DISK_FILL } from '../../../crds/sizing.ts';
import { formatSize, GiB, MiB, parseSize, roundUp, toQuantity } from '../../../crds/units.ts';
import { nameOf } from '../../../kube/fields.ts';
import type { Claim } from '../../../kube/kinds.ts';
import { listOf } from '../../../util/collections.ts';
import { brokerOf } from '../../names.ts';
import { usedShare } from '../../snapshot.ts';
import { canExpand, capacityBytes, claimsOf, requestedBytes, resizeOf, volumeBytes } from './claims.ts';
import type { SetContext } from '../context.ts';
import { delayGrowth } from './growth-delay.ts';
import type { GrowthDelay } from './growth-delay.ts';
import type { Note, Step } from '../steps.ts';
import { replaceCommand } from './replace.ts';

export interface GrowthPlan extends GrowthDelay {
  readonly steps: Step[];
  /** Why the volumes are not as the spec wants them. */
  readonly problem: Note | undefined;
  /** Set if some volume is larger than the sizing asks for. */
  readonly largestBytes: number | undefined;
}

function wantedBytes({ snapshot, host, diskBytes }: SetContext, claim: Claim): number {
  const limit = host.spec.storage?.growUpTo;
  const report = snapshot.reports.get(brokerOf(nameOf(claim)));
  const size = volumeBytes(claim);
  // Until the file system shows the last growth, its fullness says nothing new. It is always a little smaller.
  if (limit === undefined || !report || report.disk.totalBytes < size * 0.85) return diskBytes;
  // Where room is kept for compaction, a volume can refuse records well before that.
  if (usedShare(report) < DISK_FILL && !report.disk.full) return diskBytes;
  return Math.max(diskBytes, Math.min(parseSize(limit), roundUp(size * 1.5, size < GiB ? MiB : GiB)));
}

export function planGrowth(sized: SetContext): GrowthPlan {
  const delay = delayGrowth(sized);
  const context = { ...sized, diskBytes: delay.diskBytes };
  const { snapshot, host, replicas } = context;
  const claims = claimsOf(context).filter(
    (claim) => brokerOf(nameOf(claim)) < replicas && claim.status?.phase === 'Bound',
  );
  const small = claims.filter((claim) => volumeBytes(claim) < wantedBytes(context, claim));
  const fixed = small.filter(({ spec }) => !canExpand(snapshot.storageClasses, spec?.storageClassName ?? ''));
  // Kubernetes lets a request that its driver has refused be lowered, to anything above the capacity.
  const overreaching = claims.filter((claim) => {
    const wanted = wantedBytes(context, claim);
    return resizeOf(claim)?.state === 'refused' && capacityBytes(claim) < wanted && wanted < requestedBytes(claim);
  });
  const growing = [...small.filter((claim) => !fixed.includes(claim)), ...overreaching];
  const steps = growing.map((claim): Step => {
    const storage = toQuantity(wantedBytes(context, claim));
    const body = { metadata: { uid: claim.metadata?.uid }, spec: { resources: { requests: { storage } } } };
    const message = `Growing ${nameOf(claim)} from ${formatSize(capacityBytes(claim))} to ${storage}.`;
    const event = { topic: host.objectName, reason: 'GrowingVolume', message };
    return { action: 'patch', kind: 'PersistentVolumeClaim', name: nameOf(claim), body, event };
  });

  // In this order, so that nobody is told to replace a volume while one is being resized.
  const problem =
    (delay.pending && { reason: 'GrowthPending', message: delay.pending.message }) ??
    resizeProblem(context, claims, growing) ??
    replaceProblem(context, claims, fixed);
  const larger = claims.map(volumeBytes).filter((bytes) => bytes > sized.diskBytes);
  return { ...delay, steps, problem, largestBytes: larger.length > 0 ? Math.max(...larger) : undefined };
}

function about(claims: readonly Claim[], reason: string, text: string): Note | undefined {
  return claims.length > 0 ? { reason, message: `${listOf(claims.map(nameOf))}: ${text}` } : undefined;
}

function resizeProblem(
  { snapshot }: SetContext,
  claims: readonly Claim[],
  growing: readonly Claim[],
): Note | undefined {
  const having = (...states: string[]): Claim[] =>
    claims.filter((claim) => states.includes(resizeOf(claim)?.state ?? ''));
  const failed = having('failing', 'refused').filter((claim) => !growing.includes(claim));
  const cause = (failed[0] && resizeOf(failed[0])?.message) ?? 'it gives no reason';
  const see = `kubectl describe pvc -n ${snapshot.namespace}`;
  return (
    about(
      failed,
      'ResizeFailed',
      `the storage driver cannot grow the volume (${cause}). Its records are safe. See: ${see}`,
    ) ??
    about(
      having('awaitingNode'),
      'Expanding',
      'the volume has grown, and its file system has yet to. If that needs a restart of the pod, the operator sees to it.',
    ) ??
    about(
      claims.filter((claim) => growing.includes(claim) || resizeOf(claim)),
      'Expanding',
      `waiting for the storage driver to grow the volume. If that lasts, see: ${see}`,
    )
  );
}

/** What only a new volume can put right. */
function replaceProblem(context: SetContext, claims: readonly Claim[], fixed: readonly Claim[]): Note | undefined {
  const { snapshot, host, diskBytes } = context;
  const { className, size, growUpTo } = host.spec.storage ?? {};
  const advise = (found: readonly Claim[], reason: string, text: string): Note | undefined => {
    const command = replaceCommand(snapshot, ...found.slice(0, 10).map((claim) => brokerOf(nameOf(claim))));
    return about(found, reason, `${text} To replace the volumes one at a time: ${command}`);
  };
  if (fixed[0]) {
    const wanted = formatSize(wantedBytes(context, fixed[0]));
    const text = `should grow to ${wanted}, but the storage class "${fixed[0].spec?.storageClassName ?? ''}" does not allow expansion.`;
    // A new volume has the sizing's figure, whatever growUpTo says.
    const first = volumeBytes(fixed[0]) < diskBytes ? '' : ` First set storage.size: ${wanted}.`;
    return advise(fixed, 'CannotExpand', text + first);
  }
  // By request: a driver that rounds up would do so again.
  const most = size === undefined ? Infinity : parseSize(growUpTo ?? size);
  const tooLarge = claims.filter((claim) => requestedBytes(claim) > most);
  const misfiled = claims.filter(({ spec }) => className !== undefined && spec?.storageClassName !== className);
  return (
    advise(tooLarge, 'CannotShrink', `larger than storage.size (${size}), and volumes cannot shrink.`) ??
    advise(misfiled, 'CannotChangeClass', `not of the class ${className}, and a volume cannot change its class.`)
  );
}
