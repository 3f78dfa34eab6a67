import { connect } from '../client/browser.ts';
import type { Client } from '../client/client.ts';

/** The broker that served the page, under whatever path an Ingress gave it. */
const BASE = new URL('..', location.href);
const STORED_AS = `logtopic token ${BASE.pathname}`;

let token = stored((storage) => storage.getItem(STORED_AS)) ?? undefined;

/** A browser may be set to refuse storage. The token then lasts until the page is reloaded. */
function stored<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

export function setToken(next: string | undefined): void {
  token = next;
  stored((storage) => (next === undefined ? storage.removeItem(STORED_AS) : storage.setItem(STORED_AS, next)));
}

/** Browsers send a fragment to nobody, but would bookmark it, so the token is taken out. Says if there was one. */
export function takeTokenFromAddress(): boolean {
  const fields = new URLSearchParams(location.hash.slice(1));
  const given = fields.get('token');
  if (given === null) return false;
  fields.delete('token');
  history.replaceState(null, '', location.pathname + (fields.size > 0 ? `#${fields}` : ''));
  setToken(given);
  return true;
}

export function askedTopic(): string | undefined {
  return new URLSearchParams(location.hash.slice(1)).get('topic') || undefined;
}

export function connectHere(signal: AbortSignal): Client {
  const client = connect({ url: BASE.href, token });
  signal.addEventListener('abort', () => void client.close({ signal }).catch(() => {}));
  return client;
}
