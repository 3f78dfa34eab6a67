import type { AddressInfo, Server, Socket } from 'node:net';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Connection } from './connection.ts';
import type { NetContext } from './context.ts';
import { CLOSING_MS } from './limits.ts';
import { PendingConnections } from './pending-connections.ts';

const ignore = (): void => {};

/** One port: it takes sockets through TLS, bounds those that are not let in yet, keeps time for all, and ends them. */
export class Acceptor {
  readonly pending: PendingConnections;
  readonly #server: Server;
  readonly #context: NetContext;
  readonly #sockets = new Set<Socket>();
  readonly #connections = new Set<Connection>();
  #ticker: NodeJS.Timeout | undefined;

  /** `serve` and `refuse` are those of `Tls.accept`. */
  constructor(server: Server, context: NetContext, serve: (socket: Socket) => void, refuse?: (socket: Socket) => void) {
    const { tls, limits, memory } = context;
    this.#server = server;
    this.#context = context;
    this.pending = new PendingConnections(limits, memory);
    tls?.onEnabled(() => this.#destroyAll());
    server.on('connection', (socket) => {
      this.#sockets.add(socket);
      // An error is followed by `close`, which is what everything acts on.
      socket.on('error', ignore).on('close', () => this.#sockets.delete(socket));
      this.pending.enter(socket);
      const secured = (wrapper: Socket): void => {
        this.pending.wrapped(socket, wrapper);
        serve(wrapper);
      };
      if (tls?.enabled) tls.accept(socket, secured, refuse);
      else serve(socket);
    });
  }

  get socketCount(): number {
    return this.#sockets.size;
  }

  async listen(host: string, port: number, flag: string): Promise<number> {
    const { logger, limits, budgets } = this.#context;
    const bound = await listenOn(this.#server, host, port, flag);
    this.#server.on('error', (error) => logger.error({ port: bound, error }, 'Cannot accept a connection'));
    this.#ticker = setInterval(() => {
      for (const connection of this.#connections) connection.tick();
      this.pending.tick();
      budgets.tidy();
    }, limits.tickMs);
    return bound;
  }

  watch(connection: Connection): void {
    this.#connections.add(connection);
    connection.socket.on('close', () => this.#connections.delete(connection));
  }

  /** Takes no more sockets, waits for `finishWork`, and lets queued replies leave, for a moment at most. */
  async close(finishWork?: () => Promise<void>): Promise<void> {
    clearInterval(this.#ticker);
    const closed = new Promise((resolve) => this.#server.close(resolve));
    await finishWork?.();
    for (const connection of this.#connections) connection.shutDown();
    const timer = setTimeout(() => this.#destroyAll(), CLOSING_MS);
    await closed;
    clearTimeout(timer);
  }

  #destroyAll(): void {
    for (const socket of this.#sockets) socket.destroy();
  }
}

/** Gives the port. `flag` is what the user would change if it is taken. */
export function listenOn(server: Server, host: string, port: number, flag: string): Promise<number> {
  return new Promise((resolve, reject) => {
    const fail = (cause: NodeJS.ErrnoException): void => {
      const why = cause.code === 'EADDRINUSE' ? 'it is in use, perhaps by another broker' : messageOf(cause);
      const message = `Cannot listen on ${host}:${port}: ${why}. Choose another port with ${flag}.`;
      reject(new LogtopicError('INVALID_CONFIG', message, { cause }));
    };
    server.once('error', fail);
    server.listen({ host, port, backlog: 4096 }, () => {
      server.off('error', fail);
      resolve((server.address() as AddressInfo).port);
    });
  });
}
