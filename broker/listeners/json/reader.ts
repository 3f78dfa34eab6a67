import { positionFromText } from '../../../client/consumer/position-text.ts';
import type { Position } from '../../../client/consumer/position.ts';
import { deferred } from '../../../util/deferred.ts';
import type { Deferred } from '../../../util/deferred.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { CloseCode } from '../websocket/connection.ts';
import type { WebSocketConnection, Handler } from '../websocket/connection.ts';
import { errorBody } from '../http/responses.ts';
import { JsonMember } from './member.ts';
import { JsonStream } from './stream.ts';
import type { StreamOwner } from './stream.ts';
import type { ReadContext } from './shared-tails.ts';
import { PRICES } from '../../net/prices.ts';
import { checkParameters, partitionIn } from '../http/routes.ts';
import type { TopicTarget } from '../http/routes.ts';
import type { AuthenticatedSession } from '../authenticated-session.ts';

/** A commit's text takes this many times its size once it is parsed and queued. */
const COMMIT_GROWTH = 8;
const STOPPING = new LogtopicError('SHUTTING_DOWN', 'The broker is stopping.');

/** One connection to `/v1/topics/TOPIC/consume`. */
export class JsonReader implements StreamOwner {
  readonly #context: ReadContext;
  readonly #session: AuthenticatedSession;
  readonly #topic: string;
  readonly #group: string | null;
  readonly #partition: number | undefined;
  #from: Position;
  #lookingUp: AbortController | undefined;
  #located: Deferred<void> | undefined;
  #stream: JsonStream | undefined;
  #member: JsonMember | undefined;
  #connection: WebSocketConnection | undefined;
  #failure: LogtopicError | undefined;
  #closing: Promise<void> | undefined;

  /** Throws if the query is wrong. */
  constructor(context: ReadContext, session: AuthenticatedSession, { topic, query }: TopicTarget) {
    checkParameters(query, ['from', 'partition', 'group']);
    const from = positionFromText(query.get('from') ?? 'earliest', Date.now());
    if (from === undefined) {
      const wanted = 'earliest, latest, an offset, a time such as 2025-06-30T14:00:00Z, or an age such as 15m';
      throw new LogtopicError('INVALID_ARGUMENT', `from must be ${wanted}, not ${JSON.stringify(query.get('from'))}.`);
    }
    this.#group = query.get('group');
    this.#partition = partitionIn(query);
    if (this.#group !== null && this.#partition !== undefined) {
      throw new LogtopicError('INVALID_ARGUMENT', 'Give group or partition, not both: a group picks the partitions.');
    }
    this.#context = context;
    this.#session = session;
    this.#topic = topic;
    this.#from = from;
  }

  /** Resolves once every partition's position is fixed. After a rejection, the reader has ended. */
  async open(): Promise<void> {
    const client = this.#context.clients.lease(this.#session);
    try {
      const { signal } = (this.#lookingUp = new AbortController());
      // All of a topic that was waited for is later than the reader's start.
      const onAwait = (): void => void (this.#from === 'latest' && (this.#from = 'earliest'));
      const view = await client
        .lookUp(this.#topic, { create: true, onAwait, signal })
        .finally(() => (this.#lookingUp = undefined));
      signal.throwIfAborted();
      const partition = this.#partition;
      if (partition !== undefined && !view.partitions[partition]) throw view.noSuchPartition(partition);
      const stream = (this.#stream = new JsonStream(this.#context, this.#session, view, this));
      if (this.#connection) stream.serve(this.#connection);
      if (this.#group !== null) return await this.#join(stream, this.#group);
      for (const each of partition === undefined ? view.partitions.keys() : [partition]) stream.add(each, this.#from);
      this.grew(stream.partitions);
      if (this.#failure) throw this.#failure;
      if (!stream.isLocated) await (this.#located = deferred()).promise;
    } catch (error) {
      this.fail(toLogtopicError(error));
      throw this.#failure!;
    } finally {
      client.release();
    }
  }

  serve(connection: WebSocketConnection): Handler {
    let pendingBytes = 0;
    let replied: Promise<void> | undefined;
    this.#connection = connection;
    if (this.#failure) hangUp(connection, this.#failure);
    else this.#stream?.serve(connection);
    return {
      receive: (bytes) => {
        const reply = this.#commit(bytes).catch((error) => errorBody(toLogtopicError(error)));
        const cost = COMMIT_GROWTH * bytes.length + 2 * PRICES.jsonMessage;
        connection.hold((pendingBytes += cost));
        replied = Promise.all([reply, replied]).then(async ([body]) => {
          while (this.#stream?.occupied) await this.#stream.occupied;
          connection.sendTexts([JSON.stringify(body)]);
          connection.hold((pendingBytes -= cost));
        });
      },
      close: () => void this.close(),
    };
  }

  /** Never rejects. */
  close(): Promise<void> {
    this.fail(STOPPING);
    return this.#closing!;
  }

  mayDeliver(): boolean {
    return !this.#failure && (this.#member?.trusted ?? true);
  }

  located(): void {
    this.#member?.located();
    if (!this.#stream!.isLocated) return;
    this.#located?.resolve();
    this.#located = undefined;
  }

  sent(partition: number, offset: number): void {
    this.#member?.sent(partition, offset);
  }

  /** Partitions that are added later are read from their start. */
  grew(partitions: number): void {
    if (this.#group !== null || this.#partition !== undefined) return;
    try {
      for (let partition = 0; partition < partitions; partition++) this.#stream!.add(partition, 'earliest');
    } catch (error) {
      this.fail(toLogtopicError(error));
    }
  }

  fail(error: LogtopicError): void {
    if (this.#failure) return;
    this.#failure = error;
    this.#closing = this.#member?.leave() ?? Promise.resolve();
    this.#lookingUp?.abort(error);
    this.#located?.reject(error);
    this.#stream?.close();
    const connection = this.#connection;
    if (!connection) return;
    // A page that connects again at once must find that this member has left.
    if (error === STOPPING) void this.#closing.then(() => hangUp(connection, error));
    else hangUp(connection, error);
  }

  #join(stream: JsonStream, group: string): Promise<void> {
    const options = { topic: this.#topic, group, from: this.#from };
    const member = (this.#member = new JsonMember(this.#context.clients, stream, options));
    member.run().then(
      () => this.close(),
      (error) => this.fail(toLogtopicError(error)),
    );
    return member.ready();
  }

  async #commit(bytes: Uint8Array): Promise<object> {
    if (this.#member) return this.#member.commit(bytes);
    if (this.#group !== null) throw new LogtopicError('LEADER_NOT_READY', 'This reader has yet to join its group.');
    throw new LogtopicError('BAD_REQUEST', 'This connection takes no messages. To commit offsets, add ?group=NAME.');
  }
}

/** A browser shows a page nothing of a failed handshake, so the error goes over the open connection. */
export function hangUp(connection: WebSocketConnection, error: LogtopicError): void {
  if (error === STOPPING) return connection.close(CloseCode.goingAway, error.message);
  connection.sendTexts([JSON.stringify(errorBody(error))]);
  connection.fail(error);
}
