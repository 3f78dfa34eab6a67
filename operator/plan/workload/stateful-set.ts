/** Plans the StatefulSet, and the roll that follows a change of its template. */
import type { V1StatefulSet } from '@kubernetes/client-node';
import type { Sizing } from '../../../crds/sizing.ts';
import { annotationOf } from '../../../kube/fields.ts';
import { range } from '../../../util/collections.ts';
import { HOST, IMAGE, RESTART, SIZED_FOR, TEMPLATE_HASH, UPGRADING } from '../../names.ts';
import { isRunning } from '../brokers.ts';
import type { SetContext } from '../context.ts';
import { canExpand, requestedBytes } from '../volumes/claims.ts';
import { buildStatefulSet } from './manifests.ts';
import type { SetIdentity } from './manifests.ts';
import { buildPodTemplate } from './pod-template.ts';
import { planRoll } from './roll.ts';
import { ensure, removalOf } from '../steps.ts';
import type { Note, Step } from '../steps.ts';

export interface StatefulSetContext extends SetContext {
  readonly identity: SetIdentity;
  readonly sizing: Sizing;
  readonly moving: boolean;
}

export interface StatefulSetPlan {
  readonly steps: Step[];
  readonly note: Note | undefined;
  /** Whether the set is, or now becomes, one of those that roll to a new default image. */
  readonly upgrading: boolean;
  /** Whether a claim that is made now would be as the spec says. */
  readonly claimTemplateInForce: boolean;
}

/** A new default image reaches only a few healthy sets at a time, so a bad one stops early. */
function chooseImage(
  { snapshot, brokers, host, replicas }: StatefulSetContext,
  live: V1StatefulSet | undefined,
): { image: string; upgrading: boolean; note?: Note } {
  const pinned = host.spec.brokers?.image;
  if (pinned !== undefined) return { image: pinned, upgrading: false };
  const { image } = snapshot;
  const pods = [...snapshot.objects.Pod.values()];
  const current = annotationOf(live?.spec?.template ?? pods[0], IMAGE) ?? image;
  const trouble = range(replicas)
    .map((broker) => brokers.trouble(broker))
    .find(Boolean);
  if (annotationOf(live, UPGRADING) !== undefined) {
    const hash = annotationOf(live?.spec?.template, TEMPLATE_HASH);
    const rolled = current === image && pods.every((pod) => annotationOf(pod, TEMPLATE_HASH) === hash);
    return { image, upgrading: !rolled || trouble !== undefined };
  }
  // Pods that do not run, as after pinning a bad image, can only gain from the default one.
  const users = pods.filter((pod) => annotationOf(pod, IMAGE) === current);
  if (current === image || !users.some(isRunning)) return { image, upgrading: false };
  if (snapshot.mayUpgrade && !trouble) return { image, upgrading: true };
  const message = `The upgrade to ${image} waits, because ${trouble ?? 'other broker sets are rolling to it'}. To go now, set brokers.image.`;
  return { image: current, upgrading: false, note: { reason: 'UpgradeQueued', message } };
}

/**
 * The claim template cannot change. Mostly it need not: a new claim starts at the old size, and is grown. Where that
 * would not give the claim that the spec asks for, the StatefulSet is made again around its running pods.
 */
function needsNewClaimTemplate({ snapshot, host, sizing }: StatefulSetContext, live: V1StatefulSet): boolean {
  const claim = live.spec?.volumeClaimTemplates?.[0] ?? {};
  const { className, size } = host.spec.storage ?? {};
  if (claim.spec?.storageClassName !== className) return true;
  if (requestedBytes(claim) > sizing.diskBytes) return size !== undefined;
  return requestedBytes(claim) < sizing.diskBytes && !canExpand(snapshot.storageClasses, className);
}

export function planStatefulSet(context: StatefulSetContext): StatefulSetPlan {
  const { snapshot, identity, hosting, host, sizing, replicas } = context;
  const { set, objects } = snapshot;
  const live = objects.StatefulSet.get(set);
  const { image, upgrading, note } = chooseImage(context, live);
  // Taking the annotation off again is no reason for another restart.
  const earlier = live?.spec?.template ?? [...objects.Pod.values()][0];
  const restart = annotationOf(hosting.hostObject, RESTART) ?? annotationOf(earlier, RESTART);
  const template = buildPodTemplate({ ...snapshot, host, sizing, image, restart });
  const wanted = buildStatefulSet(identity, {
    replicas,
    template,
    diskBytes: sizing.diskBytes,
    className: host.spec.storage?.className,
    annotations: {
      [HOST]: JSON.stringify({ name: host.name, spec: host.spec }),
      [UPGRADING]: upgrading ? image : undefined,
    },
  });
  if (live) wanted.spec!.volumeClaimTemplates = live.spec?.volumeClaimTemplates;
  const steps = ensure('StatefulSet', objects.StatefulSet, wanted);

  // Only while there is a host to make it from, and once the API server has accepted all else that it will say.
  const hostIsValid = hosting.logTopics[0]?.topic === host;
  const outdated = live !== undefined && hostIsValid && needsNewClaimTemplate(context, live);
  if (outdated && steps.length === 0) steps.push(removalOf('orphan', 'StatefulSet', live));
  const observed = live !== undefined && live.status?.observedGeneration === live.metadata?.generation;
  const agrees = (key: string): boolean => annotationOf(live?.spec?.template, key) === annotationOf(template, key);
  const templateInForce = observed && agrees(TEMPLATE_HASH) && agrees(SIZED_FOR);
  const roll = planRoll({ ...context, template, templateInForce });
  return {
    steps: [...steps, ...roll.steps],
    note: roll.note ?? note,
    upgrading,
    claimTemplateInForce: observed && !outdated,
  };
}
