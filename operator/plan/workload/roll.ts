/** Restarts out-of-date pods, one at a time, and only while every other broker is in sync. */
import type { V1Pod, V1PodTemplateSpec } from '@kubernetes/client-node';
import { MINUTE, quantityValue } from '../../../crds/units.ts';
import { annotationOf, isTerminating, nameOf, timeOf } from '../../../kube/fields.ts';
import { listOf, range } from '../../../util/collections.ts';
import { REPLACING, SIZED_FOR, TEMPLATE_HASH } from '../../names.ts';
import { isRunning, settledBrokers } from '../brokers.ts';
import type { SetContext } from '../context.ts';
import { resizeOf } from '../volumes/claims.ts';
import { removalOf } from '../steps.ts';
import type { Progress, Step } from '../steps.ts';

/** A driver that can grow a file system while it is mounted has done so by then. */
const ONLINE_RESIZE_MS = 5 * MINUTE;

/** It goes by annotations, since an admission controller may change anything else in a pod. */
function isOutdated(pod: V1Pod, template: V1PodTemplateSpec, { hosting }: SetContext): boolean {
  if (annotationOf(pod, TEMPLATE_HASH) !== annotationOf(template, TEMPLATE_HASH)) return true;
  const [has = '', wants = ''] = [pod, template].map((object) => annotationOf(object, SIZED_FOR));
  const memoryOf = (sizedFor: string): number => quantityValue(sizedFor.split(',')[0]!);
  // Guests come and go, and that must not restart the brokers that others share.
  return hosting.guests.length > 0 ? memoryOf(has) < memoryOf(wants) : has !== wants;
}

/** Some drivers grow a file system only when it is mounted again. One restart for each resize is enough. */
function holdsUpResize(pod: V1Pod, broker: number, { snapshot, brokers }: SetContext): boolean {
  const claim = brokers.claim(broker);
  const since = claim && resizeOf(claim)?.since;
  if (since === undefined || snapshot.now - since < ONLINE_RESIZE_MS) return false;
  return (timeOf(pod.metadata?.creationTimestamp) ?? Infinity) < since;
}

/** `templateInForce` says whether a pod that is deleted now would come back from `template`. */
export function planRoll(context: SetContext, template: V1PodTemplateSpec, templateInForce: boolean): Progress {
  const { snapshot, brokers, replicas } = context;
  const all = range(replicas);
  const outdated = all.filter((broker) => {
    const pod = brokers.pod(broker);
    return pod !== undefined && (isOutdated(pod, template, context) || holdsUpResize(pod, broker, context));
  });
  if (outdated.length === 0) return { steps: [], note: undefined };

  const unspared = [...snapshot.objects.LogPartition.values()].some(
    ({ spec }) => settledBrokers(spec).length <= spec.settings.minInSync,
  );
  const say = (text: string, steps: Step[] = []): Progress => {
    const pause = unspared ? ' No replica can be spared, so writes pause during each restart.' : '';
    const message = `${outdated.length} of ${replicas} pods are out of date. ${text}${pause}`;
    return { steps, note: { reason: 'Rolling', message } };
  };
  const restart = (action: 'delete' | 'evict', broker: number): Progress => {
    const pod = brokers.pod(broker)!;
    const message = `Restarting pod ${nameOf(pod)}.`;
    const event = { topic: context.host.objectName, reason: 'Restarting', message };
    return say(message, [{ ...removalOf(action, 'Pod', pod), event }]);
  };
  if (!templateInForce) return say('Waiting for the StatefulSet to take the new template.');

  // Only its pod keeps a deleted claim's volume in being.
  const doomed = all.filter((broker) => isTerminating(brokers.claim(broker) ?? {}));
  const candidates = outdated
    .filter((broker) => !isTerminating(brokers.pod(broker)!) && !doomed.includes(broker))
    .reverse();
  // A pod that does not run serves nobody. Replacing it is how a corrected spec ends a roll that got stuck.
  const broken = candidates.find((broker) => !isRunning(brokers.pod(broker)!));
  if (broken !== undefined) return restart('delete', broken);

  const replaced = doomed[0] ?? all.find((broker) => annotationOf(brokers.claim(broker), REPLACING));
  if (replaced !== undefined)
    return say(`Waiting, because the claim ${nameOf(brokers.claim(replaced)!)} is being deleted.`);

  const troubled = all.filter((broker) => brokers.trouble(broker) !== undefined);
  const next = candidates.find((broker) => troubled.every((other) => other === broker));
  if (next === undefined) return say(`Waiting, because ${listOf(troubled.map((broker) => brokers.trouble(broker)!))}.`);
  if (context.moving && troubled.length === 0) return say('Waiting for replicas to finish moving.');
  // An eviction counts against the same budget as a drain, so the two together never take two brokers.
  return restart('evict', next);
}
