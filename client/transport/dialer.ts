import { Channel } from '../../protocol/channel.ts';
import type { Timer } from '../../util/clock.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { WIRE_PATH } from '../../protocol/frame.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Environment } from '../environment.ts';
import { onAbort } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';

/** One address at which a broker might be reached. */
export interface Route {
  readonly kind: 'bootstrap' | 'direct' | 'piped';
  readonly base: string;
  readonly url: string;
}

export interface Dialed {
  readonly route: Route;
  readonly channel: Channel;
  readonly metadata: Reply<'metadata'>;
}

export interface Won extends Dialed {
  /** The routes that had failed by then, rather than being slow or untried. */
  readonly failed: readonly Route[];
}

export interface DialOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
  /** The first request on each connection. Its answer says who is there. */
  readonly hello: Request<'metadata'>;
  /** Throws if whoever answered will not do. */
  readonly accept: (route: Route, metadata: Reply<'metadata'>) => void;
  readonly onClose: (channel: Channel) => void;
}

/** How long one route has to itself before the next is tried beside it. */
export const HEAD_START_MS = 250;

/**
 * The pauses after which a silent address is dialled once more, beside the earlier attempts. It may be a Service or a
 * load balancer that sent them to a dead node.
 */
const REDIAL_PAUSES_MS = [250, 250, 250, 250, 500, 500, 500, 500];

export function route(kind: Route['kind'], base: string, broker?: number): Route {
  return { kind, base, url: `${base}${WIRE_PATH}${kind === 'piped' ? `?broker=${broker}` : ''}` };
}

/** Tries the routes in order, overlapping those that are slow, and keeps the first at which the right broker answers. */
export function dial(environment: Environment, routes: readonly Route[], options: DialOptions): Promise<Won> {
  const result = deferred<Won>();
  const attempts = new Set<AbortController>();
  const errors: LogtopicError[] = [];
  let started = 0;
  let timer: Timer | undefined;
  let done = false;

  const finish = (): void => {
    done = true;
    timer?.cancel();
    for (const attempt of attempts) attempt.abort(notNeeded());
  };
  const startNext = (): void => {
    timer?.cancel();
    const index = started;
    const next = routes[index];
    if (done || !next) return;
    if (++started < routes.length) timer = environment.clock.after(HEAD_START_MS, startNext);
    const attempt = new AbortController();
    attempts.add(attempt);
    (next.kind === 'direct' ? open : openPersistently)(environment, next, attempt, options).then(
      (dialed) => {
        attempts.delete(attempt);
        if (done) return dialed.channel.close();
        finish();
        result.resolve({ ...dialed, failed: routes.filter((_, each) => errors[each]) });
      },
      (error) => {
        attempts.delete(attempt);
        errors[index] = toLogtopicError(error);
        startNext();
        if (attempts.size === 0) result.reject(mostTelling(routes, errors));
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
function mostTelling(routes: readonly Route[], errors: readonly LogtopicError[]): LogtopicError | undefined {
  const isRefusal = (error: LogtopicError): boolean => hasCode(error, 'UNAUTHENTICATED', 'FORBIDDEN');
  return (
    errors.find((error, index) => isRefusal(error) && routes[index]?.kind !== 'direct') ??
    errors.find((error) => !isRefusal(error)) ??
    errors[0]
  );
}

/** Fails when the first attempt does, so that a later one which is refused cannot end one that is merely slow. */
function openPersistently(
  environment: Environment,
  route: Route,
  attempt: AbortController,
  options: DialOptions,
): Promise<Dialed> {
  const result = deferred<Dialed>();
  const attempts = new Set<AbortController>();
  let timer: Timer | undefined;
  let refusal: unknown;
  let done = false;
  const finish = (reason: unknown): void => {
    done = true;
    timer?.cancel();
    for (const each of attempts) each.abort(reason);
  };
  const start = (count: number): void => {
    const own = new AbortController();
    attempts.add(own);
    const pauseMs = REDIAL_PAUSES_MS[count];
    if (pauseMs !== undefined) timer = environment.clock.after(pauseMs, () => start(count + 1));
    open(environment, route, own, options).then(
      (dialed) => {
        attempts.delete(own);
        if (done) return dialed.channel.close();
        finish(notNeeded());
        result.resolve(dialed);
      },
      (error) => {
        if (count > 0) {
          if (!hasCode(error, 'UNAUTHENTICATED', 'FORBIDDEN', 'OVERLOADED')) return;
          // A broker has answered, and more attempts would only add to its load.
          refusal = error;
          return timer?.cancel();
        }
        finish(notNeeded());
        result.reject(refusal ?? error);
      },
    );
  };
  const forget = onAbort(attempt.signal, () => finish(attempt.signal.reason));
  start(0);
  return result.promise.finally(forget);
}

function notNeeded(): LogtopicError {
  return new LogtopicError('CLOSED', 'The connection is no longer needed.');
}

async function open(
  { transport, clock }: Environment,
  route: Route,
  attempt: AbortController,
  { timeoutMs, hello, accept, onClose }: DialOptions,
): Promise<Dialed> {
  const { signal } = attempt;
  const timer = clock.after(timeoutMs, () => {
    attempt.abort(new LogtopicError('TIMEOUT', `${route.base} did not answer within ${timeoutMs} ms.`));
  });
  let channel: Channel | undefined;
  try {
    channel = await Channel.open({
      transport,
      clock,
      url: route.url,
      connectTimeoutMs: timeoutMs,
      signal,
      onClose: () => channel && onClose(channel),
    });
    const { reply: metadata } = await channel.call('metadata', hello, { signal });
    accept(route, metadata);
    return { route, channel, metadata };
  } catch (error) {
    channel?.close();
    throw error;
  } finally {
    timer.cancel();
  }
}
