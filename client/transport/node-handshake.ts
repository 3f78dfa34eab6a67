/** Opening a WebSocket from Node, and saying why that failed. */
import { createHash } from 'node:crypto';
import dns from 'node:dns';
import { connect as connectTcp, isIP } from 'node:net';
import type { LookupFunction, OnReadOpts, Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { ConnectionOptions } from 'node:tls';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { refusalIn } from './credentials.ts';

const ACCEPT_SUFFIX = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';

const lookups = new Map<string, Parameters<LookupFunction>[2][]>();

/**
 * Dials of one name share a lookup. None can be cancelled and only two run at a time, so with DNS slower than a dial's
 * timeout, each retry would otherwise queue behind the abandoned ones, and none would ever connect.
 */
const lookup: LookupFunction = (host, options, callback) => {
  const key = JSON.stringify([host, options]);
  if (lookups.has(key)) return void lookups.get(key)!.push(callback);
  const waiting = [callback];
  lookups.set(key, waiting);
  dns.lookup(host, options, (...answer) => {
    lookups.delete(key);
    for (const each of waiting) each(...answer);
  });
};

export function openSocket(url: URL, tls: ConnectionOptions | undefined, onread: OnReadOpts): Socket {
  const host = url.hostname.replace(/^\[(.*)\]$/, '$1');
  if (url.protocol !== 'wss:') return connectTcp({ host, port: Number(url.port || 80), lookup, onread });
  const options = { host, port: Number(url.port || 443), servername: isIP(host) ? undefined : host, ...tls, onread };
  // A CA that was given is trusted even if it is an intermediate.
  return connectTls({ allowPartialTrustChain: Boolean(tls?.ca), lookup, ...options });
}

export function socketError(url: URL, cause: NodeJS.ErrnoException): LogtopicError {
  // A name with several addresses fails with one error for each.
  const causes = cause instanceof AggregateError ? (cause.errors as NodeJS.ErrnoException[]) : [cause];
  const refused =
    causes.some(({ code }) => code === 'ECONNREFUSED') && !causes.some(({ code }) => code === 'ETIMEDOUT');
  if (refused) return new LogtopicError('CONNECTION_REFUSED', `Nothing is listening at ${url.origin}.`, { cause });
  // OpenSSL's words for an answer that is not TLS at all.
  if (/wrong version number|packet length too long/.test(cause.message)) {
    const message = `${url.host} does not speak TLS. Use ws://${url.host}, or turn TLS on at the broker.`;
    return new LogtopicError('CONNECTION_LOST', message, { cause });
  }
  const reason = causes.map(({ message }) => printable(message)).join('; ');
  const untrusted = /^(UNABLE_TO_(VERIFY|GET_ISSUER)|.*SELF_SIGNED)/.test(cause.code ?? '');
  const fix = untrusted ? " Give the broker's CA in LOGTOPIC_CA or LOGTOPIC_CA_FILE." : '';
  return new LogtopicError('CONNECTION_LOST', `The connection to ${url.origin} failed: ${reason}.${fix}`, { cause });
}

export function checkUpgrade(url: URL, head: string, body: Buffer, key: string): void {
  const status = Number(/^HTTP\/1\.[01] (\d{3})/.exec(head)?.[1] ?? 0);
  if (status !== 101) {
    const refusal = refusalIn(body.toString());
    const text = refusal?.message ?? body.toString('utf8', 0, 400);
    if (hasCode(refusal, 'UNAUTHENTICATED', 'FORBIDDEN', 'OVERLOADED')) throw refusal;
    const chunked = /^transfer-encoding:.*chunked/im.test(head);
    const explanation = printable(chunked ? (text.split('\r\n')[1] ?? '') : text);
    throw new LogtopicError(
      status === 401 || status === 403 ? 'FORBIDDEN' : 'CONNECTION_LOST',
      `${url.href} answered "${printable(head.split('\r\n', 1)[0]!)}" instead of opening a WebSocket.` +
        (explanation && !explanation.startsWith('<') ? ` It said: ${explanation}` : ''),
      { details: { status } },
    );
  }
  const accept = /^sec-websocket-accept:[ \t]*(\S+)/im.exec(head)?.[1];
  const expected = createHash('sha1').update(`${key}${ACCEPT_SUFFIX}`).digest('base64');
  if (accept !== expected) throw new Error('its WebSocket handshake has the wrong Sec-WebSocket-Accept');
}

export function printable(text: string): string {
  return text.replace(/\p{Cc}+/gu, ' ').trim();
}
