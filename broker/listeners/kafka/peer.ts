import { setImmediate } from 'node:timers/promises';
import { operations } from '../../../protocol/messages/operations.ts';
import type { Operation, Reply, Request } from '../../../protocol/messages/operations.ts';
import { check } from '../../../protocol/messages/shape.ts';
import type { Shape } from '../../../protocol/messages/shape.ts';
import { cancel, newCancellation } from '../../service/session.ts';
import type { Session } from '../../service/session.ts';
import type { ApiName, Header, KafkaRequest, KafkaResponse } from './codec/apis.ts';
import { NO_BYTES } from './codec/schema.ts';
import { OpenBatches } from './handlers/open-batches.ts';

const AT_ONCE = 16;
/** By broker, for all its connections. */
const openBatches = new WeakMap<object, OpenBatches>();

export interface KafkaAddress {
  readonly host: string;
  readonly port: number;
}

export type KafkaHandlers<Names extends ApiName> = {
  readonly [A in Names]: (request: KafkaRequest<A>, header: Header, peer: Peer) => Promise<KafkaResponse<A>>;
};

/** One client's session, as the handlers use it. */
export class Peer {
  readonly host: string;
  readonly addressOf: (broker: number) => KafkaAddress;
  readonly session: Session;
  readonly batches: OpenBatches;
  /** One serves them all, since a connection's writes are checked one at a time. */
  readonly writes = newCancellation();
  readonly #open = new Set([this.writes]);

  constructor(session: Session, host: string, backend: Pick<Peer, 'addressOf'> & { readonly service: object }) {
    this.session = session;
    this.host = host;
    this.addressOf = backend.addressOf;
    this.batches = openBatches.get(backend.service) ?? new OpenBatches();
    openBatches.set(backend.service, this.batches);
  }

  /** A value out of range is a BAD_REQUEST. */
  async ask<O extends Operation>(op: O, request: Request<O>): Promise<Reply<O>> {
    check(operations[op].request as Shape<unknown>, request, op);
    const cancellation = newCancellation();
    cancellation.cancelled = this.writes.cancelled;
    this.#open.add(cancellation);
    try {
      return (await this.session.call(op, request, NO_BYTES, cancellation)).reply;
    } finally {
      this.#open.delete(cancellation);
    }
  }

  close(): void {
    for (const cancellation of this.#open) cancel(cancellation);
    this.session.close();
  }
}

/** A few at a time, since each may be work for the disk, and with pauses in which the broker does its other work. */
export async function inTurn<T, R>(items: readonly T[], answer: (item: T) => Promise<R>): Promise<R[]> {
  const answers: R[] = [];
  for (let at = 0; at < items.length; at += AT_ONCE) {
    if (at > 0) await setImmediate();
    answers.push(...(await Promise.all(items.slice(at, at + AT_ONCE).map(answer))));
  }
  return answers;
}
