import { once } from 'node:events';
import { createServer } from 'node:net';
import type { Socket } from 'node:net';
import { messageOf } from '../../../protocol/errors.ts';
import { Limiter } from '../../../util/limiter.ts';
import { listenOn } from '../../net/acceptor.ts';
import type { NetContext } from '../../net/context.ts';
import { connectionPrice } from '../../net/prices.ts';
import { relay } from '../../net/relay.ts';
import { descriptorRefusal, holdDescriptor, releaseDescriptor, waitingSocketLimit } from '../../net/socket-budget.ts';
import type { KafkaBackend } from './conversation.ts';
import { KafkaListener, SOCKET_OPTIONS } from './listener.ts';

export interface ExternalOptions {
  readonly broker: number;
  /** Where to listen. */
  readonly host: string;
  readonly bootstrapPort: number;
  /** That of broker 0. The others follow it. */
  readonly brokerPort: number;
  /** A broker's name inside the cluster. */
  readonly hostOf: (broker: number) => string;
}

/** What clients are told: one host, and a port for each broker. */
interface Advertised {
  readonly host: string;
  readonly ports: readonly number[];
}

interface Port {
  close(): Promise<void>;
}

/**
 * The ports for Kafka's clients on other networks. One Service leads each broker's port to any pod, so every broker
 * listens on them all. It serves its own, and passes the others on unopened.
 */
export class ExternalListeners {
  readonly #context: NetContext;
  readonly #options: ExternalOptions;
  readonly #backend: KafkaBackend;
  readonly #ports = new Map<number, Port>();
  readonly #changes = new Limiter(1);
  #advertised: Advertised = { host: '', ports: [] };
  #relayed = 0;

  constructor(context: NetContext, service: KafkaBackend['service'], options: ExternalOptions) {
    this.#context = context;
    this.#options = options;
    this.#backend = {
      service,
      addressOf: (broker) => ({ host: this.#advertised.host, port: this.#advertised.ports[broker] ?? 0 }),
    };
  }

  /** No port is open without TLS and tokens. It never rejects. */
  configure(advertised: Advertised | undefined): Promise<void> {
    return this.#changes.run(async () => {
      const { broker, bootstrapPort, brokerPort } = this.#options;
      const safe = this.#context.tls?.enabled && this.#backend.service.guarded;
      const wanted = advertised && safe ? [bootstrapPort, ...advertised.ports.map((_, each) => brokerPort + each)] : [];
      this.#advertised = advertised ?? this.#advertised;
      for (const [number, port] of this.#ports)
        if (!wanted.includes(number) && this.#ports.delete(number)) await port.close();
      for (const number of wanted.filter((each) => !this.#ports.has(each))) {
        const own = number === bootstrapPort || number === brokerPort + broker;
        await (own ? this.#serve(number) : this.#passOn(number)).then(
          (port) => this.#ports.set(number, port),
          (error: unknown) =>
            this.#context.logger.error({ error: messageOf(error) }, 'cannot open a port of brokers.external'),
        );
      }
    });
  }

  async #serve(port: number): Promise<Port> {
    const listener = new KafkaListener(this.#context);
    listener.serve(this.#backend);
    await listener.listen(this.#options.host, port);
    return listener;
  }

  async #passOn(port: number): Promise<Port> {
    const { host, hostOf, brokerPort } = this.#options;
    const sockets = new Set<Socket>();
    const server = createServer(SOCKET_OPTIONS, (socket) => {
      sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)));
      this.#relay(socket, new URL(`tcp://${hostOf(port - brokerPort)}:${port}`));
    });
    await listenOn(server, host, port, 'brokers.external');
    server.on('error', (error) => this.#context.logger.error({ port, error }, 'Cannot accept a connection'));
    return {
      async close() {
        const closed = once(server.close(), 'close');
        for (const socket of sockets) socket.destroy();
        await closed;
      },
    };
  }

  /** Nobody here knows whether the caller has a token, so all of them together get no more than those who have none. */
  #relay(socket: Socket, to: URL): void {
    const context = this.#context;
    const account = context.memory.open(socket.remoteAddress ?? '');
    try {
      if (this.#relayed >= waitingSocketLimit() || descriptorRefusal()) return void socket.destroy();
      account.payUntilClosed(socket, connectionPrice(socket));
    } catch {
      return void socket.destroy();
    }
    this.#relayed++;
    holdDescriptor(socket);
    const ended = context.meter.connected('pipe');
    socket.once('close', () => {
      this.#relayed--;
      releaseDescriptor(socket);
      ended();
    });
    relay(socket, { account, context }, to, undefined, () => socket.destroy());
  }
}
