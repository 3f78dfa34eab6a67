import type { V1PersistentVolumeClaimStatus } from '@kubernetes/client-node';
import { SET_LABEL } from '../../../crds/names.ts';
import { partitionName } from '../../../crds/partition.ts';
import type { TopicSpec } from '../../../crds/topic-schema.ts';
import { quantityValue } from '../../../crds/units.ts';
import type { AnyObject, LogPartition, Objects } from '../../../kube/kinds.ts';
import { brokerOf, claimName, podName } from '../../../operator/names.ts';
import type { BrokerReport, SetKind, Snapshot } from '../../../operator/snapshot.ts';
import { planChange, planTopicAlone } from '../../../operator/plan/created.ts';
import { planSet } from '../../../operator/plan/plan.ts';
import { statusOf } from '../../../operator/plan/status/status.ts';
import type { Step } from '../../../operator/plan/steps.ts';
import type { TopicChange } from '../../../protocol/messages/topics.ts';

interface StoredLog {
  topic: string;
  topicId: string;
  partition: number;
  created?: boolean | undefined;
}

const KINDS: SetKind[] = [
  'LogTopic',
  'LogPartition',
  'StatefulSet',
  'Service',
  'ServiceAccount',
  'Role',
  'RoleBinding',
  'PodDisruptionBudget',
  'ConfigMap',
  'NetworkPolicy',
  'Pod',
  'PersistentVolumeClaim',
];
const SELECTED_NODE = 'volume.kubernetes.io/selected-node';
const timestamp = (time: number) => new Date(time).toISOString() as unknown as Date;
/** The API server gives quantities back in its own spelling. */
const respell = (key: string, value: unknown) =>
  ['cpu', 'memory', 'storage'].includes(key) && typeof value === 'string'
    ? value.replace(
        /^(\d+?)((?:000){1,4})$/,
        (_, digits: string, zeros: string) => digits + 'kMGT'[zeros.length / 3 - 1],
      )
    : value;
const copyOf = <T>(value: T) => JSON.parse(JSON.stringify(value)) as T;

/** A model of all that surrounds the planner of the broker set `orders`: API server, controllers and brokers. */
export class World {
  readonly objects = Object.fromEntries(KINDS.map((kind) => [kind, new Map()])) as {
    [K in SetKind]: Map<string, Objects[K]>;
  };
  /** By claim UID, then by partition name. */
  readonly volumes = new Map<string, Map<string, StoredLog>>();
  /** Every write that succeeded, as `ACTION KIND NAME`. */
  readonly writes: string[] = [];
  /** Brokers that answer but never catch up, and brokers that do not answer. */
  readonly behind = new Set<number>();
  readonly silent = new Set<number>();
  readonly damaged = new Set<number>();
  /** Since when each has been dead. One that is also in `removedNodes` has no Node object. */
  readonly deadNodes = new Map<string, number>();
  readonly removedNodes = new Set<string>();
  /** Every claim that has gone after the operator deleted it. */
  readonly destroyed: string[] = [];
  overrides: Partial<Snapshot> = {};
  now = Date.UTC(2030, 0, 1);
  usedBytes = 0;
  replicaBytes = 0;
  /** What the storage driver makes of a claim's request. */
  driver = (storage: string): V1PersistentVolumeClaimStatus => ({ capacity: { storage } });
  nodeOf = (broker: number) => `node${broker}`;
  /** Called after every write and every round of the controllers. */
  check = () => {};
  #counter = 0;

  apply(name: string, spec: TopicSpec, annotations: Record<string, string> = {}) {
    const old = this.objects.LogTopic.get(name);
    this.#put('LogTopic', {
      ...old,
      metadata: { ...old?.metadata, name, namespace: 'shop', annotations },
      spec,
    });
    return this;
  }

  status(name = 'orders') {
    return this.objects.LogTopic.get(name)!.status!;
  }

  condition(type: string, name = 'orders') {
    return this.status(name).conditions!.find((condition) => condition.type === type);
  }

  partitions(topic = 'orders') {
    return [...this.objects.LogPartition.values()].filter(({ spec }) => spec.topic === topic);
  }

  killNode(name: string) {
    this.deadNodes.set(name, this.now);
    return this;
  }

  /** As `kubectl annotate pvc` does. */
  annotateClaim(broker: number, annotations: Record<string, string | null>) {
    const name = claimName('orders', broker);
    this.#write({ action: 'patch', kind: 'PersistentVolumeClaim', name, body: { metadata: { annotations } } });
    return this;
  }

  /** As `kubectl delete` does. */
  remove(kind: SetKind, name: string, action: 'delete' | 'force' = 'delete') {
    this.#write({ action, kind, name, body: {} });
    return this;
  }

  podUids() {
    return [...this.objects.Pod].sort().map(([, pod]) => pod.metadata!.uid);
  }

  claims() {
    return [...this.objects.PersistentVolumeClaim.values()];
  }

  volumeOf(broker: number) {
    return this.volumes.get(this.objects.PersistentVolumeClaim.get(claimName('orders', broker))?.metadata?.uid ?? '');
  }

  /** The replicas of the stored ISR that are running and have the partition on their volume. */
  liveReplicas({ spec, status }: LogPartition) {
    const has = (broker: number) => this.volumeOf(broker)?.has(partitionName(spec.topic, spec.partition));
    return status?.inSync.filter(({ broker }) => this.#isUp(broker) && has(broker)).length ?? 0;
  }

  snapshot(): Snapshot {
    const up = [...this.objects.Pod.keys()].map(brokerOf).filter((broker) => this.#isUp(broker));
    const storageClasses = new Map([
      [
        'standard',
        {
          provisioner: '',
          allowVolumeExpansion: true,
          metadata: { annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } },
        },
      ],
      ['fixed', { provisioner: '' }],
    ]);
    return {
      ...{
        namespace: 'shop',
        set: 'orders',
        now: this.now,
        nodes: this.#nodes(),
        storageClasses,
        hostsHost: undefined,
      },
      ...{
        lag: undefined,
        writeRates: new Map(),
        image: 'logtopic:1',
        imagePullPolicy: 'IfNotPresent',
        mayUpgrade: true,
      },
      objects: Object.fromEntries(KINDS.map((kind) => [kind, new Map<string, AnyObject>(this.objects[kind])])) as never,
      reports: new Map(up.map((broker) => [broker, this.#report(broker)])),
      ...this.overrides,
    };
  }

  /** One pass of an operator that dies after `limit` writes, and may be looking at an old snapshot. */
  pass(limit = Infinity, snapshot = this.snapshot()) {
    const plan = planSet(snapshot);
    for (const stage of plan.stages) {
      const outcomes = stage.map((step) => limit-- > 0 && this.#write(step));
      if (outcomes.includes(false)) break;
    }
    for (const hosted of limit > 0 ? plan.hosting.logTopics : []) {
      const status = statusOf(snapshot, plan, hosted);
      if (JSON.stringify(status) === JSON.stringify(hosted.object.status)) continue;
      this.#write({
        action: 'update',
        kind: 'LogTopic',
        name: hosted.object.metadata.name,
        body: { ...hosted.object, status },
      });
    }
  }

  /** As the operator carries out what a program asks, if it dies after `limit` writes. Throws a refusal. */
  change(change: TopicChange, limit = Infinity) {
    const write = (step: Step) => limit-- > 0 && this.#write(step);
    const step = planChange(this.snapshot(), change);
    if (step && !write(step)) return this;
    const { stages, departures } = planTopicAlone(this.snapshot(), change.topic);
    [...stages.flat(), ...departures].every(write);
    return this;
  }

  /** Runs the operator and its surroundings until neither changes anything. */
  settle(pass = () => this.pass()) {
    for (let round = 0, quiet = 0; quiet < 2; round++) {
      if (round > 2000) throw new Error(`It never settles. The last writes: ${this.writes.slice(-5).join(', ')}`);
      const before = this.#counter;
      pass();
      this.tick();
      quiet = this.#counter === before ? quiet + 1 : 0;
    }
    return this;
  }

  tick() {
    this.#collectGarbage();
    for (const partition of this.objects.LogPartition.values()) this.#replicate(partition);
    this.#runStatefulSet();
    this.check();
  }

  #nodes(): Snapshot['nodes'] {
    const used = [...this.objects.Pod.values()].flatMap(({ spec }) => spec?.nodeName ?? []);
    const selected = this.claims().flatMap(({ metadata }) => metadata?.annotations?.[SELECTED_NODE] ?? []);
    const names = ['control-plane', ...used, ...selected].filter((name) => !this.removedNodes.has(name));
    return new Map(
      names.map((name) => {
        const since = this.deadNodes.get(name);
        const ready = { type: 'Ready', status: since ? 'Unknown' : 'True', lastTransitionTime: timestamp(since ?? 0) };
        return [name, { metadata: { name }, status: { conditions: [ready] } }];
      }),
    );
  }

  #put(kind: SetKind, object: AnyObject & { spec?: unknown; status?: unknown }) {
    const objects = this.objects[kind] as Map<string, typeof object>;
    const old = objects.get(object.metadata!.name!);
    const resourceVersion = String(++this.#counter);
    const next =
      kind === 'StatefulSet' ? (JSON.parse(JSON.stringify(object), respell) as typeof object) : copyOf(object);
    const generation =
      (old?.metadata?.generation ?? 0) + Number(!old || JSON.stringify(old.spec) !== JSON.stringify(next.spec));
    next.metadata = {
      uid: `uid-${resourceVersion}`,
      creationTimestamp: timestamp(this.now),
      ...next.metadata,
      resourceVersion,
      generation,
    };
    objects.set(next.metadata.name!, next);
  }

  #write({ action, kind, name, body }: Step) {
    const live = (this.objects[kind] as Map<string, AnyObject & { spec?: object }>).get(name);
    const { metadata = body, spec } = body as AnyObject & { spec?: object };
    const matches = (field: 'uid' | 'resourceVersion') =>
      (metadata[field] ?? live?.metadata?.[field]) === live?.metadata?.[field];
    if (action === 'create' ? live : !live || !matches('uid') || !matches('resourceVersion')) return false;
    if (action === 'create' || action === 'update') this.#put(kind, body);
    else if (action === 'patch') {
      const annotations = Object.entries({ ...live!.metadata!.annotations, ...metadata.annotations }).filter(
        ([, value]) => value !== null,
      );
      const merged = { ...live!.metadata, ...metadata, annotations: Object.fromEntries(annotations) };
      this.#put(kind, { ...live, metadata: merged, spec: { ...live!.spec, ...spec } });
    } else if (kind === 'PersistentVolumeClaim' || (kind === 'Pod' && action !== 'force' && this.#isOnDeadNode(name))) {
      this.#put(kind, { ...live, metadata: { deletionTimestamp: timestamp(this.now), ...live!.metadata } });
    } else {
      this.objects[kind].delete(name);
      this.#counter++;
      for (const [other, object] of action === 'orphan' ? this.#all() : []) {
        const ownerReferences = object.metadata?.ownerReferences?.filter(({ uid }) => uid !== live!.metadata!.uid);
        this.#put(other, { ...object, metadata: { ...object.metadata, ownerReferences } });
      }
    }
    this.writes.push(`${action} ${kind} ${name}`);
    this.#releaseClaims();
    this.check();
    return true;
  }

  #isOnDeadNode(pod: string) {
    return this.deadNodes.has(this.objects.Pod.get(pod)?.spec?.nodeName ?? '');
  }

  /** A deleted claim stays while a pod on a node uses it. */
  #releaseClaims() {
    for (const [name, { metadata }] of this.objects.PersistentVolumeClaim) {
      if (!metadata?.deletionTimestamp || this.objects.Pod.get(podName('orders', brokerOf(name)))?.spec?.nodeName)
        continue;
      this.objects.PersistentVolumeClaim.delete(name);
      this.destroyed.push(name);
      this.#counter++;
    }
  }

  #all() {
    return KINDS.flatMap((kind) =>
      [...this.objects[kind].values()].map((object): [SetKind, AnyObject] => [kind, object]),
    );
  }

  #collectGarbage() {
    const living = new Set(this.#all().map(([, object]) => object.metadata!.uid));
    for (const [kind, { metadata }] of this.#all()) {
      if (!metadata?.ownerReferences?.length || metadata.ownerReferences.some(({ uid }) => living.has(uid))) continue;
      this.objects[kind].delete(metadata.name!);
      this.#counter++;
    }
  }

  #runStatefulSet() {
    const set = this.objects.StatefulSet.get('orders');
    if (!set) return;
    const { replicas = 0, template, volumeClaimTemplates } = set.spec!;
    const observedGeneration = set.metadata!.generation;
    if (set.status?.observedGeneration !== observedGeneration)
      this.#put('StatefulSet', { ...set, status: { observedGeneration } });
    for (const [name, { metadata, spec }] of this.objects.Pod) {
      const stopped = metadata?.deletionTimestamp && !this.#isOnDeadNode(name);
      if (brokerOf(name) >= replicas || stopped || this.removedNodes.has(spec?.nodeName ?? ''))
        this.objects.Pod.delete(name);
    }
    this.#releaseClaims();
    for (let broker = 0; broker < replicas; broker++) {
      const name = claimName('orders', broker);
      const claim = this.objects.PersistentVolumeClaim.get(name);
      const spec = claim?.spec ?? {
        storageClassName: 'standard',
        ...volumeClaimTemplates![0]!.spec,
        volumeName: 'bound',
      };
      const status = { phase: 'Bound', ...this.driver(spec.resources!.requests!.storage!) };
      const free = this.deadNodes.has(this.nodeOf(broker)) ? `spare${broker}` : this.nodeOf(broker);
      const node = claim?.metadata?.annotations?.[SELECTED_NODE] ?? free;
      if (JSON.stringify(claim?.status) !== JSON.stringify(status)) {
        this.#put('PersistentVolumeClaim', {
          metadata: claim?.metadata ?? {
            name,
            labels: { [SET_LABEL]: 'orders' },
            annotations: { [SELECTED_NODE]: node },
          },
          spec,
          status,
        });
        if (!claim) this.volumes.set(this.objects.PersistentVolumeClaim.get(name)!.metadata!.uid!, new Map());
      }
      const pod = this.objects.Pod.get(podName('orders', broker)) ?? {
        metadata: {
          ...template.metadata,
          name: podName('orders', broker),
          ownerReferences: [{ kind: 'StatefulSet', uid: set.metadata!.uid }],
        },
        spec: { ...template.spec!, nodeName: undefined },
        status: undefined,
      };
      const nodeName = pod.spec!.nodeName ?? (this.deadNodes.has(node) ? undefined : node);
      const runs = pod.status !== undefined && nodeName !== undefined && pod.spec!.containers[0]!.image !== 'bad';
      const ready = runs && this.#isUp(broker) && this.#report(broker).ready;
      const was = pod.status?.conditions?.[0];
      const lastTransitionTime =
        was?.status === (ready ? 'True' : 'False') ? was.lastTransitionTime : timestamp(this.now);
      const podStatus = {
        containerStatuses: [
          { name: 'broker', state: runs ? { running: {} } : { waiting: { reason: 'ImagePullBackOff' } } },
        ],
        conditions: [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime }],
      };
      if (JSON.stringify(pod.status) !== JSON.stringify(podStatus))
        this.#put('Pod', { ...pod, spec: { ...pod.spec, nodeName }, status: podStatus });
    }
  }

  #isUp(broker: number) {
    const running = this.objects.Pod.get(podName('orders', broker))?.status?.containerStatuses?.[0]?.state?.running;
    return running !== undefined && !this.silent.has(broker) && !this.#isOnDeadNode(podName('orders', broker));
  }

  /** A broker needs a round to open its replica, and another to catch up. */
  #replicate(partition: LogPartition) {
    const { topic, topicId, partition: number, replicas, settings } = partition.spec;
    const name = partitionName(topic, number);
    const caughtUp = (broker: number) =>
      this.#isUp(broker) && !this.behind.has(broker) && this.volumeOf(broker)?.get(name)?.topicId === topicId;
    const staying = replicas.filter(({ state }) => state !== 'leaving' && state !== 'delete');
    const wereIn = partition.status?.inSync.map(({ broker }) => broker) ?? [];
    const replaced = staying.every(({ broker }) => wereIn.includes(broker));
    const inSync = replicas.filter(
      (one) => caughtUp(one.broker) && (staying.includes(one) || (one.state === 'leaving' && !replaced)),
    );
    for (const { broker, state } of replicas.filter((one) => this.#isUp(one.broker))) {
      const volume = this.volumeOf(broker);
      if (state === 'delete') this.#counter += Number(volume?.delete(name));
      else if (volume?.has(name) === false)
        this.#counter += volume.set(name, { topic, topicId, partition: number }).size;
      const log = volume?.get(name);
      if (log?.topicId === topicId) log.created = partition.spec.creation === undefined ? undefined : true;
    }
    const logTopics = inSync.map(({ broker }) => ({ broker, incarnation: '', since: 0 }));
    // The first election needs an answer from every replica, and nothing can be copied without an in-sync one.
    const blocked = partition.status ? !wereIn.some(caughtUp) : !staying.every(({ broker }) => this.#isUp(broker));
    const status = { epoch: 1, leader: logTopics[0]?.broker, inSync: logTopics, minInSync: settings.minInSync };
    if (logTopics.length > 0 && !blocked && JSON.stringify(status) !== JSON.stringify(partition.status))
      this.#put('LogPartition', { ...partition, status });
  }

  #report(broker: number): BrokerReport {
    const copies = [...(this.volumeOf(broker)?.values() ?? [])];
    const assigned = [...this.objects.LogPartition.values()].filter(({ spec }) =>
      spec.replicas.some((one) => one.broker === broker && one.state !== 'delete'),
    );
    const replicas = assigned.map(({ spec: { topic, topicId, partition }, status }) => ({
      ...{
        topic,
        topicId,
        partition,
        epoch: 1,
        startOffset: 0,
        endOffset: 0,
        highWatermark: 0,
        sizeBytes: this.replicaBytes,
        appendedBytes: 0,
        damaged: this.damaged.has(broker) ? [{ from: 0, to: 1 }] : [],
      },
      role: status?.leader === broker ? ('leader' as const) : ('follower' as const),
      inSync: !this.behind.has(broker) && (status?.inSync.some((hosted) => hosted.broker === broker) ?? false),
    }));
    const totalBytes = quantityValue(
      this.objects.PersistentVolumeClaim.get(claimName('orders', broker))?.status?.capacity?.storage ?? 0,
    );
    const moving = (index: number) => assigned[index]!.spec.replicas.some((one) => one.broker === broker && one.state);
    return {
      broker,
      ready: replicas.every(({ inSync }, index) => inSync || moving(index)),
      disk: { totalBytes, freeBytes: totalBytes - this.usedBytes },
      replicas,
      unassigned: copies.filter(
        (copy) => !replicas.some((one) => one.topicId === copy.topicId && one.partition === copy.partition),
      ),
    };
  }
}
