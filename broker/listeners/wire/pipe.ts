import { connect } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { ConnectionOptions } from 'node:tls';
import { LogtopicError } from '../../../protocol/errors.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';
import { refuseUpgrade } from '../http/responses.ts';
import type { Upgrade } from '../http/responses.ts';
import type { Limits } from '../../net/limits.ts';
import type { Account } from '../../net/memory-budget.ts';
import { connectionPrice } from '../../net/prices.ts';
import { holdDescriptor, releaseDescriptor } from '../../net/socket-budget.ts';

const FORWARDED = /^(upgrade|connection|authorization|sec-websocket-.+)$/;
/** Tells the other broker that the connection may end although its client lives. */
const VIA = 'via: 1.1 logtopic';

/**
 * Hands a request for the wire protocol on to another broker, and from then on only copies bytes. So the handshake,
 * the check of rights, pings, limits and back-pressure all run between the client and that broker.
 */
export function pipeTo(
  peer: { broker: number; url: string; tls: ConnectionOptions | undefined },
  { request, socket, head }: Upgrade,
  limits: Limits,
  account: Account,
): void {
  const url = new URL(peer.url);
  const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || (peer.tls ? 443 : 80)) };
  const far = (peer.tls ? connectTls({ ...address, ...peer.tls }) : connect(address)).setNoDelay();
  holdDescriptor(far.once('close', () => releaseDescriptor(far)));
  const recount = countPipe(account, socket, far);
  let joined = false;
  const fail = (code: 'CONNECTION_REFUSED' | 'CONNECTION_LOST', why: string): void => {
    far.destroy();
    if (joined) socket.destroy();
    else refuseUpgrade(socket, new LogtopicError(code, `Cannot reach broker ${peer.broker} at ${peer.url}: ${why}.`));
  };
  far.setTimeout(limits.handshakeMs);
  far.on('timeout', () => fail('CONNECTION_LOST', 'it does not answer'));
  far.on('error', ({ code, message }: NodeJS.ErrnoException) => {
    fail(code === 'ECONNREFUSED' ? 'CONNECTION_REFUSED' : 'CONNECTION_LOST', message);
  });
  socket.on('close', () => far.destroy());
  far.on(peer.tls ? 'secureConnect' : 'connect', () => {
    joined = true;
    // The broker pings well within this time, so only a dead one, or a client that reads nothing, lets it pass.
    far.setTimeout(limits.silenceTicks * limits.tickMs);
    const headers = Object.entries(request.headers).filter(([name]) => FORWARDED.test(name));
    const lines = [`GET ${WIRE_PATH} HTTP/1.1`, `host: ${url.host}`, VIA, ...headers.map((pair) => pair.join(': '))];
    far.write(`${lines.join('\r\n')}\r\n\r\n`, 'latin1');
    far.write(head);
    socket.pipe(far).pipe(socket);
    for (const end of [socket, far]) end.on('pause', recount).on('drain', recount);
    far.on('close', () => socket.resume().setTimeout(limits.handshakeMs, () => socket.destroy()));
  });
}

/** A direction that is held up keeps the read that it could not pass on, and the one after. */
const HELD_UP_BYTES = 2 * 64 * 1024;

/** Counts the second socket and what waits in the pipe. Call the result when either direction stops or goes on. */
function countPipe(account: Account, near: Socket, far: Socket): () => void {
  const price = connectionPrice(far);
  let held = 0;
  const recount = (): void => {
    const heldUp = near.destroyed ? 0 : Number(near.writableNeedDrain) + Number(far.writableNeedDrain);
    account.add('unsent', heldUp * HELD_UP_BYTES - held);
    held = heldUp * HELD_UP_BYTES;
  };
  account.add('connections', price);
  near.once('close', () => {
    account.add('connections', -price);
    recount();
  });
  return recount;
}
