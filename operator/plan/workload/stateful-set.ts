/** Plans the StatefulSet, and the roll that follows a change of its template. */
import type { V1PodTemplateSpec, V1StatefulSet } from '@kubernetes/client-node';
import { SET_LABEL } from '../../../crds/names.ts';
import type { Sizing } from '../../../crds/sizing.ts';
import { toQuantity } from '../../../crds/units.ts';
import { annotationOf } from '../../../kube/fields.ts';
import { range } from '../../../util/collections.ts';
import { brokersName, HOST, IMAGE, RESTART, SIZED_FOR, TEMPLATE_HASH, UPGRADING, VOLUME } from '../../names.ts';
import { isRunning } from '../brokers.ts';
import type { SetContext } from '../context.ts';
import { canExpand, requestedBytes } from '../volumes/claims.ts';
import { buildPodTemplate } from './pod-template.ts';
import { planRoll } from './roll.ts';
import { ensure, headOf, removalOf, setLabels } from '../steps.ts';
import type { Note, Progress } from '../steps.ts';

export interface StatefulSetPlan extends Progress {
  /** Whether the set is, or now becomes, one of those that roll to a new default image. */
  readonly upgrading: boolean;
  /** Whether a claim that is made now would be as the spec says. */
  readonly claimTemplateInForce: boolean;
}

/** A new default image reaches only a few healthy sets at a time, so a bad one stops early. */
function chooseImage(
  { snapshot, brokers, host, replicas }: SetContext,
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
function needsNewClaimTemplate({ snapshot, host, diskBytes }: SetContext, live: V1StatefulSet): boolean {
  const claim = live.spec?.volumeClaimTemplates?.[0] ?? {};
  const { className, size } = host.spec.storage ?? {};
  if (claim.spec?.storageClassName !== className) return true;
  if (requestedBytes(claim) > diskBytes) return size !== undefined;
  return requestedBytes(claim) < diskBytes && !canExpand(snapshot.storageClasses, className);
}

function buildStatefulSet(context: SetContext, template: V1PodTemplateSpec, annotations: object): V1StatefulSet {
  const { hosting, host, replicas, diskBytes } = context;
  const { set } = hosting.identity;
  const head = headOf('StatefulSet', hosting.identity, set);
  const claim = {
    metadata: { name: VOLUME, labels: setLabels(set) },
    spec: {
      accessModes: ['ReadWriteOnce'],
      storageClassName: host.spec.storage?.className,
      resources: { requests: { storage: toQuantity(diskBytes) } },
    },
  };
  return {
    ...head,
    metadata: { ...head.metadata, annotations: annotations as Record<string, string> },
    spec: {
      replicas,
      serviceName: brokersName(set),
      selector: { matchLabels: { [SET_LABEL]: set } },
      // A pod is ready only once it is in sync with others, so none can wait for the one before it.
      podManagementPolicy: 'Parallel',
      updateStrategy: { type: 'OnDelete' },
      persistentVolumeClaimRetentionPolicy: { whenDeleted: 'Retain', whenScaled: 'Retain' },
      template,
      volumeClaimTemplates: [claim],
    },
  };
}

export function planStatefulSet(context: SetContext, sizing: Sizing): StatefulSetPlan {
  const { snapshot, hosting, host } = context;
  const { set, objects } = snapshot;
  const live = objects.StatefulSet.get(set);
  const { image, upgrading, note } = chooseImage(context, live);
  // Taking the annotation off again is no reason for another restart.
  const earlier = live?.spec?.template ?? [...objects.Pod.values()][0];
  const restart = annotationOf(hosting.hostObject, RESTART) ?? annotationOf(earlier, RESTART);
  const template = buildPodTemplate({ ...snapshot, host, sizing, image, restart });
  const annotations = {
    [HOST]: JSON.stringify({ name: host.objectName, spec: host.spec }),
    [UPGRADING]: upgrading ? image : undefined,
  };
  const wanted = buildStatefulSet(context, template, annotations);
  if (live) wanted.spec!.volumeClaimTemplates = live.spec?.volumeClaimTemplates;
  const steps = ensure('StatefulSet', objects.StatefulSet, wanted);

  // Only while there is a host to make it from, and once the API server has accepted all else that it will say.
  const hostIsValid = hosting.logTopics[0]?.topic === host;
  const outdated = live !== undefined && hostIsValid && needsNewClaimTemplate(context, live);
  if (outdated && steps.length === 0) steps.push(removalOf('orphan', 'StatefulSet', live));
  const observed = live !== undefined && live.status?.observedGeneration === live.metadata?.generation;
  const agrees = (key: string): boolean => annotationOf(live?.spec?.template, key) === annotationOf(template, key);
  const templateInForce = observed && agrees(TEMPLATE_HASH) && agrees(SIZED_FOR);
  const roll = planRoll(context, template, templateInForce);
  return {
    steps: [...steps, ...roll.steps],
    note: roll.note ?? note,
    upgrading,
    claimTemplateInForce: observed && !outdated,
  };
}
