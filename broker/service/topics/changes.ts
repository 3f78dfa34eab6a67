import type { CreationPolicy } from '../../../crds/access.ts';
import { fingerprintOf } from '../../../crds/partition.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import { statedIn } from '../../../crds/created/stated.ts';
import { judgeChange, knownFrom } from '../../../crds/created/topic-changes.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import type { TopicChange } from '../../../protocol/messages/topics.ts';
import { sleep, within } from '../../../util/clock.ts';
import type { Clock } from '../../../util/clock.ts';
import type { Replicas } from '../../replication/replicas.ts';
import type { Cancellation } from '../session.ts';
import { HeldChanges } from './held-changes.ts';

export interface ChangeOptions {
  /** Absent while programs may create no topic. */
  readonly creationPolicy?: (() => CreationPolicy | undefined) | undefined;
  /** Writes a change to the store, or throws why it will not. Without this, changes are held for the operator. */
  readonly changeTopic?: ((change: TopicChange) => Promise<void>) | undefined;
}

export interface Manner {
  readonly validateOnly?: boolean | undefined;
  readonly waitMs: number;
}

type Known = Reply<'topicState'>['known'];

const POLL_MS = 10;
/** After this long the brokers are asked less often. New settings that have not shown by then were overtaken by others. */
const PROMPT_MS = 2_000;

/** Takes a change of a topic from its judging until every broker that is up acts on it. */
export class TopicChanges {
  readonly held: HeldChanges;
  readonly #replicas: Replicas;
  readonly #clock: Clock;
  readonly #options: ChangeOptions;

  constructor(replicas: Replicas, clock: Clock, options: ChangeOptions) {
    this.held = new HeldChanges(clock);
    this.#replicas = replicas;
    this.#clock = clock;
    this.#options = options;
  }

  get policy(): CreationPolicy | undefined {
    return this.#options.creationPolicy?.();
  }

  /** Whether nothing is declared, so that topics are made on first use and programs may change any. */
  get open(): boolean {
    return this.policy !== undefined && this.policy.host === undefined;
  }

  /** Gives the spec that the topic has been given. */
  async make(change: TopicChange, { validateOnly, waitMs }: Manner, cancellation: Cancellation): Promise<TopicSpec> {
    const replicas = this.#replicas;
    replicas.requireListed();
    const before = replicas.topic(change.topic);
    const spec = judgeChange(change, {
      policy: this.policy,
      current: before?.[0] && knownFrom({ ...before[0].spec, partitions: before.length }),
      created: replicas.topics().flatMap((name) => (replicas.isDeclared(name) ? [] : replicas.topic(name)!.length)),
    });
    if (validateOnly) return spec;
    const deadline = this.#clock.elapsed() + waitMs;
    await this.#store(change, waitMs, cancellation);

    const stated = fingerprintOf(statedIn(spec));
    const firstNew = change.action === 'alter' ? before!.length : 0;
    const storedAt = this.#clock.elapsed();
    for (let prompt = true; ; prompt = this.#clock.elapsed() - storedAt < PROMPT_MS) {
      const hasIt = (known: Known): boolean => {
        if (change.action === 'delete') return known?.topicId !== change.topicId;
        if (!known || known.partitions < spec.partitions! || known.unserved.some((one) => one >= firstNew))
          return false;
        return known.stated === stated || !prompt;
      };
      if ((await replicas.topicStates(change.topic)).every(({ known }) => hasIt(known))) return spec;
      if (cancellation.cancelled || this.#clock.elapsed() >= deadline) throw stillUnderWay(change);
      await sleep(this.#clock, prompt ? POLL_MS : 20 * POLL_MS);
    }
  }

  async #store(change: TopicChange, waitMs: number, cancellation: Cancellation): Promise<void> {
    const { changeTopic } = this.#options;
    if (!changeTopic) return this.held.hold(change, waitMs, cancellation);
    const stored = changeTopic(change).then(() => true);
    if (!(await within(this.#clock, waitMs, stored))) throw stillUnderWay(change);
  }
}

function stillUnderWay({ topic }: TopicChange): LogtopicError {
  const message = `The change of topic ${JSON.stringify(topic)} is under way, and not every broker acts on it yet.`;
  return new LogtopicError('TIMEOUT', message);
}
