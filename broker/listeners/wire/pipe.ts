import { LogtopicError } from '../../../protocol/errors.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';
import { CLOSING_MS } from '../../net/limits.ts';
import { relay } from '../../net/relay.ts';
import type { AuthenticatedSession } from '../authenticated-session.ts';
import { refuseUpgrade, requestBytes } from '../http/responses.ts';
import type { Upgrade } from '../http/responses.ts';

const FORWARDED = /^(upgrade|connection|authorization|sec-websocket-.+)$/;
/** Tells the other broker that the connection may end although its client lives. */
const VIA = ['via', '1.1 logtopic'];

/**
 * Hands a request for the wire protocol on to another broker, and from then on only copies bytes. So the handshake,
 * the check of rights, pings, limits and back-pressure all run between the client and that broker.
 */
export function pipeTo(broker: number, url: string, upgrade: Upgrade, session: AuthenticatedSession): void {
  const { request, socket, head } = upgrade;
  // The other broker learns the same, and has a moment to say why.
  session.onEnded(() => setTimeout(() => socket.destroy(), CLOSING_MS).unref());
  const target = new URL(url);
  const headers = Object.entries(request.headers).filter(([name]) => FORWARDED.test(name));
  const opening = requestBytes(`GET ${WIRE_PATH}`, [['host', target.host], VIA, ...headers], head);
  relay(socket, session, target, opening, (why, refused) => {
    const code = refused ? 'CONNECTION_REFUSED' : 'CONNECTION_LOST';
    refuseUpgrade(socket, new LogtopicError(code, `Cannot reach broker ${broker} at ${url}: ${why}.`));
  });
}
