import { isDeepStrictEqual } from 'node:util';
import { backoffMs } from '../../../util/backoff.ts';
import { giveBack } from '../../../util/buffer-pool.ts';
import type { Answer } from '../../../protocol/channel.ts';
import { sleep } from '../../../util/clock.ts';
import { hasCode, LogtopicError, messageOf, toLogtopicError } from '../../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../../protocol/messages/operations.ts';
import { FORMAT } from '../../log/state/checkpoint.ts';
import type { PartitionStatus } from '../../store/store.ts';
import { align, mayMissTombstones, mustAlignAgain, wentBackInTime } from '../rules/alignment.ts';
import { suspects, vetoes } from '../rules/election/failover.ts';
import { mayHaveRemovedEarly, removedEarly } from '../rules/expiry.ts';
import type { Replica, Role } from '../replica/replica.ts';
import { inIsr, predatesLoss } from '../rules/statuses.ts';

const FETCH_BYTES = 4 * 1024 * 1024;
const FIRST_RETRY_MS = 5;

/** Copies one leader's log for one epoch. Each request confirms all that came before it. */
export class Follower implements Role {
  readonly epoch: number;
  readonly leader: number;
  problem: string | undefined;
  readonly #replica: Replica;
  readonly #stopped = new AbortController();
  #vouchedAt: number;
  #failures = 0;
  /** Whether the last batches failed their checks. */
  #suspect = false;
  #knowsProducers = false;
  #startChecked = false;
  #leaderCommitted = Infinity;

  constructor(replica: Replica, status: PartitionStatus) {
    this.epoch = status.epoch;
    this.leader = status.leader;
    this.#replica = replica;
    this.#vouchedAt = replica.context.system.clock.elapsed();
    // It ends only by being stopped.
    this.#run().catch(() => undefined);
  }

  /** Whether it holds all that the leader last said was committed. */
  get caughtUp(): boolean {
    return this.#replica.log.endOffset >= this.#leaderCommitted;
  }

  get leaderRefuses(): boolean {
    return this.#replica.context.peers.get(this.leader).refusedAt !== undefined;
  }

  seesLeader(now: number): boolean {
    return vetoes(now - this.#heardAt, this.#replica.timeoutMs);
  }

  suspectsLeader(now: number): boolean {
    this.#vouchedAt = Math.max(this.#vouchedAt, this.#heardAt);
    return suspects(now - this.#vouchedAt, this.leaderRefuses, this.#replica.timeoutMs);
  }

  isIdle(now: number): boolean {
    return this.seesLeader(now);
  }

  /** It would have been woken sooner if its leader had ceased to vouch. */
  woken(): void {
    this.#vouchedAt = Math.max(this.#vouchedAt, this.#replica.context.peers.find(this.leader)?.steadyAt ?? -Infinity);
  }

  async leave(): Promise<void> {
    await this.#call('leave', this.#request());
  }

  /** From this call on it confirms and appends nothing. */
  end(error: LogtopicError): void {
    this.#stopped.abort(error);
  }

  /** When the leader's heartbeat last vouched for this partition, on the connection that is open now. */
  get #heardAt(): number {
    return this.#replica.context.peers.get(this.leader).vouchedAt(this.#replica.name, this.epoch);
  }

  async #run(): Promise<void> {
    const { context, name } = this.#replica;
    const { signal } = this.#stopped;
    for (;;) {
      try {
        await this.#copy(await this.#match());
      } catch (error) {
        signal.throwIfAborted();
        const { code, message } = toLogtopicError(error);
        const routine = code === 'NOT_LEADER' || code === 'CONNECTION_LOST' || code === 'OFFSET_EXPIRED';
        const problem = `Cannot copy from broker ${this.leader}. ${message}`;
        if (!routine && problem !== this.problem) {
          context.system.logger.warn({ partition: name, error: messageOf(error) }, 'cannot copy from the leader');
        }
        this.problem = problem;
        const longestMs = this.#replica.timeoutMs / (routine ? 16 : 2);
        await sleep(context.system.clock, backoffMs(this.#failures++, FIRST_RETRY_MS, longestMs), signal);
      }
    }
  }

  /** Makes the log a synced prefix of the leader's, and stores the leader's history. Says if that has this epoch. */
  async #match(): Promise<boolean> {
    const replica = this.#replica;
    const { reply } = await this.#call('follow', this.#request());
    await replica.adopt(reply.status);
    await this.#exclusive(async () => {
      await replica.log.sync();
      const { matchedEpoch } = replica;
      await this.#align(reply);
      await this.#dropOpenTransactions(reply, matchedEpoch);
      replica.log.adoptAppendAges(reply.appendAges);
      if (!isDeepStrictEqual(replica.state.history, reply.history)) await replica.save({ history: reply.history });
      const self = { ...replica.id, status: replica.state.status, endOffset: replica.log.endOffset };
      if (wentBackInTime(self, reply)) await replica.renewAsRolledBack();
    });
    this.#leaderCommitted = reply.highWatermark;
    return reply.history.at(-1)?.epoch === this.epoch;
  }

  async #align(leader: Reply<'follow'>): Promise<void> {
    const { name, log, state, context, matchedEpoch, settings } = this.#replica;
    const { startOffset, endOffset, highWatermark, damaged } = log;
    const ours = {
      history: state.history,
      startOffset,
      endOffset,
      highWatermark,
      damaged,
      compacted: settings.cleanup !== 'delete',
    };
    const step = align(ours, leader, predatesLoss(leader.status, matchedEpoch));
    if (step.action === 'keep') return;
    if (step.action === 'refuse') {
      throw new LogtopicError(
        'DATA_MISMATCH',
        `It leads ${name} without the committed records from offset ${step.offset} to ${highWatermark}, which ` +
          `this replica has and will not give up. Was its volume, or the Kubernetes state, restored from a backup?`,
      );
    }
    if (step.repair) await this.#replica.renew('it is damaged, and will be copied again', { blank: true });
    context.system.logger.info({ partition: name, endOffset, ...step }, 'truncating the log to fit the leader');
    this.#knowsProducers = false;
    if (step.action === 'restart') await log.restartAt(step.offset);
    else await log.truncate(step.offset);
  }

  /** A leader that went on from its archive's end will never send the markers of what is open here. */
  async #dropOpenTransactions({ status, startOffset }: Reply<'follow'>, matchedEpoch: number): Promise<void> {
    const { log } = this.#replica;
    if (!status.archive || !predatesLoss(status, matchedEpoch) || log.openTransactions().next().done) return;
    this.#knowsProducers = false;
    await log.restartAt(startOffset);
  }

  /** Copies until the log has to be matched again. */
  async #copy(matched: boolean): Promise<void> {
    const replica = this.#replica;
    const { log, context } = replica;
    for (;;) {
      const inSync = inIsr(replica.state.status, replica.id);
      if (!inSync && !this.#knowsProducers && this.caughtUp) await this.#learnProducers();
      const behind = !inSync && !this.caughtUp;
      const { reply, payload } = await (behind
        ? context.copying.run(() => this.#fetch(matched))
        : this.#fetch(matched));
      this.#failures = 0;
      this.problem = undefined;
      if (mustAlignAgain(reply, matched, log.damaged)) return;
      if (!this.#startChecked && mayHaveRemovedEarly(replica, reply)) await this.#recopyIfRemovedEarly();
      if (behind) await this.#throttle(payload.length);
    }
  }

  async #fetch(matched: boolean): Promise<Answer<'replicate'>> {
    const replica = this.#replica;
    const { log } = replica;
    let answer: Answer<'replicate'>;
    try {
      answer = await this.#call('replicate', this.#confirmation(matched));
      const { sparse = false, format = 1 } = answer.reply;
      if (format > log.format) await log.raiseFormat();
      this.#stopped.signal.throwIfAborted();
      if (mayMissTombstones(answer.reply, replica.state.rolledBack)) {
        await this.#startAfresh('it is from before a compaction', answer.reply.startOffset);
        return answer;
      }
      // First, since a full volume refuses the batches, and this is what makes room on it.
      this.#takeOffsets(answer.reply);
      const owed = inIsr(replica.state.status, replica.id);
      if (answer.payload.length > 0) log.appendCopied(answer.payload, { epoch: this.epoch, sparse, owed });
    } catch (error) {
      if (hasCode(error, 'CORRUPT_BATCH')) this.#suspect = true;
      if (hasCode(error, 'DATA_DAMAGED')) await this.#skipDamaged(Number(error.details.to));
      throw error;
    }
    const { reply, payload } = answer;
    replica.appendedBytes += payload.length;
    this.#suspect = false;
    this.#leaderCommitted = reply.highWatermark;
    if (reply.sparse) this.#knowsProducers = false;

    const lazy = !reply.sync && replica.settings.durability === 'replicated' && replica.mayConfirmUnsynced;
    await (lazy ? log.flush() : log.sync());
    giveBack(payload);
    this.#stopped.signal.throwIfAborted();
    if (payload.length > 0) this.#takeOffsets(reply);
    const { trimmedOffset } = reply;
    if (trimmedOffset !== replica.state.trimmedOffset) await this.#exclusive(() => replica.save({ trimmedOffset }));
    if (reply.status) await this.#takeStatus(reply.status);
    return answer;
  }

  #takeOffsets(reply: Reply<'replicate'>): void {
    const { log } = this.#replica;
    const { expiredOffset, startOffset } = reply;
    log.commit(reply.highWatermark);
    log.allowRemoval(reply.removableOffset ?? 0, this.#replica.isTiered);
    // A leader of release 0.1.0 has asked no clock but its own, so its start counts only as far as ours agrees.
    log.advanceStart(expiredOffset ?? Math.min(startOffset, log.ages().records?.offset ?? startOffset));
    // The leader cannot repair what it no longer has.
    log.advanceStart(log.damaged.findLast(({ to }) => to <= startOffset)?.to ?? 0);
    log.allowCompaction(reply.compactableOffset ?? 0);
    log.allowTombstoneRemoval(expiredOffset === undefined ? 0 : reply.cleanedEverywhere);
  }

  async #recopyIfRemovedEarly(): Promise<void> {
    const { log, spec, context } = this.#replica;
    const { topic, topicId, partition, settings } = spec;
    const { startOffset } = log;
    this.#startChecked = true;
    const { reply } = await this.#call('offsets', {
      topic,
      topicId,
      partition,
      offset: startOffset - 1,
      startOnly: true,
    });
    if (!removedEarly(settings, { startOffset, now: context.directory.clock.latest() }, reply)) return;
    await this.#startAfresh('it removed records before their time', reply.startOffset);
  }

  #confirmation(matched: boolean): Request<'replicate'> {
    const { log, state, id } = this.#replica;
    return {
      ...this.#request(),
      incarnation: state.incarnation,
      revision: state.status?.revision ?? 0,
      matched,
      joinable: !this.#replica.retiring && (this.#knowsProducers || inIsr(state.status, id)),
      damaged: log.damaged.length > 0,
      full: log.full,
      offset: log.endOffset,
      syncedOffset: log.syncedOffset,
      cleanedOffset: log.cleanedOffset,
      highWatermark: log.highWatermark,
      maxBytes: Math.min(FETCH_BYTES, this.#bytesPerSecond() ?? FETCH_BYTES),
      verify: this.#suspect || undefined,
      trimmedOffset: this.#replica.trimmedOffset,
      ages: log.ages(),
    };
  }

  async #takeStatus(status: PartitionStatus): Promise<void> {
    await this.#replica.adopt(status);
    if ((this.#replica.state.status?.revision ?? 0) >= status.revision) return;
    throw new LogtopicError(
      'DATA_MISMATCH',
      'Its status does not follow from the last one that this replica acted on.',
    );
  }

  /** Batches that retention or compaction removed never reach this replica, but their producers may still retry. */
  async #learnProducers(): Promise<void> {
    const { log } = this.#replica;
    const { reply, payload } = await this.#call('producers', { ...this.#request(), offset: log.endOffset, all: true });
    await this.#exclusive(() => log.importProducers(payload, reply.forgottenAgoMs));
    this.#knowsProducers = true;
  }

  async #startAfresh(reason: string, offset: number): Promise<void> {
    const replica = this.#replica;
    await this.#exclusive(async () => {
      await replica.renew(`${reason}, and will be copied again`, { blank: true });
      await replica.log.restartAt(offset);
      await replica.save({ rolledBack: undefined, expiresByMajority: true });
    });
    this.#knowsProducers = false;
  }

  async #skipDamaged(offset: number): Promise<void> {
    const { log } = this.#replica;
    const asking = this.#call('transactions', { ...this.#request(), offset: log.endOffset, to: offset });
    // A leader that has no such operation has had no transactions.
    const skipped = (
      await asking.catch((error: unknown) =>
        hasCode(error, 'UNSUPPORTED') ? undefined : Promise.reject(error as Error),
      )
    )?.reply;
    await this.#exclusive(async () => {
      if (skipped && skipped.format > log.format) await log.raiseFormat();
      if (offset > log.endOffset) await log.skipDamaged(offset, skipped);
    });
    this.#knowsProducers = false;
  }

  #bytesPerSecond(): number | undefined {
    const { spec, context } = this.#replica;
    const limit = spec.settings.moveBytesPerSecond;
    if (limit === undefined) return undefined;
    const moving = spec.replicas.some(({ broker, state }) => broker === context.broker && state === 'joining');
    return moving && !this.caughtUp ? Math.ceil(limit) : undefined;
  }

  async #throttle(bytes: number): Promise<void> {
    const limit = this.#bytesPerSecond();
    if (limit) await sleep(this.#replica.context.system.clock, (1000 * bytes) / limit, this.#stopped.signal);
  }

  /** The role may end while the task waits for its turn. */
  #exclusive(task: () => Promise<void>): Promise<void> {
    return this.#replica.exclusive(() => {
      this.#stopped.signal.throwIfAborted();
      return task();
    });
  }

  #request(): Request<'follow'> {
    return { ...this.#replica.entry.named, epoch: this.epoch, format: FORMAT };
  }

  #call<O extends Operation>(op: O, request: Request<O>): Promise<Answer<O>> {
    return this.#replica.context.peers.get(this.leader).call(op, request, { signal: this.#stopped.signal });
  }
}
