import { randomUUID } from 'node:crypto';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { fromRefusal, MAX_HELD_CHANGES } from '../../../protocol/messages/topics.ts';
import type { TopicChange } from '../../../protocol/messages/topics.ts';
import type { Clock } from '../../../util/clock.ts';
import { Polls, waitForNews } from '../../partition/waiting.ts';
import type { Call, Cancellation } from '../session.ts';

interface Held {
  readonly change: TopicChange;
  /** The operator's connection that it was last given to. An operator that has restarted comes on another. */
  givenTo?: object;
  outcome?: Request<'settleChange'>;
}

/** A broker may not edit a LogTopic, since that names an image. So it holds each change until the operator has made it. */
export class HeldChanges {
  readonly #clock: Clock;
  readonly #held = new Map<string, Held>();
  readonly #polls = new Polls();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async hold(change: TopicChange, waitMs: number, cancellation: Cancellation): Promise<void> {
    if (this.#held.size >= MAX_HELD_CHANGES) {
      throw new LogtopicError(
        'OVERLOADED',
        `${MAX_HELD_CHANGES} changes of topics wait for the operator. Try again later.`,
      );
    }
    const id = randomUUID();
    const held: Held = { change };
    this.#held.set(id, held);
    this.#polls.check();
    await this.#wait(() => held.outcome !== undefined, waitMs, cancellation);
    this.#held.delete(id);
    if (held.outcome?.refusal) throw fromRefusal(held.outcome.refusal);
    if (held.outcome) return;
    const message = held.givenTo
      ? 'The operator has taken up the change, and may still make it.'
      : 'Only the operator can change topics, and none has asked this broker for changes. See: kubectl logtopic doctor';
    throw new LogtopicError('TIMEOUT', message);
  }

  async take({ waitMs }: Request<'heldChanges'>, { connection, cancellation }: Call): Promise<Reply<'heldChanges'>> {
    const news = (): [string, Held][] =>
      [...this.#held].filter(([, one]) => one.givenTo !== connection && !one.outcome);
    await this.#wait(() => news().length > 0, waitMs, cancellation);
    const given = cancellation.cancelled ? [] : news();
    for (const [, held] of given) held.givenTo = connection;
    return { changes: given.map(([id, { change }]) => ({ id, change })) };
  }

  settle(outcome: Request<'settleChange'>): void {
    const held = this.#held.get(outcome.id);
    if (held) held.outcome ??= outcome;
    this.#polls.check();
  }

  #wait(hasNews: () => boolean, waitMs: number, cancellation: Cancellation): Promise<void> | undefined {
    return waitForNews(this.#clock, [{ polls: this.#polls, hasNews }], waitMs, cancellation);
  }
}
