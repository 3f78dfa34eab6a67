import { connect } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { ConnectionOptions } from 'node:tls';
import { LogtopicError } from '../../protocol/errors.ts';
import { WIRE_PATH } from '../../protocol/frame.ts';
import { refuseUpgrade } from './http.ts';
import type { Upgrade } from './http.ts';
import type { Limits } from './limits.ts';
import { holdDescriptor, releaseDescriptor } from './socket-budget.ts';

const FORWARDED = /^(upgrade|connection|authorization|sec-websocket-.+)$/;

/**
 * Hands a request for the wire protocol on to another member, and from then on only copies bytes. So the handshake,
 * the check of rights, pings, limits and back-pressure all run between the client and that member.
 */
export function pipeTo(
  member: { broker: number; url: string; tls: ConnectionOptions | undefined },
  { request, socket, head }: Upgrade,
  limits: Limits,
): void {
  const url = new URL(member.url);
  const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || (member.tls ? 443 : 80)) };
  const far = (member.tls ? connectTls({ ...address, ...member.tls }) : connect(address)).setNoDelay();
  holdDescriptor(far.once('close', () => releaseDescriptor(far)));
  let joined = false;
  const fail = (code: 'CONNECTION_REFUSED' | 'CONNECTION_LOST', why: string): void => {
    far.destroy();
    if (joined) socket.destroy();
    else
      refuseUpgrade(socket, new LogtopicError(code, `Cannot reach broker ${member.broker} at ${member.url}: ${why}.`));
  };
  far.setTimeout(limits.handshakeMs);
  far.on('timeout', () => fail('CONNECTION_LOST', 'it does not answer'));
  far.on('error', ({ code, message }: NodeJS.ErrnoException) => {
    fail(code === 'ECONNREFUSED' ? 'CONNECTION_REFUSED' : 'CONNECTION_LOST', message);
  });
  socket.on('close', () => far.destroy());
  far.on(member.tls ? 'secureConnect' : 'connect', () => {
    joined = true;
    // The member pings well within this time, so only a dead one, or a client that reads nothing, lets it pass.
    far.setTimeout(limits.silenceTicks * limits.tickMs);
    const headers = Object.entries(request.headers).filter(([name]) => FORWARDED.test(name));
    const lines = [`GET ${WIRE_PATH} HTTP/1.1`, `host: ${url.host}`, ...headers.map((pair) => pair.join(': '))];
    far.write(`${lines.join('\r\n')}\r\n\r\n`, 'latin1');
    far.write(head);
    socket.pipe(far).pipe(socket);
    far.on('close', () => socket.resume().setTimeout(limits.handshakeMs, () => socket.destroy()));
  });
}
