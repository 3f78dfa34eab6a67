import { hasCode, LogtopicError } from '../protocol/errors.ts';
import { MAX_WAIT_MS } from '../protocol/messages/client.ts';
import type { ListedTopic, TopicChange } from '../protocol/messages/topics.ts';
import { forEachLimited } from '../util/for-each-limited.ts';
import { ADMIN_TIMEOUT_MS } from './admin.ts';
import type { Cluster, WaitOptions } from './cluster/cluster.ts';
import { checkPosition, locate } from './consumer/position.ts';
import type { Position } from './consumer/position.ts';
import { invalid, topicName, wholeNumber } from './options.ts';

/** Bytes, or text such as `1Gi`. */
type Size = number | string | null | undefined;
/** Such as `90s` or `7d`. */
type Duration = string | null | undefined;

/** The fields of a LogTopic's spec that programs may set. Null goes back to the default. */
export interface TopicSettings {
  partitions?: number | undefined;
  cleanup?: 'delete' | 'compact' | 'compact-and-delete' | null | undefined;
  retention?: { time?: Duration; size?: Size } | undefined;
  compaction?: { minLag?: Duration; maxLag?: Duration; tombstoneRetention?: Duration } | undefined;
  segment?: { size?: Size; time?: Duration } | undefined;
  minInSync?: number | null | undefined;
  durability?: 'fsync' | 'replicated' | null | undefined;
  timestamps?: 'create' | 'append' | null | undefined;
  maxBatchSize?: Size;
}

export interface TopicSummary {
  readonly topic: string;
  /** Absent after a dry run. */
  readonly topicId?: string | undefined;
  readonly partitions: number;
  readonly replicas: number;
  /** Whether programs may change it. Otherwise only its LogTopic can. */
  readonly created: boolean;
  /** All that are in force, by their paths, such as `retention.time`. */
  readonly settings: Readonly<Record<string, string>>;
  /** Those of them that the topic states. The others have their defaults. */
  readonly stated: readonly string[];
}

export interface ChangeOptions extends WaitOptions {
  /** Only check that it could be done. */
  dryRun?: boolean | undefined;
}

export interface TrimOptions extends ChangeOptions {
  /** What is before this goes. With `latest`, that is everything. */
  to: Position;
  /** Default: all. */
  partition?: number | undefined;
}

export interface Trimmed {
  readonly partition: number;
  /** Where it started, and where it starts now. */
  readonly from: number;
  readonly to: number;
}

/** Creates, changes and deletes the topics of a broker set. */
export class TopicAdmin {
  readonly #cluster: Cluster;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** All that the caller may see, by name. */
  async listTopics(options: WaitOptions = {}): Promise<TopicSummary[]> {
    return (await this.#cluster.callAny('listTopics', {}, waitOf(options))).reply.topics.map(summarize);
  }

  /** Resolves once the topic takes writes. Rejects with TOPIC_EXISTS if there is one of that name. */
  async createTopic(
    topic: string,
    { replicas, ...spec }: TopicSettings & { replicas?: number | undefined } = {},
    options: ChangeOptions = {},
  ): Promise<TopicSummary> {
    const { random } = this.#cluster.environment;
    const creation = Array.from({ length: 4 }, () => Math.floor(random() * 2 ** 32).toString(16)).join('-');
    const count = replicas === undefined ? replicas : wholeNumber('replicas', replicas, 1, 9);
    const request = { topic: topicName(topic), creation, replicas: count, ...flatten(spec), ...mannerOf(options) };
    return summarize((await this.#cluster.callAny('createTopic', request, waitOf(options))).reply);
  }

  /** Changes the settings that are given. Partitions can only be added. */
  async alterTopic(topic: string, spec: TopicSettings, options: ChangeOptions = {}): Promise<TopicSummary> {
    const changes = flatten(spec);
    const { topicId } = await this.#cluster.topic(topic, waitOf(options));
    const request = { topic, topicId, ...changes, ...mannerOf(options) };
    return summarize((await this.#cluster.callAny('alterTopic', request, waitOf(options))).reply);
  }

  /** Its records go too, for good. */
  async deleteTopic(topic: string, options: ChangeOptions = {}): Promise<void> {
    const { topicId } = await this.#cluster.topic(topic, waitOf(options));
    await this.#cluster
      .callAny('deleteTopic', { topic, topicId, ...mannerOf(options) }, waitOf(options))
      .catch((error: unknown) => {
        // An attempt whose answer was lost has done it.
        if (!hasCode(error, 'UNKNOWN_TOPIC', 'TOPIC_REPLACED')) throw error;
      });
  }

  /** Deletes the oldest records, for good. */
  async trim(topic: string, { to, partition, ...options }: TrimOptions): Promise<Trimmed[]> {
    const [cluster, wait, position] = [this.#cluster, waitOf(options), checkPosition('to', to)];
    const view = await cluster.topic(topic, wait);
    if (partition !== undefined && !view.partitions[partition]) throw view.noSuchPartition(partition);
    const numbers = partition === undefined ? view.partitions.map((_, each) => each) : [partition];
    // All are checked first, so that a wrong offset changes none.
    const plans = await forEachLimited(numbers, async (each) => {
      const { offset, startOffset, endOffset } = await locate(cluster, view, each, position, wait);
      if (offset <= endOffset) return { partition: each, from: startOffset, to: Math.max(offset, startOffset) };
      const message = `Cannot trim ${topic}-${each} to offset ${offset}: it ends at ${endOffset}. Nothing was trimmed.`;
      throw new LogtopicError('OFFSET_OUT_OF_RANGE', message, { details: { offset, endOffset } });
    });
    if (options.dryRun) return plans;
    return forEachLimited(plans, async (plan) => {
      const request = {
        topic,
        topicId: view.topicId,
        partition: plan.partition,
        offset: plan.to,
        waitMs: mannerOf(options).waitMs,
      };
      return { ...plan, to: (await cluster.callLeader(view, plan.partition, 'trim', request, wait)).reply.startOffset };
    });
  }

  /**
   * Compacts what a compacted topic holds now, without waiting for its turn. `pending` are the partitions that some
   * replica had not finished when the time was up: it goes on, once the records are past `compaction.minLag`.
   */
  async compact(topic: string, options: WaitOptions = {}): Promise<{ readonly pending: readonly number[] }> {
    const { topicId, partitions } = await this.#cluster.topic(topic, waitOf(options));
    const request = { topic, topicId, waitMs: mannerOf(options).waitMs };
    const brokers = [...new Set(partitions.flatMap(({ replicas }) => replicas))];
    const answers = await Promise.all(
      brokers.map((broker) => this.#cluster.callBroker(broker, 'compact', request, options.signal)),
    );
    const done = new Set(
      answers.flatMap(({ reply }, at) =>
        reply.replicas.flatMap((one) => (one.done ? `${brokers[at]}/${one.partition}` : [])),
      ),
    );
    return {
      pending: partitions.flatMap(({ replicas }, each) =>
        replicas.every((broker) => done.has(`${broker}/${each}`)) ? [] : each,
      ),
    };
  }
}

function waitOf({ signal, timeoutMs = ADMIN_TIMEOUT_MS }: WaitOptions): WaitOptions {
  return { signal, timeoutMs };
}

/** The broker gives up first, so that its reason is known. */
function mannerOf({ dryRun, timeoutMs = ADMIN_TIMEOUT_MS }: ChangeOptions): {
  validateOnly: boolean | undefined;
  waitMs: number;
} {
  return { validateOnly: dryRun, waitMs: Math.floor(Math.min(0.8 * timeoutMs, MAX_WAIT_MS)) };
}

/** The broker refuses a path that it does not know. */
function flatten({ partitions, ...rest }: TopicSettings): Pick<TopicChange, 'partitions' | 'settings'> {
  const pathsOf = (name: string, value: unknown): NonNullable<TopicChange['settings']> => {
    if (value === undefined) return [];
    if (value === null) return [{ name, value }];
    if (typeof value === 'string' || typeof value === 'number') return [{ name, value: String(value) }];
    if (typeof value !== 'object' || name.includes('.')) throw invalid(name, value, 'text or a number');
    return Object.entries(value).flatMap(([key, inner]) => pathsOf(`${name}.${key}`, inner));
  };
  return {
    partitions: partitions === undefined ? partitions : wholeNumber('partitions', partitions, 1, 2 ** 31 - 1),
    settings: Object.entries(rest).flatMap(([name, value]) => pathsOf(name, value)),
  };
}

export function summarize({ settings, ...rest }: ListedTopic): TopicSummary {
  const stated = settings.flatMap(({ name, stated }) => (stated ? name : []));
  return { ...rest, settings: Object.fromEntries(settings.map(({ name, value }) => [name, value])), stated };
}
