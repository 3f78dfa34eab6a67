import type { Reading, Readings } from '../../../client/consumer/fetcher.ts';
import { GroupConsumer } from '../../../client/group/group-consumer.ts';
import type { Position } from '../../../client/consumer/position.ts';
import { Notifier } from '../../../util/notifier.ts';
import { systemClock, within } from '../../../util/clock.ts';
import { LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { MAX_PARTITIONS, offset, partition } from '../../../protocol/messages/fields.ts';
import { check, list, object } from '../../../protocol/messages/shape.ts';
import type { InnerClient, InnerClients } from './inner-clients.ts';
import type { JsonStream } from './stream.ts';
import { PRICES } from '../../net/prices.ts';

/** How long a partition that is to move waits for the commit of what was sent, so that less is read twice. */
const LAST_COMMIT_MS = 1000;
const MAX_COMMIT_BYTES = 1024 * 1024;
const EXAMPLE = '{"commit": [{"partition": 0, "offset": 42}]}';

const commitShape = object({ commit: list(object({ partition, offset }), MAX_PARTITIONS) });

/** A JSON reader's membership of its group. The client library holds the partitions, and the stream reads them. */
export class JsonMember {
  readonly #stream: JsonStream;
  readonly #client: InnerClient;
  readonly #consumer: GroupConsumer;
  /** By partition, the offset after the last record sent, until that is committed. */
  readonly #uncommitted = new Map<number, number>();
  /** By partition, how to fix the position that the group was last told. */
  readonly #held = new Map<number, () => void>();
  readonly #commits = new Notifier();
  #member!: { trustedUntil(): number; onNews(): void };

  /** Throws OVERLOADED if there is no memory for it. */
  constructor(clients: InnerClients, stream: JsonStream, options: { topic: string; group: string; from: Position }) {
    const { account } = stream.session;
    if (!account.take('json', PRICES.groupMember)) throw account.budget.refuse('json');
    this.#stream = stream;
    const { cluster } = (this.#client = clients.lease(stream.session));
    const readings: Readings = {
      add: (_view, partition, from) => this.#add(partition, from),
      remove: (_topic, partition) => this.#remove(partition),
      // The member polls whenever it has heard from the coordinator.
      poll: () => void stream.wake(),
    };
    const onRevoked = (partitions: readonly { partition: number }[]): Promise<void> => this.#awaitCommits(partitions);
    try {
      this.#consumer = new GroupConsumer(cluster, { ...options, commit: 'manual', onRevoked }, undefined, (member) => {
        this.#member = member;
        return readings;
      });
    } catch (error) {
      this.#release();
      throw error;
    }
  }

  /** False once the coordinator may have given its partitions to others. */
  get trusted(): boolean {
    return systemClock.elapsed() < this.#member.trustedUntil();
  }

  /** Resolves when it has left the group, and rejects if it cannot stay. */
  async run(): Promise<void> {
    await this.#consumer[Symbol.asyncIterator]().next();
  }

  ready(): Promise<void> {
    return this.#consumer.ready();
  }

  located(): void {
    this.#member.onNews();
  }

  sent(partition: number, offset: number): void {
    this.#uncommitted.set(partition, offset);
  }

  /** Never rejects: a last commit that fails only means that some records come again. */
  async leave(): Promise<void> {
    for (const partition of this.#held.keys()) this.#remove(partition);
    this.#uncommitted.clear();
    this.#commits.notify();
    await this.#consumer.leave().catch(() => {});
    this.#release();
  }

  async commit(bytes: Uint8Array): Promise<object> {
    const commit = parseCommit(bytes);
    const { jsonTimeoutMs } = this.#stream.session.context.limits;
    const stored = this.#consumer.commit(commit).then(() => true);
    if (!(await within(systemClock, jsonTimeoutMs, stored))) {
      throw new LogtopicError('TIMEOUT', `The commit was not stored within ${jsonTimeoutMs} ms. It may still be.`);
    }
    for (const { partition, offset } of commit) {
      if (offset >= (this.#uncommitted.get(partition) ?? 0)) this.#uncommitted.delete(partition);
    }
    this.#commits.notify();
    return { committed: commit };
  }

  #release(): void {
    this.#stream.session.account.add('json', -PRICES.groupMember);
    this.#client.release();
  }

  #add(partition: number, from: Position): Reading {
    const stream = this.#stream;
    stream.add(partition, from);
    stream.session.account.add('json', PRICES.groupPartition);
    let last: number | undefined;
    const offset = (): number => last ?? stream.offsetOf(partition);
    this.#held.set(partition, () => (last = offset()));
    return {
      get position() {
        return Number.isNaN(offset()) ? undefined : offset();
      },
      get located() {
        return !Number.isNaN(offset());
      },
    };
  }

  #remove(partition: number): void {
    this.#held.get(partition)?.();
    if (this.#held.delete(partition)) this.#stream.session.account.add('json', -PRICES.groupPartition);
    this.#stream.remove(partition);
  }

  async #awaitCommits(partitions: readonly { partition: number }[]): Promise<void> {
    const deadline = systemClock.elapsed() + LAST_COMMIT_MS;
    while (partitions.some(({ partition }) => this.#uncommitted.has(partition)) && systemClock.elapsed() < deadline) {
      await this.#commits.wait(undefined, { clock: systemClock, ms: deadline - systemClock.elapsed() });
    }
    for (const { partition } of partitions) this.#uncommitted.delete(partition);
  }
}

function parseCommit(bytes: Uint8Array): { partition: number; offset: number }[] {
  try {
    if (bytes.length > MAX_COMMIT_BYTES) throw new Error(`It has over ${MAX_COMMIT_BYTES} bytes.`);
    const { commit } = check(commitShape, JSON.parse(Buffer.from(bytes).toString()), 'message');
    return commit.map(({ partition, offset }) => ({ partition, offset }));
  } catch (error) {
    const message = `A commit looks like ${EXAMPLE}, with the offset after the last record handled. ${messageOf(error)}`;
    throw new LogtopicError('BAD_REQUEST', message);
  }
}
