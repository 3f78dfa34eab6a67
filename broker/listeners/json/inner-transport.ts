import { LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';
import type { Link, LinkEvents, Transport } from '../../../protocol/transport.ts';
import type { Account } from '../../net/memory-budget.ts';
import type { SliceSender } from '../../net/slice-sender.ts';
import type { Backend, Caller } from '../authenticated-session.ts';
import { WireSession } from '../wire/session.ts';

/** What a client inside the broker calls that broker. The name is reserved, so no real host has it. */
export const INNER_URL = 'ws://this-broker.invalid';

/** For the client library inside a broker: it reaches its own broker in memory, and the others by the network. */
export function innerTransport(
  backend: Backend,
  slices: SliceSender,
  account: Account,
  caller: () => Caller,
): Transport {
  return {
    async connect(url, events, signal) {
      signal.throwIfAborted();
      const outer = backend.transportFor(caller().token);
      const { origin, searchParams } = new URL(url);
      if (origin !== INNER_URL) return outer.connect(url, events, signal);
      const broker = Number(searchParams.get('broker') ?? backend.broker);
      if (broker === backend.broker) return innerLink(backend, caller(), slices, account, events);
      const base = backend.urlOf(broker);
      if (base === undefined) throw new LogtopicError('CONNECTION_REFUSED', `This set has no broker ${broker}.`);
      return outer.connect(base + WIRE_PATH, events, signal);
    },
  };
}

function innerLink(
  backend: Backend,
  { identity }: Caller,
  slices: SliceSender,
  account: Account,
  events: LinkEvents,
): Link {
  let open = true;
  const close = (): void => {
    open = false;
    wire.close();
  };
  const deliver = (message: Uint8Array): void => {
    if (open) events.message(message);
  };
  const lose = (cause: unknown): void => {
    if (!open) return;
    close();
    events.closed(new LogtopicError('CONNECTION_LOST', `The broker could not answer: ${messageOf(cause)}`, { cause }));
  };
  const wire = new WireSession(backend.openSession(identity, { inner: true, ended: lose }), account, {
    send(head, payload) {
      if (payload && !(payload instanceof Uint8Array)) slices.read(head, payload).then(deliver, lose);
      else queueMicrotask(() => deliver(payload ? Buffer.concat([head, payload]) : head));
    },
    fail: lose,
  });
  // The broker stamps a batch in place and the client may send it again, so the broker gets a copy.
  return { send: (head, payload) => wire.receive(payload ? Buffer.concat([head, payload]) : head), close };
}
