import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { systemClock, within } from '../../../util/clock.ts';
import { Limiter } from '../../../util/limiter.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import type { NetContext } from '../../net/context.ts';
import type { Handler, Serve, WebSocketConnection } from '../websocket/connection.ts';
import { exchangeOf, respond } from '../http/responses.ts';
import { InboundShare } from '../../net/inbound-budget.ts';
import { InnerClients } from './inner-clients.ts';
import { parsedPrice, parseRecords, parsingPrice } from './body.ts';
import { hangUp, JsonReader } from './reader.ts';
import { failed, JsonWriter } from './writer.ts';
import type { Verdict } from './writer.ts';
import { PRICES } from '../../net/prices.ts';
import { withBody } from '../../net/request-body.ts';
import { checkParameters, partitionIn } from '../http/routes.ts';
import type { TopicTarget } from '../http/routes.ts';
import type { ReadContext } from './shared-tails.ts';
import { SlowReaders } from './slow-readers.ts';
import type { Backend, AuthenticatedSession } from '../authenticated-session.ts';
import type { Reservation } from '../../net/work-queue.ts';

/** A message up to this size is parsed without waiting for a turn. */
const SMALL_BYTES = 64 * 1024;
/** How long a POST waits for its turn to be parsed. A stream waits longer, since a refusal breaks its order. */
const POST_TURN_MS = 5000;
/** How long a reader's handshake waits for its positions. */
const SETTLE_MS = 5000;
const STOP_MS = 2000;

/** The JSON and HTTP routes: the client library, run inside the broker under the caller's identity. */
export class JsonRoutes {
  readonly #context: ReadContext;
  readonly #readers = new Set<JsonReader>();
  readonly #writes = new Set<Promise<unknown>>();
  #stopping = false;
  #closed = false;

  constructor(backend: Backend, { limits, memory }: NetContext) {
    const [clients, slow] = [new InnerClients(backend), new SlowReaders(limits.slowJsonReaders)];
    this.#context = { backend, memory, clients, slow, tails: new Map() };
  }

  async post(
    session: AuthenticatedSession,
    target: TopicTarget,
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const encoding = request.headers['content-encoding'] ?? 'identity';
    if (encoding !== 'identity') {
      throw new LogtopicError('UNSUPPORTED', `The body is in ${JSON.stringify(encoding)}. Send it uncompressed.`);
    }
    const writer = this.#writer(session, target);
    await withBody(request, session, (body, hold) => {
      hold(body.length + PRICES.jsonMessage);
      const written = this.#write(session, writer, body, POST_TURN_MS, hold).then(({ verdict }) => verdict);
      return this.#track(written.then((verdict) => respond(response, verdict.status, verdict.body)));
    }).finally(() => writer.close());
    countUnread(session, response);
  }

  produce(session: AuthenticatedSession, target: TopicTarget): Serve {
    return (connection) => {
      try {
        return this.#takeRecords(session, target, connection);
      } catch (error) {
        return refuse(connection, error);
      }
    };
  }

  /** It resolves once the positions are fixed, so a page that reads from `latest` misses nothing after `open`. */
  async consume(session: AuthenticatedSession, target: TopicTarget, socket: Socket): Promise<Serve> {
    try {
      if (this.#stopping) throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Connect again.');
      const reader = new JsonReader(this.#context, session, target);
      if (socket.destroyed) throw new LogtopicError('CONNECTION_LOST', 'The connection has ended.');
      this.#readers.add(reader);
      socket.once('close', () => void reader.close().then(() => this.#readers.delete(reader)));
      await within(systemClock, SETTLE_MS, reader.open());
      return (connection) => reader.serve(connection);
    } catch (error) {
      return (connection) => refuse(connection, error);
    }
  }

  /** Takes no more readers, and has those in groups leave them, so that their partitions move at once. */
  async endReaders(): Promise<void> {
    this.#stopping = true;
    await within(systemClock, STOP_MS, Promise.all([...this.#readers].map((reader) => reader.close())));
  }

  /** Every record under way is answered: as stored if that happens soon, and otherwise with an error. */
  async close(): Promise<void> {
    this.#closed = true;
    await within(systemClock, STOP_MS, Promise.all(this.#writes));
    this.#context.clients.close();
    await within(systemClock, STOP_MS, Promise.all(this.#writes));
  }

  #takeRecords(session: AuthenticatedSession, target: TopicTarget, connection: WebSocketConnection): Handler {
    const writer = this.#writer(session, target);
    const { budget, limits } = session.context;
    /** Records that were received are stored even if their sender leaves, and count until they are. */
    let leftBehind: InboundShare | undefined;
    let pendingBytes = 0;
    const turns = new Limiter(1);
    let replied = Promise.resolve();
    const hold = (bytes: number): void => {
      pendingBytes += bytes;
      if (leftBehind) budget.update(leftBehind, 0, pendingBytes);
      else connection.hold(pendingBytes);
    };
    return {
      receive: (bytes) => {
        let cost = 0;
        const add = (more: number): void => {
          cost += more;
          hold(more);
        };
        add(bytes.length + PRICES.jsonMessage);
        const written = turns.run(() => this.#write(session, writer, bytes, limits.jsonTimeoutMs, add));
        replied = this.#track(
          replied.then(async () => {
            connection.sendTexts([JSON.stringify((await (await written).verdict).body)]);
            hold(-cost);
          }),
        );
      },
      close() {
        leftBehind = new InboundShare(session.account, () => {});
        hold(0);
        void replied.then(() => writer.close());
      },
    };
  }

  #writer(session: AuthenticatedSession, { topic, query }: TopicTarget): JsonWriter {
    checkParameters(query, ['partition']);
    const partition = partitionIn(query);
    return new JsonWriter(this.#context.clients.lease(session), topic, partition);
  }

  /** Resolves once the records are queued in the writer. It never rejects. */
  async #write(
    session: AuthenticatedSession,
    writer: JsonWriter,
    body: Uint8Array,
    waitMs: number,
    hold: (bytes: number) => void,
  ): Promise<{ verdict: Verdict | Promise<Verdict> }> {
    const { account, context } = session;
    const { memory, limits } = context;
    let job: Reservation | undefined;
    try {
      if (body.length > SMALL_BYTES) {
        job = memory.work.reserve(account.caller, parsingPrice(body));
        const granted = job.granted.then(() => true);
        if (!(await within(systemClock, waitMs, granted))) throw memory.refuse('work');
      }
      if (this.#closed)
        throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Nothing was stored; send again.');
      // Back-pressure holds those who wait for answers. This holds those who keep opening new connections.
      if (!memory.takesWrites(account)) throw memory.refuse('unanswered');
      const records = parseRecords(body, limits.jsonMessageRecords);
      const verdict = writer.write(records);
      if (job?.large) {
        void verdict.then(job.release.bind(job));
      } else {
        hold(parsedPrice(body, records));
        job?.release();
      }
      return { verdict };
    } catch (error) {
      job?.release();
      return { verdict: failed(error) };
    }
  }

  #track(write: Promise<void>): Promise<void> {
    this.#writes.add(write);
    return write.finally(() => this.#writes.delete(write));
  }
}

/** The reply to a long list of records takes megabytes, for as long as its sender leaves it unread. */
function countUnread({ account, context }: AuthenticatedSession, response: ServerResponse): void {
  const { socket } = response.req;
  if (socket.destroyed || response.writableFinished) return;
  const bytes = 2 * response.writableLength;
  account.add('unsent', bytes);
  account.shed = () => {
    context.meter.dropped('memory');
    socket.destroy();
  };
  exchangeOf(response.req, response).once('close', () => account.add('unsent', -bytes));
}

function refuse(connection: WebSocketConnection, cause: unknown): Handler {
  hangUp(connection, toLogtopicError(cause));
  return { receive: () => {}, close: () => {} };
}
