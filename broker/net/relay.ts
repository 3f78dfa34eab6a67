import { connect } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { NetContext } from './context.ts';
import type { Account } from './memory-budget.ts';
import { connectionPrice } from './prices.ts';
import { holdDescriptor, releaseDescriptor } from './socket-budget.ts';

/** A direction that is held up keeps the read that it could not pass on, and the one after. */
const HELD_UP_BYTES = 2 * 64 * 1024;

/**
 * Dials another broker, sends `opening`, and from then on copies bytes between it and `near`. Without `opening`, the
 * bytes are the caller's own TLS, which is neither opened nor watched for silence.
 */
export function relay(
  near: Socket,
  { account, context: { limits, meter, tls } }: { account: Account; context: NetContext },
  url: URL,
  opening: Uint8Array | undefined,
  unreachable: (why: string, refused: boolean) => void,
): void {
  const secure = opening && tls?.clientOptions;
  const address = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || (secure ? 443 : 80)) };
  const far = (secure ? connectTls({ ...address, ...secure }) : connect(address)).setNoDelay();
  holdDescriptor(far.once('close', () => releaseDescriptor(far)));
  const price = connectionPrice(far);
  account.add('connections', price);
  let held = 0;
  const recount = (): void => {
    const heldUp = near.destroyed ? 0 : Number(near.writableNeedDrain) + Number(far.writableNeedDrain);
    account.add('unsent', heldUp * HELD_UP_BYTES - held);
    held = heldUp * HELD_UP_BYTES;
  };
  account.shed = () => {
    meter.dropped('memory');
    near.destroy();
  };
  let joined = false;
  const fail = (why: string, refused = false): void => {
    far.destroy();
    if (joined) near.destroy();
    else unreachable(why, refused);
  };
  far.setTimeout(limits.handshakeMs, () => fail('it does not answer'));
  far.on('error', ({ code, message }: NodeJS.ErrnoException) => fail(message, code === 'ECONNREFUSED'));
  near.once('close', () => {
    account.add('connections', -price);
    recount();
    far.destroy();
  });
  far.on(secure ? 'secureConnect' : 'connect', () => {
    joined = true;
    // The broker pings well within this time, so only a dead one, or a client that reads nothing, lets it pass.
    if (opening) far.setTimeout(limits.silenceTicks * limits.tickMs).write(opening);
    else far.setTimeout(0).setKeepAlive(true, limits.handshakeMs);
    near.pipe(far).pipe(near);
    for (const end of [near, far]) end.on('pause', recount).on('drain', recount);
    far.on('close', () => near.resume().setTimeout(limits.handshakeMs, () => near.destroy()));
  });
}
