import type { Socket } from 'node:net';
import type { Limits } from './limits.ts';

/** Sockets whose callers have not been let in yet. They are few and short-lived, whatever they send or withhold. */
export class Lobby {
  readonly #limits: Limits;
  /** With the tick at which each came, the oldest first. */
  readonly #waiting = new Map<Socket, number>();
  readonly #beneath = new WeakMap<Socket, Socket>();
  #ticks = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  /** The oldest makes room, so that those who stall cannot keep out those who do not. */
  enter(socket: Socket): void {
    this.#waiting.set(socket, this.#ticks);
    socket.on('close', () => this.#waiting.delete(socket));
    if (this.#waiting.size > this.#limits.unauthenticatedSockets) this.#evict(this.#waiting.keys().next().value!);
  }

  /** From now on, `secured` stands for the socket that it runs on. */
  wrapped(socket: Socket, secured: Socket): void {
    this.#beneath.set(secured, socket);
  }

  pass(socket: Socket): void {
    this.#waiting.delete(this.#beneath.get(socket) ?? socket);
  }

  tick(): void {
    const { handshakeMs, tickMs } = this.#limits;
    this.#ticks++;
    for (const [socket, since] of this.#waiting) {
      if ((this.#ticks - since) * tickMs <= handshakeMs) return;
      this.#evict(socket);
    }
  }

  #evict(socket: Socket): void {
    this.#waiting.delete(socket);
    socket.destroy();
  }
}
