import { Channel } from '../protocol/channel.ts';
import type { Timer } from '../protocol/clock.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../protocol/errors.ts';
import { WIRE_PATH } from '../protocol/frame.ts';
import type { Reply, Request } from '../protocol/operations.ts';
import type { Environment } from './environment.ts';
import { deferred, onAbort } from './waiting.ts';

/** One address at which a broker might be reached. */
export interface Way {
  readonly kind: 'bootstrap' | 'direct' | 'piped';
  readonly base: string;
  readonly url: string;
}

export interface Dialed {
  readonly way: Way;
  readonly channel: Channel;
  readonly metadata: Reply<'metadata'>;
}

export interface Won extends Dialed {
  /** The ways that had failed by then, rather than being slow or untried. */
  readonly failed: readonly Way[];
}

export interface DialOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
  /** The first request on each connection. Its answer says who is there. */
  readonly hello: Request<'metadata'>;
  /** Throws if whoever answered will not do. */
  readonly accept: (way: Way, metadata: Reply<'metadata'>) => void;
  readonly onClose: (channel: Channel) => void;
}

/** How long one way has to itself before the next is tried beside it. */
export const HEAD_START_MS = 250;

export function way(kind: Way['kind'], base: string, broker?: number): Way {
  return { kind, base, url: `${base}${WIRE_PATH}${kind === 'piped' ? `?broker=${broker}` : ''}` };
}

/** Tries the ways in order, overlapping those that are slow, and keeps the first at which the right broker answers. */
export function dial(environment: Environment, ways: readonly Way[], options: DialOptions): Promise<Won> {
  const result = deferred<Won>();
  const attempts = new Set<AbortController>();
  const errors: LogtopicError[] = [];
  let started = 0;
  let timer: Timer | undefined;
  let done = false;

  const finish = (): void => {
    done = true;
    timer?.cancel();
    for (const attempt of attempts) attempt.abort(new LogtopicError('CLOSED', 'The connection is no longer needed.'));
  };
  const startNext = (): void => {
    timer?.cancel();
    const index = started;
    const next = ways[index];
    if (done || !next) return;
    if (++started < ways.length) timer = environment.clock.after(HEAD_START_MS, startNext);
    const attempt = new AbortController();
    attempts.add(attempt);
    greet(environment, next, attempt, options).then(
      (dialed) => {
        attempts.delete(attempt);
        if (done) return dialed.channel.close();
        finish();
        result.resolve({ ...dialed, failed: ways.filter((_, each) => errors[each]) });
      },
      (error) => {
        attempts.delete(attempt);
        errors[index] = toLogtopicError(error);
        startNext();
        if (attempts.size === 0) result.reject(mostTelling(ways, errors));
      },
    );
  };
  const forget = onAbort(options.signal, () => {
    finish();
    result.reject(options.signal.reason);
  });
  startNext();
  return result.promise.finally(forget);
}

/** An advertised address may be someone else's broker, so its refusal is not the last word. */
function mostTelling(ways: readonly Way[], errors: readonly LogtopicError[]): LogtopicError | undefined {
  const isRefusal = (error: LogtopicError): boolean => hasCode(error, 'UNAUTHENTICATED', 'FORBIDDEN');
  return (
    errors.find((error, index) => isRefusal(error) && ways[index]?.kind !== 'direct') ??
    errors.find((error) => !isRefusal(error)) ??
    errors[0]
  );
}

async function greet(
  { transport, clock }: Environment,
  way: Way,
  attempt: AbortController,
  { timeoutMs, hello, accept, onClose }: DialOptions,
): Promise<Dialed> {
  const { signal } = attempt;
  const timer = clock.after(timeoutMs, () => {
    attempt.abort(new LogtopicError('TIMEOUT', `${way.base} did not answer within ${timeoutMs} ms.`));
  });
  let channel: Channel | undefined;
  try {
    channel = await Channel.open({
      transport,
      clock,
      url: way.url,
      connectTimeoutMs: timeoutMs,
      signal,
      onClose: () => channel && onClose(channel),
    });
    const { reply: metadata } = await channel.call('metadata', hello, { signal });
    accept(way, metadata);
    return { way, channel, metadata };
  } catch (error) {
    channel?.close();
    throw error;
  } finally {
    timer.cancel();
  }
}
