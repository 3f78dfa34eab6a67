/** From what is observed of one broker set to the writes that come next. It does no I/O, and remembers nothing. */
import { partitionObjectName } from '../../crds/names.ts';
import type { PartitionSpec } from '../../crds/partition.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { brokerCount, sizeBrokerSet } from '../../crds/sizing.ts';
import type { Sizing } from '../../crds/sizing.ts';
import { annotationOf, nameOf } from '../../kube/fields.ts';
import { groupBy } from '../../util/collections.ts';
import { PAUSED } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import type { AccessPlan } from './access/access.ts';
import { planExternalService } from './access/external.ts';
import type { SetState } from './context.ts';
import { brokersToAsk } from './partitions/adoption.ts';
import { Brokers } from './brokers.ts';
import { planOwnership } from './volumes/claims.ts';
import { planGrowth } from './volumes/growth.ts';
import type { GrowthPlan } from './volumes/growth.ts';
import { buildDisruptionBudget, buildRole, buildRoleBinding, buildServices } from './workload/manifests.ts';
import { hostingOf } from './hosting.ts';
import { stayingBrokers } from './partitions/moves.ts';
import { noteOutages, outagesOf } from './outages.ts';
import type { Outage } from './outages.ts';
import type { TopicPlan } from './partitions/partitions.ts';
import { planPartitions, REMOVING } from './partitions/set-partitions.ts';
import { planReplacement } from './volumes/replace.ts';
import { planRetained } from './volumes/retained.ts';
import { planStatefulSet } from './workload/stateful-set.ts';
import { ensure, headOf, isAbandoned } from './steps.ts';
import type { Note, Step } from './steps.ts';

export interface Plan extends SetState {
  /** In order. The steps of one stage may run together, and a stage starts only if all before it succeeded. */
  readonly stages: readonly (readonly Step[])[];
  /** By topic, for those that are not held. */
  readonly topics: ReadonlyMap<string, TopicPlan>;
  readonly sizing?: Sizing;
  readonly growth?: GrowthPlan;
  readonly outages: readonly Outage[];
  /** Set while a broker is being replaced, or waits to be. */
  readonly replacement?: Note | undefined;
  /** What the set as a whole is doing, or waiting for. */
  readonly note?: Note | undefined;
  readonly upgrading?: boolean;
  readonly access?: AccessPlan | undefined;
}

/** `access` is planned beforehand, since it takes Secrets and signatures. */
export function planSet(snapshot: Snapshot, access?: AccessPlan): Plan {
  const idle = idlePlan(snapshot, access);
  const { host, owners } = idle.hosting;
  return host && owners.length > 0 && !idle.note ? planLiving(snapshot, idle, host) : idle;
}

/** The set as it is, with no step. It has a note if none may be taken. */
export function idlePlan(snapshot: Snapshot, access?: AccessPlan): Plan {
  const { set, objects } = snapshot;
  const hosting = hostingOf(snapshot);
  const { host, hostObject, owners, living } = hosting;
  const live = objects.StatefulSet.get(set);
  const idle: Plan = {
    stages: [],
    hosting,
    brokers: new Brokers(snapshot),
    partitions: groupBy(objects.LogPartition.values(), ({ spec }) => spec.topic),
    topics: new Map(),
    outages: [],
    replicas: live?.spec?.replicas ?? 0,
    moving: false,
    access,
  };
  if (!host || owners.length === 0) return idle;
  if (annotationOf(hostObject, PAUSED) === 'true') {
    const message = `Nothing is changed until the annotation ${PAUSED} is removed from ${host.objectName}.`;
    return { ...idle, note: { reason: 'Paused', message } };
  }

  if (live?.metadata?.finalizers?.includes('orphan')) {
    const message = 'The StatefulSet is being made again. Its pods keep running.';
    return { ...idle, note: { reason: 'Updating', message } };
  }
  // Taking these back would race with the garbage collector, which may already have taken the claims.
  if (live && isAbandoned(live, living)) return { ...idle, note: REMOVING };
  if ([...objects.LogPartition.values()].some((one) => isAbandoned(one, living))) return { ...idle, note: REMOVING };
  return idle;
}

function planLiving(snapshot: Snapshot, base: Plan, host: ResolvedTopic): Plan {
  const { set, objects } = snapshot;
  const { hosting, brokers } = base;
  const { identity } = hosting;
  const count = brokerCount([host, ...hosting.guests]);
  const { topics, departures } = planPartitions(snapshot, base, host, { count, mayMove: true });
  const plans = [...topics.values()];
  const retained = planRetained(snapshot, { ...base, topics }, host);

  // No pod goes while any LogPartition names it, or while its volume has yet to be asked.
  const specs = [...[...objects.LogPartition.values()].map(({ spec }) => spec), ...plans.flatMap((plan) => plan.specs)];
  const asked = plans.some(({ waiting }) => waiting) ? brokersToAsk(snapshot) : [];
  const needed = [
    ...[...specs, ...retained.specs].flatMap((spec) => spec.replicas.map(({ broker }) => broker)),
    ...asked,
  ];
  const replicas = needed.reduce((most, broker) => Math.max(most, broker + 1), count);

  const held = new Map([...topics].map(([name, plan]) => [name, mostReplicas(plan.specs)]));
  const sizing = sizeBrokerSet(host, hosting.guests, held);
  const state = { ...base, topics, replicas, moving: plans.some((plan) => plan.moving > 0) };
  const growth = planGrowth({ ...state, snapshot, host, diskBytes: sizing.diskBytes });
  const context = { ...state, snapshot, host, diskBytes: growth.diskBytes };
  const statefulSet = planStatefulSet(context, sizing);
  const replacement = planReplacement({ ...context, claimTemplateInForce: statefulSet.claimTemplateInForce });
  // A deleted topic's names may by now be those of another set's partitions.
  const written = specs.filter((spec) => spec.replicas.some(({ state }) => state !== 'delete'));
  const names = [...new Set(written.map((spec) => partitionObjectName(set, spec)))];
  const buckets = written.flatMap(({ settings }) => [settings.archive ?? [], settings.restoreFrom ?? []].flat());
  // Pods that are on their way out must still be able to start.
  const role = buildRole(
    identity,
    { partitions: names, topics: [...hosting.owners, ...hosting.served].map(nameOf) },
    Math.max(replicas, base.replicas),
    [...(base.access?.readable ?? []), ...buckets.flatMap(({ secretName }) => secretName ?? [])],
    buckets.length > 0,
  );

  const stages = [
    // Before a topic that is to be kept can write to a volume that would be deleted.
    planOwnership(context),
    retained.first,
    // These show whether the name is free, before anything is granted or started under it.
    [
      ...buildServices(identity, host.spec.brokers?.kafka, base.access?.tls).flatMap((service) =>
        ensure('Service', objects.Service, service),
      ),
      ...ensure('ServiceAccount', objects.ServiceAccount, headOf('ServiceAccount', identity)),
      ...ensure('Role', objects.Role, role),
    ],
    [
      ...ensure('RoleBinding', objects.RoleBinding, buildRoleBinding(identity)),
      ...ensure('PodDisruptionBudget', objects.PodDisruptionBudget, buildDisruptionBudget(identity)),
    ],
    ...(base.access?.stages ?? []),
    // Before the StatefulSet: while there are no claims, there is nobody to ask what they hold.
    [...plans.flatMap(({ steps }) => steps), ...departures, ...retained.removals],
    // Together, so that an eviction or a growth that is refused holds up none of the rest.
    [
      ...statefulSet.steps,
      ...planExternalService(snapshot, identity, host, Math.max(replicas, base.replicas)),
      ...growth.steps,
      ...growth.notes,
      ...retained.last,
      ...noteOutages(snapshot, brokers, replicas),
      ...replacement.steps,
    ],
    replacement.afterwards ?? [],
  ].filter((stage) => stage.length > 0);
  const { note, upgrading } = statefulSet;
  const outages = outagesOf(context, count);
  return { ...state, stages, sizing, growth, outages, replacement: replacement.note, note, upgrading };
}

/** The most replicas of a topic that are to stay on one broker. */
function mostReplicas(specs: readonly PartitionSpec[]): number {
  const holders = specs.flatMap(({ replicas }) => stayingBrokers(replicas));
  return Math.max(0, ...[...groupBy(holders, String).values()].map(({ length }) => length));
}
