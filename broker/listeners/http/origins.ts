import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { LogtopicError } from '../../../protocol/errors.ts';

interface Allowed {
  readonly origins: readonly string[];
  readonly hosts: readonly string[];
}

export function isLoopback(hostname: string): boolean {
  return /^(localhost|.+\.localhost|127(\.\d{1,3}){3}|\[::1\]|::1)$/.test(hostname);
}

function parse(url: string): URL | undefined {
  return URL.canParse(url) ? new URL(url) : undefined;
}

/**
 * Keeps foreign web pages out. A browser lets any page open a WebSocket to, or post to, any address, but it names the
 * page in `Origin`. A page whose own name has been pointed at 127.0.0.1 gives itself away in `Host`.
 */
export class OriginPolicy {
  readonly #given: Allowed;
  readonly #onLoopback: boolean;
  #origins = new Set<string>();
  #hostnames = new Set<string>();
  /** Pages that the broker itself serves under these names may use it. */
  #ownNames = new Set<string>();

  constructor(listensOn: string, origins: readonly string[], hosts: readonly string[] = []) {
    this.#onLoopback = isLoopback(listensOn);
    this.#given = { origins, hosts: hosts.map(checkedHost) };
    this.configure({ origins: [], hosts: [] });
  }

  /** These count beside those that it was made with. A host may start with `*.`, for any one label. */
  configure(more: Allowed): void {
    const origins = [...this.#given.origins, ...more.origins];
    const urls = origins.filter((origin) => origin !== 'null').map(checkedOrigin);
    this.#origins = new Set([
      ...urls.map((url) => `${url.protocol}//${url.host}`),
      ...origins.filter((one) => one === 'null'),
    ]);
    this.#ownNames = new Set([...this.#given.hosts, ...more.hosts]);
    this.#hostnames = new Set(urls.map(({ hostname }) => hostname));
  }

  /** Throws FORBIDDEN. */
  check({ origin, host }: IncomingHttpHeaders): void {
    const hostname = parse(`http://${host}`)?.hostname.replace(/\.$/, '') ?? '';
    const isOwn = host !== undefined && this.#isOwn(hostname);
    if (origin !== undefined && !this.#allowsOrigin(origin) && !(isOwn && parse(origin)?.host === host.toLowerCase())) {
      throw new LogtopicError(
        'FORBIDDEN',
        `Pages from ${JSON.stringify(origin)} may not use this broker. To let them, name their origin in --allow-origin or access.origins.`,
      );
    }
    if (host === undefined || isOwn || this.#hostnames.has(hostname)) return;
    throw new LogtopicError(
      'FORBIDDEN',
      `This broker does not answer to the name ${JSON.stringify(host)}. Use localhost, or name it in --allow-host or access.hosts.`,
    );
  }

  /** An address, unlike a name, cannot be pointed elsewhere once a page has loaded. */
  #isOwn(hostname: string): boolean {
    if (isLoopback(hostname) || (!this.#onLoopback && isIP(hostname.replace(/^\[|\]$/g, '')))) return true;
    return this.#ownNames.has(hostname) || this.#ownNames.has(hostname.replace(/^[^.]+/, '*'));
  }

  #allowsOrigin(origin: string): boolean {
    // Any page can make itself `null` with a sandboxed frame, but only a local file is `file://`.
    if (this.#origins.has(origin) || origin === 'file://') return true;
    const url = parse(origin);
    return url !== undefined && /^https?:$/.test(url.protocol) && isLoopback(url.hostname);
  }
}

function checkedOrigin(origin: string): URL {
  const url = parse(origin);
  if (url?.host && ['', '/'].includes(url.pathname) && !url.host.includes('*')) return url;
  throw new LogtopicError(
    'INVALID_ARGUMENT',
    `${JSON.stringify(origin)} is not an origin. Give a scheme, a host and perhaps a port: https://app.example.com.`,
  );
}

function checkedHost(host: string): string {
  if (/^[\w-]+(\.[\w-]+)*$/.test(host)) return host.toLowerCase();
  throw new LogtopicError(
    'INVALID_ARGUMENT',
    `${JSON.stringify(host)} is not a host name. Give one with no scheme or port.`,
  );
}
