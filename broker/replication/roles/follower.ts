import { giveBack } from '../../../util/buffer-pool.ts';
import type { Answer } from '../../../protocol/channel.ts';
import { sleep } from '../../../util/clock.ts';
import { hasCode, LogtopicError, messageOf, toLogtopicError } from '../../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../../protocol/messages/operations.ts';
import type { PartitionStatus } from '../../store/store.ts';
import { removedEarly } from '../rules/ageing.ts';
import { align, sameHistory } from '../rules/epochs.ts';
import { predatesLoss } from '../rules/ranking.ts';
import { placeOf } from './role-context.ts';
import type { RoleContext } from './role-context.ts';
import { isMember } from '../rules/statuses.ts';

const FETCH_BYTES = 4 * 1024 * 1024;
const FIRST_RETRY_MS = 5;

/** Copies one leader's log for one epoch. Each request confirms all that came before it. */
export class Follower {
  readonly epoch: number;
  readonly leader: number;
  readonly #seat: RoleContext;
  readonly #stopped = new AbortController();
  #vouchedAt: number;
  #failures = 0;
  /** Whether the last batches failed their checks. */
  #suspect = false;
  #knowsProducers = false;
  #startChecked = false;
  #leaderCommitted = Infinity;
  #problem: string | undefined;

  constructor(seat: RoleContext, status: PartitionStatus) {
    this.epoch = status.epoch;
    this.leader = status.leader;
    this.#seat = seat;
    this.#vouchedAt = seat.context.system.clock.elapsed();
    // It ends only by being stopped.
    this.#run().catch(() => undefined);
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** Whether it holds all that the leader last said was committed. */
  get caughtUp(): boolean {
    return this.#seat.copy.log.endOffset >= this.#leaderCommitted;
  }

  /** When the leader's heartbeat last vouched for this partition, on the connection that is open now. */
  get heardAt(): number {
    return this.#seat.context.peers.get(this.leader).vouchedAt(this.#seat.entry.name, this.epoch);
  }

  get leaderRefuses(): boolean {
    return this.#seat.context.peers.get(this.leader).refusedAt !== undefined;
  }

  suspectsLeader(now: number): boolean {
    this.#vouchedAt = Math.max(this.#vouchedAt, this.heardAt);
    return this.leaderRefuses || now - this.#vouchedAt > this.#seat.entry.spec.settings.failoverTimeoutMs;
  }

  async leave(): Promise<void> {
    await this.#call('leave', this.#place());
  }

  /** From this call on it confirms and appends nothing. */
  end(error: LogtopicError): void {
    this.#stopped.abort(error);
  }

  async #run(): Promise<void> {
    const { context, entry } = this.#seat;
    const { signal } = this.#stopped;
    for (;;) {
      try {
        await this.#copy(await this.#match());
      } catch (error) {
        signal.throwIfAborted();
        const { code, message } = toLogtopicError(error);
        const routine = code === 'NOT_LEADER' || code === 'CONNECTION_LOST' || code === 'OFFSET_EXPIRED';
        const problem = `Cannot copy from broker ${this.leader}. ${message}`;
        if (!routine && problem !== this.#problem) {
          context.system.logger.warn({ partition: entry.name, error: messageOf(error) }, 'cannot copy from the leader');
        }
        this.#problem = problem;
        const longestMs = entry.spec.settings.failoverTimeoutMs / (routine ? 16 : 2);
        await sleep(context.system.clock, Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, longestMs), signal);
      }
    }
  }

  /** Makes the log a synced prefix of the leader's, and stores the leader's history. Says if that has this epoch. */
  async #match(): Promise<boolean> {
    const { copy } = this.#seat;
    const { reply } = await this.#call('follow', this.#place());
    await this.#seat.adopt(reply.status);
    await copy.exclusive(async () => {
      this.#stopped.signal.throwIfAborted();
      await copy.log.sync();
      await this.#cutToFit(reply);
      copy.log.adoptAppendAges(reply.appendAges);
      if (!sameHistory(copy.state.history, reply.history)) await copy.save({ history: reply.history });
      const { status } = copy.state;
      if (status?.revision === reply.status.revision && isMember(status, copy.id)) {
        // Every member has confirmed all that is committed, so this volume has gone back in time.
        if (copy.log.endOffset < reply.highWatermark) await copy.renewAsRolledBack();
      }
    });
    this.#leaderCommitted = reply.highWatermark;
    return reply.history.at(-1)?.epoch === this.epoch;
  }

  async #cutToFit(leader: Reply<'follow'>): Promise<void> {
    const { copy, entry, context } = this.#seat;
    const { log } = copy;
    const { startOffset, endOffset, highWatermark, damaged } = log;
    const ours = { history: copy.state.history, startOffset, endOffset, highWatermark, damaged };
    const step = align(ours, leader, predatesLoss(leader.status, copy.matchedEpoch));
    if (step.action === 'keep') return;
    if (step.action === 'refuse') {
      throw new LogtopicError(
        'DATA_MISMATCH',
        `It leads ${entry.name} without the committed records from offset ${step.offset} to ${highWatermark}, which ` +
          `this copy has and will not give up. Was its volume, or the Kubernetes state, restored from a backup?`,
      );
    }
    if (step.repair) await copy.renew('it is damaged, and will be copied again', { blank: true });
    context.system.logger.info({ partition: entry.name, endOffset, ...step }, 'cutting the log to fit the leader');
    this.#knowsProducers = false;
    if (step.action === 'restart') await log.restartAt(step.offset);
    else await log.truncate(step.offset);
  }

  /** Copies until the log has to be matched again. */
  async #copy(matched: boolean): Promise<void> {
    const { copy, context } = this.#seat;
    const { log } = copy;
    for (;;) {
      const member = isMember(copy.state.status, copy.id);
      if (!member && !this.#knowsProducers && this.caughtUp) await this.#learnProducers();
      const behind = !member && !this.caughtUp;
      const { reply, payload } = await (behind
        ? context.copying.run(() => this.#fetch(matched))
        : this.#fetch(matched));
      this.#failures = 0;
      this.#problem = undefined;
      if ((reply.open && !matched) || (log.damaged.length > 0 && !reply.damaged)) return;
      if (reply.open && !reply.damaged && this.#mayLackRecords(reply.startOffset)) await this.#recopyIfRemovedEarly();
      if (behind) await this.#throttle(payload.length);
    }
  }

  async #fetch(matched: boolean): Promise<Answer<'replicate'>> {
    const { copy, entry } = this.#seat;
    const { log } = copy;
    let answer: Answer<'replicate'>;
    try {
      answer = await this.#call('replicate', this.#confirmation(matched));
      const { sparse = false } = answer.reply;
      this.#stopped.signal.throwIfAborted();
      // The gap that it was about to copy may be where a tombstone was, so nothing that it holds can be trusted.
      if (sparse && copy.state.rolledBack && !answer.reply.damaged) {
        await this.#startAfresh('it is from before a compaction', answer.reply.startOffset);
        return answer;
      }
      // First, since a full volume refuses the batches, and this is what makes room on it.
      this.#takeMarks(answer.reply);
      const owed = isMember(copy.state.status, copy.id);
      if (answer.payload.length > 0) log.appendCopied(answer.payload, { epoch: this.epoch, sparse, owed });
    } catch (error) {
      if (hasCode(error, 'CORRUPT_BATCH')) this.#suspect = true;
      if (hasCode(error, 'DATA_DAMAGED')) await this.#skipDamaged(Number(error.details.to));
      throw error;
    }
    const { reply, payload } = answer;
    copy.appendedBytes += payload.length;
    this.#suspect = false;
    this.#leaderCommitted = reply.highWatermark;
    if (reply.sparse) this.#knowsProducers = false;

    const lazy = !reply.sync && entry.spec.settings.durability === 'replicated' && copy.mayConfirmUnsynced;
    await (lazy ? log.flush() : log.sync());
    giveBack(payload);
    this.#stopped.signal.throwIfAborted();
    if (payload.length > 0) this.#takeMarks(reply);
    if (reply.status) await this.#takeStatus(reply.status);
    return answer;
  }

  #takeMarks(reply: Reply<'replicate'>): void {
    const { log } = this.#seat.copy;
    const { expiredOffset, startOffset } = reply;
    log.commit(reply.highWatermark);
    // A leader of release 0.1.0 has asked no clock but its own, so its start counts only as far as ours agrees.
    log.advanceStart(expiredOffset ?? Math.min(startOffset, log.ages().records?.offset ?? startOffset));
    // The leader cannot repair what it no longer has.
    log.advanceStart(log.damaged.findLast(({ to }) => to <= startOffset)?.to ?? 0);
    log.allowCompaction(reply.compactableOffset ?? 0);
    log.allowTombstoneRemoval(expiredOffset === undefined ? 0 : reply.cleanedEverywhere);
  }

  /** Whether this replica starts later than the leader, may have done so by a wrong clock, and can be spared. */
  #mayLackRecords(leaderStart: number): boolean {
    const { log, state, id } = this.#seat.copy;
    if (state.expiresByMajority || this.#startChecked || log.startOffset <= leaderStart) return false;
    return isMember(state.status, id) && state.status!.inSync.length > state.status!.minInSync;
  }

  async #recopyIfRemovedEarly(): Promise<void> {
    const { copy, entry, context } = this.#seat;
    const { topic, topicId, partition, settings } = entry.spec;
    const { startOffset } = copy.log;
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
    const { log, state, id } = this.#seat.copy;
    return {
      ...this.#place(),
      incarnation: state.incarnation,
      revision: state.status?.revision ?? 0,
      matched,
      joinable: !this.#seat.retiring() && (this.#knowsProducers || isMember(state.status, id)),
      damaged: log.damaged.length > 0,
      full: log.full,
      offset: log.endOffset,
      syncedOffset: log.syncedOffset,
      cleanedOffset: log.cleanedOffset,
      highWatermark: log.highWatermark,
      maxBytes: Math.min(FETCH_BYTES, this.#bytesPerSecond() ?? FETCH_BYTES),
      verify: this.#suspect || undefined,
      ages: log.ages(),
    };
  }

  async #takeStatus(status: PartitionStatus): Promise<void> {
    await this.#seat.adopt(status);
    if ((this.#seat.copy.state.status?.revision ?? 0) >= status.revision) return;
    throw new LogtopicError('DATA_MISMATCH', 'Its status does not follow from the last one that this copy acted on.');
  }

  /** Batches that retention or compaction removed never reach this copy, but their producers may still retry. */
  async #learnProducers(): Promise<void> {
    const { copy } = this.#seat;
    const { reply, payload } = await this.#call('producers', {
      ...this.#place(),
      offset: copy.log.endOffset,
      all: true,
    });
    await copy.exclusive(async () => {
      this.#stopped.signal.throwIfAborted();
      await copy.log.importProducers(payload, reply.forgottenAgoMs);
    });
    this.#knowsProducers = true;
  }

  async #startAfresh(reason: string, offset: number): Promise<void> {
    const { copy } = this.#seat;
    await copy.exclusive(async () => {
      this.#stopped.signal.throwIfAborted();
      await copy.renew(`${reason}, and will be copied again`, { blank: true });
      await copy.log.restartAt(offset);
      await copy.save({ rolledBack: undefined, expiresByMajority: true });
    });
    this.#knowsProducers = false;
  }

  async #skipDamaged(offset: number): Promise<void> {
    const { copy } = this.#seat;
    await copy.exclusive(async () => {
      this.#stopped.signal.throwIfAborted();
      if (offset > copy.log.endOffset) await copy.log.skipDamaged(offset);
    });
    this.#knowsProducers = false;
  }

  #bytesPerSecond(): number | undefined {
    const { entry, context } = this.#seat;
    const limit = entry.spec.settings.moveBytesPerSecond;
    if (limit === undefined) return undefined;
    const moving = entry.spec.replicas.some(({ broker, state }) => broker === context.broker && state === 'joining');
    return moving && !this.caughtUp ? Math.ceil(limit) : undefined;
  }

  async #throttle(bytes: number): Promise<void> {
    const limit = this.#bytesPerSecond();
    if (limit) await sleep(this.#seat.context.system.clock, (1000 * bytes) / limit, this.#stopped.signal);
  }

  #place(): Request<'follow'> {
    return { ...placeOf(this.#seat.entry.spec, this.#seat.context.broker), epoch: this.epoch };
  }

  #call<O extends Operation>(op: O, request: Request<O>): Promise<Answer<O>> {
    return this.#seat.context.peers.get(this.leader).call(op, request, { signal: this.#stopped.signal });
  }
}
