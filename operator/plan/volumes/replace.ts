/**
 * Replaces one broker and its volume, in three passes: mark the claim, delete the claim, remove the pod. The
 * StatefulSet then makes both again. Each pass judges anew whether that is safe, and until the pod goes the records are
 * still on the volume.
 *
 * The mark keeps two operators apart. A claim is deleted only from a fresh view in which it alone is marked, and only
 * at the version seen there. Whoever finds the replacement unsafe or needless takes the mark off, which voids that.
 */
import { MINUTE, parseDuration } from '../../../crds/units.ts';
import { annotationOf, isTerminating, nameOf, timeOf } from '../../../kube/fields.ts';
import type { Claim } from '../../../kube/kinds.ts';
import { listOf, range } from '../../../util/collections.ts';
import { brokerOf, podName, REPLACE, REPLACING } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { SetContext } from '../context.ts';
import { clocksOf } from './inventory.ts';
import { isDown } from '../nodes.ts';
import { hazardOf } from './replace-hazards.ts';
import { annotate, removalOf } from '../steps.ts';
import type { Note, Progress, Step } from '../steps.ts';

/** A pod that has no node gets this long to find one, as it can where volumes are not tied to nodes. */
const RESCHEDULE_MS = 5 * MINUTE;

export interface ReplaceInput extends SetContext {
  /** Whether a claim that is made now would be as the spec says. */
  readonly claimTemplateInForce: boolean;
}

export interface ReplacePlan extends Progress {
  /** Only if the steps succeed. */
  readonly afterwards?: Step[];
}

/** The UID keeps a claim that was restored with its annotations from being taken for the one that was meant. */
export function hasMark(claim: Claim, key: typeof REPLACE | typeof REPLACING): boolean {
  return annotationOf(claim, key) !== undefined && annotationOf(claim, key) === claim.metadata?.uid;
}

export function replaceCommand({ namespace, set }: Snapshot, ...brokers: number[]): string {
  return `kubectl logtopic replace ${brokers.map((broker) => podName(set, broker)).join(' ')} -n ${namespace}`;
}

/** When `brokers.replaceAfter` applies. A broker that is down on a working node is not helped by a new volume. */
export function replaceDueAt({ brokers, host }: SetContext, broker: number): number | undefined {
  const after = host.spec.brokers?.replaceAfter;
  const [since, node, pod] = [brokers.downSince(broker), brokers.node(broker), brokers.pod(broker)];
  if (after === undefined || since === undefined || !pod || !isDown(node)) return undefined;
  const afterMs = parseDuration(after);
  const homeless = pod.spec?.nodeName === undefined ? timeOf(pod.metadata?.creationTimestamp) : undefined;
  return Math.max(since + afterMs, (node.since ?? 0) + afterMs, (homeless ?? 0) + Math.min(afterMs, RESCHEDULE_MS));
}

/** Why a replacement that is safe in itself must wait for its turn. */
function delayOf(input: ReplaceInput, broker: number, asked: boolean): string | undefined {
  const { snapshot, brokers, replicas } = input;
  const others = range(replicas).filter((other) => other !== broker);
  const lostNodes = new Set(
    range(replicas).flatMap((one) => (isDown(brokers.node(one)) && brokers.node(one)?.name) || []),
  );
  if (!asked && lostNodes.size > 1) {
    const names = listOf([...lostNodes].sort());
    return `several nodes are down (${names}), which may be an outage that passes. If its node is gone for good: ${replaceCommand(snapshot, broker)}`;
  }
  if (!input.claimTemplateInForce) return 'the StatefulSet has yet to take the new claim template.';

  // A broker that works can wait for all to be well. One that is down waits only for a replacement made before it.
  const since = brokers.downSince(broker);
  const isAhead = (other: number): boolean =>
    since === undefined ||
    (brokers.downSince(other) === undefined &&
      (timeOf(brokers.claim(other)?.metadata?.creationTimestamp) ?? Infinity) >= since);
  const troubles = others.filter(isAhead).flatMap((other) => brokers.trouble(other) ?? []);
  if (troubles.length > 0) return `${listOf(troubles)}.`;
  return since === undefined && input.moving ? 'replicas are moving.' : undefined;
}

export function planReplacement(input: ReplaceInput): ReplacePlan {
  const { snapshot, brokers, replicas } = input;
  const claims = [...snapshot.objects.PersistentVolumeClaim.values()].sort(
    (a, b) => brokerOf(nameOf(a)) - brokerOf(nameOf(b)),
  );
  const marked = claims.filter((claim) => hasMark(claim, REPLACING));
  const unmarkBut = (kept?: Claim): Step[] =>
    claims
      .filter((claim) => claim !== kept && !(marked.includes(claim) && isTerminating(claim)))
      .flatMap((claim) => annotate(claim, { [REPLACING]: undefined }));

  const deleted = marked.find(isTerminating);
  if (deleted) {
    const { steps, note } = removePod(input, deleted);
    return { steps: [...unmarkBut(), ...steps], note };
  }

  const wanted = claims.flatMap((claim) => {
    const broker = brokerOf(nameOf(claim));
    const asked = hasMark(claim, REPLACE);
    if (broker >= replicas || !(asked || (replaceDueAt(input, broker) ?? Infinity) <= clocksOf(snapshot).earlier))
      return [];
    return [{ claim, broker, asked, obstacle: hazardOf(input, broker) ?? delayOf(input, broker, asked) }];
  });
  const free = wanted.filter(({ obstacle }) => obstacle === undefined);
  const next = free.find(({ claim }) => marked.includes(claim)) ?? free[0];
  if (!next) {
    const note = wanted[0] && waiting(snapshot, wanted[0].broker, wanted[0].obstacle!);
    return { steps: unmarkBut(), note };
  }

  const { claim, broker, asked } = next;
  const cause = asked ? 'as asked' : `since node ${brokers.node(broker)?.name} has been down for brokers.replaceAfter`;
  const message = `Replacing pod ${podName(snapshot.set, broker)} and its volume, ${cause}.`;
  const note = { reason: 'Replacing', message };
  if (marked.some((other) => other !== claim)) return { steps: unmarkBut(claim), note };
  const { uid, resourceVersion } = claim.metadata ?? {};
  if (!marked.includes(claim)) return { steps: annotate(claim, { [REPLACING]: uid }), note };

  const event = { topic: input.host.objectName, reason: 'DeletingVolume', message };
  const deletion = { ...removalOf('delete', 'PersistentVolumeClaim', claim), body: { uid, resourceVersion }, event };
  // A pod without a node does not hold the claim back. Its removal has the StatefulSet make the new claim at once.
  const pod = brokers.pod(broker);
  const unscheduled = pod && pod.spec?.nodeName === undefined ? [removalOf('delete', 'Pod', pod)] : [];
  return { steps: [deletion], afterwards: unscheduled, note };
}

function waiting({ set }: Snapshot, broker: number, obstacle: string): Note {
  return { reason: 'ReplaceWaiting', message: `Pod ${podName(set, broker)} is not replaced yet, because ${obstacle}` };
}

/** Kubernetes keeps a deleted claim, and its records, for as long as a pod on a node uses it. */
function removePod(input: SetContext, claim: Claim): Progress {
  const { snapshot, brokers, host } = input;
  const broker = brokerOf(nameOf(claim));
  const pod = brokers.pod(broker);
  const nodeIsDown = isDown(brokers.node(broker));
  const replacing = (text: string): Note => ({
    reason: 'Replacing',
    message: `Replacing pod ${podName(snapshot.set, broker)} and its volume: ${text}`,
  });
  if (pod?.spec?.nodeName === undefined || (isTerminating(pod) && !nodeIsDown)) {
    return { steps: [], note: replacing(`waiting for the pod and the claim ${nameOf(claim)} to go.`) };
  }
  const hazard = hazardOf(input, broker);
  if (hazard) {
    const { reason, message } = waiting(snapshot, broker, hazard);
    return { steps: [], note: { reason, message: `Do not delete the pod: its volume would go with it. ${message}` } };
  }
  // An eviction counts against the same budget as a drain or a roll.
  const action = nodeIsDown ? 'force' : brokers.downSince(broker) === undefined ? 'evict' : 'delete';
  const note = replacing('removing the pod. Its successor copies every replica again.');
  const event = { topic: host.objectName, reason: 'RemovingPod', message: note.message };
  return { steps: [{ ...removalOf(action, 'Pod', pod), event }], note };
}
