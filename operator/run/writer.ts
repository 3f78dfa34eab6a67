/** Carries out steps, and writes statuses and Events. */
import type { KubeClient } from '../../kube/client.ts';
import { toTimestamp } from '../../kube/fields.ts';
import type { AnyObject, LogTopic } from '../../kube/kinds.ts';
import { Limiter } from '../../util/limiter.ts';
import { SET_LABEL } from '../../crds/names.ts';
import type { TopicStatus } from '../../crds/topic-schema.ts';
import { absentOn, statusOf } from '../../kube/api.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { isCreated, setOf } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import { referenceTo } from '../plan/steps.ts';
import type { Note, Step } from '../plan/steps.ts';
import type { ClusterView } from './cluster.ts';
import type { OperatorMetrics } from './metrics.ts';

const CALLS_AT_ONCE = 8;

type Logger = Record<'debug' | 'info' | 'warn', (fields: object, message: string) => void>;

/** `stale`: the cluster has moved on since the plan was made. A Note says what went wrong. */
export type Outcome = 'done' | 'stale' | Note;

export interface ObjectWriterOptions {
  readonly kube: KubeClient;
  readonly cluster: ClusterView;
  readonly metrics: OperatorMetrics;
  readonly logger: Logger;
  /** Once it aborts, nothing more is written. */
  readonly signal: AbortSignal;
}

export function inParallel<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const limiter = new Limiter(CALLS_AT_ONCE);
  return Promise.all(items.map((item) => limiter.run(() => work(item))));
}

/** Resolves to the object as it is now, unless it was deleted. */
function send(
  kube: KubeClient,
  { action, kind, name, body }: Step,
  signal: AbortSignal,
): Promise<AnyObject | undefined> {
  // A misspelt field of podTemplate must be refused, not dropped.
  const options = { signal, strict: true };
  switch (action) {
    case 'create':
      return kube.create(kind, body, options);
    case 'update':
      return kube.update(kind, name, body, options);
    case 'patch':
      return kube.patch(kind, name, body, options);
    case 'delete':
      return kube.delete(kind, name, { preconditions: body }, options);
    case 'force':
      return kube.delete(kind, name, { preconditions: body, gracePeriodSeconds: 0 }, options);
    case 'orphan':
      return kube.delete(kind, name, { preconditions: body, propagationPolicy: 'Orphan' }, options);
    case 'evict':
      return kube.evict(name, { preconditions: body }, options);
  }
}

export class ObjectWriter {
  readonly #options: ObjectWriterOptions;

  constructor(options: ObjectWriterOptions) {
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
    const { kube, cluster, metrics, signal } = this.#options;
    const { namespace, name } = topic.metadata;
    metrics.writes.inc({ kind: 'LogTopic' });
    const writing = kube.in(namespace).updateStatus('LogTopic', name, { ...topic, status }, { signal });
    const written = await writing.catch(absentOn(404, 409));
    if (written) cluster.wrote('LogTopic', written);
    return written !== undefined;
  }

  /** Best effort: the status says the same. */
  async event(topic: LogTopic, type: 'Normal' | 'Warning', { reason, message }: Note): Promise<void> {
    const { kube, metrics, logger, signal } = this.#options;
    const { namespace, name } = topic.metadata;
    const now = toTimestamp(Date.now());
    const event = {
      metadata: { generateName: `${name.slice(0, 50).replace(/[.-]+$/, '')}-` },
      involvedObject: { ...referenceTo('LogTopic', topic), namespace },
      ...{ type, reason, message: message.slice(0, 1000), count: 1, firstTimestamp: now, lastTimestamp: now },
      source: { component: 'logtopic-operator' },
    };
    metrics.writes.inc({ kind: 'Event' });
    try {
      await kube.in(namespace).create('Event', event, { signal });
    } catch (error) {
      logger.debug({ namespace, topic: name, error: messageOf(error) }, 'could not record an event');
    }
  }

  async #run(snapshot: Snapshot, step: Step): Promise<Outcome> {
    const { kube, cluster, metrics, logger, signal } = this.#options;
    const { namespace, set } = snapshot;
    const { action, kind, name, event } = step;
    metrics.writes.inc({ kind });
    try {
      const result = await send(kube.in(namespace), step, signal);
      if (result && kind !== 'Secret') cluster.wrote(kind, result);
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
    const kube = this.#options.kube.in(namespace);
    const other = await kube.get(kind, name).catch(() => undefined);
    const owner =
      other &&
      (kind === 'LogTopic'
        ? isCreated(other as LogTopic) && setOf(other as LogTopic)
        : other.metadata?.labels?.[SET_LABEL]);
    if (!other || owner === set) return 'stale';
    const message = `${kind} ${name} already exists and is not this topic's, so it is left alone. Remove it, or give the LogTopic another name.`;
    return { reason: 'NameConflict', message };
  }
}
