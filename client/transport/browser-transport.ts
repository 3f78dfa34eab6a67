import { onAbort } from '../../util/abort.ts';
import { concat } from '../../protocol/bytes.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES } from '../../protocol/frame.ts';
import { SUBPROTOCOL, TOKEN_SUBPROTOCOL } from '../../protocol/websocket/subprotocols.ts';
import type { Link, LinkEvents, Transport } from '../../protocol/transport.ts';
import { refusalIn, withToken } from './credentials.ts';
import type { TokenSource } from './credentials.ts';

/** The part of the standard WebSocket that is used here. The DOM's own types would clash with Node's. */
interface StandardWebSocket {
  binaryType: string;
  onopen: (() => void) | null;
  onmessage: ((event: { data: unknown }) => void) | null;
  onclose: ((event: { code: number; reason: string }) => void) | null;
  onerror: (() => void) | null;
  send(data: Uint8Array): void;
  close(): void;
}

export function browserTransport(source?: TokenSource): Transport {
  return withToken(source, ({ url, events, signal, token, resolve, reject }) => {
    const socket = create(url, token);
    const fail = (error: unknown): void => {
      forget();
      discard(socket);
      reject(error);
    };
    const forget = onAbort(signal, () => fail(signal.reason));
    // A page is never told why a connection failed, so refused and lost look the same.
    socket.onerror = socket.onclose = () =>
      fail(new LogtopicError('CONNECTION_LOST', `Could not open ${url}; the browser's console says why.`));
    socket.onopen = () => {
      forget();
      resolve(link(socket, url, events));
    };
  });
}

function create(url: string, token: string | undefined): StandardWebSocket {
  try {
    const { WebSocket } = globalThis as unknown as {
      WebSocket: new (url: string, protocols: string[]) => StandardWebSocket;
    };
    const socket = new WebSocket(url, token ? [SUBPROTOCOL, TOKEN_SUBPROTOCOL + token] : []);
    socket.binaryType = 'arraybuffer';
    return socket;
  } catch (cause) {
    // For one, a page served over https may not open ws://.
    throw new LogtopicError('CONNECTION_LOST', `Could not open ${url}: ${messageOf(cause)}`, { cause });
  }
}

function link(socket: StandardWebSocket, url: string, events: LinkEvents): Link {
  const lose = (reason: string): void => {
    discard(socket);
    events.closed(new LogtopicError('CONNECTION_LOST', `The connection to ${url} failed: ${reason}.`));
  };
  socket.onerror = () => {};
  socket.onclose = ({ code, reason }) => lose(`it was closed with code ${code}${reason && ` (${reason})`}`);
  socket.onmessage = ({ data }) => {
    const refusal = typeof data === 'string' && refusalIn(data);
    if (refusal) {
      discard(socket);
      events.closed(refusal);
    } else if (!(data instanceof ArrayBuffer)) lose('it sent text where binary data was due');
    else if (data.byteLength > MAX_MESSAGE_BYTES) lose(`a message is over ${MAX_MESSAGE_BYTES} bytes`);
    else events.message(new Uint8Array(data));
  };
  return {
    send: (head, payload) => socket.send(payload ? concat([head, payload]) : head),
    close: () => discard(socket),
  };
}

function discard(socket: StandardWebSocket): void {
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.onerror = () => {};
  socket.close();
}
