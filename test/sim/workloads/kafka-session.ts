import type { Outlet } from '../../../broker/listeners/wire/session.ts';
import type { Cancellation, Session } from '../../../broker/service/session.ts';
import { toLogtopicError } from '../../../protocol/errors.ts';
import { decodeFrame, encodeError, encodeHead, Kind } from '../../../protocol/frame.ts';
import type { Operation } from '../../../protocol/messages/operations.ts';

export const KAFKA_PATH = '/kafka';

/** Stands in for the Kafka listener, which only translates: it takes the operations that the listener would call. */
export function kafkaSession(session: Session, outlet: Outlet) {
  const open = new Set<Cancellation>();
  return {
    receive(message: Uint8Array) {
      const { kind, id, header, payload } = decodeFrame(message);
      if (kind !== Kind.request) return;
      const cancellation: Cancellation = { cancelled: false, onCancel: undefined };
      open.add(cancellation);
      void session
        .call(header.op as Operation, header as never, payload, cancellation)
        .then(
          ({ reply }) => encodeHead(Kind.reply, id, reply),
          (error: unknown) => encodeError(id, toLogtopicError(error)),
        )
        .then((head) => open.delete(cancellation) && outlet.send(head));
    },
    close() {
      for (const cancellation of open) Object.assign(cancellation, { cancelled: true }).onCancel?.();
      open.clear();
      session.close();
    },
  };
}
