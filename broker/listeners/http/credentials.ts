import type { IncomingHttpHeaders } from 'node:http';
import { WebSocketServer } from 'ws';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { SUBPROTOCOL, TOKEN_SUBPROTOCOL } from '../../../protocol/websocket/subprotocols.ts';
import { CloseCode } from '../websocket/connection.ts';
import { errorBody } from './responses.ts';
import type { Upgrade } from './responses.ts';

const CLOSING_MS = 2000;
/** The page may have sent its first request by the time it is told. */
const refusing = webSocketServer(16 * 1024);

export function webSocketServer(maxPayload: number): WebSocketServer {
  return new WebSocketServer({ noServer: true, clientTracking: false, maxPayload, handleProtocols: chooseSubprotocol });
}

/** Never from the URL, which ends up in logs and histories. */
export function tokenIn(headers: IncomingHttpHeaders): string | undefined {
  const bearer = /^bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  const offered = headers['sec-websocket-protocol']?.split(',').map((protocol) => protocol.trim());
  // A page's own token comes first: a proxy may have added a header of its own.
  return offered?.find((protocol) => protocol.startsWith(TOKEN_SUBPROTOCOL))?.slice(TOKEN_SUBPROTOCOL.length) ?? bearer;
}

/** A browser gives up unless one that it offered is chosen. The token is never sent back. */
export function chooseSubprotocol(offered: Set<string>): string | false {
  if (offered.has(SUBPROTOCOL)) return SUBPROTOCOL;
  return [...offered].find((protocol) => !protocol.startsWith(TOKEN_SUBPROTOCOL)) ?? false;
}

/** A page learns nothing from a handshake that fails, so it must be refused over an open WebSocket. */
export function isFromPage(headers: IncomingHttpHeaders): boolean {
  return headers.origin !== undefined || headers['sec-websocket-protocol'] !== undefined;
}

/** Sends the error as the only message, since the reason of a close frame is too short for it. */
export function refuseOverWebSocket({ request, socket, head }: Upgrade, error: LogtopicError): void {
  setTimeout(() => socket.destroy(), CLOSING_MS).unref();
  refusing.handleUpgrade(request, socket, head, (webSocket) => {
    webSocket.on('error', () => {});
    webSocket.send(JSON.stringify(errorBody(error)));
    webSocket.close(error.retriable ? CloseCode.tryAgain : CloseCode.refused, error.code);
  });
}
