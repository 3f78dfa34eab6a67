/** Asks the operator to replace brokers. It deletes nothing itself, and the operator checks everything again. */
import { SET_LABEL } from '../../crds/names.ts';
import { absentOn } from '../../kube/api.ts';
import { ofSet } from '../../kube/client.ts';
import { conditionOf, isReady, isTerminating, nameOf } from '../../kube/fields.ts';
import type { Claim, LogTopic } from '../../kube/kinds.ts';
import { brokerOf, claimName, podName, REPLACE, REPLACING, setOf } from '../../operator/names.ts';
import { planSet } from '../../operator/plan/plan.ts';
import { hazardOf } from '../../operator/plan/volumes/replace-hazards.ts';
import { hasMark } from '../../operator/plan/volumes/replace.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { listOf } from '../../util/collections.ts';
import { withNamespace } from '../cluster/namespace.ts';
import type { Namespace } from '../cluster/namespace.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { observeClusterWide, observeSet } from '../cluster/observe.ts';
import { note, usageError } from '../terminal/messages.ts';

const POLL_MS = 1_000;

export interface ReplaceFlags extends ClusterFlags {
  dryRun?: boolean;
  wait: boolean;
  cancel?: boolean;
}

interface Target {
  readonly pod: string;
  readonly set: string;
  readonly broker: number;
}

export function replace(pods: readonly string[], flags: ReplaceFlags): Promise<void> {
  return withNamespace(flags, async (kube) => {
    const topics = await kube.topics();
    const targets: Target[] = [];
    for (const pod of new Set(pods.map((name) => name.replace(/^pods?\//, '')))) {
      targets.push(await find(kube, topics, pod));
    }
    for (const target of targets) {
      if (flags.cancel) await cancel(kube, target);
      else await replaceOne(kube, target, flags);
    }
  });
}

/** By name, since the pod itself may not exist just now. */
async function find(kube: Namespace, topics: readonly LogTopic[], pod: string): Promise<Target> {
  const [set, broker] = [pod.slice(0, pod.lastIndexOf('-')), brokerOf(pod)];
  const sets = [...new Set(topics.map(setOf))];
  const named = sets.includes(set) && podName(set, broker) === pod;
  if (named && broker < ((await kube.list('StatefulSet', ofSet(set)))[0]?.spec?.replicas ?? 0))
    return { pod, set, broker };
  const brokers = (await kube.list('Pod')).filter(({ metadata }) => sets.includes(metadata?.labels?.[SET_LABEL] ?? ''));
  const hint = brokers.length > 0 ? `It has: ${listOf(brokers.map(nameOf))}.` : 'See: kubectl get logtopics -A';
  throw usageError(`There is no broker pod ${JSON.stringify(pod)} in namespace ${kube.namespace}. ${hint}`);
}

async function replaceOne(kube: Namespace, target: Target, { dryRun, wait }: ReplaceFlags): Promise<void> {
  const claim = await check(kube, target);
  if (dryRun) return note(`${target.pod} can be replaced now. Nothing was changed.`);
  await ask(kube, claim, claim.metadata!.uid!);
  note(`asked the operator to replace ${target.pod} and its volume. To take that back, add --cancel.`);
  if (wait) await follow(kube, target, claim);
}

/** Gives the claim that may go. */
async function check(kube: Namespace, { pod, set, broker }: Target): Promise<Claim> {
  const clusterWide = await observeClusterWide(kube);
  const { snapshot: seen, failures } = await observeSet(kube, set, await kube.topics(), {});
  const snapshot = { ...seen, ...clusterWide };
  const plan = planSet(snapshot);
  const refusal = (because: string): LogtopicError => usageError(`${pod} is not replaced, because ${because}`);
  const { host } = plan.hosting;
  if (!host || !plan.growth) throw refusal(`the operator leaves its set alone. ${plan.note?.message ?? ''}`.trim());
  const hazard = hazardOf({ ...plan, snapshot, host, diskBytes: plan.growth.diskBytes }, broker);
  if (hazard === undefined) return plan.brokers.claim(broker)!;
  for (const [silent, { message }] of failures) note(`${podName(set, silent)} did not answer. ${message}`);
  throw refusal(hazard);
}

/** The UID is a precondition, so the request reaches only the claim that was checked. */
async function ask(kube: Namespace, claim: Claim, value: string | null): Promise<Claim> {
  // Taking the operator's annotation off too voids a deletion that it has planned and not yet sent.
  const annotations = { [REPLACE]: value, ...(value === null && { [REPLACING]: null }) };
  const { uid, resourceVersion } = claim.metadata ?? {};
  const body = { metadata: { uid, annotations, ...(value === null && { resourceVersion }) } };
  return kube.patch('PersistentVolumeClaim', nameOf(claim), body);
}

function readClaim(kube: Namespace, { set, broker }: Target): Promise<Claim | undefined> {
  return kube.find('PersistentVolumeClaim', claimName(set, broker));
}

async function cancel(kube: Namespace, target: Target): Promise<void> {
  const claim = await readClaim(kube, target);
  if (claim && isTerminating(claim)) {
    throw usageError(`The claim of ${target.pod} is already deleted, which cannot be taken back.`);
  }
  if (!claim || !hasMark(claim, REPLACE)) return note(`no request to replace ${target.pod} is waiting.`);
  if (!(await ask(kube, claim, null).catch(absentOn(409)))) return cancel(kube, target);
  note(`${target.pod} will not be replaced.`);
}

/** Until the new pod is ready, which it is once all its replicas are in sync. */
async function follow(kube: Namespace, target: Target, old: Claim): Promise<void> {
  const { pod, set } = target;
  const oldPod = (await kube.list('Pod', ofSet(set))).find((one) => nameOf(one) === pod);
  for (let said = ''; ; await sleep(systemClock, POLL_MS)) {
    const claim = await readClaim(kube, target);
    const remains = claim?.metadata?.uid === old.metadata?.uid;
    const topics = (await kube.topics()).filter((one) => setOf(one) === set);
    const topic = topics.find(({ spec }) => spec.hostedBy === undefined) ?? topics[0];
    if (!topic || (claim && remains && !hasMark(claim, REPLACE))) {
      throw usageError(`The request to replace ${pod} was taken back, or its topic deleted.`);
    }
    const now = claim && !remains ? (await kube.list('Pod', ofSet(set))).find((one) => nameOf(one) === pod) : undefined;
    if (now && isReady(now) && !isTerminating(now)) {
      const moved = now.spec?.nodeName === oldPod?.spec?.nodeName ? 'still' : 'now';
      return note(`${pod} has a new volume, ${moved} on node ${now.spec?.nodeName}, and is in sync.`);
    }
    const progress = conditionOf(topic.status, 'Progressing');
    const message = progress && progress.reason !== 'UpToDate' ? progress.message : said;
    if (message !== said) note(message);
    said = message;
  }
}
