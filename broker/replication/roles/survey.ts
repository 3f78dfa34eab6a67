import { within } from '../../../util/clock.ts';
import { LogtopicError, messageOf } from '../../../protocol/errors.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { SurveyAnswer } from '../../../protocol/messages/peer.ts';
import type { PartitionStatus, StoredPartition } from '../../store/store.ts';
import type { Context } from '../context.ts';
import type { StoreEntry } from '../replica/store-entry.ts';
import {
  allPromised,
  canFailOver,
  elect,
  nextEpoch,
  planRecovery,
  silentAmong,
} from '../rules/election/all-replicas.ts';
import { holders } from '../rules/statuses.ts';

/** This broker's own answer. It rejects if there is no working replica here. */
type AskSelf = (promise: number | undefined) => Promise<SurveyAnswer>;

/** Asks a partition's replicas where they stand, and elects among them when no in-sync replica can take over. */
export class Survey {
  readonly #context: Context;
  readonly #entry: StoreEntry;
  readonly #askSelf: AskSelf;

  constructor(context: Context, entry: StoreEntry, askSelf: AskSelf) {
    this.#context = context;
    this.#entry = entry;
    this.#askSelf = askSelf;
  }

  /** The answers that came within `waitMs`. */
  async ask(brokers: readonly number[], waitMs: number, promise?: number): Promise<SurveyAnswer[]> {
    const { broker: self, peers, system } = this.#context;
    const request = { ...this.#entry.named, promise };
    const askOne = async (broker: number): Promise<SurveyAnswer> =>
      broker === self ? this.#askSelf(promise) : (await peers.get(broker).call('survey', request)).reply;
    const answers = await Promise.all(
      brokers.map((broker) => within(system.clock, waitMs, askOne(broker)).catch(() => undefined)),
    );
    return answers.filter((answer) => answer !== undefined);
  }

  /** Asks the replicas to promise a new epoch and, if all do, gives the status that makes the best its leader. */
  async propose(
    seen: StoredPartition,
    answers: readonly SurveyAnswer[],
    forced: boolean,
  ): Promise<PartitionStatus | undefined> {
    const epoch = nextEpoch(seen.status, answers, forced);
    const brokers = answers.map((answer) => answer.broker);
    const promised = await this.ask(brokers, this.#patienceMs, epoch);
    return allPromised(answers, promised) ? elect(seen.spec, seen.status, promised, { epoch, forced }) : undefined;
  }

  /** What `logtopic recover` would do and, with `confirm`, does. `endOf` has a replica look at the archive. */
  async recover(
    confirm: Request<'recover'>['confirm'],
    endOf: (broker: number) => Promise<number>,
  ): Promise<Reply<'recover'>> {
    const { name, spec } = this.#entry;
    const refuse = (why: string): LogtopicError => new LogtopicError('RECOVERY_REFUSED', `${name} ${why}`);
    const answers = await this.ask(holders(spec), this.#patienceMs);
    const seen = await this.#entry.refresh();
    if (!seen) throw refuse('no longer exists.');
    if (answers.length === 0) throw refuse('has no replica that answers. Start at least one of its brokers first.');
    if (canFailOver(seen.status, answers)) throw refuse('needs no recovery: it has an in-sync replica that answers.');

    const planned = planRecovery(spec, seen.status, answers);
    const unread = (error: unknown): never => {
      throw refuse(
        `cannot be recovered until its archive can be read, or is removed from the spec. ${messageOf(error)}`,
      );
    };
    const plan = spec.settings.archive ? { ...planned, endOffset: await endOf(planned.leader).catch(unread) } : planned;
    if (confirm) {
      const asPlanned = confirm.leader === plan.leader && confirm.endOffset === plan.endOffset;
      const status = asPlanned ? await this.propose(seen, answers, true) : undefined;
      const stored = status?.leader === confirm.leader && (await this.#entry.swap(seen, status));
      if (!stored) throw refuse('has changed since the plan was made. Run the command again.');
      this.#context.meter.elected(spec.topic, 'recover');
      this.#context.system.logger.warn({ partition: name, ...confirm }, 'recovered; later records may be lost');
    }
    return { ...plan, silent: silentAmong(holders(this.#entry.spec), answers) };
  }

  /** A promise costs a sync, and many partitions may be making theirs at once. */
  get #patienceMs(): number {
    return 2 * this.#entry.spec.settings.failoverTimeoutMs;
  }
}
