import type { ConsumedBatch } from '../../client/consumed-batch.ts';
import { Consumer } from '../../client/consumer.ts';
import { GroupConsumer } from '../../client/group-consumer.ts';
import { positionFromText } from '../../client/position-text.ts';
import { Bell } from '../../client/waiting.ts';
import { systemClock, within } from '../../protocol/clock.ts';
import { LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import { MAX_PARTITIONS, offset, partition } from '../../protocol/fields.ts';
import { recordToJson } from '../../protocol/record-json.ts';
import { check, list, object } from '../../protocol/shape.ts';
import { CloseCode } from './connection.ts';
import type { Connection, Handler } from './connection.ts';
import { errorBody } from './http.ts';
import type { InnerClient } from './inner-clients.ts';
import type { Limits } from './limits.ts';
import { checkParameters, partitionIn } from './routes.ts';
import type { TopicTarget } from './routes.ts';
import { READ_AHEAD } from './shared-tails.ts';
import type { SharedTails } from './shared-tails.ts';
import type { SlowReaders } from './slow-readers.ts';

const CHUNK_CHARACTERS = 64 * 1024;
/** How long a partition that is to move waits for the commit of what was sent, so that less is read twice. */
const LAST_COMMIT_MS = 1000;
const MAX_COMMIT_BYTES = 1024 * 1024;
const COMMIT_COST_BYTES = 4096;
const EXAMPLE = '{"commit": [{"partition": 0, "offset": 42}]}';

const commitShape = object({ commit: list(object({ partition, offset }), MAX_PARTITIONS) });

/** One connection to `/v1/topics/TOPIC/consume`. */
export class JsonReader {
  readonly #consumer: Consumer | GroupConsumer;
  readonly #limits: Limits;
  readonly #slow: SlowReaders;
  readonly #tails: SharedTails;
  /** By partition, how to leave the tail that reads it. The reader's own consumer has those paused. */
  readonly #following = new Map<number, () => void>();
  /** By partition, the offset after the last record sent, until that is committed. */
  readonly #uncommitted = new Map<number, number>();
  readonly #commits = new Bell();
  #closing: Promise<void> | undefined;

  /** Throws if the query is wrong. */
  constructor({ cluster, tails }: InnerClient, { topic, query }: TopicTarget, limits: Limits, slow: SlowReaders) {
    checkParameters(query, ['from', 'partition', 'group']);
    const [group, partition] = [query.get('group'), partitionIn(query)];
    const from = positionFromText(query.get('from') ?? 'earliest', cluster.clock.now());
    if (from === undefined) {
      const wanted = 'earliest, latest, an offset, a time such as 2025-06-30T14:00:00Z, or an age such as 15m';
      throw new LogtopicError('INVALID_ARGUMENT', `from must be ${wanted}, not ${JSON.stringify(query.get('from'))}.`);
    }
    if (group !== null && partition !== undefined) {
      throw new LogtopicError('INVALID_ARGUMENT', 'Give group or partition, not both: a group picks the partitions.');
    }
    const options = { topic, from, ...READ_AHEAD };
    const onRevoked = (partitions: readonly { partition: number }[]): Promise<void> => this.#awaitCommits(partitions);
    this.#limits = limits;
    this.#slow = slow;
    this.#tails = tails;
    this.#consumer =
      group === null
        ? new Consumer(cluster, { ...options, partitions: partition === undefined ? undefined : [partition] })
        : new GroupConsumer(cluster, { ...options, group, commit: 'manual', onRevoked });
  }

  ready(): Promise<void> {
    return this.#consumer.ready();
  }

  serve(connection: Connection): Handler {
    let pendingBytes = 0;
    let replied = Promise.resolve();
    void this.#stream(connection);
    return {
      message: (bytes) => {
        const reply = this.#commit(bytes).catch((error) => errorBody(toLogtopicError(error)));
        const cost = bytes.length + COMMIT_COST_BYTES;
        connection.hold((pendingBytes += cost));
        replied = replied.then(async () => {
          connection.sendTexts([JSON.stringify(await reply)]);
          connection.hold((pendingBytes -= cost));
        });
      },
      closed: () => void this.close(),
    };
  }

  /** Never rejects: a last commit that fails only means that some records come again. */
  close(): Promise<void> {
    const consumer = this.#consumer;
    this.#uncommitted.clear();
    this.#commits.ring();
    this.#closing ??=
      consumer instanceof Consumer ? Promise.resolve(consumer.close()) : consumer.leave().catch(() => {});
    this.#leaveTails();
    return this.#closing;
  }

  async #stream(connection: Connection): Promise<void> {
    try {
      // A `for await` would keep each batch in memory until the next came.
      const batches = this.#consumer[Symbol.asyncIterator]();
      while (await this.#sendNext(connection, batches));
      connection.close(CloseCode.goingAway, 'The broker is stopping.');
    } catch (cause) {
      const error = toLogtopicError(cause);
      connection.sendTexts([JSON.stringify(errorBody(error))]);
      connection.fail(error);
    }
  }

  /** False when there are no more. */
  async #sendNext(connection: Connection, batches: AsyncIterator<ConsumedBatch, void>): Promise<boolean> {
    const step = await batches.next();
    if (step.done) return false;
    const { records, partition } = step.value;
    for (let next = 0; next < records.length && connection.open && !this.#closing;) {
      const texts: string[] = [];
      for (let size = 0; size < CHUNK_CHARACTERS && next < records.length; next++) {
        const text = JSON.stringify(recordToJson(records[next]!, partition));
        texts.push(text);
        size += text.length;
      }
      connection.sendTexts(texts);
      this.#uncommitted.set(partition, records[next - 1]!.offset + 1);
      if (!connection.congested || (await this.#slow.keepUntil(connection.room())) || this.#closing) continue;
      this.#leaveTails();
      this.#consumer.pause();
      if (next < records.length) this.#consumer.seek(records[next]!.offset, partition);
      this.#resumeWhenRoom(connection);
      return true;
    }
    if (connection.open && !this.#closing) this.#follow(connection, step.value);
    return true;
  }

  #follow(connection: Connection, batch: ConsumedBatch): void {
    const consumer = this.#consumer;
    if (!(consumer instanceof Consumer)) return;
    const { partition } = batch;
    const leave = this.#tails.join(batch, {
      take(frames) {
        if (connection.congested) return false;
        connection.sendFrames(frames);
        return true;
      },
      dropped: (offset) => {
        this.#following.delete(partition);
        consumer.seek(offset, partition);
        consumer.resume([partition]);
      },
    });
    if (!leave) return;
    this.#following.set(partition, leave);
    consumer.pause([partition]);
  }

  #leaveTails(): void {
    for (const leave of this.#following.values()) leave();
  }

  #resumeWhenRoom(connection: Connection): void {
    void connection.room().then(() => this.#consumer.resume());
  }

  async #commit(bytes: Buffer): Promise<object> {
    const consumer = this.#consumer;
    if (consumer instanceof Consumer) {
      throw new LogtopicError('BAD_REQUEST', 'This connection takes no messages. To commit offsets, add ?group=NAME.');
    }
    const commit = parseCommit(bytes);
    const { jsonTimeoutMs } = this.#limits;
    if (
      !(await within(
        systemClock,
        jsonTimeoutMs,
        consumer.commit(commit).then(() => true),
      ))
    ) {
      throw new LogtopicError('TIMEOUT', `The commit was not stored within ${jsonTimeoutMs} ms. It may still be.`);
    }
    for (const { partition, offset } of commit) {
      if (offset >= (this.#uncommitted.get(partition) ?? 0)) this.#uncommitted.delete(partition);
    }
    this.#commits.ring();
    return { committed: commit };
  }

  async #awaitCommits(partitions: readonly { partition: number }[]): Promise<void> {
    const deadline = systemClock.elapsed() + LAST_COMMIT_MS;
    while (partitions.some(({ partition }) => this.#uncommitted.has(partition)) && systemClock.elapsed() < deadline) {
      await this.#commits.wait(undefined, { clock: systemClock, ms: deadline - systemClock.elapsed() });
    }
    for (const { partition } of partitions) this.#uncommitted.delete(partition);
  }
}

function parseCommit(bytes: Buffer): { partition: number; offset: number }[] {
  try {
    if (bytes.length > MAX_COMMIT_BYTES) throw new Error(`It has over ${MAX_COMMIT_BYTES} bytes.`);
    const { commit } = check(commitShape, JSON.parse(bytes.toString()), 'message');
    return commit.map(({ partition, offset }) => ({ partition, offset }));
  } catch (error) {
    const message = `A commit looks like ${EXAMPLE}, with the offset after the last record handled. ${messageOf(error)}`;
    throw new LogtopicError('BAD_REQUEST', message);
  }
}
