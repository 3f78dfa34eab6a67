import { once } from 'node:events';
import { connect } from 'node:net';
import type { Socket } from 'node:net';
import type { ApiName, KafkaRequest } from '../../broker/listeners/kafka/codec/apis.ts';
import { decodeResponse, encodeRequest } from '../../broker/listeners/kafka/codec/client-side.ts';
import type { Answered } from '../../broker/listeners/kafka/codec/client-side.ts';
import { FrameReader } from '../../broker/listeners/kafka/codec/frames.ts';
import type { Sparse } from '../../broker/listeners/kafka/codec/schema.ts';

export { decodeResponse, encodeRequest };
export type { Answered };

/** A bare client of Kafka's protocol, for brokers on loopback. It sends what it is told, when it is told. */
export class KafkaWire {
  readonly socket: Socket;
  readonly closed: Promise<void>;
  readonly #waiting: { resolve: (frame: Uint8Array) => void; reject: (error: Error) => void }[] = [];
  #nextId = 1;

  static async open(port: number) {
    const socket = connect({ host: '127.0.0.1', port, noDelay: true });
    await once(socket, 'connect');
    return new KafkaWire(socket);
  }

  constructor(socket: Socket) {
    this.socket = socket;
    const frames: FrameReader = new FrameReader(2 ** 30, {
      mayReserve: () => true,
      whole: () => {
        const frame = frames.next()!;
        this.#waiting.shift()?.resolve(frame);
      },
    });
    socket.on('error', () => {});
    socket.on('data', (chunk: Buffer) => frames.received(chunk));
    this.closed = new Promise((resolve) => socket.once('close', () => resolve()));
    void this.closed.then(() => this.#waiting.splice(0).forEach(({ reject }) => reject(new Error('closed'))));
  }

  /** For a request that gets no answer, or whose answer nothing will follow. */
  send<A extends ApiName>(name: A, version: number, body: Sparse<KafkaRequest<A>>) {
    this.socket.write(encodeRequest(name, version, body, this.#nextId++));
  }

  /** Rejects with "closed" if the broker hangs up instead. */
  exchange(frame: Uint8Array) {
    return new Promise<Uint8Array>((resolve, reject) => {
      if (this.socket.destroyed) return reject(new Error('closed'));
      this.#waiting.push({ resolve, reject });
      this.socket.write(frame);
    });
  }

  async call<A extends ApiName>(name: A, version: number, body: Sparse<KafkaRequest<A>>) {
    const sentId = this.#nextId++;
    const answer = decodeResponse(name, version, await this.exchange(encodeRequest(name, version, body, sentId)));
    if (answer.id !== sentId) throw new Error(`The answer to request ${answer.id} came in the place of ${sentId}.`);
    return answer.body;
  }

  /** Shows a token, and gives the broker's answer to it. */
  async logIn(token: string, mechanism = 'PLAIN') {
    await this.call('saslHandshake', 1, { mechanism });
    const message = mechanism === 'PLAIN' ? `\0any\0${token}` : `n,,\x01auth=Bearer ${token}\x01\x01`;
    return this.call('saslAuthenticate', 2, { bytes: Buffer.from(message) });
  }

  close() {
    this.socket.destroy();
  }
}
