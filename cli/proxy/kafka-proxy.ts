import { createServer } from 'node:net';
import type { Server, Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { apis, encodeResponse } from '../../broker/listeners/kafka/codec/apis.ts';
import type { Header } from '../../broker/listeners/kafka/codec/apis.ts';
import { decodeResponse, encodeRequest } from '../../broker/listeners/kafka/codec/client-side.ts';
import { FrameReader } from '../../broker/listeners/kafka/codec/frames.ts';
import { listenOn } from '../../broker/net/acceptor.ts';
import { LogtopicError } from '../../protocol/errors.ts';

export interface ProxyOptions {
  /** Connects to that broker, or to any. */
  readonly dial: (broker: number | undefined) => Promise<Socket>;
  readonly token: () => Promise<string | undefined>;
  readonly failed: (error: unknown) => void;
}

interface Located {
  readonly broker: number;
  readonly host: string;
  readonly port: number;
}

const HOST = '127.0.0.1';
const MAX_CONNECTIONS = 256;
const MAX_FRAME_BYTES = 256 * 1024 * 1024;
/** Those whose answers say where brokers are. */
const LOCATING = new Map(
  (['metadata', 'findCoordinator', 'describeCluster'] as const).map((name) => [apis[name].key, name]),
);

/** Gives each broker a port on loopback, signs in for whoever connects, and puts those ports in the brokers' answers. */
export class KafkaProxy {
  readonly #options: ProxyOptions;
  readonly #ports = new Map<number, Promise<number>>();
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();

  constructor(options: ProxyOptions) {
    this.#options = options;
  }

  /** Rejects with the reason unless a client would get in. */
  async check(): Promise<void> {
    (await this.#open(undefined)).socket.destroy();
  }

  listen(port: number, broker?: number): Promise<number> {
    const server = createServer(
      { noDelay: true, allowHalfOpen: true },
      (near) => void this.#serve(this.#keep(near), broker),
    );
    server.maxConnections = MAX_CONNECTIONS;
    this.#servers.push(server);
    return listenOn(server, HOST, port, '--port');
  }

  close(): void {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #keep(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket.on('error', () => {}).on('close', () => this.#sockets.delete(socket));
  }

  async #open(broker: number | undefined): Promise<{ socket: Socket; answers: AsyncGenerator<Uint8Array, void> }> {
    const token = (await this.#options.token()) ?? '';
    const socket = this.#keep(await this.#options.dial(broker));
    const answers = framesOf(socket);
    socket.write(encodeRequest('saslHandshake', 1, { mechanism: 'PLAIN' }));
    socket.write(encodeRequest('saslAuthenticate', 2, { bytes: Buffer.from(`\0proxy\0${token}`) }));
    await answers.next();
    const { value } = await answers.next();
    const verdict = value && decodeResponse('saslAuthenticate', 2, value).body;
    if (verdict?.error === 0) return { socket, answers };
    socket.destroy();
    throw new LogtopicError(
      'UNAUTHENTICATED',
      verdict?.message ?? 'The broker hung up before it had checked the token.',
    );
  }

  async #serve(near: Socket, broker: number | undefined): Promise<void> {
    const opened = await this.#open(broker).catch(this.#options.failed);
    if (!opened) return void near.destroy();
    /** By correlation id. The broker bounds how many requests it takes unanswered. */
    const awaited = new Map<number, Header>();
    const relocate = this.#relocate.bind(this);
    async function* asking(): AsyncGenerator<Uint8Array> {
      for await (const frame of framesOf(near)) {
        const head = Buffer.from(frame.subarray(0, 8));
        const [name, version, correlationId] = [
          LOCATING.get(head.readInt16BE(0)),
          head.readInt16BE(2),
          head.readInt32BE(4),
        ];
        if (name) awaited.set(correlationId, { name, version, correlationId, clientId: '' });
        yield* sized(frame);
      }
    }
    async function* answering(): AsyncGenerator<Uint8Array> {
      for await (const frame of opened!.answers) {
        const header = awaited.get(Buffer.from(frame.subarray(0, 4)).readInt32BE());
        if (header) awaited.delete(header.correlationId);
        yield* header ? await relocate(header, frame) : sized(frame);
      }
    }
    // Either side may hang up at any time, and the client then connects again.
    await Promise.all([pipeline(asking, opened.socket), pipeline(answering, near)]).catch(() => {});
    near.destroy();
    opened.socket.destroy();
  }

  async #relocate(header: Header, frame: Uint8Array): Promise<Uint8Array[]> {
    const body = decodeResponse(header.name, header.version, frame).body as Partial<Located> & Record<string, unknown>;
    const moved = async <T extends Partial<Located>>(at: T): Promise<T> =>
      at.broker === undefined || at.broker < 0 ? at : { ...at, host: HOST, port: await this.#portOf(at.broker) };
    const local: Record<string, unknown> = { ...(await moved(body)) };
    for (const list of ['brokers', 'coordinators'])
      local[list] &&= await Promise.all((local[list] as Located[]).map(moved));
    return encodeResponse(header, local) as Uint8Array[];
  }

  #portOf(broker: number): Promise<number> {
    if (!this.#ports.has(broker)) this.#ports.set(broker, this.listen(0, broker));
    return this.#ports.get(broker)!;
  }
}

/** Each without its size. The socket stays open for writing once they end. */
async function* framesOf(socket: Socket): AsyncGenerator<Uint8Array, void> {
  const frames = new FrameReader(MAX_FRAME_BYTES, { mayReserve: () => true, whole: () => {} });
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    frames.received(chunk as Buffer);
    for (let frame; (frame = frames.next());) yield frame;
  }
}

function sized(frame: Uint8Array): Uint8Array[] {
  const size = Buffer.alloc(4);
  size.writeInt32BE(frame.length);
  return [size, frame];
}
