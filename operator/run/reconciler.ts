import { isDeepStrictEqual } from 'node:util';
import type { KubeClient } from '../../kube/client.ts';
import { annotationOf, byName, conditionOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import type { Secrets } from '../plan/access/secrets.ts';
import { SET_LABEL } from '../../crds/names.ts';
import type { TopicStatus } from '../../crds/topic-schema.ts';
import { messageOf } from '../../protocol/errors.ts';
import { IMAGE, isCreated, UPGRADING } from '../names.ts';
import type { BrokerDefaults, SetObjects, Snapshot } from '../snapshot.ts';
import { credentialsOf, planAccess, secretsNeeded } from '../plan/access/access.ts';
import { isRunning } from '../plan/brokers.ts';
import { planSet } from '../plan/plan.ts';
import { isWarning, newsOf } from '../plan/status/state.ts';
import { mayBeHandOver, statusOf } from '../plan/status/status.ts';
import { refreshIfReplacing, withUnseenTopics } from './fresh.ts';
import { probe } from './probe.ts';
import { TopicChanges } from './topic-changes.ts';
import { WriteRates } from './write-rates.ts';
import { inParallel, ObjectWriter } from './writer.ts';
import type { ObjectWriterOptions } from './writer.ts';

/** Brokers send no events, so a set that is changing is asked this often. */
const BUSY_POLL_MS = 1_000;
/** A wait that has lasted this many passes is polled more slowly. */
const PATIENT_AFTER = 120;
/** How long a change of leader may take before the topic is called unavailable. */
const HAND_OVER_MS = 5_000;
/** Brokers mark the status as stale once a pass is this late. A set that keeps failing is tried once a minute. */
const OVERDUE_MS = 55_000;

export interface ReconcilerOptions extends BrokerDefaults, ObjectWriterOptions {
  readonly operatorNamespace: string | undefined;
  readonly maxConcurrentUpgrades: number;
  readonly resyncMs: number;
}

interface Memory {
  readonly rates: WriteRates;
  readonly changes: TopicChanges;
  busyPasses: number;
  /** Since when each pass has seen what may be a change of leader. */
  doubtSince?: number | undefined;
}

/** One pass over one broker set: observe, plan, apply, report. */
export class Reconciler {
  readonly #options: ReconcilerOptions;
  readonly #writer: ObjectWriter;
  /** Losing this costs a few figures of the status, and no decision. */
  readonly #memory = new Map<string, Memory>();
  /** Sets that are starting an upgrade in a pass that has yet to write so. */
  readonly #upgrading = new Set<string>();

  constructor(options: ReconcilerOptions) {
    this.#options = options;
    this.#writer = new ObjectWriter(options);
  }

  /** Resolves to how soon the set should be looked at again. Rejects if a write failed, once the status says so. */
  async reconcile(key: string): Promise<number | undefined> {
    const { cluster, logger, resyncMs } = this.#options;
    const [namespace = '', set = ''] = key.split('/');
    const kube = this.#options.kube.in(namespace);
    const objects = await withUnseenTopics(kube, set, cluster.objectsOf(namespace, set));
    const cached = { objects, nodes: cluster.clusterWide('Node') };
    const { objects: before, nodes } = await refreshIfReplacing(kube, set, cached);
    if (before.LogTopic.size === 0) {
      this.#memory.get(key)?.changes.stop();
      return void this.#memory.delete(key);
    }
    const memory = this.#memory.get(key) ?? this.#newMemory(namespace, set);
    this.#memory.set(key, memory);

    const seen = { ...this.#observe(namespace, set, before), nodes };
    const secrets = await readSecrets(kube, secretsNeeded(seen));
    const access = await planAccess(seen, secrets);
    const credentials = credentialsOf(seen, secrets);
    const allowsChanges = [...before.LogTopic.values()].some((one) => one.spec.createdTopics ?? isCreated(one));
    if (allowsChanges) memory.changes.follow(seen, credentials);
    else memory.changes.stop();
    // Objects first, answers second: a broker's "I hold nothing of it" must be no older than the order to delete.
    const answers = await probe(seen, credentials, { nextWithinMs: resyncMs + OVERDUE_MS }, (pod, error) => {
      logger.debug({ namespace, pod, error: messageOf(error) }, 'broker did not answer');
    });
    const writeRates = memory.rates.update(answers.reports, performance.now());
    const snapshot = { ...this.#observe(namespace, set, before), nodes, ...answers, writeRates };
    const plan = planSet(snapshot, access);
    if (plan.upgrading) this.#upgrading.add(key);
    const outcome = await this.#writer.apply(snapshot, plan.stages).finally(() => this.#upgrading.delete(key));

    const failure = typeof outcome === 'object' ? outcome : undefined;
    const reports = plan.hosting.logTopics.map((hosted) => {
      const status = statusOf(snapshot, plan, hosted, failure);
      return { object: hosted.object, status, doubtful: mayBeHandOver(snapshot, hosted.object.status, status) };
    });
    memory.doubtSince = reports.some(({ doubtful }) => doubtful) ? (memory.doubtSince ?? performance.now()) : undefined;
    const patient = performance.now() - (memory.doubtSince ?? 0) < HAND_OVER_MS;
    const busy = await inParallel(
      reports,
      async ({ object, status, doubtful }) => (doubtful && patient) || this.#report(object, status),
    );
    if (failure) throw new Error(failure.message);
    const changing = outcome === 'stale' || (busy.includes(true) && [...before.Pod.values()].some(isRunning));
    memory.busyPasses = changing ? memory.busyPasses + 1 : 0;
    const untilRenewalMs = Math.max(BUSY_POLL_MS, (access?.renewsAt ?? Infinity) - Date.now());
    if (!changing) return Math.min(untilRenewalMs, resyncMs * (0.9 + Math.random() / 5));
    return Math.min(resyncMs, memory.busyPasses > PATIENT_AFTER ? 5 * BUSY_POLL_MS : BUSY_POLL_MS);
  }

  #newMemory(namespace: string, set: string): Memory {
    const observe = (): Snapshot => ({
      ...this.#observe(namespace, set, this.#options.cluster.objectsOf(namespace, set)),
      ...{ reports: new Map(), lag: undefined, writeRates: new Map() },
    });
    const changes = new TopicChanges({ ...this.#options, writer: this.#writer, observe });
    return { rates: new WriteRates(), changes, busyPasses: 0 };
  }

  #observe(namespace: string, set: string, objects: SetObjects): Omit<Snapshot, 'reports' | 'lag' | 'writeRates'> {
    const { kube, cluster, image, imagePullPolicy, scrapeAnnotations, operatorNamespace } = this.#options;
    const hostedBy = objects.LogTopic.values().next().value?.spec.hostedBy;
    const current = annotationOf(objects.StatefulSet.get(set)?.spec?.template, IMAGE);
    return {
      namespace,
      set,
      now: Date.now(),
      apiNow: Date.now() + kube.api.clockOffsetMs,
      objects,
      otherClaims: cluster
        .all('PersistentVolumeClaim')
        .filter(({ metadata }) => metadata?.namespace === namespace && metadata.labels?.[SET_LABEL] !== set),
      nodes: cluster.clusterWide('Node'),
      storageClasses: cluster.clusterWide('StorageClass'),
      hostsHost: hostedBy === undefined ? undefined : cluster.get('LogTopic', namespace, hostedBy)?.spec.hostedBy,
      image,
      imagePullPolicy,
      operatorNamespace,
      scrapeAnnotations,
      assignsUserIds: cluster.assignsUserIds,
      mayUpgrade: current !== undefined && current !== image && this.#hasUpgradeSlot(),
    };
  }

  #hasUpgradeSlot(): boolean {
    const { cluster, maxConcurrentUpgrades } = this.#options;
    const marked = cluster.all('StatefulSet').filter((one) => annotationOf(one, UPGRADING) !== undefined);
    const keys = marked.map(({ metadata }) => `${metadata?.namespace}/${metadata?.name}`);
    return new Set([...keys, ...this.#upgrading]).size < maxConcurrentUpgrades;
  }

  /** Resolves to whether the topic is still changing. */
  async #report(object: LogTopic, status: TopicStatus): Promise<boolean> {
    if (!isDeepStrictEqual(status, object.status) && (await this.#writer.report(object, status))) {
      for (const condition of newsOf(object.status, status))
        await this.#writer.event(object, isWarning(condition) ? 'Warning' : 'Normal', condition);
    }
    // Hundreds of sets may be queued for an upgrade, and the resync finds a free turn soon enough.
    const progress = conditionOf(status, 'Progressing');
    return progress?.status === 'True' && progress.reason !== 'UpgradeQueued';
  }
}

/** By name, afresh for each pass: the operator may neither list nor watch Secrets, and keeps none. */
async function readSecrets(kube: KubeClient, names: readonly string[]): Promise<Secrets> {
  const found = await inParallel(names, (name) => kube.find('Secret', name));
  return byName(found.filter((secret) => secret !== undefined));
}
