import { createServer } from 'node:net';
import type { Server, Socket } from 'node:net';
import type { NetContext } from '../../net/context.ts';
import { listenOn } from '../http/responses.ts';
import { PendingConnections } from '../../net/pending-connections.ts';
import { descriptorRefusal } from '../../net/socket-budget.ts';
import type { Tls } from '../../net/tls.ts';
import { KafkaConnection } from './connection.ts';
import type { KafkaBackend } from './conversation.ts';

const CLOSING_MS = 1000;
const KEEP_ALIVE_MS = 30_000;

export interface KafkaListenerOptions {
  readonly host: string;
  readonly port: number;
  /** That of the main port, so that both share the budgets for received bytes. */
  readonly context: NetContext;
  readonly tls?: Tls | undefined;
}

/** The port for Kafka's clients. */
export class KafkaListener {
  readonly #options: KafkaListenerOptions;
  readonly #server: Server;
  readonly #sockets = new Map<Socket, KafkaConnection | undefined>();
  readonly #pending: PendingConnections;
  #ticker: NodeJS.Timeout | undefined;
  #backend: KafkaBackend | undefined;

  constructor(options: KafkaListenerOptions) {
    this.#options = options;
    this.#pending = new PendingConnections(options.context.limits, options.context.memory);
    const socketOptions = { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS };
    this.#server = createServer(socketOptions, (socket) => this.#accept(socket));
    this.#server.maxConnections = options.context.limits.connections;
    options.tls?.onEnabled(() => this.#destroyAll());
  }

  /** Gives the port. Until `serve`, callers are hung up on, and try again. */
  async listen(): Promise<number> {
    const { host, port, context } = this.#options;
    const bound = await listenOn(this.#server, host, port, '--kafka-port');
    this.#server.on('error', (error) => context.logger.error({ error }, 'Cannot accept a Kafka connection'));
    this.#ticker = setInterval(() => this.#tick(), context.limits.tickMs);
    return bound;
  }

  serve(backend: KafkaBackend): void {
    this.#backend = backend;
  }

  /** Lets queued answers leave, for a moment at most. */
  async close(): Promise<void> {
    this.#backend = undefined;
    clearInterval(this.#ticker);
    const closed = new Promise((resolve) => this.#server.close(resolve));
    for (const connection of this.#sockets.values()) connection?.end();
    const timer = setTimeout(() => this.#destroyAll(), CLOSING_MS);
    await closed;
    clearTimeout(timer);
  }

  #accept(socket: Socket): void {
    const { context, tls } = this.#options;
    // An error is followed by `close`, which is what the connection acts on.
    socket.on('error', () => {});
    const ended = context.meter.connected('kafka');
    socket.on('close', () => {
      this.#sockets.delete(socket);
      ended();
    });
    this.#sockets.set(socket, undefined);
    this.#pending.enter(socket);
    const serve = (ready: Socket): void => {
      if (!this.#backend || socket.destroyed) return void socket.destroy();
      this.#sockets.set(socket, new KafkaConnection(context, ready, this.#backend, () => this.#letIn(socket)));
    };
    if (tls) tls.accept(socket, serve);
    else serve(socket);
  }

  /** Kafka's protocol has no answer for a connection too many. */
  #letIn(socket: Socket): void {
    if (descriptorRefusal(socket)) socket.destroy();
    else this.#pending.pass(socket);
  }

  #tick(): void {
    for (const connection of this.#sockets.values()) connection?.tick();
    this.#pending.tick();
  }

  #destroyAll(): void {
    for (const socket of this.#sockets.keys()) socket.destroy();
  }
}
