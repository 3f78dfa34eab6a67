import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Limits } from './limits.ts';
import type { Account, MemoryBudget } from './memory-budget.ts';
import { PRICES } from './prices.ts';
import { holdDescriptor, releaseDescriptor, waitingSocketLimit } from './socket-budget.ts';

/** While memory is short, this part of the usual number may wait. */
const CROWDED_PART = 1 / 4;

interface SocketState {
  readonly socket: Socket;
  sessions: number;
  unanswered: number;
}

/** Sockets that count against no identity's quota. They are few, whatever they send or withhold. */
export class PendingConnections {
  readonly #limits: Limits;
  /** Those that are yet to be let in or answered, with the tick at which each came, the oldest first. */
  readonly #waiting = new Map<Socket, number>();
  /** Likewise, those that are between HTTP requests. */
  readonly #idle = new Map<Socket, number>();
  readonly #states = new WeakMap<Socket, SocketState>();
  readonly #account: Account;
  #ticks = 0;

  constructor(limits: Limits, memory: MemoryBudget) {
    this.#account = memory.open('unauthenticated connections');
    this.#limits = limits;
  }

  enter(socket: Socket): void {
    this.#states.set(socket, { socket, sessions: 0, unanswered: 0 });
    socket.on('close', () => {
      this.#forget(socket);
      releaseDescriptor(socket);
    });
    this.#queue(this.#waiting, socket);
  }

  /** From now on, `secured` stands for the socket that it runs on. */
  wrapped(socket: Socket, secured: Socket): void {
    this.#states.set(secured, this.#states.get(socket)!);
  }

  /** A socket that was idle has asked for something, and has as little time to be let in as a new one. */
  hurry(socket: Socket): void {
    const state = this.#states.get(socket)!;
    if (this.#idle.has(state.socket)) this.#queue(this.#waiting, state.socket);
  }

  /** Says whether to answer. Node takes all the requests in what it has read, and each costs memory until answered. */
  requested(socket: Socket, response: ServerResponse): boolean {
    const state = this.#states.get(socket)!;
    this.hurry(socket);
    response.once('close', () => {
      state.unanswered--;
      this.#settle(state);
    });
    if (++state.unanswered > this.#limits.pipelinedRequests) this.#evict(state.socket);
    return !state.socket.destroyed;
  }

  /** The socket is someone's until the result is called, as it is at the end of a POST. */
  pass(socket: Socket): () => void {
    const state = this.#states.get(socket)!;
    state.sessions++;
    this.#forget(state.socket);
    holdDescriptor(state.socket);
    return () => {
      if (--state.sessions === 0) releaseDescriptor(state.socket);
      this.#settle(state);
    };
  }

  tick(): void {
    this.#ticks++;
    this.#expire(this.#waiting, this.#limits.handshakeMs);
    this.#expire(this.#idle, this.#limits.idleMs);
  }

  #settle({ socket, sessions, unanswered }: SocketState): void {
    if (sessions === 0 && !socket.destroyed) this.#queue(unanswered === 0 ? this.#idle : this.#waiting, socket);
  }

  #expire(queue: Map<Socket, number>, limitMs: number): void {
    for (const [socket, since] of queue) {
      if ((this.#ticks - since) * this.#limits.tickMs <= limitMs) return;
      this.#evict(socket);
    }
  }

  /** The oldest of the longer queue makes room, so that those who stall cannot keep out those who do not. */
  #queue(queue: Map<Socket, number>, socket: Socket): void {
    this.#forget(socket);
    queue.set(socket, this.#ticks);
    this.#account.add('connections', PRICES.connection);
    const part = this.#account.budget.isAbove('shedding') ? CROWDED_PART : 1;
    const most = Math.min(Math.ceil(part * this.#limits.unauthenticatedSockets), waitingSocketLimit());
    if (this.#waiting.size + this.#idle.size <= most) return;
    const longer = this.#waiting.size > this.#idle.size ? this.#waiting : this.#idle;
    this.#evict(longer.keys().next().value!);
  }

  #evict(socket: Socket): void {
    this.#forget(socket);
    socket.destroy();
  }

  #forget(socket: Socket): void {
    if (this.#waiting.delete(socket) || this.#idle.delete(socket)) this.#account.add('connections', -PRICES.connection);
  }
}
