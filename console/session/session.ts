/** Signs in, and keeps the brokers' status fresh. */
import { hasCode, toLogtopicError } from '../../protocol/errors.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import { Cell } from '../cell.ts';
import { observe } from '../status/observe.ts';
import { unanswered } from '../status/observation.ts';
import type { Observation } from '../status/observation.ts';
import { statusOf } from '../status/status.ts';
import type { Status } from '../status/status.ts';
import { repeat } from './clock.ts';
import { connectHere } from './connection.ts';
import type { Connection } from './connection.ts';
import { drafts } from './drafts.ts';
import { outcomes } from './outcomes.ts';
import { getToken, setToken } from './token.ts';

export interface OpenSession {
  readonly phase: 'open';
  readonly connection: Connection;
  readonly status: Status;
}

export interface RefusedSession {
  readonly phase: 'refused';
  /** Empty if no token was shown. */
  readonly reason: string;
  /** Under `logtopic console`: whether it refused the link's key, or the brokers refused its token. */
  readonly relay: 'key' | 'token' | undefined;
}

type Session = OpenSession | RefusedSession | { readonly phase: 'connecting'; readonly problem?: string };

const NOT_A_TOKEN = 'A token is one word of letters, digits, ".", "_" and "-", and this one is not.';
const POLL_MS = 1_000;
/** Far longer than any rest between polls, so the tab was hidden or the machine asleep. */
const STALE_MS = 15_000;

export const session = new Cell<Session>({ phase: 'connecting' });
let running = new AbortController();

export function startSession(): void {
  running.abort();
  const { signal } = (running = new AbortController());
  session.set({ phase: 'connecting' });
  watch(signal).catch((error: unknown) => refuse(toLogtopicError(error)));
}

/** `given` is a token, or the link that `logtopic console` printed. */
export function signIn(given: string): void {
  const { value: current } = session;
  const linked = /[#&]token=([\w-]+)/.exec(given)?.[1];
  const keepsKey = linked === undefined && current.phase === 'refused' && current.relay === 'token';
  // The relay takes a token after its key, in place of its own.
  const token = keepsKey ? `${getToken()?.split('.', 1)[0]}.${given.trim()}` : (linked ?? given.trim());
  if (current.phase === 'refused' && !/^[\w.-]+$/.test(token)) return session.set({ ...current, reason: NOT_A_TOKEN });
  setToken(token);
  startSession();
}

export function signOut(): void {
  setToken(undefined);
  drafts.set(new Map());
  outcomes.set([]);
  startSession();
}

async function watch(signal: AbortSignal): Promise<void> {
  const connection = connectHere(getToken(), signal);
  let seen: Observation | undefined;
  let status: Status | undefined;
  const show = (next: Observation): void => {
    status = statusOf((seen = next), status, Date.now());
    session.set({ phase: 'open', connection, status });
  };
  await repeat(POLL_MS, signal, async () => {
    if (seen && session.value.phase === 'open' && !seen.silence && Date.now() - seen.at > STALE_MS) {
      show(unanswered(seen, 'The page was at rest, and is asking again.', false));
    }
    try {
      const next = await observe(connection.cluster, seen);
      if (!signal.aborted) show(next);
    } catch (cause) {
      if (signal.aborted) return;
      const error = toLogtopicError(cause);
      if (hasCode(cause, 'UNAUTHENTICATED')) refuse(error);
      else if (seen) show(unanswered(seen, error.message, true));
      else session.set({ phase: 'connecting', problem: error.message });
    }
  });
}

function refuse({ message, details }: LogtopicError): void {
  const relay = details.relay === 'key' || details.relay === 'token' ? details.relay : undefined;
  // The relay may read a new token from its file, so the page keeps the key and goes on asking.
  if (relay !== 'token') {
    running.abort();
    setToken(undefined);
  } else if (session.value.phase === 'refused') return;
  session.set({ phase: 'refused', reason: details.reason === 'missing' ? '' : message, relay });
}
