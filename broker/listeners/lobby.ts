import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Limits } from './limits.ts';

interface Standing {
  readonly socket: Socket;
  visits: number;
  unanswered: number;
}

/** Sockets that count against no identity's quota. They are few and short-lived, whatever they send or withhold. */
export class Lobby {
  readonly #limits: Limits;
  /** With the tick at which each came, the oldest first. */
  readonly #waiting = new Map<Socket, number>();
  readonly #standings = new WeakMap<Socket, Standing>();
  #ticks = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  enter(socket: Socket): void {
    this.#standings.set(socket, { socket, visits: 0, unanswered: 0 });
    socket.on('close', () => this.#waiting.delete(socket));
    this.#wait(socket);
  }

  /** From now on, `secured` stands for the socket that it runs on. */
  wrapped(socket: Socket, secured: Socket): void {
    this.#standings.set(secured, this.#standings.get(socket)!);
  }

  /** Says whether to answer. Node takes all the requests in what it has read, and each costs memory until answered. */
  requested(socket: Socket, response: ServerResponse): boolean {
    const standing = this.#standings.get(socket)!;
    response.once('close', () => standing.unanswered--);
    if (++standing.unanswered > this.#limits.pipelinedRequests) this.#evict(standing.socket);
    return !standing.socket.destroyed;
  }

  /** The socket is someone's until the result is called, as it is at the end of a POST. */
  pass(socket: Socket): () => void {
    const standing = this.#standings.get(socket)!;
    standing.visits++;
    this.#waiting.delete(standing.socket);
    return () => {
      if (--standing.visits === 0 && !standing.socket.destroyed) this.#wait(standing.socket);
    };
  }

  tick(): void {
    const { handshakeMs, tickMs } = this.#limits;
    this.#ticks++;
    for (const [socket, since] of this.#waiting) {
      if ((this.#ticks - since) * tickMs <= handshakeMs) return;
      this.#evict(socket);
    }
  }

  /** The oldest makes room, so that those who stall cannot keep out those who do not. */
  #wait(socket: Socket): void {
    this.#waiting.set(socket, this.#ticks);
    if (this.#waiting.size > this.#limits.unauthenticatedSockets) this.#evict(this.#waiting.keys().next().value!);
  }

  #evict(socket: Socket): void {
    this.#waiting.delete(socket);
    socket.destroy();
  }
}
