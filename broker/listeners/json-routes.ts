import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Cluster } from '../../client/cluster.ts';
import { secureRandom } from '../../client/environment.ts';
import { systemClock, within } from '../../protocol/clock.ts';
import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Connection, ConnectionContext, Handler } from './connection.ts';
import { errorBody, respond } from './http.ts';
import { InboundShare } from './inbound-budget.ts';
import { INNER_URL, innerTransport } from './inner-transport.ts';
import { parseRecords } from './json-body.ts';
import type { PostedRecord } from './json-body.ts';
import { JsonReader } from './json-reader.ts';
import { failed, JsonWriter, ProducerPool } from './json-writer.ts';
import type { Verdict } from './json-writer.ts';
import { withBody } from './request-body.ts';
import { checkParameters, partitionIn } from './routes.ts';
import type { TopicTarget } from './routes.ts';
import type { Backend } from './server.ts';

type Serve = (connection: Connection) => Handler;

/** Roughly what a message, and each record in it, costs in memory beside its text while it waits. */
const OVERHEAD_BYTES = 512;
/** How long a reader's handshake waits for its positions. */
const SETTLE_MS = 5000;
const STOP_MS = 2000;

/** The JSON and HTTP routes: the client library, run inside the broker. */
export class JsonRoutes {
  readonly #context: ConnectionContext;
  readonly #cluster: Cluster;
  readonly #producers: ProducerPool;
  readonly #readers = new Set<JsonReader>();
  readonly #writes = new Set<Promise<unknown>>();
  #stopping = false;
  #closed = false;

  constructor(backend: Backend, context: ConnectionContext) {
    const { jsonTimeoutMs } = context.limits;
    const environment = {
      transport: innerTransport(backend, context.slices),
      clock: systemClock,
      random: secureRandom,
    };
    this.#context = context;
    this.#cluster = new Cluster(environment, { url: INNER_URL, connectRetryMs: jsonTimeoutMs });
    this.#producers = new ProducerPool(this.#cluster, jsonTimeoutMs);
  }

  async post(target: TopicTarget, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const writer = this.#writer(target);
    const encoding = request.headers['content-encoding'] ?? 'identity';
    if (encoding !== 'identity') {
      throw new LogtopicError('UNSUPPORTED', `The body is in ${JSON.stringify(encoding)}. Send it uncompressed.`);
    }
    await withBody(request, this.#context, (body, charge) => {
      const records = this.#parse(body);
      charge(body.length + OVERHEAD_BYTES * records.length);
      return this.#track(writer.write(records).then((verdict) => respond(response, verdict.status, verdict.body)));
    }).finally(() => writer.close());
  }

  produce(target: TopicTarget): Serve {
    try {
      const writer = this.#writer(target);
      return (connection) => this.#takeRecords(writer, connection);
    } catch (error) {
      return refusing(error);
    }
  }

  /** It resolves once the positions are fixed, so a page that reads from `latest` misses nothing after `open`. */
  async consume(target: TopicTarget, socket: Socket): Promise<Serve> {
    try {
      if (this.#stopping) throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Connect again.');
      const reader = new JsonReader(this.#cluster, target, this.#context.limits);
      const close = (): void => void reader.close().then(() => this.#readers.delete(reader));
      this.#readers.add(reader);
      if (socket.destroyed) close();
      socket.on('close', close);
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
    this.#cluster.close();
    await within(systemClock, STOP_MS, Promise.all(this.#writes));
  }

  #takeRecords(writer: JsonWriter, connection: Connection): Handler {
    const { budget } = this.#context;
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
          const records = this.#parse(bytes);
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
        void replied.then(() => writer.close());
      },
    };
  }

  #writer({ topic, query }: TopicTarget): JsonWriter {
    checkParameters(query, ['partition']);
    return new JsonWriter(this.#producers, topic, partitionIn(query));
  }

  #parse(body: Uint8Array): PostedRecord[] {
    if (this.#closed)
      throw new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Nothing was stored; send again.');
    const { budget, limits } = this.#context;
    // Back-pressure holds those who wait for answers. This holds those who keep opening new connections.
    if (budget.bytes > 2 * limits.inboundBytes) {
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
