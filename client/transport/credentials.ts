import { abortable } from '../../util/abort.ts';
import { systemClock } from '../../util/clock.ts';
import { hasCode, LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Link, LinkEvents, Transport } from '../../protocol/transport.ts';

/** A function is asked before each new connection, so a client can outlive its tokens. */
export type TokenSource = string | (() => string | Promise<string>);

/** One attempt to connect, which ends in `resolve` or `reject`. */
export interface Opening {
  readonly url: string;
  readonly events: LinkEvents;
  readonly signal: AbortSignal;
  readonly token: string | undefined;
  readonly resolve: (link: Link) => void;
  readonly reject: (error: unknown) => void;
}

/** How long a source has to replace a token that is refused. */
const RENEWAL_GRACE_MS = 10_000;

/** A transport that shows the source's token on each connection. */
export function withToken(source: TokenSource | undefined, open: (opening: Opening) => void): Transport {
  const connect = (url: string, events: LinkEvents, signal: AbortSignal, token: string | undefined): Promise<Link> =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      open({ url, events, signal, token, resolve, reject });
    });
  if (typeof source !== 'function') {
    const token = source ? checked(source) : undefined;
    return { connect: (url, events, signal) => connect(url, events, signal, token) };
  }
  let refused: { token: string; since: number } | undefined;
  const judge = <E>(error: E, token: string): E | LogtopicError => {
    if (!hasCode(error, 'UNAUTHENTICATED')) return error;
    if (refused?.token !== token) refused = { token, since: systemClock.elapsed() };
    if (systemClock.elapsed() - refused.since >= RENEWAL_GRACE_MS) return error;
    return new LogtopicError(error.code, error.message, { details: error.details, retriable: true });
  };
  return {
    async connect(url, events, signal) {
      signal.throwIfAborted();
      const token = await abortable(ask(source), signal);
      const watched = { ...events, closed: (error: LogtopicError) => events.closed(judge(error, token)) };
      return connect(url, watched, signal, token).catch((error: unknown) => {
        throw judge(error, token);
      });
    },
  };
}

async function ask(source: () => string | Promise<string>): Promise<string> {
  try {
    return checked(await source());
  } catch (cause) {
    throw new LogtopicError('UNAUTHENTICATED', `Cannot get a token: ${messageOf(cause)}`, { cause, retriable: true });
  }
}

/** It goes into a header, and never into a message. */
function checked(token: unknown): string {
  const text = typeof token === 'string' ? token.trim() : '';
  if (/^[\w.-]+$/.test(text)) return text;
  throw new LogtopicError(
    'INVALID_ARGUMENT',
    'A token is one word of letters, digits, ".", "_" and "-", and this one is not.',
  );
}

/** The error in a broker's JSON refusal of a connection, if that is what the text is. */
export function refusalIn(text: string): LogtopicError | undefined {
  try {
    const { code, message, retriable, details } = (JSON.parse(text) as { error: LogtopicError }).error;
    if (typeof code !== 'string' || typeof message !== 'string') return undefined;
    return new LogtopicError(code, message.replace(/\p{Cc}+/gu, ' '), { retriable: retriable === true, details });
  } catch {
    return undefined;
  }
}
