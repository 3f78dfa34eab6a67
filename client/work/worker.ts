import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { ConsumedRecord } from '../consumer/consumed-batch.ts';
import { FINISHED } from '../consumer/consumer.ts';
import type { MakeReadings } from '../consumer/fetcher.ts';
import type { Commit } from '../group/committer.ts';
import { GroupMember } from '../group/member.ts';
import type { GroupConsumeOptions } from '../group/options.ts';
import type { GroupPartition } from '../group/owned-partition.ts';
import type { Producible } from '../producer/record.ts';
import { withTraceContext } from '../tracing.ts';
import { onAbort } from '../../util/abort.ts';
import { backoffMs } from '../../util/backoff.ts';
import type { KnownTopics } from '../transaction/known-topics.ts';
import type { Task } from './backlog.ts';
import { Dispatcher } from './dispatcher.ts';
import { ExactlyOnce } from './exactly-once.ts';
import { deadLetterOf, workFailed } from './failures.ts';
import { type WorkContext, workSettings } from './options.ts';
import type { WorkHandler, WorkOptions, WorkSettings } from './options.ts';
import { AttemptSends } from './outbox.ts';
import type { Run } from './partition-work.ts';
import { applySchema } from './schema.ts';

export interface WorkerHost {
  readonly cluster: Cluster;
  readonly send: (topic: string, record: Producible) => Promise<unknown>;
  readonly topics: KnownTopics;
  readonly onEnded: () => void;
}

/** Nobody sees what a handler has sent until it is committed. */
const TRANSACTION_INTERVAL_MS = 100;

/** A member of a group that calls a handler for each record. It starts at once. */
export class Worker {
  readonly #host: WorkerHost;
  readonly #options: WorkOptions;
  readonly #settings: WorkSettings;
  readonly #handler: WorkHandler;
  readonly #member: GroupMember;
  readonly #finished: Promise<void>;
  readonly #ended: Promise<void>;
  #dispatcher!: Dispatcher;
  #watched = false;

  constructor(host: WorkerHost, options: WorkOptions, handler: WorkHandler) {
    const { cluster } = host;
    this.#host = host;
    this.#options = options;
    this.#settings = workSettings(options, handler);
    this.#handler = handler;
    const { exactlyOnce } = this.#settings;
    const commitIntervalMs = options.commitIntervalMs ?? (exactlyOnce ? TRANSACTION_INTERVAL_MS : undefined);
    const membership: GroupConsumeOptions = { ...options, commitIntervalMs, commit: 'auto', reuseBuffers: false };
    const makeReadings: MakeReadings = ({ onNews, trustedUntil }) => {
      return (this.#dispatcher = new Dispatcher({
        cluster,
        fetch: membership,
        settings: this.#settings,
        trustedUntil,
        attempt: (run, task) => this.#attempt(run, task),
        send: (topic, record) => host.send(topic, record).then(ignore),
        onNews,
        onProgress: () => this.#member.committer.nudge(),
        onError: (error) => this.#member.fail(error),
      }));
    };
    const commit = async (asked: Commit): Promise<number[]> => {
      const fenced = await transactions!.commit(asked);
      this.#dispatcher.resume();
      return fenced;
    };
    this.#member = new GroupMember(cluster, membership, host.onEnded, makeReadings, exactlyOnce ? commit : undefined);
    const transactions = exactlyOnce
      ? new ExactlyOnce(cluster, host.topics, this.#member.session.membership.sessionTimeoutMs)
      : undefined;
    const forget = onAbort(cluster.closing, () => this.#giveUp());
    this.#finished = this.#member.batches().next().finally(forget).then(ignore);
    this.#ended = this.#finished.catch((error: unknown) => {
      if (!this.#watched && error !== options.signal?.reason && !cluster.closing.aborted) {
        cluster.warn(`A worker has stopped, and nothing awaits its "finished". ${messageOf(error)}`);
      }
    });
  }

  /** Resolves once the worker has drained, committed and left. Rejects with whatever stopped it, unless `close` did. */
  get finished(): Promise<void> {
    this.#watched = true;
    return this.#finished;
  }

  /** The id that `groups describe` shows. */
  get member(): string {
    return this.#member.session.member;
  }

  /** Resolves once it has joined, has its share of the partitions, and knows where each starts. */
  ready(): Promise<void> {
    return this.#member.ready();
  }

  /** The partitions that it has now, each with the offset below which every record is done. */
  assignment(): GroupPartition[] {
    return this.#member.describeAssignment();
  }

  /**
   * Takes no more, and finishes whatever it must so that nothing comes again. It resolves when `finished` settles,
   * and never rejects, so a handler may call it but must not await it. An abort gives up the handlers that still run.
   */
  close({ signal }: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    this.#member.stop(FINISHED);
    return this.#ended.finally(onAbort(signal, () => this.#giveUp()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    void this.close();
    return this.finished;
  }

  #giveUp(): void {
    const reason = new LogtopicError('CLOSED', 'The worker was closed, so this record will be handled again.');
    this.#dispatcher.abandonAll(() => reason);
  }

  #attempt(run: Run, task: Task): void {
    const { schema } = this.#options;
    const done = (): void => (this.#dispatcher.passOn(run, task) ? begin() : this.#dispatcher.done(run, task));
    const failed = (error: unknown): void => void this.#failed(run, task, error, true);
    const begin = (): void => {
      if (!schema) return void this.#call(run, task).then(done, failed);
      applySchema(schema, task.record).then((refusal) => {
        if (refusal !== undefined) return this.#failed(run, task, refusal, false);
        return run.abandoned ? done() : this.#call(run, task).then(done, failed);
      }, failed);
    };
    begin();
  }

  #call(run: Run, { record, attempts }: Task): Promise<unknown> {
    const context = attempts === 1 ? run.firstAttempt : { ...run.firstAttempt, attempt: attempts };
    if (this.#settings.exactlyOnce)
      return this.#hold(run, record, (send) => withTraceContext(record, this.#handler, { ...context, send }));
    try {
      return Promise.resolve(withTraceContext(record, this.#handler, context));
    } catch (error) {
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- it is the handler's own
      return Promise.reject(error);
    }
  }

  /** What `work` sends goes to the partition's outbox, unless it fails. */
  async #hold(run: Run, { offset }: ConsumedRecord, work: (send: WorkContext['send']) => unknown): Promise<void> {
    const sends = new AttemptSends(this.#host.cluster, this.#host.topics);
    try {
      await work(sends.send);
    } catch (error) {
      sends.abandon();
      throw error;
    }
    const held = await sends.finish();
    if (!run.abandoned) run.partition.outbox!.add(offset, held);
  }

  async #failed(run: Run, task: Task, error: unknown, mayPass: boolean): Promise<void> {
    const dispatcher = this.#dispatcher;
    const { group, deadLetter, onError } = this.#options;
    const { record, attempts } = task;
    // The partition's next owner tries the record afresh.
    if (run.firstAttempt.signal.aborted) return dispatcher.done(run, task);
    try {
      onError?.(error, record, { attempt: attempts });
    } catch (thrown) {
      return dispatcher.fail(run, task, thrown);
    }
    if (mayPass && attempts < this.#settings.attempts) {
      const { delayMs, maxDelayMs } = this.#settings;
      const { random } = this.#host.cluster.environment;
      return dispatcher.retry(run, task, backoffMs(attempts - 1, delayMs, maxDelayMs, random));
    }
    const failure = { group, record, attempts, error };
    if (deadLetter === undefined) return dispatcher.fail(run, task, workFailed(failure));
    try {
      const store = (send: WorkerHost['send']): Promise<unknown> => send(deadLetter, deadLetterOf(failure));
      await (this.#settings.exactlyOnce ? this.#hold(run, record, store) : store(this.#host.send));
    } catch (refusal) {
      return dispatcher.fail(run, task, workFailed(failure, refusal));
    }
    dispatcher.done(run, task);
  }
}

function ignore(): void {}
