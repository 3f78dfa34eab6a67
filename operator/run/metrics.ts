import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import { conditionOf, isReady } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';

/** The default metrics whose names end in `_total` without being counters, which Prometheus' linter refuses. */
const MISNAMED = ['handles', 'requests', 'resources'].map((what) => `logtopic_operator_nodejs_active_${what}_total`);

export class OperatorMetrics {
  readonly registry = new Registry();
  readonly #registers = [this.registry];

  readonly leader = this.#gauge('leader', 'Whether this process holds the lease, and so does the work.');
  readonly #queueDepth = this.#gauge('queue_depth', 'Broker sets that wait to be reconciled.');
  readonly #topics = this.#gauge('topics', 'LogTopics, by their Ready condition.', ['ready']);
  readonly reconciles = this.#counter('reconciles_total', 'Passes over a broker set.', ['result']);
  readonly writes = this.#counter('writes_total', 'Writes sent to the Kubernetes API, other than the lease.', ['kind']);
  readonly watchErrors = this.#counter('watch_errors_total', 'Lists and watches that failed.', ['kind']);
  /** Not `namespace`, which Prometheus gives to the operator's own. */
  readonly #unavailable = this.#gauge('topic_unavailable', 'Whether a topic that has served cannot take writes.', [
    'topic_namespace',
    'broker_set',
    'topic',
  ]);
  readonly duration = new Histogram({
    name: 'logtopic_operator_reconcile_duration_seconds',
    help: 'How long a pass over a broker set takes.',
    buckets: [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60],
    registers: this.#registers,
  });

  constructor() {
    collectDefaultMetrics({ register: this.registry, prefix: 'logtopic_operator_' });
    for (const name of MISNAMED) this.registry.removeSingleMetric(name);
    // Prometheus misses the first rise of a series that does not start at 0.
    for (const result of ['success', 'error']) this.reconciles.inc({ result }, 0);
  }

  show(topics: readonly LogTopic[], queueDepth: number): void {
    const ready = topics.filter(isReady).length;
    this.#topics.set({ ready: 'true' }, ready);
    this.#topics.set({ ready: 'false' }, topics.length - ready);
    this.#queueDepth.set(queueDepth);
    // Brokers that are all down cannot say so themselves.
    this.#unavailable.reset();
    for (const { metadata, status } of topics) {
      const down = ['Unavailable', 'DiskFull'].includes(conditionOf(status, 'Ready')?.reason ?? '');
      const labels = { topic_namespace: metadata.namespace, broker_set: status?.brokerSet ?? '', topic: metadata.name };
      this.#unavailable.set(labels, down ? 1 : 0);
    }
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name: `logtopic_operator_${name}`, help, labelNames, registers: this.#registers });
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `logtopic_operator_${name}`, help, labelNames, registers: this.#registers });
  }
}
