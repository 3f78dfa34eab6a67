import { createServer } from 'node:net';
import type { Socket } from 'node:net';
import { Acceptor } from '../../net/acceptor.ts';
import type { NetContext } from '../../net/context.ts';
import { descriptorRefusal } from '../../net/socket-budget.ts';
import { KafkaConnection } from './connection.ts';
import type { KafkaBackend } from './conversation.ts';

export const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 };

/** The port for Kafka's clients. */
export class KafkaListener {
  readonly #context: NetContext;
  readonly #acceptor: Acceptor;
  #backend: KafkaBackend | undefined;

  constructor(context: NetContext) {
    const server = createServer(SOCKET_OPTIONS, (socket) => socket.on('close', context.meter.connected('kafka')));
    server.maxConnections = context.limits.connections;
    this.#context = context;
    this.#acceptor = new Acceptor(server, context, (socket) => this.#accept(socket));
  }

  /** Gives the port. Until `serve`, callers are hung up on, and try again. */
  listen(host: string, port: number): Promise<number> {
    return this.#acceptor.listen(host, port, '--kafka-port');
  }

  serve(backend: KafkaBackend): void {
    this.#backend = backend;
  }

  close(): Promise<void> {
    this.#backend = undefined;
    return this.#acceptor.close();
  }

  #accept(socket: Socket): void {
    if (!this.#backend || socket.destroyed) return void socket.destroy();
    // Kafka's protocol has no answer for a connection too many.
    const letIn = (): void => void (descriptorRefusal() ? socket.destroy() : this.#acceptor.pending.pass(socket));
    this.#acceptor.watch(new KafkaConnection(this.#context, socket, this.#backend, letIn));
  }
}
