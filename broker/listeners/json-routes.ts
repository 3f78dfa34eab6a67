import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { systemClock, within } from '../../protocol/clock.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Connection, Handler } from './connection.ts';
import { errorBody, respond } from './http.ts';
import { InboundShare } from './inbound-budget.ts';
import { InnerClients } from './inner-clients.ts';
import { parseRecords } from './json-body.ts';
import type { PostedRecord } from './json-body.ts';
import { JsonReader } from './json-reader.ts';
import { failed, JsonWriter } from './json-writer.ts';
import type { Verdict } from './json-writer.ts';
import type { Limits } from './limits.ts';
import { withBody } from './request-body.ts';
import { checkParameters, partitionIn } from './routes.ts';
import type { TopicTarget } from './routes.ts';
import { SlowReaders } from './slow-readers.ts';
import type { Backend, Visit } from './visit.ts';

type Serve = (connection: Connection) => Handler;

/** Roughly what a message, and each record in it, costs in memory beside its text while it waits. */
const OVERHEAD_BYTES = 512;
/** How long a reader's handshake waits for its positions. */
const SETTLE_MS = 5000;
const STOP_MS = 2000;

/** The JSON and HTTP routes: the client library, run inside the broker under the caller's identity. */
export class JsonRoutes {
  readonly #clients: InnerClients;
  readonly #slow: SlowReaders;
  readonly #readers = new Set<JsonReader>();
  readonly #writes = new Set<Promise<unknown>>();
  #stopping = false;
  #closed = false;

  constructor(backend: Backend, limits: Limits) {
    this.#slow = new SlowReaders(limits.slowJsonReaders);
    this.#clients = new InnerClients(backend);
  }

  async post(visit: Visit, target: TopicTarget, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const encoding = request.headers['content-encoding'] ?? 'identity';
    if (encoding !== 'identity') {
      throw new LogtopicError('UNSUPPORTED', `The body is in ${JSON.stringify(encoding)}. Send it uncompressed.`);
    }
    const { writer, close } = this.#writer(visit, target);
    await withBody(request, visit.context, (body, charge) => {
      const records = this.#parse(visit, body);
      charge(body.length + OVERHEAD_BYTES * records.length);
      return this.#track(writer.write(records).then((verdict) => respond(response, verdict.status, verdict.body)));
    }).finally(close);
  }

  produce(visit: Visit, target: TopicTarget): Serve {
    return (connection) => {
      try {
        return this.#takeRecords(visit, target, connection);
      } catch (error) {
        return refusing(error)(connection);
      }
    };
  }

  /** It resolves once the positions are fixed, so a page that reads from `latest` misses nothing after `open`. */
  async consume(visit: Visit, target: TopicTarget, socket: Socket): Promise<Serve> {
    try {
      if (this.#stopping) throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Connect again.');
      const reader = this.#reader(visit, target, socket);
      await within(systemClock, SETTLE_MS, reader.ready());
      return (connection) => reader.serve(connection);
    } catch (error) {
      return refusing(error);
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
    this.#clients.close();
    await within(systemClock, STOP_MS, Promise.all(this.#writes));
  }

  #reader(visit: Visit, target: TopicTarget, socket: Socket): JsonReader {
    const client = this.#clients.lease(visit);
    const { release } = client;
    try {
      const reader = new JsonReader(client, target, visit.context.limits, this.#slow);
      const close = (): void =>
        void reader
          .close()
          .then(release)
          .then(() => this.#readers.delete(reader));
      this.#readers.add(reader);
      if (socket.destroyed) close();
      else socket.once('close', close);
      return reader;
    } catch (error) {
      release();
      throw error;
    }
  }

  #takeRecords(visit: Visit, target: TopicTarget, connection: Connection): Handler {
    const { writer, close } = this.#writer(visit, target);
    const { budget } = visit.context;
    /** Records that were received are stored even if their sender leaves, and count until they are. */
    let leftBehind: InboundShare | undefined;
    let pendingBytes = 0;
    let replied = Promise.resolve();
    const hold = (bytes: number): void => {
      pendingBytes += bytes;
      if (leftBehind) budget.update(leftBehind, 0, pendingBytes);
      else connection.hold(pendingBytes);
    };
    return {
      message: (bytes) => {
        let cost = bytes.length + OVERHEAD_BYTES;
        let verdict: Verdict | Promise<Verdict>;
        try {
          const records = this.#parse(visit, bytes);
          cost += OVERHEAD_BYTES * records.length;
          verdict = writer.write(records);
        } catch (error) {
          verdict = failed(error);
        }
        hold(cost);
        replied = this.#track(
          replied.then(async () => {
            connection.sendTexts([JSON.stringify((await verdict).body)]);
            hold(-cost);
          }),
        );
      },
      closed() {
        leftBehind = new InboundShare(() => {});
        hold(0);
        void replied.then(close);
      },
    };
  }

  #writer(visit: Visit, { topic, query }: TopicTarget): { writer: JsonWriter; close: () => void } {
    checkParameters(query, ['partition']);
    const partition = partitionIn(query);
    const { producers, release } = this.#clients.lease(visit);
    const writer = new JsonWriter(producers, topic, partition);
    const close = (): void => {
      writer.close();
      release();
    };
    return { writer, close };
  }

  #parse({ context: { budget, limits } }: Visit, body: Uint8Array): PostedRecord[] {
    if (this.#closed)
      throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Nothing was stored; send again.');
    // Back-pressure holds those who wait for answers. This holds those who keep opening new connections.
    if (budget.overloaded) {
      throw new LogtopicError('OVERLOADED', 'Too many records are waiting. Nothing was stored; try again later.');
    }
    return parseRecords(body, limits.jsonMessageRecords);
  }

  #track(write: Promise<void>): Promise<void> {
    this.#writes.add(write);
    return write.finally(() => this.#writes.delete(write));
  }
}

/** A browser shows a page nothing of a failed handshake, so the error goes over the open connection. */
function refusing(cause: unknown): Serve {
  const error = toLogtopicError(cause);
  return (connection) => {
    connection.sendTexts([JSON.stringify(errorBody(error))]);
    connection.fail(error);
    return { message: () => {}, closed: () => {} };
  };
}
