import { WIRE_PATH } from '../../../protocol/frame.ts';
import type { Session } from '../../service/session.ts';
import { CloseCode } from '../websocket/connection.ts';
import type { WebSocketConnection, Handler } from '../websocket/connection.ts';
import { WireSession } from './session.ts';

export function serveWire(session: Session, connection: WebSocketConnection): Handler {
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
