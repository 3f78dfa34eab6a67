import { BASE } from './connection.ts';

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

export function getToken(): string | undefined {
  return token;
}

export function setToken(next: string | undefined): void {
  token = next;
  stored((storage) => (next === undefined ? storage.removeItem(STORED_AS) : storage.setItem(STORED_AS, next)));
}
