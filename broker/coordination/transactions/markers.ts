import { messageOf } from '../../../protocol/errors.ts';
import type { TopicPartition } from '../../../protocol/messages/fields.ts';
import { backoffMs } from '../../../util/backoff.ts';
import { sleep } from '../../../util/clock.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import type { GroupContext } from '../groups/context.ts';
import type { Delivery } from './records.ts';
import { byTopic, holds, partitionsIn } from './rules.ts';

const AT_ONCE = 256;
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [5, 250];
const WARN_AFTER_ATTEMPTS = 40;
const LOOK_AGAIN_MS = 1_000;

type Undelivered = Delivery & { readonly since: number };

/** Takes stored decisions to their partitions. Those for a topic that is absent wait apart, so that their ids go on. */
export class Markers {
  readonly #context: GroupContext;
  readonly #underWay = new Set<Delivery>();
  readonly #undelivered = new Map<string, Undelivered>();

  constructor(context: GroupContext) {
    this.#context = context;
    for (const [[key], record] of context.map.entries('undelivered')) this.#undelivered.set(key, record);
    this.#lookAgain();
  }

  /** The decisions that the partition may have yet to get. */
  pendingFor(at: TopicPartition): Delivery[] {
    return [...this.#underWay, ...this.#undelivered.values()].filter(({ topics }) => holds(topics, at));
  }

  /** Whether the partition's topic has come back, and still lacks a marker of this producer. */
  isOwed(producerId: string, at: TopicPartition): boolean {
    for (const each of this.#undelivered.values())
      if (each.producerId === producerId && holds(each.topics, at)) return true;
    return false;
  }

  /** Calls back once every partition has committed its marker, or is absent. It gives up if the leadership ends. */
  deliver(delivery: Delivery, since: number, done: () => void): void {
    this.#underWay.add(delivery);
    this.#send(delivery).then(
      (absent) => {
        this.#underWay.delete(delivery);
        // Stored first, since `done` forgets the decision.
        if (absent.length > 0)
          this.#context.map.together(() => this.#keep({ ...delivery, topics: byTopic(absent), since }));
        done();
      },
      () => undefined,
    );
  }

  /** Of those that have been kept since before this hour. */
  forgetBefore(hour: number): void {
    for (const [key, { since, topics }] of this.#undelivered) {
      if (since >= hour) continue;
      this.#context.system.logger.info({ topics }, 'dropped the outcome of a transaction in a topic that is long gone');
      this.#drop(key);
    }
  }

  async #send({ topics, producerId, epoch, commit, decision }: Delivery): Promise<TopicPartition[]> {
    const { map, partitions, system } = this.#context;
    const marker = { producerId, epoch, commit, decision, coordinatorEpoch: map.epoch };
    let left = partitionsIn(topics);
    for (let attempt = 0, stored = false; ; attempt++) {
      let failure: unknown;
      const failed = (error: unknown): false => ((failure = error), false);
      stored ||= await map.confirm({ cancelled: false }, true).catch(failed);
      const send = async (at: TopicPartition): Promise<boolean> =>
        this.#isPresent(at) && partitions.mark({ ...at, ...marker }).then(() => true, failed);
      const sent = stored ? await forEachLimited(left, send, AT_ONCE) : [];
      map.throwIfEnded();
      left = left.filter((_, index) => !sent[index]);
      if (stored && !left.some((at) => this.#isPresent(at))) return left;
      if (attempt === WARN_AFTER_ATTEMPTS)
        system.logger.warn(
          { producerId, ...left[0], error: messageOf(failure) },
          'cannot end a transaction; trying again',
        );
      await sleep(system.clock, backoffMs(attempt, FIRST_RETRY_MS, LONGEST_RETRY_MS), map.ended);
    }
  }

  #isPresent({ topic, topicId, partition }: TopicPartition): boolean {
    return this.#context.partitions.topic(topic)?.[partition]?.spec.topicId === topicId;
  }

  #keep(record: Undelivered): void {
    const key = this.#context.nextGeneration();
    this.#undelivered.set(key, record);
    this.#context.map.set('undelivered', [key], record);
    this.#lookAgain();
  }

  #drop(key: string): void {
    this.#undelivered.delete(key);
    this.#context.map.set('undelivered', [key], null);
  }

  #lookAgain(): void {
    const { timers } = this.#context;
    if (this.#undelivered.size === 0 || timers.dueAt(this) < Infinity) return;
    timers.set(this, LOOK_AGAIN_MS, () => {
      for (const [key, record] of this.#undelivered) {
        if (this.#underWay.has(record) || !partitionsIn(record.topics).some((at) => this.#isPresent(at))) continue;
        this.deliver(record, record.since, () => this.#drop(key));
      }
      this.#lookAgain();
    });
  }
}
