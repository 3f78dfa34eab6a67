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
  readonly onClose: () => void;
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

/** Attempts that overlap. The first to connect wins, and the others are called off. */
class Race {
  readonly outcome: Promise<Dialed>;
  /** When the next attempt starts. */
  timer: Timer | undefined;
  over = false;
  readonly running = new Set<AbortController>();
  readonly #result = deferred<Dialed>();

  constructor(signal: AbortSignal) {
    this.outcome = this.#result.promise.finally(onAbort(signal, () => this.lose(signal.reason)));
  }

  enter(attempt: (own: AbortController) => Promise<Dialed>, onFailure: (error: unknown) => void): void {
    const own = new AbortController();
    this.running.add(own);
    attempt(own).then(
      (dialed) => {
        this.running.delete(own);
        if (this.over) return dialed.channel.close();
        this.#end();
        this.#result.resolve(dialed);
      },
      (error) => {
        this.running.delete(own);
        if (!this.over) onFailure(error);
      },
    );
  }

  lose(error: unknown): void {
    this.#end();
    this.#result.reject(error);
  }

  #end(): void {
    this.over = true;
    this.timer?.cancel();
    for (const own of this.running) own.abort(new LogtopicError('CLOSED', 'The connection is no longer needed.'));
  }
}

/** Tries the routes in order, overlapping those that are slow, and keeps the first at which the right broker answers. */
export async function dial(environment: Environment, routes: readonly Route[], options: DialOptions): Promise<Won> {
  const race = new Race(options.signal);
  const errors: LogtopicError[] = [];
  let started = 0;
  const startNext = (): void => {
    race.timer?.cancel();
    const index = started;
    const next = routes[index];
    if (race.over || !next) return;
    if (++started < routes.length) race.timer = environment.clock.after(HEAD_START_MS, startNext);
    race.enter(
      (own) => (next.kind === 'direct' ? open : openPersistently)(environment, next, own, options),
      (error) => {
        errors[index] = toLogtopicError(error);
        startNext();
        if (race.running.size === 0) race.lose(mostTelling(routes, errors));
      },
    );
  };
  startNext();
  return { ...(await race.outcome), failed: routes.filter((_, index) => errors[index]) };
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
  const race = new Race(attempt.signal);
  let refusal: unknown;
  const start = (count: number): void => {
    const pauseMs = REDIAL_PAUSES_MS[count];
    if (pauseMs !== undefined) race.timer = environment.clock.after(pauseMs, () => start(count + 1));
    race.enter(
      (own) => open(environment, route, own, options),
      (error) => {
        if (count === 0) return race.lose(refusal ?? error);
        if (!hasCode(error, 'UNAUTHENTICATED', 'FORBIDDEN', 'OVERLOADED')) return;
        // A broker has answered, and more attempts would only add to its load.
        refusal = error;
        race.timer?.cancel();
      },
    );
  };
  start(0);
  return race.outcome;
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
    channel = await Channel.open({ transport, clock, url: route.url, connectTimeoutMs: timeoutMs, signal, onClose });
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
