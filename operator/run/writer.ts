/** Carries out steps, and writes statuses and Events. */
import type { Logger } from './logger.ts';
import { SET_LABEL } from '../../crds/names.ts';
import type { TopicStatus } from '../../crds/topic-schema.ts';
import { statusOf } from '../../kube/api.ts';
import type { KubeApi, Method } from '../../kube/api.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { pathOf } from '../objects.ts';
import type { AnyObject, LogTopic, Snapshot } from '../objects.ts';
import { toTimestamp } from '../plan/partitions/deletion-delay.ts';
import { referenceTo } from '../plan/steps.ts';
import type { Note, Step } from '../plan/steps.ts';
import type { Cluster } from './cluster.ts';
import type { OperatorMetrics } from './metrics.ts';

const WRITES_AT_ONCE = 8;

/** `stale`: the cluster has moved on since the plan was made. A Note says what went wrong. */
export type Outcome = 'done' | 'stale' | Note;

export interface WriterOptions {
  readonly api: KubeApi;
  readonly cluster: Cluster;
  readonly metrics: OperatorMetrics;
  readonly logger: Logger;
  /** Once it aborts, nothing more is written. */
  readonly signal: AbortSignal;
}

export async function inParallel<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const entries = items.entries();
  const worker = async (): Promise<void> => {
    for (const [index, item] of entries) results[index] = await work(item);
  };
  await Promise.all(Array.from({ length: Math.min(WRITES_AT_ONCE, items.length) }, worker));
  return results;
}

function requestOf(namespace: string, { action, kind, name, body }: Step): [Method, string, object] {
  const path = pathOf(kind, namespace, name);
  // A misspelt field of podTemplate must be refused, not dropped.
  const strict = '?fieldValidation=Strict';
  switch (action) {
    case 'create':
      return ['POST', pathOf(kind, namespace) + strict, body];
    case 'update':
      return ['PUT', path + strict, body];
    case 'patch':
      return ['PATCH', path, body];
    case 'delete':
      return ['DELETE', path, { preconditions: body }];
    case 'force':
      return ['DELETE', path, { preconditions: body, gracePeriodSeconds: 0 }];
    case 'orphan':
      return ['DELETE', path, { preconditions: body, propagationPolicy: 'Orphan' }];
    case 'evict': {
      const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name, namespace } };
      return ['POST', `${path}/eviction`, { ...eviction, deleteOptions: { preconditions: body } }];
    }
  }
}

export class Writer {
  readonly #options: WriterOptions;

  constructor(options: WriterOptions) {
    this.#options = options;
  }

  async apply(snapshot: Snapshot, stages: readonly (readonly Step[])[]): Promise<Outcome> {
    for (const stage of stages) {
      const outcomes = await inParallel(stage, (step) => this.#run(snapshot, step));
      const setback =
        outcomes.find((outcome) => typeof outcome === 'object') ?? outcomes.find((outcome) => outcome === 'stale');
      if (setback) return setback;
    }
    return 'done';
  }

  /** False if the topic has changed meanwhile, in which case its watch brings us back. */
  async report(topic: LogTopic, status: TopicStatus): Promise<boolean> {
    const { namespace, name } = topic.metadata;
    try {
      const path = `${pathOf('LogTopic', namespace, name)}/status`;
      this.#options.cluster.wrote('LogTopic', await this.#write('LogTopic', 'PUT', path, { ...topic, status }));
      return true;
    } catch (error) {
      if (statusOf(error) === 409 || statusOf(error) === 404) return false;
      throw error;
    }
  }

  /** Best effort: the status says the same. */
  async event(topic: LogTopic, type: 'Normal' | 'Warning', { reason, message }: Note): Promise<void> {
    const { namespace, name } = topic.metadata;
    const now = toTimestamp(Date.now());
    const event = {
      metadata: { generateName: `${name.slice(0, 50).replace(/[.-]+$/, '')}-` },
      involvedObject: { ...referenceTo('LogTopic', topic), namespace },
      ...{ type, reason, message: message.slice(0, 1000), count: 1, firstTimestamp: now, lastTimestamp: now },
      source: { component: 'logtopic-operator' },
    };
    await this.#write('Event', 'POST', `/api/v1/namespaces/${namespace}/events`, event).catch((error: unknown) => {
      this.#options.logger.debug({ namespace, topic: name, error: messageOf(error) }, 'could not record an event');
    });
  }

  async #run(snapshot: Snapshot, step: Step): Promise<Outcome> {
    const { cluster, logger } = this.#options;
    const { namespace, set } = snapshot;
    const { action, kind, name, event } = step;
    try {
      const result = await this.#write(kind, ...requestOf(namespace, step));
      if (kind !== 'Secret' && ['create', 'update', 'patch'].includes(action)) cluster.wrote(kind, result);
      logger[event ? 'info' : 'debug']({ namespace, set, action, kind, name }, event?.message ?? 'wrote');
      const topic = event && snapshot.objects.LogTopic.get(event.topic);
      if (topic) await this.event(topic, 'Normal', event);
      return 'done';
    } catch (error) {
      const status = statusOf(error);
      if (status === 409 && action === 'create') return this.#explainClash(snapshot, step);
      // 429 is how the disruption budget says "not yet".
      if (status === 409 || (status === 404 && action !== 'create') || (status === 429 && action === 'evict'))
        return 'stale';
      const cause = error instanceof LogtopicError && status !== undefined ? error.details.reason : messageOf(error);
      return { reason: 'WriteFailed', message: `Cannot ${action} ${kind} ${name}: ${cause}` };
    }
  }

  async #explainClash({ namespace, set }: Snapshot, { kind, name }: Step): Promise<Outcome> {
    const other = await this.#options.api.call<AnyObject>('GET', pathOf(kind, namespace, name)).catch(() => undefined);
    if (!other || other.metadata?.labels?.[SET_LABEL] === set) return 'stale';
    const message = `${kind} ${name} already exists and is not this topic's, so it is left alone. Remove it, or give the LogTopic another name.`;
    return { reason: 'NameConflict', message };
  }

  #write(kind: string, method: Method, path: string, body: object): Promise<AnyObject> {
    const { api, metrics, signal } = this.#options;
    metrics.writes.inc({ kind });
    return api.call(method, path, { body, signal });
  }
}
