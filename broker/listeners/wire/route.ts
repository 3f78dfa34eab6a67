import { WIRE_PATH } from '../../../protocol/frame.ts';
import type { Session } from '../../service/session.ts';
import { CloseCode } from '../../net/websocket/connection.ts';
import type { Connection, Handler } from '../../net/websocket/connection.ts';
import { WireSession } from './session.ts';

export function serveWire(session: Session, connection: Connection): Handler {
  const wire = new WireSession(session, connection.account, {
    send: (head, payload) => connection.sendBinary(head, payload),
    fail: (error) => connection.fail(error),
    hold: (pendingBytes) => connection.hold(pendingBytes),
    squeeze: (squeezed) => connection.squeeze(squeezed),
  });
  return {
    message(bytes, isBinary) {
      if (isBinary) wire.receive(bytes);
      else connection.close(CloseCode.wrongType, `${WIRE_PATH} is binary. For JSON, use /v1/topics/TOPIC/produce.`);
    },
    frame: (bytes) => wire.receive(bytes),
    closed: () => wire.close(),
  };
}
