import type { Request } from '../../../protocol/messages/operations.ts';
import type { Aged, Ages } from '../../log/log.ts';
import { agreedOffset } from '../rules/expiry.ts';
import type { Replica } from '../replica/replica.ts';
import { holders } from '../rules/statuses.ts';

/** A leader's part in removal by age: it gathers what each replica finds old enough, and acts on the majority's word. */
export class Expiry {
  /** Followers may give up all below it. A start that the leader came with is only one replica's word. */
  expiredOffset = 0;
  /** Below these, a majority finds records past the least lag of compaction, and tombstones past their retention. */
  compactableOffset = 0;
  tombstoneOffset = 0;
  readonly #replica: Replica;
  readonly #inheritedStart: number;
  readonly #votes = new Map<number, Ages>();
  /** Followers of release 0.1.0, which do not vote, each with when it may next be asked where it starts. */
  readonly #silent = new Map<number, number>();

  constructor(replica: Replica) {
    this.#replica = replica;
    this.#inheritedStart = replica.log.startOffset;
  }

  heard({ from, ages }: Request<'replicate'>): void {
    if (ages) {
      this.#votes.set(from, ages);
      this.#silent.delete(from);
    } else if (!this.#silent.has(from)) {
      this.#votes.delete(from);
      this.#silent.set(from, -Infinity);
    }
  }

  /** Whether the leader finds more old enough than this follower last did, so that it is worth asking again. */
  awaits(broker: number): boolean {
    const [own, theirs] = [this.#votes.get(this.#replica.context.broker), this.#votes.get(broker)];
    const ahead = (kind: keyof Ages): boolean => (own?.[kind]?.offset ?? 0) > (theirs?.[kind]?.offset ?? 0);
    return ahead('records') || ahead('superseded') || ahead('tombstones');
  }

  tick(now: number): void {
    const { context, log, spec, settings } = this.#replica;
    const own = log.ages();
    this.#votes.set(context.broker, own);
    const votes = holders(spec).map((broker) => this.#votes.get(broker));
    const agreed = agreedOffset('records', settings, votes);
    log.advanceStart(agreed);
    const { startOffset } = log;
    this.expiredOffset = startOffset > this.#inheritedStart ? startOffset : Math.min(startOffset, agreed);
    this.compactableOffset = agreedOffset('superseded', settings, votes);
    this.tombstoneOffset = agreedOffset('tombstones', settings, votes);
    log.allowCompaction(this.compactableOffset);
    if (!own.records || own.records.offset <= this.expiredOffset) return;
    for (const [broker, dueAt] of this.#silent) if (dueAt <= now) void this.#askStart(broker, own.records);
  }

  /** Such a follower deletes what it finds old enough, so its start is its vote, as far as the leader agrees. */
  async #askStart(broker: number, { offset, ageMs }: Aged): Promise<void> {
    const { context, entry } = this.#replica;
    if (!entry.others.includes(broker)) return;
    this.#silent.set(broker, Infinity);
    try {
      const { reply } = await context.peers.get(broker).call('survey', entry.named);
      const records = { offset: Math.min(offset, reply.startOffset), ageMs };
      if (this.#silent.has(broker)) this.#votes.set(broker, { records });
    } catch {
      // It is asked again.
    }
    if (!this.#silent.has(broker)) return;
    this.#silent.set(broker, context.system.clock.elapsed() + this.#replica.timeoutMs);
  }
}
